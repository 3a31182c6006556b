"""An option that matches nothing in the data is most likely a slip, so it is refused."""

from collections.abc import Mapping

import polars as pl

from connectionmind.datasets.columns import asked_columns
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import ITEM_DETAILS, TABLES, ReadOptions, plain_name
from connectionmind.errors import OptionError

KINDS_NAMED = 20


def check_options_took_effect(
    options: ReadOptions,
    raw: Mapping[str, RawTable],
    columns: Mapping[str, Mapping[str, str]],
    log: pl.DataFrame,
) -> None:
    """`columns` has, for each table, our columns that were found in it."""
    _check_named_columns(options, raw)
    _check_lists(options, raw)
    if options.order and "order" not in columns["interactions"]:
        raise OptionError(
            "--order: the log needs a time column, "
            f"and beside it an unused one named {options.order!r}"
        )
    _check_needed_columns(options, raw["interactions"], columns)
    _check_kinds(options, log)
    for mark in options.unrated or ():
        if not (log["rating"] == mark).any():
            raise OptionError(f"--unrated: no row has the rating {mark:g}")


def _check_named_columns(options: ReadOptions, raw: Mapping[str, RawTable]) -> None:
    matched_keys = set()
    for name, given in raw.items():
        tables = [TABLES[name]]
        if name == "interactions" and "items" not in raw:
            tables.append(ITEM_DETAILS)
        for table in tables:
            for column in asked_columns(given, table, options):
                matched_keys.add(table.option_for(column, options))

    ours = {column for table in TABLES.values() for column in table.dtypes}
    for key, theirs in options.columns.items():
        option = f"--column {key}={theirs}"
        _, _, column = key.rpartition(".")
        if column not in ours:
            listed = ", ".join(sorted(ours))
            raise OptionError(f"{option}: {key!r} is not one of our columns: {listed}")
        if key not in matched_keys:
            raise OptionError(f"{option}: no table with a {key!r} has a column {theirs!r}")


def _check_lists(options: ReadOptions, raw: Mapping[str, RawTable]) -> None:
    present = {plain_name(name) for given in raw.values() for name in given.cells.columns}
    for name in options.lists:
        if plain_name(name) not in present:
            raise OptionError(f"--split: no table has a column {name!r}")


def _check_needed_columns(
    options: ReadOptions, raw_log: RawTable, columns: Mapping[str, Mapping[str, str]]
) -> None:
    """Some options say how to read one of our columns, which some table must then have."""
    needs = (
        ("--kind", bool(options.kinds), "kind"),
        ("--min-rating", options.min_rating is not None, "rating"),
        ("--unrated", options.unrated is not None, "rating"),
        ("--time-format", bool(options.time_format), "time"),
    )
    for option, is_given, column in needs:
        is_found = any(column in found for found in columns.values())
        if is_given and not is_found:
            raise OptionError(
                f"{option}: no {column} column among {raw_log.cells.columns}; "
                f"name yours with --column {column}=NAME"
            )


def _check_kinds(options: ReadOptions, log: pl.DataFrame) -> None:
    kinds = log["kind"].drop_nulls().unique().str.to_lowercase().sort().to_list()
    present = set(map(plain_name, kinds))
    for kind in options.kinds:
        if plain_name(kind) not in present:
            raise OptionError(
                f"--kind: no row is of the kind {kind!r}; the kinds are {kinds[:KINDS_NAMED]}"
            )
