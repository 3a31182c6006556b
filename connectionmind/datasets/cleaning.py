"""A raw table checked and typed, with a count of every row that is left out."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from connectionmind.datasets.attributes import further_columns
from connectionmind.datasets.columns import choose_columns, clock_column
from connectionmind.datasets.edges import check_edges, with_built_in_types
from connectionmind.datasets.joins import TYPED_COLUMNS
from connectionmind.datasets.lists import without_lists
from connectionmind.datasets.meanings import VERDICT_WORDS
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import (
    KEYS,
    LONGEST_ID,
    NUMBER_COLUMNS,
    ReadOptions,
    Table,
    plain_name,
)
from connectionmind.datasets.ties import note_on_ties, places
from connectionmind.datasets.values import as_names, as_numbers, as_text, as_times, as_values

TOTAL_WORDS = "totals?|totale|totaal|sum|summe|gesamt(summe|ergebnis)?|[合总]计|合計|итого"
TOTAL = rf"(?i)^((grand|sub)[ -]?)?({TOTAL_WORDS})\W*(\(.*\))?$"
LAST_ROWS = 5


class CleanTable(NamedTuple):
    frame: pl.DataFrame
    """With all of the table's columns."""
    dropped: dict[str, int]
    """How many rows were left out for which reason."""
    columns: dict[str, str]
    """Our column names, each with the given column that it was read from."""
    notes: tuple[str, ...]


def clean_table(raw: RawTable, table: Table, options: ReadOptions) -> CleanTable:
    raw, totals = _without_totals(raw)
    found = choose_columns(raw, table, options)
    raw = without_lists(raw, found, table, options)
    if "time" in found and (clock := clock_column(raw, found["time"])):
        joined = pl.concat_str(found["time"], clock, separator=" ").fill_null(
            pl.col(found["time"]).cast(pl.String)
        )
        raw, found = replace(raw, cells=raw.cells.with_columns(joined)), found | {"clock": clock}
    frame = pl.DataFrame(
        {
            column: _typed(raw.cells[found[column]], column, raw, options)
            if column in found
            else pl.repeat(None, raw.cells.height, dtype=dtype, eager=True)
            for column, dtype in table.dtypes.items()
        }
    )
    if table.name == "interactions":
        frame, raw, found = _in_order(frame, raw, found, options)
    if table.name in dict(KEYS):
        frame = frame.with_columns(**further_columns(raw, set(found.values())))
    rules = {"an id is missing": pl.all_horizontal(pl.col(*table.required).is_not_null())}
    for column in (column for column in table.required if frame[column].dtype == pl.String):
        too_long = frame[column].str.len_chars() > LONGEST_ID
        raw.refuse(
            too_long,
            frame[column].str.head(30),
            f"the {column} {{}}... has over {LONGEST_ID:,} characters",
        )
    if table.name == "friends":
        rules["a user is their own friend"] = pl.col("user") != pl.col("friend")
    if table.name == "items":
        for column, limit in (("latitude", 90), ("longitude", 180)):
            raw.refuse(
                frame[column].abs() > limit,
                frame[column],
                f"{column} {{}} is beyond {limit} degrees",
            )
        frame = _row_for_each_category(frame)
    if table.name == "edges":
        frame = with_built_in_types(frame)
        check_edges(frame, raw)
        rules["a node is linked to itself"] = (pl.col("source") != pl.col("target")) | (
            pl.col("source_type") != pl.col("target_type")
        )
        rules["the weight is not above zero"] = pl.col("weight").fill_null(1) > 0
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    dropped = {f"{table.name}: the row is a total": totals} if totals else {}
    for reason, keep in rules.items():
        kept = frame.filter(keep)
        if kept.height < frame.height:
            dropped[f"{table.name}: {reason}"] = frame.height - kept.height
        frame = kept
    return CleanTable(frame, dropped, found, raw.notes)


def _without_totals(raw: RawTable) -> tuple[RawTable, int]:
    """A report's first or last row may sum up the others: it opens with such a word, and has only figures besides."""
    cells = raw.cells.select(
        ~pl.selectors.nested() & ~pl.selectors.object() & ~pl.selectors.binary()
    )
    ends = {*range(min(1, cells.height)), *range(max(0, cells.height - LAST_ROWS), cells.height)}
    totals = []
    for row in ends:
        filled = as_text(
            pl.Series([str(cell) for cell in cells.row(row) if cell is not None], dtype=pl.String)
        )
        filled = filled.drop_nulls()
        is_label = filled.str.contains(TOTAL)
        if is_label.head(1).any() and (is_label | filled.str.contains(r"^\P{L}")).all():
            totals.append(row)
    if totals:
        # The word is somebody's name if it stands in other rows too.
        others = cells.filter(~pl.int_range(pl.len()).is_in(totals)).select(pl.col(pl.String))
        labels = {row: next(cell for cell in cells.row(row) if cell) for row in totals}
        totals = [
            row
            for row in totals
            if not any((column == str(labels[row])).any() for column in others)
        ]
    if not totals:
        return raw, 0
    # Emptied and not removed, so that each row keeps its line.
    emptied = raw.cells.select(
        pl.when(~pl.int_range(pl.len()).is_in(totals)).then(pl.all()).name.keep()
    )
    return replace(raw, cells=emptied), len(totals)


def _in_order(
    log: pl.DataFrame, raw: RawTable, found: dict[str, str], options: ReadOptions
) -> tuple[pl.DataFrame, RawTable, dict[str, str]]:
    """Sorted as the options say, or else with a note if the times leave much of the order open."""
    unused = raw.cells.drop(found.values())
    name = next(
        (name for name in unused.columns if plain_name(name) == plain_name(options.order or "")),
        None,
    )
    if name is None or "time" not in found:
        note = note_on_ties(log, unused)
        return log, raw.noting(note) if note else raw, found
    text = as_values(unused[name])
    order = places(text)
    raw.refuse(
        text.is_not_null() & order.is_null(), text, f"{name} {{}} is neither a number nor a time"
    )
    rows = log.select(pl.arg_sort_by("time", order, maintain_order=True)).to_series()
    return log[rows], raw.with_rows(raw.cells[rows]), found | {"order": name}


def _typed(cells: pl.Series, column: str, raw: RawTable, options: ReadOptions) -> pl.Series:
    if column == "time":
        return as_times(cells, raw, options.time_format)
    if column == "rating" and not cells.dtype.is_numeric():
        words = cells.cast(pl.String).unique()
        verdicts = as_text(words).str.to_lowercase().replace_strict(VERDICT_WORDS, default=None)
        if verdicts.count():
            cells = cells.cast(pl.String).replace(words, verdicts.fill_null(words))
    if column in NUMBER_COLUMNS:
        return as_numbers(cells, raw, is_amount=column == "weight")
    return (
        as_names(cells) if column in ("user", "item", "friend", *TYPED_COLUMNS) else as_text(cells)
    )


def _row_for_each_category(items: pl.DataFrame) -> pl.DataFrame:
    categories = pl.col("category").str.strip_chars("|").str.split("|")
    items = items.with_columns(categories).explode("category", empty_as_null=True, keep_nulls=True)
    return items.with_columns(as_names(items["category"]))


def categories_in(cell: str) -> list[str]:
    """Of one posted item, read as a table's cell is."""
    rows = _row_for_each_category(pl.DataFrame({"category": [cell]}))
    return rows["category"].drop_nulls().unique(maintain_order=True).to_list()
