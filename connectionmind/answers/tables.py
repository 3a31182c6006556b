"""What every result has: a frame, a short repr, and a view for a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    import polars as pl

ROWS_SHOWN = 50
NAMES_IN_REPR = 3
LETTERS_IN_REPR = 30

Row = tuple[object, ...]


class Tabular:
    """The base of results that can be shown as a table.

    A subclass gives `_COLUMNS`, `_heading` and `_rows`. This class must come before `list`, `tuple`
    or `dict` among its bases, or their repr is used.
    """

    _COLUMNS: ClassVar[dict[str, type]]

    @property
    def _heading(self) -> str:
        raise NotImplementedError

    def _rows(self) -> list[Row]:
        raise NotImplementedError

    def _labels(self) -> Sequence[str]:
        """What its repr names."""
        return ()

    def to_frame(self) -> pl.DataFrame:
        """Give the result as a polars frame, whose `to_pandas()` gives a pandas one.

        Returns:
            The rows that the result's class describes.
        """
        import polars as pl

        return pl.DataFrame(self._rows(), self._COLUMNS, orient="row")

    def __repr__(self) -> str:
        return short_repr(self._heading, self._labels())

    def _repr_html_(self) -> str:
        rows = self._rows()
        header = _row_html("th", list(self._COLUMNS))
        body = "".join(_row_html("td", row) for row in rows[:ROWS_SHOWN])
        left_out = len(rows) - ROWS_SHOWN
        rest = f"<p>… and {left_out:,} more rows.</p>" if left_out > 0 else ""
        return f"<p>{escape(self._heading)}</p><table>{header}{body}</table>{rest}"


def short_repr(heading: str, labels: Sequence[str]) -> str:
    named = [label[:LETTERS_IN_REPR] for label in labels[:NAMES_IN_REPR]]
    if len(labels) > NAMES_IN_REPR:
        named.append("…")
    return f"<{heading}: {', '.join(named)}>" if named else f"<{heading}>"


def _row_html(tag: str, values: Sequence[object]) -> str:
    texts = ["" if value is None else escape(str(value)) for value in values]
    cells = "".join(f"<{tag}>{text}</{tag}>" for text in texts)
    return f"<tr>{cells}</tr>"
