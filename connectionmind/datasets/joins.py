"""The ids that join the tables: where they stand, which print alike, and how many tables share."""

from collections.abc import Mapping

import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import TABLES, TYPE_OF_COLUMN
from connectionmind.datasets.values import as_text
from connectionmind.errors import DataError

ID_COLUMNS = {"user": ("user", "friend"), "item": ("item",)}
"""The columns that always hold this type of node."""
TYPED_COLUMNS = ("source", "target", "entity")
"""These hold nodes of any type. A column such as `source_type` says which."""
NODE_COLUMNS = (*TYPE_OF_COLUMN, *TYPED_COLUMNS)
INVISIBLE_CHARACTER = "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]"
ANY_SPACE = r"\p{Zs}"


def ids_in(table: pl.DataFrame, node_type: str) -> pl.Series:
    """The distinct ids of the users, or of the items, that the table names."""
    columns = [pl.Series(dtype=pl.String)]
    columns += [table[column] for column in ID_COLUMNS[node_type] if column in table]
    for column in TYPED_COLUMNS:
        if column in table:
            columns.append(table.filter(pl.col(f"{column}_type") == node_type)[column])
    return pl.concat(ids.unique() for ids in columns).drop_nulls().unique()


def names_any_of(table: pl.DataFrame, ids_by_type: Mapping[str, list[str]]) -> pl.Expr:
    """Whether a row of the table names any of these users or items."""
    tests = []
    for node_type, ids in ids_by_type.items():
        for column in ID_COLUMNS[node_type]:
            if column in table:
                tests.append(pl.col(column).is_in(ids))
        for column in TYPED_COLUMNS:
            if column in table:
                tests.append((pl.col(f"{column}_type") == node_type) & pl.col(column).is_in(ids))
    return pl.any_horizontal(tests).fill_null(False)


def with_twins_merged(tables: Mapping[str, pl.DataFrame]) -> tuple[dict[str, pl.DataFrame], int]:
    """Twins are ids that print alike. Each takes the plainest of their spellings.

    An id that has no twin stays as it is. Also returns how many ids changed.
    """
    columns = [cells for table in tables.values() for cells in table if cells.name in NODE_COLUMNS]
    are_ascii = all((cells.str.len_bytes() == cells.str.len_chars()).all() for cells in columns)
    if are_ascii:
        return dict(tables), 0

    given = pl.col("given")
    visible = given.str.normalize("NFC").str.replace_all(INVISIBLE_CHARACTER, "")
    printed = visible.str.replace_all(ANY_SPACE, " ")
    distinct = pl.concat(cells.unique() for cells in columns).drop_nulls().unique()
    ids = pl.DataFrame({"given": distinct}).with_columns(printed=printed)
    # An id that is spelled just as it prints comes first among its twins.
    ids = ids.sort(given != pl.col("printed"), given)
    ids = ids.with_columns(usual=given.first().over("printed"))
    twins = ids.filter(given != pl.col("usual"))
    if twins.is_empty():
        return dict(tables), 0

    node_columns = pl.selectors.by_name(NODE_COLUMNS, require_all=False)
    merged = node_columns.replace(twins["given"], twins["usual"])
    return {name: table.with_columns(merged) for name, table in tables.items()}, twins.height


def with_coverage_noted(
    name: str, table: pl.DataFrame, raw: RawTable, log_ids: Mapping[str, pl.Series], strict: bool
) -> RawTable:
    """`raw` with a note on the share of the log's users and items that the side table names.

    If `strict`, a table that names none of them is refused.
    """
    if name == "entities" or table.is_empty():
        return raw
    table_ids = {}
    covered = {}
    for node_type in ID_COLUMNS:
        ids = ids_in(table, node_type)
        if len(ids):
            table_ids[node_type] = ids
            covered[node_type] = int(log_ids[node_type].is_in(ids.implode()).sum())

    # Edges may also join the log by way of its items' tags and categories.
    joins_otherwise = name == "edges" and _reaches_tags_or_categories(table)
    if strict and not any(covered.values()) and not joins_otherwise:
        raise DataError(f"{raw.origin}: {_why_nothing_joins(name, table_ids, raw, log_ids)}")

    shares = []
    for node_type, count in covered.items():
        total = len(log_ids[node_type])
        shares.append(f"{count:,} of the log's {total:,} {node_type}s ({100 * count // total}%)")
    return raw.noting(f"covers {' and '.join(shares)}") if shares else raw


def _reaches_tags_or_categories(edges: pl.DataFrame) -> bool:
    types = (edges["source_type"], edges["target_type"])
    return any(end.is_in(["tag", "category"]).any() for end in types)


def _why_nothing_joins(
    name: str, table_ids: dict[str, pl.Series], raw: RawTable, log_ids: Mapping[str, pl.Series]
) -> str:
    if not table_ids:
        return "no edge has a user or an item at either end; give their nodes the type user or item"
    node_type = "item" if "item" in table_ids else "user"
    in_log = log_ids[node_type]
    cause = (
        f"none of the log's {node_type}s is in this table, "
        f"whose ids are like {table_ids[node_type].min()!r} "
        f"where the log's are like {in_log.min()!r}"
    )

    # Another of the table's columns may hold the log's ids.
    flat = [cells for cells in raw.cells if not cells.dtype.is_nested()]
    shared = {cells.name: in_log.is_in(as_text(cells).implode()).sum() for cells in flat}
    best = max(shared, key=shared.__getitem__, default=None)
    if best and shared[best] and node_type in TABLES[name].dtypes:
        option = f"--column '{name}.{node_type}={best}'"
        return f"{cause}; {best!r} holds {shared[best]:,} of them, so give {option}"
    return f"{cause}; give both the same ids, or leave the table out"
