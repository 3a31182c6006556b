"""What every result has: a frame, a short repr, and a view for a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    import polars as pl

ROWS_SHOWN = 50
NAMES_IN_REPR = 3
LETTERS_IN_REPR = 30


class Tabular:
    """A result gives its `_heading` and its `_rows`. It must come before `list` or `tuple` among the bases."""

    _COLUMNS: ClassVar[dict[str, type]]

    @property
    def _heading(self) -> str:
        raise NotImplementedError

    def _rows(self) -> list[tuple[Any, ...]]:
        raise NotImplementedError

    def _labels(self) -> Sequence[str]:
        """What its repr names."""
        return ()

    def to_frame(self) -> pl.DataFrame:
        """`.to_pandas()` takes it on from there."""
        import polars as pl

        return pl.DataFrame(self._rows(), self._COLUMNS, orient="row")

    def __repr__(self) -> str:
        return short_repr(self._heading, self._labels())

    def _repr_html_(self) -> str:
        rows = self._rows()
        lines = [
            _row_html("th", list(self._COLUMNS)),
            *(_row_html("td", row) for row in rows[:ROWS_SHOWN]),
        ]
        rest = (
            f"<p>… and {len(rows) - ROWS_SHOWN:,} more rows.</p>" if len(rows) > ROWS_SHOWN else ""
        )
        return f"<p>{escape(self._heading)}</p><table>{''.join(lines)}</table>{rest}"


def short_repr(heading: str, labels: Sequence[str]) -> str:
    named = [label[:LETTERS_IN_REPR] for label in labels[:NAMES_IN_REPR]]
    if len(labels) > NAMES_IN_REPR:
        named.append("…")
    return f"<{heading}: {', '.join(named)}>" if named else f"<{heading}>"


def _row_html(cell: str, values: Sequence[Any]) -> str:
    cells = (f"<{cell}>{'' if value is None else escape(str(value))}</{cell}>" for value in values)
    return f"<tr>{''.join(cells)}</tr>"
