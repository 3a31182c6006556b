"""Which row of a grid of text names its columns, if any does."""

from dataclasses import replace

import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import ReadOptions, Table
from connectionmind.datasets.values import as_values

HEADER_WITHIN_ROWS = 20
STARTS_AS_NUMBER = r"^[-+]?\d"
HAS_DIGIT = r"\d"


def under_header(grid: RawTable, table: Table, options: ReadOptions) -> RawTable:
    """The rows under the header. If there is none, the columns are named by place: 1, 2, 3."""
    rows = [_stripped(row) for row in grid.cells.head(HEADER_WITHIN_ROWS).rows()]
    header = next((number for number, row in enumerate(rows) if table.fits(row, options)), None)
    if header is None:
        # No row names all the required columns, but the table's first row may still be a header.
        header = _first_row_of_table(rows)
        if not _holds_names(rows[header], rows[header + 1 :], table, options):
            return _without_header(grid, header)
        grid = grid.noting(f"{', '.join(rows[header])} is taken for the header")

    given = rows[header]
    body = _rows_from(grid, header + 1, _distinct_names(given))
    if grid.separator:
        last_named_place = max(place for place, name in enumerate(given, 1) if name)
        _refuse_long_rows(body, last_named_place)
    return body


def _stripped(row: tuple[str | None, ...]) -> list[str]:
    return [(cell or "").strip() for cell in row]


def _first_row_of_table(rows: list[list[str]]) -> int:
    """A title or a comment above the table has only one cell."""
    for number, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        if len(filled) > 1:
            return number
    return 0


def _holds_names(
    row: list[str], below: list[list[str]], table: Table, options: ReadOptions
) -> bool:
    """Whether the row names a required column, or has words where the rows below have numbers."""
    not_given_by_place = {
        column for column in table.required if not table.wanted(column, options).isdecimal()
    }
    if not_given_by_place & table.match(row, options).keys():
        return True

    # Each column of numbers or dates has a vote. Failing those, each column of ids like B07 has.
    columns = [pl.Series(cells) for cells in zip(row, *below, strict=True)]
    for pattern in (STARTS_AS_NUMBER, HAS_DIGIT):
        votes = []
        for cells in columns:
            matches = as_values(cells).str.contains(pattern)
            top_matches = matches[0]
            all_below_match = matches[1:].any() and matches[1:].all()
            if top_matches is not None and all_below_match:
                votes.append(not top_matches)
        if votes:
            return 2 * sum(votes) > len(votes)
    return False


def _without_header(grid: RawTable, start: int) -> RawTable:
    places = [str(place) for place in range(1, grid.cells.width + 1)]
    body = replace(_rows_from(grid, start, places), has_header=False)
    skipped = f", and {start} lines above the table skipped" if start else ""
    return body.noting(f"no header{skipped}")


def _distinct_names(header: list[str]) -> list[str]:
    """A column without a name is called by its place, and a repeated name has its place added."""
    names = []
    for place, name in enumerate(header, 1):
        if not name:
            names.append(str(place))
        elif name in header[: place - 1]:
            names.append(f"{name} ({place})")
        else:
            names.append(name)
    return names


def _rows_from(grid: RawTable, start: int, names: list[str]) -> RawTable:
    renamed = [pl.nth(number).alias(name) for number, name in enumerate(names)]
    cells = grid.cells.slice(start).select(renamed)
    return replace(grid, cells=cells, first_line=grid.line_of(start))


def _refuse_long_rows(body: RawTable, header_width: int) -> None:
    """A cell beyond the header shows that the row has shifted.

    The cause may be a separator within a cell, or a column of row names.
    """
    for place in range(body.cells.width, header_width, -1):
        cells = body.cells.to_series(place - 1)
        is_filled = cells.str.strip_chars() != ""
        body.refuse(is_filled, cells, f"{place} cells under a header of {header_width}")
