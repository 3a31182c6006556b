"""Whether the tables' ids meet: how much of the log each side table covers, and ids that only look the same."""

from collections.abc import Mapping

import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import TABLES
from connectionmind.datasets.values import as_text
from connectionmind.errors import DataError

TYPED_COLUMNS = ("source", "target", "entity")
ID_COLUMNS = {"user": ("user", "friend"), "item": ("item",)}
NAME_COLUMNS = ("user", "friend", "item", "tag", "category", *TYPED_COLUMNS)
INVISIBLE = "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]"


def ids_in(table: pl.DataFrame, node_type: str) -> pl.Series:
    """Of every user, or every item, that one of the tables names."""
    plain = [table[column] for column in ID_COLUMNS[node_type] if column in table]
    typed = [
        table.filter(pl.col(f"{end}_type") == node_type)[end]
        for end in TYPED_COLUMNS
        if end in table
    ]
    columns = [pl.Series(dtype=pl.String), *plain, *typed]
    return pl.concat(column.unique() for column in columns).drop_nulls().unique()


def with_twins_merged(tables: Mapping[str, pl.DataFrame]) -> tuple[dict[str, pl.DataFrame], int]:
    """Ids that print alike take the plainest of their spellings; and how many did. One with no twin stays as it is."""
    columns = [cells for table in tables.values() for cells in table if cells.name in NAME_COLUMNS]
    if not any((cells.str.len_bytes() != cells.str.len_chars()).any() for cells in columns):
        return dict(tables), 0
    given = pl.col("given")
    printed = (
        given.str.normalize("NFC").str.replace_all(INVISIBLE, "").str.replace_all(r"\p{Zs}", " ")
    )
    names = pl.DataFrame(
        {"given": pl.concat(cells.unique() for cells in columns).drop_nulls().unique()}
    )
    names = names.with_columns(printed=printed).sort(given != pl.col("printed"), given)
    twins = names.with_columns(usual=given.first().over("printed")).filter(given != pl.col("usual"))
    if twins.is_empty():
        return dict(tables), 0
    merged = pl.selectors.by_name(NAME_COLUMNS, require_all=False).replace(
        twins["given"], twins["usual"]
    )
    return {name: table.with_columns(merged) for name, table in tables.items()}, twins.height


def coverage(
    name: str, table: pl.DataFrame, raw: RawTable, log_ids: Mapping[str, pl.Series], strict: bool
) -> RawTable:
    """`raw` with a note on the share of the log's users and items that the side table names."""
    named = {node_type: ids for node_type in ID_COLUMNS if len(ids := ids_in(table, node_type))}
    if name == "entities" or table.is_empty():
        return raw
    covered = {
        node_type: int(log_ids[node_type].is_in(ids.implode()).sum())
        for node_type, ids in named.items()
    }
    # Edges may also join the log by way of its items' tags and categories.
    joins_otherwise = name == "edges" and any(
        table[f"{end}_type"].is_in(["tag", "category"]).any() for end in ("source", "target")
    )
    if strict and not any(covered.values()) and not joins_otherwise:
        raise DataError(f"{raw.origin}: {_why_nothing_joins(name, named, raw, log_ids)}")
    shares = [
        f"{count:,} of the log's {len(log_ids[node_type]):,} {node_type}s ({100 * count // len(log_ids[node_type])}%)"
        for node_type, count in covered.items()
    ]
    return raw.noting(f"covers {' and '.join(shares)}") if shares else raw


def _why_nothing_joins(
    name: str, named: dict[str, pl.Series], raw: RawTable, log_ids: Mapping[str, pl.Series]
) -> str:
    if not named:
        return "no edge has a user or an item at either end; give their nodes the type user or item"
    node_type = "item" if "item" in named else "user"
    ours = log_ids[node_type]
    cause = (
        f"none of the log's {node_type}s is in this table, whose ids are like {named[node_type].min()!r} "
        f"where the log's are like {ours.min()!r}"
    )
    flat = (cells for cells in raw.cells if not cells.dtype.is_nested())
    shared = {cells.name: ours.is_in(as_text(cells).implode()).sum() for cells in flat}
    best = max(shared, key=shared.__getitem__, default=None)
    if best and shared[best] and node_type in TABLES[name].dtypes:
        return f"{cause}; {best!r} holds {shared[best]:,} of them, so give --column '{name}.{node_type}={best}'"
    return f"{cause}; give both the same ids, or leave the table out"
