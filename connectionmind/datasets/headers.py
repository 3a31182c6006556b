"""Which row of a grid of text names its columns, if any does."""

import re
from dataclasses import replace

import polars as pl

from connectionmind.datasets.raw import RawTable, breaks_in
from connectionmind.datasets.schema import ReadOptions, Table

HEADER_WITHIN_ROWS = 20


def under_header(grid: RawTable, table: Table, options: ReadOptions) -> RawTable:
    """The rows of data, under the header's names or, where there is none, under their places."""
    rows = [[(cell or "").strip() for cell in row] for row in grid.cells.head(HEADER_WITHIN_ROWS).rows()]
    header = next((number for number, row in enumerate(rows) if table.fits(row, options)), None)
    # A title or a comment above the table has one cell.
    first = next((number for number, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    if header is None and _holds_names(rows[first], rows[first + 1 :], table, options):
        header, grid = first, grid.noting(f"{', '.join(rows[first])} is taken for the header")
    start = first if header is None else header + 1
    names = [str(place) for place in range(1, grid.cells.width + 1)]
    if header is not None:
        for place, name in enumerate(rows[header]):
            names[place] = f"{name} ({place + 1})" if name in names[:place] else name or names[place]
    body = replace(
        grid,
        cells=grid.cells.slice(start).select(pl.nth(place).alias(name) for place, name in enumerate(names)),
        lines=None if grid.lines is None else grid.lines.slice(start + breaks_in(grid.cells.head(start))),
        has_header=header is not None,
    )
    if header is None:
        return body.noting(f"no header{f', and {start} lines above the table skipped' if start else ''}")
    if grid.lines is not None:
        _refuse_long_rows(body, max(place for place, name in enumerate(rows[header], 1) if name))
    return body


def _holds_names(row: list[str], below: list[list[str]], table: Table, options: ReadOptions) -> bool:
    """Whether a row that does not name all of the table's columns is a header all the same."""
    if any(re.fullmatch(r"[-+]?\d[\d\s.,:/TZ+-]*", cell) for cell in row):
        return False
    # A value such as "product" comes again below, and a name does not.
    names = set(row).difference(*below)
    if table.match(names, options).keys() & set(table.required):
        return True
    over_digits = (
        any(cells) and all(re.search(r"\d|^$", cell) for cell in cells) for cells in zip(*below, strict=True)
    )
    return not re.search(r"\d", "".join(row)) and any(over_digits)


def _refuse_long_rows(body: RawTable, named: int) -> None:
    """A cell beyond the header shows a separator within a cell, or a column of row names, that shifted the rest."""
    if beyond := body.cells.columns[named:]:
        filled = (
            pl.col(name).str.strip_chars().ne("").fill_null(False) * place
            for place, name in enumerate(beyond, named + 1)
        )
        widths = body.cells.select(pl.max_horizontal(filled)).to_series()
        body.refuse(widths > 0, widths, f"{{}} cells under a header of {named}")
