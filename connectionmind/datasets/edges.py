"""The user's own edges: their checks, and the rows among them that belong in a built-in table."""

import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import BUILT_IN_RELATIONS, MOST_OWN_RELATIONS, TYPE_OF_COLUMN
from connectionmind.errors import DataError

BUILT_IN_TYPES = {
    "user": "user",
    "item": "item",
    "tag": "tag",
    "category": "category",
    "users": "user",
    "items": "item",
    "tags": "tag",
    "categories": "category",
}
TABLE_OF_RELATION = {
    "interacted": ("interactions", "user", "item"),
    "seen": ("interactions", "user", "item"),
    "friend": ("friends", "user", "friend"),
    "tagged": ("tags", "item", "tag"),
    "in_category": ("items", "item", "category"),
}
"""For each built-in relation that is a row of a table: that table, and its two ends' columns."""


def with_built_in_types(edges: pl.DataFrame) -> pl.DataFrame:
    # As a type of its own, "User" would slip people's ids past everything that hides strangers.
    columns = []
    for given in (pl.col("source_type"), pl.col("target_type")):
        built_in = given.str.to_lowercase().replace_strict(BUILT_IN_TYPES, default=None)
        columns.append(built_in.fill_null(given))
    return edges.with_columns(columns)


def check_edges(edges: pl.DataFrame, raw: RawTable) -> None:
    relations = edges["relation"]
    proper_uses = [
        _leads(relation, first, second) | _leads(relation, second, first)
        for relation, (_, first, second) in TABLE_OF_RELATION.items()
    ]
    is_proper = edges.select(pl.any_horizontal(proper_uses)).to_series()
    is_misused = relations.is_in(BUILT_IN_RELATIONS) & ~is_proper
    cause = "the relation {} is built in, and is computed or joins other types; rename it"
    raw.refuse(is_misused, relations, cause)

    count = relations.n_unique()
    if count > MOST_OWN_RELATIONS:
        raise DataError(
            f"{raw.origin}: {count:,} different relations, and the limit is {MOST_OWN_RELATIONS:,}"
        )
    for types in (edges["source_type"], edges["target_type"]):
        raw.refuse(types.str.contains(":"), types, "the node type {} may not contain a colon")


def move_built_in_edges(tables: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """The tables, with each edge of a built-in relation as a row of that relation's table."""
    edges = tables["edges"]
    is_built_in = pl.col("relation").is_in(list(TABLE_OF_RELATION))
    moved = tables | {"edges": edges.filter(~is_built_in)}
    for relation, (name, first, second) in TABLE_OF_RELATION.items():
        is_forward = _leads(relation, first, second)
        rows = edges.filter(relation=relation).select(
            pl.when(is_forward).then("source").otherwise("target").alias(first),
            pl.when(is_forward).then("target").otherwise("source").alias(second),
            "time",
            weight=pl.lit(0.0) if relation == "seen" else "weight",
        )
        if rows.height:
            table = moved[name]
            moved[name] = pl.concat([table, rows], how="diagonal").select(table.columns)
    return moved


def _leads(relation: str, from_column: str, to_column: str) -> pl.Expr:
    """Whether an edge has this relation, and leads from one column's type of node to another's."""
    return pl.all_horizontal(
        pl.col("relation") == relation,
        pl.col("source_type") == TYPE_OF_COLUMN[from_column],
        pl.col("target_type") == TYPE_OF_COLUMN[to_column],
    )
