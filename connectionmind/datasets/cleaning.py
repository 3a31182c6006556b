"""A raw table checked and typed, with a count of every row that is left out."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from connectionmind.datasets.attributes import further_columns
from connectionmind.datasets.columns import choose_columns, clock_column, missing_column
from connectionmind.datasets.edges import check_edges, with_built_in_types
from connectionmind.datasets.meanings import VERDICT_WORDS
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import KEYS, LONGEST_ID, NUMBER_COLUMNS, ReadOptions, Table
from connectionmind.datasets.values import as_numbers, as_text, as_times
from connectionmind.errors import DataError

LIST_JOINTS = {"category": "|", "category_path": ">", "title": " ", "text": " "}


class CleanTable(NamedTuple):
    frame: pl.DataFrame
    """With all of the table's columns."""
    dropped: dict[str, int]
    """How many rows were left out for which reason."""
    columns: dict[str, str]
    """Our column names, each with the given column that it was read from."""


def clean_table(raw: RawTable, table: Table, options: ReadOptions) -> CleanTable:
    found = choose_columns(raw, table, options)
    if missing := [column for column in table.required if column not in found]:
        raise missing_column(raw, table, missing[0])
    raw = _without_lists(raw, found)
    if "time" in found and (clock := clock_column(raw, found["time"])):
        joined = pl.concat_str(found["time"], clock, separator=" ").fill_null(pl.col(found["time"]).cast(pl.String))
        raw, found = replace(raw, cells=raw.cells.with_columns(joined)), found | {"clock": clock}
    frame = pl.DataFrame(
        {
            column: _typed(raw.cells[found[column]], column, raw, options)
            if column in found
            else pl.repeat(None, raw.cells.height, dtype=dtype, eager=True)
            for column, dtype in table.dtypes.items()
        }
    )
    if table.name in dict(KEYS):
        frame = frame.with_columns(**further_columns(raw, set(found.values())))
    rules = {"an id is missing": pl.all_horizontal(pl.col(*table.required).is_not_null())}
    for column in (column for column in table.required if frame[column].dtype == pl.String):
        too_long = frame[column].str.len_chars() > LONGEST_ID
        raw.refuse(too_long, frame[column].str.head(30), f"the {column} {{}}... has over {LONGEST_ID:,} characters")
    if table.name == "friends":
        rules["a user is their own friend"] = pl.col("user") != pl.col("friend")
    if table.name == "items":
        for column, limit in (("latitude", 90), ("longitude", 180)):
            raw.refuse(frame[column].abs() > limit, frame[column], f"{column} {{}} is beyond {limit} degrees")
        frame = _row_for_each_category(frame)
    if table.name == "edges":
        frame = with_built_in_types(frame)
        check_edges(frame, raw)
        rules["a node is linked to itself"] = (pl.col("source") != pl.col("target")) | (
            pl.col("source_type") != pl.col("target_type")
        )
        rules["the weight is not above zero"] = pl.col("weight").fill_null(1) > 0
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    dropped = {}
    for reason, keep in rules.items():
        kept = frame.filter(keep)
        if kept.height < frame.height:
            dropped[f"{table.name}: {reason}"] = frame.height - kept.height
        frame = kept
    return CleanTable(frame, dropped, found)


def _without_lists(raw: RawTable, found: dict[str, str]) -> RawTable:
    """A list of words becomes one text. Any other becomes a row for each value, in step with the lists beside it."""
    cells, listed = raw.cells, []
    for column, name in found.items():
        if isinstance(dtype := raw.cells[name].dtype, pl.List | pl.Array) and not dtype.inner.is_nested():
            if column not in LIST_JOINTS:
                listed.append(name)
            else:
                cells = cells.with_columns(pl.col(name).cast(pl.List(pl.String)).list.join(LIST_JOINTS[column]))
        elif dtype.is_nested():
            raise DataError(f"{raw.origin}: the cells of {name!r} are nested; give the {column} a column of its own")
    try:
        return (
            raw.with_rows(cells.explode(listed, empty_as_null=True, keep_nulls=True))
            if listed
            else replace(raw, cells=cells)
        )
    except pl.exceptions.ShapeError as error:
        raise DataError(f"{raw.origin}: the lists in {' and '.join(map(repr, listed))} differ in length") from error


def _typed(cells: pl.Series, column: str, raw: RawTable, options: ReadOptions) -> pl.Series:
    if column == "time":
        return as_times(cells, raw, options.time_format)
    if column == "rating" and not cells.dtype.is_numeric():
        text = as_text(cells)
        cells = text.str.to_lowercase().replace_strict(VERDICT_WORDS, default=text)
    return as_numbers(cells, raw, is_amount=column == "weight") if column in NUMBER_COLUMNS else as_text(cells)


def _row_for_each_category(items: pl.DataFrame) -> pl.DataFrame:
    categories = pl.col("category").replace("(no genres listed)", None).str.split("|")
    items = items.with_columns(categories).explode("category", empty_as_null=True, keep_nulls=True)
    return items.with_columns(as_text(items["category"]))


def categories_in(cell: str) -> list[str]:
    """Of one posted item, read as a table's cell is."""
    rows = _row_for_each_category(pl.DataFrame({"category": [cell]}))
    return rows["category"].drop_nulls().unique(maintain_order=True).to_list()
