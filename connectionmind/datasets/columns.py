"""Which of a table's columns is which: as the options say, by a known name, or by its cells."""

import polars as pl

from connectionmind.datasets.column_guesses import GUESSERS, mostly, sample_of
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import (
    LISTED_ITEMS,
    TABLES,
    ReadOptions,
    Table,
    by_plain_name,
    plain_name,
)
from connectionmind.errors import DataError

STARTS_WITH_CLOCK = r"^\d\d?:\d\d"
BARE_DATE = r"^[^:]*\d[-/., ][^:]*\d$"


def choose_columns(raw: RawTable, table: Table, options: ReadOptions) -> dict[str, str]:
    """Our column names, each with the column of `raw` that stands for it."""
    asked = asked_columns(raw, table, options)
    free = [name for name in raw.cells.columns if name not in asked.values()]
    found = table.match(free, ReadOptions()) | asked
    for column in table.required:
        if not found.get(column):
            raise _missing_column(raw, table, column)

    for column, guess in GUESSERS.items():
        if column not in table.dtypes or column in asked:
            continue
        # A known name settles it, except for `time`, which may hold the seconds watched.
        if column in found and column != "time":
            continue
        candidates = guess(_open_columns(raw, found, column), options)
        if len(candidates) > 1:
            key = table.option_key(column)
            raise DataError(
                f"{raw.origin}: {' or '.join(map(repr, candidates))} could be the {column}; "
                f"say which with --column {key}=NAME, or that none is with --column {key}="
            )
        if candidates:
            found[column] = candidates[0]
    return {column: found[column] for column in table.dtypes if found.get(column)}


def _open_columns(raw: RawTable, found: dict[str, str], column: str) -> list[pl.Series]:
    """The columns that could still be `column`: they are flat, and stand for no other of ours."""
    taken = [theirs for ours, theirs in found.items() if ours != column]
    return [cells for cells in raw.cells if cells.name not in taken and not cells.dtype.is_nested()]


def has_required_columns(raw: RawTable, table: Table, options: ReadOptions) -> bool:
    found = table.match(raw.cells.columns, options) | asked_columns(raw, table, options)
    return found.keys() >= set(table.required)


def asked_columns(raw: RawTable, table: Table, options: ReadOptions) -> dict[str, str]:
    """The columns that the options name and this table has. An empty name says that it has none."""
    names = raw.cells.columns
    given = by_plain_name(names) | {"": ""}
    asked = {}
    for column in table.dtypes:
        key = table.option_for(column, options)
        if not key:
            continue
        wanted = options.columns[key]
        is_place = wanted.isdecimal()
        # `user=1` and `time=` describe the log, and say nothing of the other files.
        is_key_of_log = key in TABLES["interactions"].dtypes
        if table.is_side_table and is_key_of_log and (is_place or not wanted):
            continue

        if plain_name(wanted) in given:
            asked[column] = given[plain_name(wanted)]
        elif is_place and 1 <= int(wanted) <= len(names):
            asked[column] = names[int(wanted) - 1]
        elif not table.is_side_table or key != column:
            # A side table must have the column only if the option names it, as `tags.time` does.
            raise _missing_column(raw, table, column, wanted)
    return asked


def clock_column(raw: RawTable, date: str) -> str | None:
    """The column with the time of day that goes with a column of bare dates, if there is one."""
    named_time = [name for name in raw.cells.columns if plain_name(name) == "time" and name != date]
    if not named_time:
        return None
    clock = named_time[0]
    if not mostly(sample_of(raw.cells[clock]).str.contains(STARTS_WITH_CLOCK)):
        return None
    are_bare_dates = sample_of(raw.cells[date]).str.contains(BARE_DATE).all()
    return clock if are_bare_dates else None


def _missing_column(
    raw: RawTable, table: Table, column: str, wanted: str | None = None
) -> DataError:
    if raw.has_header or raw.cells.is_empty():
        return DataError(
            f"{raw.origin}, header: no {wanted or column!r} column among {raw.cells.columns}; "
            f"name yours with --column {table.option_key(column)}=NAME"
        )
    first_row = list(raw.cells.row(0))[:10]
    example = " ".join(
        f"--column {table.option_key(name)}={place}" for place, name in enumerate(table.required, 1)
    )
    message = (
        f"{raw.origin}: no header line names the {column}, and the first row is {first_row}; "
        f"name the columns by place, from 1 to {raw.cells.width}, such as {example}, "
        f"and likewise any of {', '.join(table.optional)}"
    )
    if table.name == "interactions":
        message += f"; for a user and then their items, give --column item={LISTED_ITEMS}"
    return DataError(message)
