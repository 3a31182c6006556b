"""Cells that hold several values: lists that were written as text, and objects with fields of their own."""

import ast
import json
from contextlib import suppress
from dataclasses import replace

import polars as pl

from connectionmind.datasets.frames import AS_JSON, from_records
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import ReadOptions, Table, plain_name
from connectionmind.datasets.values import as_values
from connectionmind.errors import DataError

LIST_JOINTS = {"category": "|", "category_path": ">", "title": " ", "text": " "}
"""A list in one of these becomes one text. In any other column it becomes a row for each value."""
MAY_BE_LISTS = ("item", "friend", "tag", "category")
MARKS = ("|", ";", ",", " ")
SAMPLE_CELLS = 5000
BRACKETED = r"(?s)^(\[.*\]|\{.*\})$"
THOUSANDS = r"^\d{1,3}([, ]\d{3})*$"
OBJECT = r"""^\[?\s*\{\s*["'][^"']*["']\s*:"""
ENTRY = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,][^,]*"""


def with_fields_opened(raw: RawTable, table: Table, options: ReadOptions) -> RawTable:
    """Where the table lacks a column, a field of some nested column may be it: `aid`, or `events.aid` in full.

    A list of objects is a list of rows, so all their fields become columns.
    """
    for name in [cells.name for cells in raw.cells if _holds_objects(cells)]:
        present = set(map(plain_name, raw.cells.columns))
        asked = (
            {plain_name(table.wanted(column, options)) for column in table.dtypes} - present - {""}
        )
        found = table.match(raw.cells.columns, options)
        lacking = [column for column in table.required if column not in found]
        if not asked and not lacking:
            break
        objects = _objects(raw.cells[name])
        is_listed = any(isinstance(cell, list) for cell in objects)
        by_row = [cell or [None] if isinstance(cell, list) else [cell] for cell in objects]
        fields = from_records(
            [entry if isinstance(entry, dict) else {} for row in by_row for entry in row]
        )
        full = {field: f"{name}.{field}" for field in fields.columns}
        names = {
            field: full[field]
            if plain_name(field) in present or plain_name(full[field]) in asked
            else field
            for field in fields.columns
        }
        fields = fields.rename(names)
        offered = table.match(fields.columns, options)
        wanted = [
            field
            for column, field in offered.items()
            if column in lacking or plain_name(field) in asked
        ]
        if not wanted:
            continue
        rows = pl.Series("row", [number for number, row in enumerate(by_row) for _ in row])
        if not is_listed:
            raw = replace(raw, cells=raw.cells.hstack(fields.select(wanted)))
        elif any(offered.get(column) in wanted for column in table.required):
            raw = raw.with_rows(raw.cells.drop(name)[rows].hstack(fields))
        else:
            lists = fields.group_by(rows, maintain_order=True).agg(wanted).select(wanted)
            raw = replace(raw, cells=raw.cells.drop(name).hstack(lists))
    return raw


def _holds_objects(cells: pl.Series) -> bool:
    if isinstance(dtype := cells.dtype, pl.List | pl.Array):
        return dtype.inner.is_nested()
    if dtype == pl.String:
        return cells.head(SAMPLE_CELLS).str.contains(OBJECT).any()
    return dtype.is_nested()


def _objects(cells: pl.Series) -> list[object]:
    if isinstance(cells.dtype, pl.Struct) and cells.struct.fields == [AS_JSON]:
        cells = cells.struct[AS_JSON]
    if cells.dtype != pl.String:
        return cells.to_list()
    try:
        return [json.loads(cell or "null") for cell in cells]
    except json.JSONDecodeError:
        return [None] * len(cells)


def without_lists(
    raw: RawTable, found: dict[str, str], table: Table, options: ReadOptions
) -> RawTable:
    """With one value in each cell of the `found` columns. Lists that stand side by side go in step."""
    marks = {plain_name(name): mark for name, mark in options.lists.items()}
    cells = raw.cells.with_columns(
        given.str.split(mark)
        for given in raw.cells
        if given.dtype == pl.String and (mark := marks.get(plain_name(given.name)))
    )
    listed = []
    for column, name in found.items():
        if _holds_objects(cells[name]) and (
            cells[name].dtype != pl.String or column in (*MAY_BE_LISTS, "user")
        ):
            raise DataError(
                f"{raw.origin}: the cells of {name!r} are nested; "
                f"name one of their fields with --column {table.option_key(column)}={name}.FIELD"
            )
        is_key = table.is_side_table and column == "item"
        if column in MAY_BE_LISTS and not is_key and plain_name(name) not in marks:
            given = cells[name]
            cells = cells.with_columns(bracketed_lists(given))
            if mark := list_mark(cells[name], column):
                cells = cells.with_columns(given.str.split(mark))
                raw = raw.noting(
                    f"{name} is split at each {mark!r}; if it should not be, give --split '{name}='"
                )
        if isinstance(cells[name].dtype, pl.List | pl.Array):
            if column in LIST_JOINTS:
                cells = cells.with_columns(
                    pl.col(name).cast(pl.List(pl.String)).list.join(LIST_JOINTS[column])
                )
            else:
                listed.append(name)
    if not listed:
        return replace(raw, cells=cells)
    # The times or ratings that go with a list of items are written as it is.
    beside = [
        bracketed_lists(cells[found[column]])
        for column in ("time", "rating", "weight")
        if column in found
    ]
    listed += [
        lists.name for lists in beside if lists.dtype == pl.List and lists.name not in listed
    ]
    try:
        return raw.with_rows(
            cells.with_columns(beside).explode(listed, empty_as_null=True, keep_nulls=True)
        )
    except pl.exceptions.ShapeError as error:
        raise DataError(
            f"{raw.origin}: the lists in {' and '.join(map(repr, listed))} differ in length"
        ) from error


def bracketed_lists(cells: pl.Series) -> pl.Series:
    """As lists, if every cell is one as Python, JSON, NumPy or PostgreSQL prints it. `{3F25-04E0}` is an id."""
    if cells.dtype != pl.String or not cells.head(SAMPLE_CELLS).str.contains(BRACKETED).any():
        return cells
    text = as_values(cells)
    if _holds_objects(cells):
        return cells
    if (
        not text.str.contains(BRACKETED).all()
        or not text.str.contains(r"""^..$|[,'"]|^\[\d""").any()
    ):
        return cells
    inside = text.str.slice(1).str.head(-1)
    if inside.str.contains(r"^[\d\s]*$").all():
        return inside.str.extract_all(r"\d+")
    entries = inside.str.extract_all(ENTRY)
    distinct = entries.explode(empty_as_null=True, keep_nulls=True).drop_nulls().unique()
    return entries.list.eval(
        pl.element().replace(distinct, pl.Series(map(_unquoted, distinct), dtype=pl.String))
    )


def _unquoted(entry: str) -> str:
    with suppress(ValueError, SyntaxError):
        return str(ast.literal_eval(entry)) if entry[0] in "'\"" else entry
    return entry


def list_mark(cells: pl.Series, column: str) -> str | None:
    """What separates the values in these cells, if they are lists."""
    if cells.dtype != pl.String:
        return None
    sample = (
        cells.gather_every(len(cells) // SAMPLE_CELLS + 1).drop_nulls().unique().str.strip_chars()
    )
    if column == "category" and sample.str.contains("|", literal=True).any():
        return None  # bars always separate categories, and then nothing else does
    if sample.str.contains(THOUSANDS).all() and sample.str.contains(r"^\d\d?\b").any():
        return None
    marks = (mark for mark in MARKS if sample.str.contains(mark, literal=True).any())
    return next((mark for mark in marks if _are_lists(sample, mark, column)), None)


def _are_lists(distinct: pl.Series, mark: str, column: str) -> bool:
    """The values of lists turn up again in other company, as the halves of `Clothing, Shoes & Jewelry` do not."""
    value = pl.col("value")
    cells = (
        pl.DataFrame({"value": distinct.str.split(mark)})
        .with_row_index("cell")
        .with_columns(size=value.list.len())
    )
    parts = cells.explode("value", empty_as_null=True, keep_nulls=True)
    parts = parts.with_columns(
        value.str.strip_chars(), place=pl.int_range(pl.len()).over("cell")
    ).filter(value != "")
    parts = parts.with_columns(
        recurs=pl.col("cell").n_unique().over(value) > 1,
        moves=pl.col("place").n_unique().over(value) > 1,
    )
    listed = parts.filter(pl.col("size") > 1)
    are_codes = parts["value"].str.contains(r"\d").all()
    if listed.is_empty() or (mark == " " and not are_codes):  # words recur in any titles
        return False
    if column == "category":
        return 2 * listed["recurs"].sum() >= listed.height
    # The parts of an id such as `shoe|red|42` recur too. But they keep their places, their number and their kinds.
    are_uneven = cells["size"].unique_counts().to_numpy().max() <= 0.75 * cells.height
    are_alike = (
        mark != "|" and are_codes and parts["value"].str.replace_all(r"\d", "").n_unique() == 1
    )
    return bool(are_uneven and (are_alike or 4 * listed["moves"].sum() >= listed.height))
