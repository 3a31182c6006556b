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
    KEY_COLUMNS,
    LONGEST_ID,
    NUMBER_COLUMNS,
    ReadOptions,
    Table,
    by_plain_name,
    plain_name,
)
from connectionmind.datasets.ties import note_on_ties, sort_keys
from connectionmind.datasets.values import as_names, as_numbers, as_text, as_times, as_values

TOTAL_WORDS = "totals?|totale|totaal|sum|summe|gesamt(summe|ergebnis)?|[合总]计|合計|итого"
TOTAL_LABEL = rf"(?i)^((grand|sub)[ -]?)?({TOTAL_WORDS})\W*(\(.*\))?$"
FOOTER_ROWS = 5
"""A total is looked for in the first row and in this many last ones."""


class CleanTable(NamedTuple):
    frame: pl.DataFrame
    """It has all of the table's columns, null where they were not given."""
    dropped: dict[str, int]
    """How many rows were left out for which reason."""
    columns: dict[str, str]
    """Our column names, each with the given column that it was read from."""
    notes: tuple[str, ...]


def clean_table(raw: RawTable, table: Table, options: ReadOptions) -> CleanTable:
    raw, totals = _without_totals(raw)
    found = choose_columns(raw, table, options)
    raw = without_lists(raw, found, table, options)
    raw, found = _with_clock_joined(raw, found)

    frame = _typed_frame(raw, found, table, options)
    if table.name == "interactions":
        frame, raw, found = _in_order(frame, raw, found, options)
    if table.name in KEY_COLUMNS:
        frame = frame.with_columns(**further_columns(raw, set(found.values())))

    _refuse_long_ids(frame, raw, table)
    if table.name == "items":
        _refuse_impossible_coordinates(frame, raw)
        frame = _row_for_each_category(frame)
    if table.name == "edges":
        frame = with_built_in_types(frame)
        check_edges(frame, raw)

    # Empty rows go without being counted.
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    dropped = {f"{table.name}: the row is a total": totals} if totals else {}
    for reason, is_kept in _row_rules(table).items():
        kept = frame.filter(is_kept)
        if kept.height < frame.height:
            dropped[f"{table.name}: {reason}"] = frame.height - kept.height
        frame = kept
    return CleanTable(frame, dropped, found, raw.notes)


def _without_totals(raw: RawTable) -> tuple[RawTable, int]:
    """A report may start or end with rows that sum up the others. Also returns how many."""
    is_plain = ~pl.selectors.nested() & ~pl.selectors.object() & ~pl.selectors.binary()
    totals = _rows_of_totals(raw.cells.select(is_plain))
    if not totals:
        return raw, 0
    # The rows are emptied and not removed, so that every other row keeps its line number.
    is_total = pl.int_range(pl.len()).is_in(totals)
    emptied = raw.cells.select(pl.when(~is_total).then(pl.all()).name.keep())
    return replace(raw, cells=emptied), len(totals)


def _rows_of_totals(cells: pl.DataFrame) -> list[int]:
    all_rows = range(cells.height)
    outer_rows = {*all_rows[:1], *all_rows[-FOOTER_ROWS:]}
    candidates = [row for row in outer_rows if _looks_like_a_total(cells.row(row))]
    if not candidates:
        return []

    # The word is somebody's name if it stands in other rows too.
    is_candidate = pl.int_range(pl.len()).is_in(candidates)
    other_rows = cells.filter(~is_candidate).select(pl.col(pl.String))
    totals = []
    for row in candidates:
        label = str(next(cell for cell in cells.row(row) if cell))
        if not any((column == label).any() for column in other_rows):
            totals.append(row)
    return totals


def _looks_like_a_total(row: tuple[object, ...]) -> bool:
    """Whether it starts with a word such as "Total", and has only figures besides."""
    texts = [str(cell) for cell in row if cell is not None]
    filled = as_text(pl.Series(texts, dtype=pl.String)).drop_nulls()
    is_label = filled.str.contains(TOTAL_LABEL)
    is_figure = filled.str.contains(r"^\P{L}")  # it does not start with a letter
    return is_label.head(1).any() and (is_label | is_figure).all()


def _with_clock_joined(raw: RawTable, found: dict[str, str]) -> tuple[RawTable, dict[str, str]]:
    """Where the time of day has a column of its own, it is appended to the date."""
    if "time" not in found:
        return raw, found
    date = found["time"]
    clock = clock_column(raw, date)
    if not clock:
        return raw, found
    joined = pl.concat_str(date, clock, separator=" ").fill_null(pl.col(date).cast(pl.String))
    return replace(raw, cells=raw.cells.with_columns(joined)), found | {"clock": clock}


def _typed_frame(
    raw: RawTable, found: dict[str, str], table: Table, options: ReadOptions
) -> pl.DataFrame:
    columns = {}
    for column, dtype in table.dtypes.items():
        if column in found:
            columns[column] = _typed(raw.cells[found[column]], column, raw, options)
        else:
            columns[column] = pl.repeat(None, raw.cells.height, dtype=dtype, eager=True)
    return pl.DataFrame(columns)


def _typed(cells: pl.Series, column: str, raw: RawTable, options: ReadOptions) -> pl.Series:
    if column == "time":
        return as_times(cells, raw, options.time_format)
    if column == "rating" and not cells.dtype.is_numeric():
        cells = _with_verdicts_as_digits(cells)
    if column in NUMBER_COLUMNS:
        return as_numbers(cells, raw, is_amount=column == "weight")
    if column in ("user", "item", "friend", *TYPED_COLUMNS):
        return as_names(cells)
    return as_text(cells)


def _with_verdicts_as_digits(cells: pl.Series) -> pl.Series:
    """Words such as "yes" and "no" become the ratings "1" and "0"."""
    words = cells.cast(pl.String).unique()
    digits = as_text(words).str.to_lowercase().replace_strict(VERDICT_WORDS, default=None)
    if not digits.count():
        return cells
    return cells.cast(pl.String).replace(words, digits.fill_null(words))


def _in_order(
    log: pl.DataFrame, raw: RawTable, found: dict[str, str], options: ReadOptions
) -> tuple[pl.DataFrame, RawTable, dict[str, str]]:
    """Sorted as the options say, or else with a note if the times leave much of the order open."""
    unused = raw.cells.drop(found.values())
    name = by_plain_name(unused.columns).get(plain_name(options.order)) if options.order else None
    if name is None or "time" not in found:
        if note := note_on_ties(log, unused):
            raw = raw.noting(note)
        return log, raw, found

    text = as_values(unused[name])
    keys = sort_keys(text)
    is_unreadable = text.is_not_null() & keys.is_null()
    raw.refuse(is_unreadable, text, f"{name} {{}} is neither a number nor a time")
    rows = log.select(pl.arg_sort_by("time", keys, maintain_order=True)).to_series()
    return log[rows], raw.with_rows(raw.cells[rows]), found | {"order": name}


def _refuse_long_ids(frame: pl.DataFrame, raw: RawTable, table: Table) -> None:
    for column in table.required:
        ids = frame[column]
        if ids.dtype == pl.String:
            cause = f"the {column} {{}}... has over {LONGEST_ID:,} characters"
            raw.refuse(ids.str.len_chars() > LONGEST_ID, ids.str.head(30), cause)


def _refuse_impossible_coordinates(items: pl.DataFrame, raw: RawTable) -> None:
    for column, limit in (("latitude", 90), ("longitude", 180)):
        degrees = items[column]
        raw.refuse(degrees.abs() > limit, degrees, f"{column} {{}} is beyond {limit} degrees")


def _row_rules(table: Table) -> dict[str, pl.Expr]:
    """Each reason to drop a row, with the test that a row must pass to stay."""
    rules = {"an id is missing": pl.all_horizontal(pl.col(*table.required).is_not_null())}
    if table.name == "friends":
        rules["a user is their own friend"] = pl.col("user") != pl.col("friend")
    if table.name == "edges":
        ids_differ = pl.col("source") != pl.col("target")
        types_differ = pl.col("source_type") != pl.col("target_type")
        rules["a node is linked to itself"] = ids_differ | types_differ
        rules["the weight is not above zero"] = pl.col("weight").fill_null(1) > 0
    return rules


def _row_for_each_category(items: pl.DataFrame) -> pl.DataFrame:
    categories = pl.col("category").str.strip_chars("|").str.split("|")
    items = items.with_columns(categories).explode("category", empty_as_null=True, keep_nulls=True)
    return items.with_columns(as_names(items["category"]))


def categories_in(cell: str) -> list[str]:
    """The categories of one posted item, read as a table's cell is."""
    rows = _row_for_each_category(pl.DataFrame({"category": [cell]}))
    return rows["category"].drop_nulls().unique(maintain_order=True).to_list()
