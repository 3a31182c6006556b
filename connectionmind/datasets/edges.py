"""The user's own edges: their checks, and the rows among them that belong in a built-in table."""

import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import BUILT_IN_RELATIONS, MOST_OWN_RELATIONS
from connectionmind.errors import DataError

BUILT_IN_TYPES = {name: name for name in ("user", "item", "tag", "category")}
BUILT_IN_TYPES |= {"users": "user", "items": "item", "tags": "tag", "categories": "category"}
RECORDED = {
    "interacted": ("interactions", "user", "item"),
    "seen": ("interactions", "user", "item"),
    "friend": ("friends", "user", "friend"),
    "tagged": ("tags", "item", "tag"),
    "in_category": ("items", "item", "category"),
}
"""The built-in relations that are a row of a table: that table, and its columns for the two ends."""


def with_built_in_types(edges: pl.DataFrame) -> pl.DataFrame:
    # Taken as a type of its own, "User" would slip people's ids past everything that hides strangers.
    return edges.with_columns(
        types.str.to_lowercase().replace_strict(BUILT_IN_TYPES, default=None).fill_null(types)
        for types in map(pl.col, ("source_type", "target_type"))
    )


def check_edges(edges: pl.DataFrame, raw: RawTable) -> None:
    relations = edges["relation"]
    proper = pl.any_horizontal(
        _runs(name, *ends) | _runs(name, *ends[::-1]) for name, (_, *ends) in RECORDED.items()
    )
    misused = relations.is_in(BUILT_IN_RELATIONS) & ~edges.select(proper).to_series()
    raw.refuse(
        misused,
        relations,
        "the relation {} is built in, and is computed or joins other types; rename it",
    )
    if relations.n_unique() > MOST_OWN_RELATIONS:
        raise DataError(
            f"{raw.origin}: {relations.n_unique():,} different relations, and the limit is {MOST_OWN_RELATIONS:,}"
        )
    for types in (edges["source_type"], edges["target_type"]):
        raw.refuse(types.str.contains(":"), types, "the node type {} may not contain a colon")


def move_built_in_edges(tables: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """The tables, with each edge of a built-in relation as a row of its own table."""
    edges = tables["edges"]
    moved = tables | {"edges": edges.filter(~pl.col("relation").is_in(list(RECORDED)))}
    for relation, (name, first, second) in RECORDED.items():
        forward = _runs(relation, first, second)
        rows = edges.filter(relation=relation).select(
            pl.when(forward).then("source").otherwise("target").alias(first),
            pl.when(forward).then("target").otherwise("source").alias(second),
            "time",
            weight=pl.lit(0.0) if relation == "seen" else "weight",
        )
        if rows.height:
            moved[name] = pl.concat([moved[name], rows], how="diagonal").select(moved[name].columns)
    return moved


def _runs(relation: str, source: str, target: str) -> pl.Expr:
    """Whether an edge has this relation, and leads from the type of node in one column to that in another."""
    types = ("user" if column == "friend" else column for column in (source, target))
    wanted = zip(("relation", "source_type", "target_type"), (relation, *types), strict=True)
    return pl.all_horizontal(pl.col(column) == value for column, value in wanted)
