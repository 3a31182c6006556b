"""From raw tables to a data set's checked tables, with an account of how each was understood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from connectionmind.datasets.attributes import MARK, further_names, trait_edges
from connectionmind.datasets.cleaning import CleanTable, clean_table
from connectionmind.datasets.columns import asked_columns, has_required_columns
from connectionmind.datasets.edges import move_built_in_edges
from connectionmind.datasets.joins import with_coverage_noted, with_twins_merged
from connectionmind.datasets.meanings import Meanings
from connectionmind.datasets.nested import with_fields_opened
from connectionmind.datasets.option_checks import check_options_took_effect
from connectionmind.datasets.ratings import scale_of
from connectionmind.datasets.raw import RawTable, RawTables
from connectionmind.datasets.schema import (
    ITEM_DETAILS,
    TABLES,
    ReadOptions,
    plain_name,
    without_recbole_type,
)
from connectionmind.datasets.values import are_utc
from connectionmind.errors import DataError, OptionError

SKIPPABLE_TABLES = ("queries", "users", "entities")
"""Unrelated files often have these names, and plain training does not need these tables. So one
that lacks a required column is left out, where another table would be refused."""
USE_OF_FURTHER_COLUMNS = {"items": "kept for filters", "users": "made relations"}


@dataclass(frozen=True)
class Source:
    """How one table was understood."""

    file: str
    """The name of the file that it was read from or, if there was none, of the table."""
    columns: Mapping[str, str]
    """Maps our name for each column that was found to its name in the data."""
    notes: tuple[str, ...]
    """What was assumed in reading the table, and which of its columns were not used."""


class Assembled(NamedTuple):
    tables: dict[str, pl.DataFrame]
    dropped: dict[str, int]
    """How many rows were left out for which reason."""
    sources: dict[str, Source]
    """One for each table that was given."""
    meanings: Meanings


def assemble(given: Mapping[str, RawTable], options: ReadOptions, strict: bool) -> Assembled:
    raw = {name: with_fields_opened(given[name], TABLES[name], options) for name in given}
    raw, dropped = _without_unfit_tables(raw, options)

    # Clean each table by itself. From here on, `raw` serves only for notes and error messages.
    frames = {name: table.empty() for name, table in TABLES.items()}
    columns = {}
    for name in raw:
        clean = clean_table(raw[name], TABLES[name], options)
        frames[name] = clean.frame
        columns[name] = clean.columns
        raw[name] = replace(raw[name], notes=clean.notes)
        dropped |= clean.dropped
    raw_log = raw["interactions"]

    if "items" not in raw:
        described = _items_described_by_log(raw_log, columns["interactions"]["item"], options)
        if described is not None:
            frames["items"] = described.frame
            columns["interactions"] |= described.columns
            raw_log = replace(raw_log, notes=described.notes)

    # Bring the tables together.
    frames, twins = with_twins_merged(frames)
    if twins:
        raw_log = raw_log.noting(
            f"ids merged with another from which they differ in ways that do not show: {twins:,}"
        )
    # Coverage is measured on the side tables as they were given, before any rows move.
    side_tables = {name: frames[name] for name in raw if name != "interactions"}
    frames = move_built_in_edges(frames)
    frames, traits = _with_traits_as_edges(frames, options, strict)

    log = frames["interactions"]
    if log.is_empty():
        raise DataError(f"{raw_log.origin}: the table is empty; no row has both a user and an item")
    if strict:
        check_options_took_effect(options, raw, columns, log)
    if side_tables:
        log_ids = {"user": log["user"].unique(), "item": log["item"].unique()}
        for name, table in side_tables.items():
            raw[name] = with_coverage_noted(name, table, raw[name], log_ids, strict)

    # Give each interaction its strength.
    meanings = _meanings_of(log, raw_log, columns["interactions"], options)
    log, rating_notes = _with_plain_ratings(log, meanings)
    frames["interactions"] = _with_strengths(log, meanings, raw_log.origin)
    if neutral := log.height - frames["interactions"].height:
        dropped["interactions: the kind is neutral"] = neutral
    raw["interactions"] = replace(raw_log, notes=(*raw_log.notes, *rating_notes))

    further = {"items": _unmarked_further_names(frames["items"]), "users": traits}
    sources = {name: _source(name, raw[name], columns[name], further.get(name, [])) for name in raw}
    return Assembled(frames, dropped, sources, meanings)


def _without_unfit_tables(raw: RawTables, options: ReadOptions) -> tuple[RawTables, dict[str, int]]:
    """The tables to go on with, and the number of rows of each that is left out."""
    kept = dict(raw)
    dropped = {}
    for name in SKIPPABLE_TABLES:
        if name in raw and not has_required_columns(raw[name], TABLES[name], options):
            *others, last = TABLES[name].required
            needed = f"{', '.join(others)} or {last}" if others else last
            dropped[f"{name}: it lacks a {needed} column"] = raw[name].cells.height
            del kept[name]
    return kept, dropped


def _items_described_by_log(
    raw_log: RawTable, item_column: str, options: ReadOptions
) -> CleanTable | None:
    """An `items` table from the log's columns, if the options name any as a title or the like."""
    asked = asked_columns(raw_log, ITEM_DETAILS, options)
    details = {ours: theirs for ours, theirs in asked.items() if theirs}
    if not details:
        return None
    named = {"item": item_column, **details}
    distinct_names = list(dict.fromkeys(named.values()))
    raw_items = replace(raw_log, cells=raw_log.cells.select(distinct_names))
    items = clean_table(raw_items, TABLES["items"], ReadOptions(named, lists=options.lists))
    return items._replace(frame=items.frame.unique(maintain_order=True), columns=details)


def _with_traits_as_edges(
    frames: dict[str, pl.DataFrame], options: ReadOptions, strict: bool
) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """The tables with the users' traits among the edges, and the columns that gave any edge."""
    users = frames["users"]
    traits = trait_edges(users, _trait_columns(users, options, strict))
    edges = pl.concat([frames["edges"], *traits.values()], how="diagonal")
    # The other columns go, so that no address or the like enters a model.
    users = users.select("user", "title")
    return frames | {"edges": edges, "users": users}, list(traits)


def _trait_columns(users: pl.DataFrame, options: ReadOptions, strict: bool) -> list[str]:
    """The columns of `users` that the options name as traits."""
    columns = _unmarked_further_names(users)
    present = set(map(plain_name, columns))
    missing = [trait for trait in options.traits if plain_name(trait) not in present]
    if missing and strict:
        raise OptionError(
            f"--trait {missing[0]}: the users table has no such column among {columns}"
        )
    wanted = set(map(plain_name, options.traits))
    return [name for name in columns if plain_name(name) in wanted]


def _unmarked_further_names(table: pl.DataFrame) -> list[str]:
    return [name.removeprefix(MARK) for name in further_names(table)]


def _meanings_of(
    log: pl.DataFrame, raw: RawTable, columns: Mapping[str, str], options: ReadOptions
) -> Meanings:
    try:
        scale = scale_of(log["rating"], options)
    except DataError as error:
        raise DataError(f"{raw.origin}, column {columns['rating']!r}: {error}") from error
    kinds = log["kind"].drop_nulls().unique().sort()
    try:
        meanings = Meanings.of(kinds, options.kinds, scale)
    except DataError as error:
        raise DataError(f"{raw.origin}, column {columns['kind']!r}: {error}") from error
    is_utc = "time" in columns and are_utc(raw.cells[columns["time"]])
    return replace(meanings, is_utc=is_utc)


def _with_plain_ratings(log: pl.DataFrame, meanings: Meanings) -> tuple[pl.DataFrame, list[str]]:
    """The log with only true ratings in that column, and notes on what the others were taken as."""
    rating = pl.col("rating")
    notes = []

    is_unrated = log["rating"].is_in(list(map(float, meanings.unrated)))
    unrated = log["rating"].filter(is_unrated)
    if len(unrated):
        marks = unrated.unique().sort().to_list()
        spelled = " or ".join(f"{mark:g}" for mark in marks)
        notes.append(f"a rating of {spelled} counts as not rated ({len(unrated):,} rows)")
        log = log.with_columns(rating.replace(marks, None))

    if meanings.min_rating is None and log["rating"].count():
        notes.append("the ratings fit no scale, and are read as counts")
        weight = pl.col("weight").fill_null(rating)
        log = log.with_columns(weight=weight, rating=pl.lit(None, pl.Float64))
    return log, notes


def _with_strengths(log: pl.DataFrame, meanings: Meanings, origin: str) -> pl.DataFrame:
    """The log with a `strength` column, and without the neutral rows, which have none."""
    rows = log.with_columns(meanings.strengths(log)).drop_nulls("strength")
    if rows.is_empty():
        raise DataError(
            f"{origin}: every row is of a neutral kind; "
            "if they are likings, say so with --kind KIND=1"
        )
    return rows


def _source(name: str, raw: RawTable, columns: Mapping[str, str], further: list[str]) -> Source:
    """`further` names the columns that are none of ours, and were used all the same."""
    unused = []
    for cells in raw.cells:
        is_ours = cells.name in columns.values()
        is_further = without_recbole_type(cells.name).removeprefix(MARK) in further
        if cells.count() and not is_ours and not is_further:
            unused.append(cells.name)

    notes = list(raw.notes)
    if further:
        notes.append(f"columns {USE_OF_FURTHER_COLUMNS[name]}: {', '.join(further)}")
    if unused:
        notes.append(f"columns not used: {', '.join(unused)}")
    return Source(Path(raw.origin).name, columns, tuple(notes))
