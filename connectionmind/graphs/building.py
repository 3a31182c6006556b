"""Tables to graph."""

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset, is_liked
from connectionmind.datasets.schema import BUILT_IN_RELATIONS
from connectionmind.graphs.adjacency import Adjacency, Edges
from connectionmind.graphs.derived import co_item_edges, nearby_edges, next_edges, to_places
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.nodes import BUILT_IN_TYPES, Nodes
from connectionmind.graphs.schema import NO_TIME, Kind, Relation, Stat
from connectionmind.graphs.weights import Clock, like_strengths, node_stats, within_range

STAND_IN_ID_LENGTH = 8


def build_graph(
    dataset: Dataset, as_of: int | None = None, *, nodes_of: Dataset | None = None, semantic: Edges | None = None
) -> Graph:
    """The graph of `dataset`, or of what it held just before the instant `as_of` (milliseconds).

    With `nodes_of`, a larger data set, nodes are numbered as in that one's graph. `semantic` edges use those numbers.
    """
    if as_of is not None:
        dataset = dataset.as_of(as_of)
    table = _node_table(nodes_of or dataset)
    numbered = _Numbering(table)
    kinds = table["kind"].to_numpy(writable=True)  # numba would compile everything again for a read-only array
    clock = Clock.of(dataset.interactions["time"].drop_nulls().to_numpy()) if dataset.has_times else None
    events = numbered(dataset.interactions, "user", "item")
    pairs = _merge_events(events)
    liked = pairs.filter("liked")
    likes = _edges(liked, Relation.INTERACTED)
    likes = likes._replace(strength=like_strengths(likes.source, likes.weight, likes.time, clock))

    own_relations = dataset.edges["relation"].unique().sort().to_list()
    recorded = [likes.both_ways(), _edges(pairs.filter(~pl.col("liked")), Relation.SEEN)]
    recorded += _side_edges(dataset, numbered, own_relations)
    places = to_places(table["latitude"].to_numpy(), table["longitude"].to_numpy())
    flagged = events.join(pairs.select("source", "target", "liked"), on=["source", "target"], maintain_order="left")
    derived = [
        co_item_edges(likes, table.height, np.flatnonzero(kinds == Kind.ITEM)),
        nearby_edges(places),
        next_edges(flagged.select("source", "target", "time", "liked")),
        *([] if semantic is None else [semantic]),
    ]
    adjacency = Adjacency.from_edges(Edges.join(recorded + derived), table.height)
    stats = node_stats(likes, liked["first_time"].fill_null(NO_TIME).to_numpy(), clock, table.height)
    stats[kinds > Kind.ITEM, Stat.DEGREE] = np.diff(adjacency.row_starts)[kinds > Kind.ITEM]
    nodes = Nodes(table.select("name", "title"))
    return Graph(nodes, [*BUILT_IN_RELATIONS, *own_relations], kinds, stats, places, adjacency, clock)


def _merge_events(events: pl.DataFrame) -> pl.DataFrame:
    """One row for each user and item. A disliked pair has weight -1, and one that was merely seen 0."""
    strength = pl.col("strength")
    pairs = events.group_by("source", "target").agg(
        pl.col("time").max(),
        weight=pl.when(strength.min() < 0).then(-1.0).otherwise(strength.sum()),
        first_time=pl.col("time").min(),
        liked=is_liked(),
    )
    return pairs.sort("source", "target")


def _node_table(dataset: Dataset) -> pl.DataFrame:
    """Every node, sorted by type and id so that row order in the files changes nothing."""
    mentions = [
        frame.select(type=pl.lit("user" if column == "friend" else column), id=column).unique()
        for frame in dataset.tables.values()
        for column in ("user", "friend", "item", "tag", "category")
        if column in frame.columns
    ]
    mentions += [dataset.edges.select(type=f"{end}_type", id=end) for end in ("source", "target")]
    described = pl.col("title", "category", "latitude", "longitude").drop_nulls().first()
    # An item without a title is easier to tell by its category than by a long id.
    stand_in = pl.format("{} #{}", "category", pl.col("item").str.tail(STAND_IN_ID_LENGTH))
    details = dataset.items.group_by("item").agg(described).with_columns(pl.col("title").fill_null(stand_in))
    kinds = {name: kind for kind, name in enumerate(BUILT_IN_TYPES)}
    return (
        pl.concat(mentions)
        .drop_nulls()
        .unique()
        .select(
            kind=pl.col("type").replace_strict(kinds, default=int(Kind.OTHER), return_dtype=pl.Int8),
            name=pl.format("{}:{}", "type", "id"),
        )
        .join(details.with_columns(name="item:" + pl.col("item")), on="name", how="left")
        .sort("kind", "name")
    )


class _Numbering:
    """Adds the node numbers of a table's two id columns, as `source` and `target`."""

    def __init__(self, nodes: pl.DataFrame) -> None:
        self._numbers = nodes.select("name", number=pl.int_range(pl.len(), dtype=pl.Int32))

    def __call__(self, frame: pl.DataFrame, source: str, target: str) -> pl.DataFrame:
        frame = frame.drop_nulls([source, target])
        for end, column in (("source", source), ("target", target)):
            own_type = pl.lit("user" if column == "friend" else column)
            node_type = pl.col(f"{end}_type") if column == end else own_type
            named = frame.with_columns(name=pl.format("{}:{}", node_type, column))
            numbered = named.join(self._numbers, on="name", maintain_order="left")
            frame = numbered.with_columns(pl.col("number").alias(end)).drop("name", "number")
        return frame


def _side_edges(dataset: Dataset, numbered: _Numbering, own_relations: list[str]) -> list[Edges]:
    """Friendships, tags, categories and the user's own relations."""
    tags = dataset.tags.unique(["user", "item", "tag", "time"])
    frames: dict[int, pl.DataFrame] = {
        Relation.FRIEND: numbered(dataset.friends, "user", "friend"),
        Relation.TAGGED: numbered(tags, "item", "tag"),
        Relation.USES_TAG: numbered(tags, "user", "tag"),
        Relation.IN_CATEGORY: numbered(dataset.items, "item", "category"),
    }
    for (name,), rows in numbered(dataset.edges, "source", "target").group_by("relation"):
        frames[Relation.OTHER + own_relations.index(name)] = rows
    edges = []
    for relation, frame in frames.items():
        if "time" not in frame.columns:
            frame = frame.with_columns(time=pl.lit(None, pl.Int64))
        if relation in (Relation.FRIEND, Relation.IN_CATEGORY):
            weight = pl.lit(1.0)
        else:
            weight = pl.col("weight").fill_null(1).sum() if "weight" in frame.columns else pl.len()
        ends = pl.min_horizontal("source", "target").alias("low"), pl.max_horizontal("source", "target").alias("high")
        merged = frame.group_by(*ends).agg(pl.col("time").max(), weight=weight)
        merged = merged.rename({"low": "source", "high": "target"})
        recorded = _edges(merged, relation)
        edges.append(recorded._replace(strength=np.log2(1 + recorded.weight)).both_ways())
    return edges


def _edges(frame: pl.DataFrame, relation: int) -> Edges:
    source, target, weight = (frame[column].to_numpy() for column in ("source", "target", "weight"))
    return Edges.of(source, relation, target, within_range(weight), time=frame["time"].fill_null(NO_TIME).to_numpy())
