"""A data frame of any library as a table of raw cells."""

from typing import Any

import duckdb
import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.values import as_id, as_text


def raw_frame(frame: Any, name: str) -> RawTable:
    """Left to itself, polars refuses a column of mixed objects, and a zone such as +05:30."""
    library = type(frame).__module__.partition(".")[0]
    if library == "pandas":
        frame = {str(column): _from_pandas(cells) for column, cells in frame.items()}
    elif library == "pyarrow":
        with duckdb.connect() as database:
            frame = database.from_arrow(frame).pl()
    cells = pl.DataFrame(frame, strict=False)
    return RawTable(cells.with_columns(as_text(column) for column in cells if column.dtype == pl.Object), name)


def _from_pandas(cells: Any) -> pl.Series:
    if getattr(cells.dtype, "tz", None):
        cells = cells.dt.tz_convert("UTC")
    if cells.dtype.kind != "O" or cells.dtype.name in ("str", "string"):
        return pl.Series(cells)
    listed = [hasattr(cell, "__len__") and not isinstance(cell, str | bytes) for cell in cells]
    if not any(listed):
        return pl.Series(values=map(as_id, cells), dtype=pl.String)
    lists = [list(map(as_id, cell if is_list else [cell])) for cell, is_list in zip(cells, listed, strict=True)]
    return pl.Series(values=lists, dtype=pl.List(pl.String))
