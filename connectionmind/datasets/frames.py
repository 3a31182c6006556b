"""A data frame of any library, or Python's own objects, as a table of raw cells."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.values import as_id, as_text

if TYPE_CHECKING:
    import pandas
    import pyarrow

Frame: TypeAlias = Union[
    pl.DataFrame,
    "pandas.DataFrame",
    "pyarrow.Table",
    Mapping[str, Iterable[object]],
    Sequence[Mapping[str, object]],
]
"""A table in memory: a polars or pandas frame, an Arrow table, a dict of columns or a list of rows,
each of which is a dict."""

LIST_TYPES = (list, tuple, set, np.ndarray)
JSON_FIELD = "as JSON"
"""The objects of a column need not be alike, so each is kept as JSON in a struct of this field."""


def raw_frame(frame: Frame, name: str) -> RawTable:
    """Left to itself, polars refuses a column of mixed objects, and a zone such as +05:30."""
    # The library is told by name, so that neither has to be imported.
    library, _, _ = type(frame).__module__.partition(".")
    if library == "pandas":
        frame = _columns_of_pandas(frame)
    elif library == "pyarrow":
        frame = _columns_of_arrow(frame)
    cells = pl.DataFrame(frame, strict=False)
    cells = cells.with_columns(as_text(column) for column in cells if column.dtype == pl.Object)
    return RawTable(cells, name)


def from_records(records: Sequence[Mapping[str, object]]) -> pl.DataFrame:
    names = dict.fromkeys(name for record in records for name in record)
    columns = {}
    for name in names:
        columns[name] = from_objects([record.get(name) for record in records])
    return pl.DataFrame(columns)


def from_objects(cells: Sequence[object]) -> pl.Series:
    """Values of any types as text, or as lists of text.

    A column that holds dicts, or lists within lists, stays nested, so it is never taken for ids.
    """
    types = set(map(type, cells))
    entries = (entry for cell in cells if isinstance(cell, LIST_TYPES) for entry in cell)
    if dict in types or any(isinstance(entry, (dict, *LIST_TYPES)) for entry in entries):
        return pl.Series([{JSON_FIELD: json.dumps(cell, default=_for_json)} for cell in cells])
    if not any(issubclass(cell_type, LIST_TYPES) for cell_type in types):
        return pl.Series(values=map(as_id, cells), dtype=pl.String)

    lists = []
    for cell in cells:
        values = cell if isinstance(cell, LIST_TYPES) else [cell]
        lists.append(list(map(as_id, values)))
    return pl.Series(values=lists, dtype=pl.List(pl.String))


def _for_json(value: object) -> object:
    return list(value) if isinstance(value, LIST_TYPES) else as_id(value)


def _columns_of_arrow(table: pyarrow.Table) -> dict[str, pl.Series]:
    import pyarrow

    columns = {}
    for name in table.column_names:
        cells = table[name]
        if getattr(cells.type, "tz", None):
            cells = cells.cast(pyarrow.timestamp(cells.type.unit, "UTC"))
        # An extension type is read as what it is stored as. For a UUID, that is bytes.
        storage_type = getattr(cells.type, "storage_type", cells.type)
        columns[name] = pl.Series(cells.cast(storage_type))
    return columns


def _columns_of_pandas(frame: pandas.DataFrame) -> dict[str, pl.Series]:
    columns = {}
    for name, cells in frame.items():
        if getattr(cells.dtype, "tz", None):
            cells = cells.dt.tz_convert("UTC")
        has_one_type = cells.dtype.kind != "O" or cells.dtype.name in ("str", "string")
        columns[str(name)] = pl.Series(cells) if has_one_type else from_objects(cells.tolist())
    return columns
