"""Cells that hold several values, as lists or as text with marks between the values."""

import ast
from dataclasses import replace

import polars as pl

from connectionmind.datasets.nested import SAMPLE_CELLS, holds_objects
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import ReadOptions, Table, plain_name
from connectionmind.datasets.values import as_values
from connectionmind.errors import DataError

JOINED_WITH = {"category": "|", "category_path": ">", "title": " ", "text": " "}
"""A list in one of these columns becomes one text. In any other it becomes a row for each value."""
MAY_BE_LISTS = ("item", "friend", "tag", "category")
"""The columns whose text is searched for lists, even if no option says to split them."""
LIST_MARKS = ("|", ";", ",", " ")

BRACKETED = r"(?s)^(\[.*\]|\{.*\})$"
SIGN_OF_A_LIST = r"""^..$|[,'"]|^\[\d"""
"""Empty brackets, a comma, a quotation mark, or a digit straight after a square bracket."""
LIST_ENTRY = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,][^,]*"""
"""Text in single or double quotes, or else anything up to the next comma."""
GROUPED_THOUSANDS = r"^\d{1,3}([, ]\d{3})*$"


def without_lists(
    raw: RawTable, found: dict[str, str], table: Table, options: ReadOptions
) -> RawTable:
    """The table with one value in each cell of the `found` columns."""
    asked_marks = {plain_name(name): mark for name, mark in options.lists.items()}
    for cells in raw.cells:
        mark = asked_marks.get(plain_name(cells.name))
        if mark and cells.dtype == pl.String:
            raw = _with_column(raw, cells.str.split(mark))

    listed = []
    for column, name in found.items():
        _refuse_objects(raw, name, column, table)
        # A side table's row is about one item, so its id is never split unless the options say so.
        is_key = table.is_side_table and column == "item"
        if column in MAY_BE_LISTS and not is_key and plain_name(name) not in asked_marks:
            raw = _split_if_lists(raw, name, column)

        if not isinstance(raw.cells[name].dtype, pl.List | pl.Array):
            continue
        if column in JOINED_WITH:
            lists = pl.col(name).cast(pl.List(pl.String))
            raw = _with_column(raw, lists.list.join(JOINED_WITH[column]))
        else:
            listed.append(name)
    return _row_for_each_value(raw, listed, found) if listed else raw


def _with_column(raw: RawTable, column: pl.Series | pl.Expr) -> RawTable:
    return replace(raw, cells=raw.cells.with_columns(column))


def _refuse_objects(raw: RawTable, name: str, column: str, table: Table) -> None:
    cells = raw.cells[name]
    # Text such as a title may look like JSON and still be meant as text. An id may not.
    may_be_any_text = cells.dtype == pl.String and column not in (*MAY_BE_LISTS, "user")
    if holds_objects(cells) and not may_be_any_text:
        raise DataError(
            f"{raw.origin}: the cells of {name!r} are nested; "
            f"name one of their fields with --column {table.option_key(column)}={name}.FIELD"
        )


def _split_if_lists(raw: RawTable, name: str, column: str) -> RawTable:
    cells = bracketed_lists(raw.cells[name])
    mark = list_mark(cells, column)
    if not mark:
        return _with_column(raw, cells)
    note = f"{name} is split at each {mark!r}; if it should not be, give --split '{name}='"
    return _with_column(raw, cells.str.split(mark)).noting(note)


def _row_for_each_value(raw: RawTable, listed: list[str], found: dict[str, str]) -> RawTable:
    """Lists in the same row go in step: the first item has the first time, and so on."""
    # The times or ratings that go with a list of items may be lists too.
    beside = []
    for column in ("time", "rating", "weight"):
        if column in found:
            beside.append(bracketed_lists(raw.cells[found[column]]))
    also_listed = [cells.name for cells in beside if cells.dtype == pl.List]
    listed = listed + [name for name in also_listed if name not in listed]
    try:
        rows = raw.cells.with_columns(beside).explode(listed, empty_as_null=True, keep_nulls=True)
    except pl.exceptions.ShapeError as error:
        names = " and ".join(map(repr, listed))
        raise DataError(f"{raw.origin}: the lists in {names} differ in length") from error
    return raw.with_rows(rows)


def bracketed_lists(cells: pl.Series) -> pl.Series:
    """The cells as lists, if every one is a list as Python, JSON, NumPy or PostgreSQL prints it."""
    if cells.dtype != pl.String or not cells.head(SAMPLE_CELLS).str.contains(BRACKETED).any():
        return cells
    if holds_objects(cells):
        return cells
    text = as_values(cells)
    # Brackets alone are not enough, because `{3F25-04E0}` is an id.
    if not text.str.contains(BRACKETED).all() or not text.str.contains(SIGN_OF_A_LIST).any():
        return cells

    inside = text.str.slice(1).str.head(-1)
    if inside.str.contains(r"^[\d\s]*$").all():  # NumPy prints numbers without commas
        return inside.str.extract_all(r"\d+")
    entries = inside.str.extract_all(LIST_ENTRY)
    distinct = entries.explode(empty_as_null=True, keep_nulls=True).drop_nulls().unique()
    unquoted = pl.Series(map(_unquoted, distinct), dtype=pl.String)
    return entries.list.eval(pl.element().replace(distinct, unquoted))


def _unquoted(entry: str) -> str:
    if entry[0] not in "'\"":
        return entry
    try:
        return str(ast.literal_eval(entry))
    except (ValueError, SyntaxError):
        return entry


def list_mark(cells: pl.Series, column: str) -> str | None:
    """What separates the values in these cells, if they are lists."""
    if cells.dtype != pl.String:
        return None
    evenly_spaced = cells.gather_every(len(cells) // SAMPLE_CELLS + 1)
    sample = evenly_spaced.drop_nulls().unique().str.strip_chars()
    if column == "category" and sample.str.contains("|", literal=True).any():
        return None  # categories are always split at bars later, and then at nothing else
    if sample.str.contains(GROUPED_THOUSANDS).all() and sample.str.contains(r"^\d\d?\b").any():
        return None  # these are numbers, such as 12,345
    for mark in LIST_MARKS:
        if sample.str.contains(mark, literal=True).any() and _are_lists(sample, mark, column):
            return mark
    return None


def _are_lists(distinct: pl.Series, mark: str, column: str) -> bool:
    """The values of true lists turn up again in other combinations.

    The two halves of the category `Clothing, Shoes & Jewelry` do not.
    """
    value = pl.col("value")
    cells = pl.DataFrame({"value": distinct.str.split(mark)}).with_row_index("cell")
    cells = cells.with_columns(size=value.list.len())
    parts = cells.explode("value", empty_as_null=True, keep_nulls=True)
    parts = parts.with_columns(value.str.strip_chars(), place=pl.int_range(pl.len()).over("cell"))
    parts = parts.filter(value != "")
    parts = parts.with_columns(
        recurs=pl.col("cell").n_unique().over(value) > 1,
        moves=pl.col("place").n_unique().over(value) > 1,
    )
    listed = parts.filter(pl.col("size") > 1)
    if listed.is_empty():
        return False
    are_codes = parts["value"].str.contains(r"\d").all()
    if mark == " " and not are_codes:
        return False  # words recur in any titles
    if column == "category":
        return 2 * listed["recurs"].sum() >= listed.height

    # The parts of an id such as `shoe|red|42` recur too. But every such id has as many parts, each
    # part keeps its place, and the parts are not all of one pattern, as `N1` and `N2` are.
    cells_of_commonest_size = cells["size"].unique_counts().to_numpy().max()
    are_uneven = cells_of_commonest_size <= 0.75 * cells.height
    patterns = parts["value"].str.replace_all(r"\d", "").n_unique()
    are_of_one_pattern = mark != "|" and are_codes and patterns == 1
    often_move = 4 * listed["moves"].sum() >= listed.height
    return bool(are_uneven and (are_of_one_pattern or often_move))
