"""Text with separators as a table of raw cells."""

import io
import re

import polars as pl

from connectionmind.datasets.headers import under_header
from connectionmind.datasets.raw import RawTable, breaks_in
from connectionmind.datasets.schema import LISTED_ITEMS, ReadOptions, Table
from connectionmind.errors import DataError

SEPARATORS = ",\t;| "
SAMPLE_CHARACTERS = 30_000


def read_delimited(text: str, origin: str, table: Table, options: ReadOptions) -> RawTable:
    text = re.sub("\r\n?", "\n", text).replace("\0", "")
    lines = pl.Series([text]).str.split("\n")[0]
    numbers = (lines != "").arg_true() + 1
    separator = options.separator or _separator(text, origin)
    place = options.columns.get("item")
    if table.name == "interactions" and (place == LISTED_ITEMS or (place is None and _are_lists(lines, separator))):
        words = _words(lines, separator)
        cells = pl.DataFrame({"user": words.list.first(), place or "item": words.list.slice(1)})
        return RawTable(cells, origin, numbers, notes=("each line is read as a user and then their items",))
    if separator == " ":
        words = _words(lines, separator)
        cells = pl.DataFrame(
            {str(n): words.list.get(n, null_on_oob=True) for n in range(words.list.len().to_numpy().max())}
        )
        return under_header(RawTable(cells, origin, numbers), table, options)
    raw = RawTable(_cells(text, separator, origin), origin, numbers, separator)
    breaks = breaks_in(raw.cells)
    if raw.cells.height + breaks < len(numbers):  # DuckDB may skip opening lines that it cannot parse
        raise DataError(f"{origin}: the first lines are not quoted or separated as the rest are")
    return under_header(raw.noting("some cells span several lines") if breaks else raw, table, options)


def _separator(text: str, origin: str) -> str:
    """Only the separator is CleverCSV's to say: a sample cannot show how the rest of the file is quoted."""
    import clevercsv

    sample = text[: text.find("\n", SAMPLE_CHARACTERS) + 1 or None].strip("\n")
    if not (dialect := clevercsv.Detector().detect(sample, delimiters=SEPARATORS)):
        raise DataError(f"{origin}: cannot tell what separates the cells; say so with --separator")
    return dialect.delimiter or " "


def _cells(text: str, separator: str, origin: str) -> pl.DataFrame:
    import duckdb

    def parse(quote: str) -> pl.DataFrame:
        # DuckDB finds the width and the escape. Left to guess more, it takes # for a comment and ' for a quote.
        with duckdb.connect() as database:
            return database.read_csv(
                io.BytesIO(text.encode()), sep=separator, quotechar=quote, comment="", header=False,
                all_varchar=True, null_padding=True, parallel=False, sample_size=-1,
                # R quotes all its text, so that a bare NA is a gap.
                na_values=["", "NA"] if text.startswith('"') else "", allow_quoted_nulls=False,
            ).pl()  # fmt: skip

    try:
        try:
            cells = parse('"')
        except duckdb.InvalidInputException:
            if separator != "\t":
                raise
            return parse("")  # such files are often unquoted, and then a quotation mark is part of the text
        return parse("") if _swallowed_rows(cells, separator) else cells
    except duckdb.Error as error:
        raise DataError(origin + _fault(text, separator, str(error))) from error


def _fault(text: str, separator: str, complaint: str) -> str:
    """The place and cause of DuckDB's failure, of which it says much or nothing."""
    if long := re.search(r"Line: (\d+).*Expected Number of Columns: (\d+) Found", complaint, re.S):
        return f", line {long[1]}: more than the {long[2]} cells of the rows above"
    ends = re.escape(separator) + "\n"
    if stray := re.search(rf'(?<![^{ends}])"(?:[^"]|"")*+(\Z|"[^{ends}])', text):
        line = text.count("\n", 0, stray.start()) + 1
        return f', line {line}: a cell opens with " and does not end with one'
    return ": a row is over 2 MB long" if "Maximum line size" in complaint else f": {complaint.splitlines()[0]}"


def _swallowed_rows(cells: pl.DataFrame, separator: str) -> bool:
    """Whether all that lies between quotation marks on different lines is whole rows, so that the marks are text."""
    spanning = pl.concat([column.filter(column.str.contains("\n")) for column in cells])
    inside = spanning.str.count_matches(separator, literal=True)
    whole_rows = inside == spanning.str.count_matches("\n+") * (cells.width - 1)
    # A comma to a line is usual in prose.
    return len(spanning) > 0 and whole_rows.all() and (separator == "\t" or cells.width > 2)


def _words(lines: pl.Series, separator: str) -> pl.Series:
    """Each line's cells: between MovieLens's `::`, or else between runs of spaces and separators."""
    lines = lines.filter(lines != "")
    if lines.str.contains("::").all():
        return lines.str.split("::")
    spaced = lines.str.replace_all(separator, " ", literal=True)
    return spaced.str.extract_all(r'"[^"]*"|\S+').list.eval(pl.element().str.strip_chars('"'))


def _are_lists(lines: pl.Series, separator: str) -> bool:
    """LightGCN's layout: whole numbers, on lines of uneven length. A table with a few short rows is still a table."""
    if separator != " " or not lines.str.contains(r"^[\d\s]*$").all():
        return False
    lengths = lines.filter(lines != "").str.count_matches(r"\d+")
    return 2 * lengths.unique_counts().to_numpy().max() <= len(lengths)
