"""Cells that hold objects, whose fields may be the columns that a table needs."""

import json
from dataclasses import replace

import polars as pl

from connectionmind.datasets.frames import JSON_FIELD, from_records
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import ReadOptions, Table, plain_name

SAMPLE_CELLS = 5000
STARTS_AS_OBJECT = r"""^\[?\s*\{\s*["'][^"']*["']\s*:"""


def holds_objects(cells: pl.Series) -> bool:
    """Whether the cells are objects or lists of objects, as such or written as text."""
    dtype = cells.dtype
    if isinstance(dtype, pl.List | pl.Array):
        return dtype.inner.is_nested()
    if dtype == pl.String:
        return cells.head(SAMPLE_CELLS).str.contains(STARTS_AS_OBJECT).any()
    return dtype.is_nested()


def with_fields_opened(raw: RawTable, table: Table, options: ReadOptions) -> RawTable:
    """Where the table lacks a column, a field of a nested column may be it.

    The options may name such a field as `aid`, or in full as `events.aid`.
    """
    nested = [cells.name for cells in raw.cells if holds_objects(cells)]
    for name in nested:
        raw = _open_column(raw, name, table, options)
    return raw


def _open_column(raw: RawTable, name: str, table: Table, options: ReadOptions) -> RawTable:
    # A column is sought if the options name it or the table requires it, and it is not there yet.
    present = set(map(plain_name, raw.cells.columns))
    named_by_options = {plain_name(table.wanted(column, options)) for column in table.dtypes}
    asked = named_by_options - present - {""}
    found = table.match(raw.cells.columns, options)
    lacking = [column for column in table.required if column not in found]
    if not asked and not lacking:
        return raw

    objects = _as_objects(raw.cells[name])
    fields, rows = _fields_of(objects)
    # A field gets its full name if its own is taken, or if the options call it by that.
    full_names = {}
    for field in fields.columns:
        full_name = f"{name}.{field}"
        if plain_name(field) in present or plain_name(full_name) in asked:
            full_names[field] = full_name
    fields = fields.rename(full_names)

    offered = table.match(fields.columns, options)
    wanted = [
        field
        for column, field in offered.items()
        if column in lacking or plain_name(field) in asked
    ]
    if not wanted:
        return raw

    are_lists = any(isinstance(cell, list) for cell in objects)
    if not are_lists:
        return replace(raw, cells=raw.cells.hstack(fields.select(wanted)))
    other_columns = raw.cells.drop(name)
    if any(offered.get(column) in wanted for column in table.required):
        # The objects hold an id, so each is a row of the table, with all its fields as columns.
        return raw.with_rows(other_columns[rows].hstack(fields))
    lists = fields.group_by(rows, maintain_order=True).agg(wanted).select(wanted)
    return replace(raw, cells=other_columns.hstack(lists))


def _as_objects(cells: pl.Series) -> list[object]:
    if isinstance(cells.dtype, pl.Struct) and cells.struct.fields == [JSON_FIELD]:
        cells = cells.struct[JSON_FIELD]
    if cells.dtype != pl.String:
        return cells.to_list()
    try:
        return [json.loads(cell or "null") for cell in cells]
    except json.JSONDecodeError:
        return [None] * len(cells)


def _fields_of(objects: list[object]) -> tuple[pl.DataFrame, pl.Series]:
    """A row of fields for each object in the cells, and the number of the cell that it was in."""
    records = []
    rows = []
    for row, cell in enumerate(objects):
        entries = cell if isinstance(cell, list) else [cell]
        # An empty list gets one empty record, so that its row is not lost.
        for entry in entries or [None]:
            records.append(entry if isinstance(entry, dict) else {})
            rows.append(row)
    return from_records(records), pl.Series("row", rows)
