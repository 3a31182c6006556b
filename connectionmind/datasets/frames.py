"""A data frame of any library, or Python's own objects, as a table of raw cells."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.values import as_id, as_text

LISTS = (list, tuple, set, np.ndarray)
AS_JSON = "as JSON"
"""The one field of a nested column whose objects need not be alike."""


def raw_frame(frame: Any, name: str) -> RawTable:
    """Left to itself, polars refuses a column of mixed objects, and a zone such as +05:30."""
    library = type(frame).__module__.partition(".")[0]
    if library == "pandas":
        frame = {str(column): _from_pandas(cells) for column, cells in frame.items()}
    elif library == "pyarrow":
        frame = {column: _from_arrow(frame[column]) for column in frame.column_names}
    cells = pl.DataFrame(frame, strict=False)
    return RawTable(
        cells.with_columns(as_text(column) for column in cells if column.dtype == pl.Object), name
    )


def from_records(records: Sequence[dict[str, Any]]) -> pl.DataFrame:
    names = dict.fromkeys(name for record in records for name in record)
    return pl.DataFrame(
        {name: from_objects([record.get(name) for record in records]) for name in names}
    )


def from_objects(cells: Sequence[Any]) -> pl.Series:
    """Values of any types as text, or as lists of text. What holds objects stays nested, and is never an id."""
    types = set(map(type, cells))
    entries = (entry for cell in cells if isinstance(cell, LISTS) for entry in cell)
    if dict in types or any(isinstance(entry, (dict, *LISTS)) for entry in entries):
        return pl.Series([{AS_JSON: json.dumps(cell, default=_for_json)} for cell in cells])
    if not any(issubclass(kind, LISTS) for kind in types):
        return pl.Series(values=map(as_id, cells), dtype=pl.String)
    lists = [list(map(as_id, cell if isinstance(cell, LISTS) else [cell])) for cell in cells]
    return pl.Series(values=lists, dtype=pl.List(pl.String))


def _for_json(value: object) -> object:
    return list(value) if isinstance(value, LISTS) else as_id(value)


def _from_arrow(cells: Any) -> pl.Series:
    import pyarrow

    if getattr(cells.type, "tz", None):
        cells = cells.cast(pyarrow.timestamp(cells.type.unit, "UTC"))
    return pl.Series(
        cells.cast(getattr(cells.type, "storage_type", cells.type))
    )  # a UUID is stored as bytes


def _from_pandas(cells: Any) -> pl.Series:
    if getattr(cells.dtype, "tz", None):
        cells = cells.dt.tz_convert("UTC")
    is_typed = cells.dtype.kind != "O" or cells.dtype.name in ("str", "string")
    return pl.Series(cells) if is_typed else from_objects(cells.tolist())
