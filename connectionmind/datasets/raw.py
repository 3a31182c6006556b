"""A table's cells as they were given, before any column has a meaning."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from connectionmind.errors import DataError


@dataclass(frozen=True)
class RawTable:
    """The cells, and enough about their origin to point at a bad one."""

    cells: pl.DataFrame
    origin: str
    lines: pl.Series | None = None
    """The numbers of the file's lines that are not empty, from the first row on; None where rows are not lines."""
    separator: str | None = None
    has_header: bool = True
    """Without one, the columns are named by place: 1, 2, 3."""
    notes: tuple[str, ...] = ()
    """What was assumed in reading it."""

    def with_rows(self, cells: pl.DataFrame) -> RawTable:
        """For cells whose rows are no longer the file's lines."""
        return replace(self, cells=cells, lines=None)

    def noting(self, note: str) -> RawTable:
        return replace(self, notes=(*self.notes, note))

    def error_at(self, row: int, cause: str) -> DataError:
        if self.lines is None:
            return DataError(f"{self.origin}, row {row + 1}: {cause}")
        return DataError(f"{self.origin}, line {self.lines[row + breaks_in(self.cells.head(row))]}: {cause}")

    def refuse(self, bad: pl.Series, values: pl.Series, cause: str) -> None:
        """Raise for the first row marked `bad`; `{}` in the cause stands for its value."""
        if bad.any():
            row = bad.arg_true()[0]
            raise self.error_at(row, cause.replace("{}", repr(values[row])))


RawTables = dict[str, RawTable]


def breaks_in(cells: pl.DataFrame) -> int:
    """How many more lines that are not empty these rows take, because their cells hold line breaks."""
    return sum(int(column.str.count_matches("\n+").sum()) for column in cells if column.dtype == pl.String)
