"""Which row of a grid of text names its columns, if any does."""

from dataclasses import replace

import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import ReadOptions, Table
from connectionmind.datasets.values import as_values

HEADER_WITHIN_ROWS = 20


def under_header(grid: RawTable, table: Table, options: ReadOptions) -> RawTable:
    """The rows under the first that names the table's columns; without one, the columns are named by place."""
    rows = [
        [(cell or "").strip() for cell in row] for row in grid.cells.head(HEADER_WITHIN_ROWS).rows()
    ]
    places = [str(place) for place in range(1, grid.cells.width + 1)]
    header = next((number for number, row in enumerate(rows) if table.fits(row, options)), None)
    if header is None:
        # A title or a comment above the table has one cell.
        header = next((number for number, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
        if not _holds_names(rows[header], rows[header + 1 :], table, options):
            skipped = f", and {header} lines above the table skipped" if header else ""
            return replace(_rows_from(grid, header, places), has_header=False).noting(
                f"no header{skipped}"
            )
        grid = grid.noting(f"{', '.join(rows[header])} is taken for the header")
    given = rows[header]
    names = [
        place if not name else f"{name} ({place})" if name in given[:before] else name
        for before, (place, name) in enumerate(zip(places, given, strict=True))
    ]
    body = _rows_from(grid, header + 1, names)
    if grid.separator:
        _refuse_long_rows(body, max(place for place, name in enumerate(given, 1) if name))
    return body


def _holds_names(
    row: list[str], below: list[list[str]], table: Table, options: ReadOptions
) -> bool:
    """For a row that does not name every column: it names one that no option places, or is words above numbers."""
    unplaced = {
        column for column in table.required if not table.wanted(column, options).isdecimal()
    }
    if unplaced & table.match(row, options).keys():
        return True
    # Each column of numbers or dates has a vote; failing those, each column of ids such as B07.
    columns = [pl.Series(cells) for cells in zip(row, *below, strict=True)]
    for pattern in (r"^[-+]?\d", r"\d"):
        marked = [as_values(cells).str.contains(pattern) for cells in columns]
        votes = [
            not cells[0]
            for cells in marked
            if cells[0] is not None and cells[1:].any() and cells[1:].all()
        ]
        if votes:
            return 2 * sum(votes) > len(votes)
    return False


def _rows_from(grid: RawTable, start: int, names: list[str]) -> RawTable:
    cells = grid.cells.slice(start).select(
        pl.nth(place).alias(name) for place, name in enumerate(names)
    )
    return replace(grid, cells=cells, first_line=grid.line_of(start))


def _refuse_long_rows(body: RawTable, named: int) -> None:
    """A cell beyond the header shows a separator within a cell, or a column of row names, that shifted the rest."""
    for place, cells in reversed(list(enumerate(body.cells, 1))[named:]):
        body.refuse(
            cells.str.strip_chars() != "", cells, f"{place} cells under a header of {named}"
        )
