"""Raw tables as a data set's own, with an account of how each was understood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from connectionmind.datasets.attributes import MARK, further_names, trait_edges
from connectionmind.datasets.cleaning import clean_table
from connectionmind.datasets.columns import asked_columns, has_required_columns
from connectionmind.datasets.edges import move_built_in_edges
from connectionmind.datasets.joins import coverage, with_twins_merged
from connectionmind.datasets.lists import with_fields_opened
from connectionmind.datasets.meanings import Meanings
from connectionmind.datasets.ratings import scale_of
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import RECBOLE_TYPE, TABLES, ReadOptions, Table, plain_name
from connectionmind.datasets.values import are_utc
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


class Assembled(NamedTuple):
    tables: dict[str, pl.DataFrame]
    dropped: dict[str, int]
    """How many rows were left out for which reason."""
    sources: dict[str, Source]
    """Of each table that was given."""
    meanings: Meanings


def assemble(raw: Mapping[str, RawTable], options: ReadOptions, strict: bool) -> Assembled:
    raw = {name: with_fields_opened(given, TABLES[name], options) for name, given in raw.items()}
    dropped: dict[str, int] = {}
    columns = {}
    frames = {name: pl.DataFrame(schema=table.dtypes) for name, table in TABLES.items()}
    for name in ("queries", "users", "entities"):
        # Common names for files of other kinds, and tables that plain training does not need.
        if name in raw and not has_required_columns(raw[name], TABLES[name], options):
            *others, last = TABLES[name].required
            needed = f"{', '.join(others)} or {last}" if others else last
            dropped[f"{name}: it lacks a {needed} column"] = raw.pop(name).cells.height
    for name, given in raw.items():
        clean = clean_table(given, TABLES[name], options)
        frames[name] = clean.frame
        columns[name] = clean.columns
        raw[name] = replace(given, notes=clean.notes)
        dropped |= clean.dropped
    log = raw["interactions"]
    asked = {} if "items" in raw else asked_columns(log, ITEM_DETAILS, options)
    if details := {column: name for column, name in asked.items() if name}:
        named = {"item": columns["interactions"]["item"], **details}
        items = replace(log, cells=log.cells.select(list(dict.fromkeys(named.values()))))
        described = clean_table(items, TABLES["items"], ReadOptions(named, lists=options.lists))
        frames["items"] = described.frame.unique(maintain_order=True)
        log = replace(log, notes=described.notes)
        columns["interactions"] |= details
    frames, twins = with_twins_merged(frames)
    if twins:
        log = log.noting(
            f"ids merged with another from which they differ in ways that do not show: {twins:,}"
        )
    side_tables = {name: frames[name] for name in raw if name != "interactions"}
    frames = move_built_in_edges(frames)
    traits = trait_edges(frames["users"], _trait_columns(frames["users"], options, strict))
    frames["edges"] = pl.concat([frames["edges"], *traits.values()], how="diagonal")
    frames["users"] = frames["users"].select(
        "user", "title"
    )  # no address or the like enters a model
    further = {
        "items": (
            "kept for filters",
            [name.removeprefix(MARK) for name in further_names(frames["items"])],
        ),
        "users": ("made relations", list(traits)),
    }
    if frames["interactions"].is_empty():
        raise DataError(f"{log.origin}: the table is empty; no row has both a user and an item")
    if strict:
        _check_options_took_effect(options, raw, columns, frames["interactions"])
    log_ids = {
        name: frames["interactions"][name].unique() for name in ("user", "item") if side_tables
    }
    raw |= {
        name: coverage(name, table, raw[name], log_ids, strict)
        for name, table in side_tables.items()
    }
    meanings = _meanings_of(frames["interactions"], log, columns["interactions"], options)
    rows, assumed = _with_plain_ratings(frames["interactions"], meanings)
    frames["interactions"] = rows.with_columns(meanings.strengths(rows)).drop_nulls("strength")
    if frames["interactions"].is_empty():
        raise DataError(
            f"{log.origin}: every row is of a neutral kind; if they are likings, say so with --kind KIND=1"
        )
    if neutral := rows.height - frames["interactions"].height:
        dropped["interactions: the kind is neutral"] = neutral
    raw["interactions"] = replace(log, notes=(*log.notes, *assumed))
    sources = {
        name: _source(given, columns[name], *further.get(name, ("", [])))
        for name, given in raw.items()
    }
    return Assembled(frames, dropped, sources, meanings)


def _meanings_of(
    log: pl.DataFrame, raw: RawTable, columns: Mapping[str, str], options: ReadOptions
) -> Meanings:
    try:
        scale = scale_of(log["rating"], options)
    except DataError as error:
        raise DataError(f"{raw.origin}, column {columns['rating']!r}: {error}") from error
    try:
        meanings = Meanings.of(log["kind"].drop_nulls().unique().sort(), options.kinds, scale)
    except DataError as error:
        raise DataError(f"{raw.origin}, column {columns['kind']!r}: {error}") from error
    is_utc = "time" in columns and are_utc(raw.cells[columns["time"]])
    return replace(meanings, is_utc=is_utc)


def _with_plain_ratings(log: pl.DataFrame, meanings: Meanings) -> tuple[pl.DataFrame, list[str]]:
    """The log with only true ratings in that column, and what was assumed of the others."""
    rating = pl.col("rating")
    notes = []
    unrated = log["rating"].filter(log["rating"].is_in(list(map(float, meanings.unrated))))
    if len(unrated):
        marks = unrated.unique().sort().to_list()
        spelled = " or ".join(f"{mark:g}" for mark in marks)
        notes.append(f"a rating of {spelled} counts as not rated ({len(unrated):,} rows)")
        log = log.with_columns(rating.replace(marks, None))
    if meanings.min_rating is None and log["rating"].count():
        notes.append("the ratings fit no scale, and are read as counts")
        log = log.with_columns(
            weight=pl.col("weight").fill_null(rating), rating=pl.lit(None, pl.Float64)
        )
    return log, notes


def _trait_columns(users: pl.DataFrame, options: ReadOptions, strict: bool) -> list[str]:
    """Those that the options name, in any case."""
    columns = [name.removeprefix(MARK) for name in further_names(users)]
    missing = [name for name in options.traits if plain_name(name) not in map(plain_name, columns)]
    if missing and strict:
        raise OptionError(
            f"--trait {missing[0]}: the users table has no such column among {columns}"
        )
    return [name for name in columns if plain_name(name) in map(plain_name, options.traits)]


def _source(raw: RawTable, columns: Mapping[str, str], use: str, further: list[str]) -> Source:
    """`further` are the columns that are none of ours, and have this `use`."""
    others = (
        cells.name for cells in raw.cells if cells.name not in columns.values() and cells.count()
    )
    unused = [
        name for name in others if RECBOLE_TYPE.sub("", name).removeprefix(MARK) not in further
    ]
    notes = [
        f"columns {what}: {', '.join(names)}"
        for what, names in ((use, further), ("not used", unused))
        if names
    ]
    return Source(Path(raw.origin).name, columns, (*raw.notes, *notes))


def _check_options_took_effect(
    options: ReadOptions,
    raw: Mapping[str, RawTable],
    columns: Mapping[str, Mapping[str, str]],
    log: pl.DataFrame,
) -> None:
    ours = {column for table in TABLES.values() for column in table.dtypes}
    matched = {
        table.option_for(column, options)
        for name, given in raw.items()
        for table in (
            TABLES[name],
            *([ITEM_DETAILS] if name == "interactions" and "items" not in raw else []),
        )
        for column in asked_columns(given, table, options)
    }
    for key, theirs in options.columns.items():
        if key.rpartition(".")[2] not in ours:
            raise OptionError(
                f"--column {key}={theirs}: {key!r} is not one of our columns: {', '.join(sorted(ours))}"
            )
        if key not in matched:
            raise OptionError(
                f"--column {key}={theirs}: no table with a {key!r} has a column {theirs!r}"
            )
    names = {plain_name(name) for given in raw.values() for name in given.cells.columns}
    if absent_lists := [name for name in options.lists if plain_name(name) not in names]:
        raise OptionError(f"--split: no table has a column {absent_lists[0]!r}")
    if options.order and "order" not in columns["interactions"]:
        raise OptionError(
            f"--order: the log needs a time column, and beside it an unused one named {options.order!r}"
        )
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
    if unknown := [
        kind for kind in options.kinds if plain_name(kind) not in map(plain_name, kinds)
    ]:
        raise OptionError(
            f"--kind: no row is of the kind {unknown[0]!r}; the kinds are {kinds[:20]}"
        )
    if absent := [mark for mark in options.unrated or () if not (log["rating"] == mark).any()]:
        raise OptionError(f"--unrated: no row has the rating {absent[0]:g}")
