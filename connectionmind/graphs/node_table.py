"""The table of a data set's nodes, whose rows become the graph's numbers."""

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.schema import TYPE_OF_COLUMN
from connectionmind.graphs.name_codes import STAND_IN_ID_LENGTH
from connectionmind.graphs.nodes import BUILT_IN_TYPES


def node_table(dataset: Dataset, types: list[str] | None = None) -> tuple[pl.DataFrame, list[str]]:
    """Every node's `kind`, `name`, `title`, `latitude` and `longitude`; and the names of the kinds.

    The nodes are sorted by kind and name, so that the order of rows in the files changes nothing.
    """
    mentioned = _mentioned_nodes(dataset)
    if not types:
        own_types = set(mentioned["type"].unique()) - set(BUILT_IN_TYPES)
        types = [*BUILT_IN_TYPES, *sorted(own_types)]
    table = mentioned.select(
        kind=pl.col("type").replace_strict(types, range(len(types)), return_dtype=pl.Int32),
        name=pl.format("{}:{}", "type", "id"),
    )
    table = table.join(_item_details(dataset), on="name", how="left")
    table = table.join(_other_titles(dataset), on="name", how="left")
    table = table.with_columns(pl.col("title").fill_null(pl.col("other_title")))
    return table.sort("kind", "name"), types


def _mentioned_nodes(dataset: Dataset) -> pl.DataFrame:
    """The `type` and `id` of every node that any table names."""
    mentions = []
    for frame in dataset.tables.values():
        for column, node_type in TYPE_OF_COLUMN.items():
            if column in frame.columns:
                ids = frame.lazy().select(id=column).unique()
                mentions.append(ids.select(type=pl.lit(node_type), id="id"))
    for end in ("source", "target"):
        mentions.append(dataset.edges.lazy().select(type=f"{end}_type", id=end))
    return pl.concat(mentions).drop_nulls().unique().collect(engine="streaming")


def _item_details(dataset: Dataset) -> pl.DataFrame:
    """Each item's `name`, with its first title, category and coordinates."""
    first_given = pl.col("title", "category", "latitude", "longitude").drop_nulls().first()
    details = dataset.items.group_by("item").agg(first_given)
    # An item without a title is easier to tell by its category than by a long id.
    stand_in = pl.format("{} #{}", "category", pl.col("item").str.tail(STAND_IN_ID_LENGTH))
    return details.with_columns(pl.col("title").fill_null(stand_in), name="item:" + pl.col("item"))


def _other_titles(dataset: Dataset) -> pl.DataFrame:
    """The `name` and `other_title` of each user and entity that has a title."""
    of_users = dataset.users.select(name="user:" + pl.col("user"), other_title="title")
    is_user_or_item = pl.col("entity_type").str.to_lowercase().is_in(["user", "item"])
    of_entities = dataset.entities.filter(~is_user_or_item).select(
        name=pl.format("{}:{}", "entity_type", "entity"), other_title="title"
    )
    return pl.concat([of_users, of_entities]).drop_nulls().unique("name", keep="first")
