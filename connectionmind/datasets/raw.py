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
    """What an error calls the table, which is usually its file's path."""
    first_line: int | None = None
    """The file's line that holds the first row; None where rows are not lines."""
    separator: str | None = None
    has_header: bool = True
    """Without a header, the columns are named by place: 1, 2, 3."""
    notes: tuple[str, ...] = ()
    """What was assumed in reading it."""

    def with_rows(self, cells: pl.DataFrame) -> RawTable:
        """A copy with cells whose rows no longer match the file's lines."""
        return replace(self, cells=cells, first_line=None)

    def noting(self, note: str) -> RawTable:
        return replace(self, notes=(*self.notes, note))

    def line_of(self, row: int) -> int | None:
        if self.first_line is None:
            return None
        # A quoted cell in an earlier row may span several lines.
        texts = self.cells.head(row).select(pl.col(pl.String))
        line_breaks = sum(int(cells.str.count_matches("\n").sum()) for cells in texts)
        return self.first_line + row + line_breaks

    def error_at(self, row: int, cause: str) -> DataError:
        line = self.line_of(row)
        place = f"line {line}" if line else f"row {row + 1}"
        return DataError(f"{self.origin}, {place}: {cause}")

    def refuse(self, bad: pl.Series, values: pl.Series, cause: str) -> None:
        """Raises for the first row marked `bad`. `{}` in the cause stands for that row's value."""
        if bad.any():
            row = bad.arg_true()[0]
            raise self.error_at(row, cause.replace("{}", repr(values[row])))


RawTables = dict[str, RawTable]
