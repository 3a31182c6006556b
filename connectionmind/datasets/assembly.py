"""Raw tables as a data set's own, with an account of how each was understood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.attributes import MARK, further_names, trait_edges
from connectionmind.datasets.cleaning import clean_table
from connectionmind.datasets.columns import asked_columns, has_required_columns
from connectionmind.datasets.edges import move_built_in_edges
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import RECBOLE_TYPE, TABLES, ReadOptions, Table
from connectionmind.datasets.strengths import with_strength
from connectionmind.errors import DataError, OptionError

ITEM_DETAILS = Table("items", (), TABLES["items"].optional)
"""What the options may name in the log, where no table describes the items."""


@dataclass(frozen=True)
class Source:
    """How one table was understood."""

    file: str
    columns: Mapping[str, str]
    """Our column names, each with the given column that it was read from."""
    notes: tuple[str, ...]


def assemble(
    raw: Mapping[str, RawTable], options: ReadOptions, strict: bool
) -> tuple[dict[str, pl.DataFrame], dict[str, int], dict[str, Source]]:
    """Every table, the count of dropped rows for each reason, and the source of each table that was given."""
    raw, dropped, columns = dict(raw), {}, {}
    frames = {name: pl.DataFrame(schema=table.dtypes) for name, table in TABLES.items()}
    for name in ("queries", "users", "entities"):
        # Common names for files of other kinds, and tables that plain training does not need.
        if name in raw and not has_required_columns(raw[name], TABLES[name], options):
            *others, last = TABLES[name].required
            needed = f"{', '.join(others)} or {last}" if others else last
            dropped[f"{name}: it lacks a {needed} column"] = raw.pop(name).cells.height
    for name, given in raw.items():
        frames[name], left_out, columns[name] = clean_table(given, TABLES[name], options)
        dropped |= left_out
    log = raw["interactions"]
    asked = {} if "items" in raw else asked_columns(log, ITEM_DETAILS, options)
    if details := {column: name for column, name in asked.items() if name}:
        named = {"item": columns["interactions"]["item"], **details}
        items = replace(log, cells=log.cells.select(**{ours: log.cells[theirs] for ours, theirs in named.items()}))
        frames["items"] = clean_table(items, TABLES["items"], ReadOptions()).frame.unique(maintain_order=True)
        columns["interactions"] |= details
    frames, traits = move_built_in_edges(frames), trait_edges(frames["users"])
    frames["edges"] = pl.concat([frames["edges"], *traits.values()], how="diagonal")
    frames["users"] = frames["users"].select("user", "title")  # no address or the like enters a model
    further = {
        "items": ("kept for filters", [name.removeprefix(MARK) for name in further_names(frames["items"])]),
        "users": ("made relations", list(traits)),
    }
    if frames["interactions"].is_empty():
        raise DataError(f"{log.origin}: the table is empty; no row has both a user and an item")
    if strict:
        _check_options_took_effect(options, raw, columns, frames["interactions"])
    try:
        frames["interactions"], assumed = with_strength(frames["interactions"], options)
    except DataError as error:
        raise DataError(f"{log.origin}, column {columns['interactions']['rating']!r}: {error}") from error
    raw["interactions"] = replace(log, notes=(*log.notes, *assumed))
    return (
        frames,
        dropped,
        {name: _source(given, columns[name], *further.get(name, ("", []))) for name, given in raw.items()},
    )


def _source(raw: RawTable, columns: Mapping[str, str], use: str, further: list[str]) -> Source:
    """`further` are the columns that are none of ours, and have this `use`."""
    others = (cells.name for cells in raw.cells if cells.name not in columns.values() and cells.count())
    unused = [name for name in others if RECBOLE_TYPE.sub("", name).removeprefix(MARK) not in further]
    notes = [f"columns {what}: {', '.join(names)}" for what, names in ((use, further), ("not used", unused)) if names]
    return Source(Path(raw.origin).name, columns, (*raw.notes, *notes))


def _check_options_took_effect(
    options: ReadOptions, raw: Mapping[str, RawTable], columns: Mapping[str, Mapping[str, str]], log: pl.DataFrame
) -> None:
    ours = {column for table in TABLES.values() for column in table.dtypes}
    matched = {
        table.option_for(column, options)
        for name, given in raw.items()
        for table in (TABLES[name], *([ITEM_DETAILS] if name == "interactions" and "items" not in raw else []))
        for column in asked_columns(given, table, options)
    }
    for key, theirs in options.columns.items():
        if key.rpartition(".")[2] not in ours:
            raise OptionError(f"--column {key}={theirs}: {key!r} is not one of our columns: {', '.join(sorted(ours))}")
        if key not in matched:
            raise OptionError(f"--column {key}={theirs}: no table with a {key!r} has a column {theirs!r}")
    needs = {
        "--kind": (bool(options.kinds), "kind"),
        "--min-rating": (options.min_rating is not None, "rating"),
        "--unrated": (options.unrated is not None, "rating"),
        "--time-format": (bool(options.time_format), "time"),
    }
    for option, (given, column) in needs.items():
        if given and not any(column in found for found in columns.values()):
            raise OptionError(
                f"{option}: no {column} column among {raw['interactions'].cells.columns}; "
                f"name yours with --column {column}=NAME"
            )
    kinds = log["kind"].drop_nulls().unique().str.to_lowercase().sort().to_list()
    if unknown := [kind for kind in options.kinds if kind.lower() not in kinds]:
        raise OptionError(f"--kind: no row is of the kind {unknown[0]!r}; the kinds are {kinds[:20]}")
    if absent := [mark for mark in options.unrated or () if not (log["rating"] == mark).any()]:
        raise OptionError(f"--unrated: no row has the rating {absent[0]:g}")
