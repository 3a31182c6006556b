"""Text with separators as a table of raw cells."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

import polars as pl

from connectionmind.datasets.headers import under_header
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import LISTED_ITEMS, ReadOptions, Table
from connectionmind.errors import DataError

SEPARATORS = ",\t;| "
SAMPLE_LINES, BATCH_ROWS, LONGEST_CELL = 50, 500, 2**31 - 1


def read_delimited(text: str, origin: str, table: Table, options: ReadOptions) -> RawTable:
    import pyarrow as pa

    text = re.sub("\r\n?", "\n", text)
    if re.match(r"\d+::", text):  # MovieLens's
        text = text.replace("::", "\t")
    separator, quoting = _dialect(text, origin, options)
    parsed = _rows(text, separator, quoting, origin)
    batches = iter(lambda: list(islice(parsed, BATCH_ROWS)), [])
    rows = pl.Series(pa.chunked_array([pa.array(batch, pa.list_(pa.string())) for batch in batches]))

    place = options.columns.get("item")
    listed = place == LISTED_ITEMS if place else separator == " " and _are_lists(rows)
    if listed and table.name == "interactions":
        words = rows.list.join(" ").str.extract_all(r"\S+")
        cells = pl.DataFrame({"user": words.list.first(), place or "item": words.list.slice(1)})
        return RawTable(cells, origin, first_line=1).noting("each line is read as a user and then their items")
    width = rows.list.len().to_numpy().max()
    cells = pl.DataFrame({str(n): rows.list.get(n, null_on_oob=True).replace("", None) for n in range(width)})
    grid = RawTable(cells, origin, first_line=1, separator=separator)
    if cells.height < text.count("\n") + (not text.endswith("\n")):
        grid = grid.noting("some quoted cells span several lines; if they should not, give --quoting none")
    return under_header(grid, table, options)


def _dialect(text: str, origin: str, options: ReadOptions) -> tuple[str, str]:
    """The separator and the quoting."""
    import clevercsv

    # CleverCSV takes some 20 s for a million rows, so it is shown the first lines, and the first with quotation marks.
    lines = pl.Series([text]).str.split("\n")[0]
    telling = (lines.str.contains(pattern).arg_true().head(SAMPLE_LINES) for pattern in (".", '"', r'\\"'))
    sample = "\n".join(lines[pl.concat(telling).unique().sort()]).replace("'", "")  # an apostrophe never quotes
    found = clevercsv.Detector().detect(sample, delimiters=options.separator or SEPARATORS)
    if not found and not options.separator:
        raise DataError(f"{origin}: cannot tell what separates the cells; say so with --separator")
    separator = options.separator or found.delimiter or ","
    # Only between tabs are quotation marks often plain text.
    unquoted = found and separator == "\t" and found.quotechar != '"'
    escaped = found and found.escapechar == "\\"
    return separator, options.quoting or ("none" if unquoted else "backslash" if escaped else "doubled")


def _rows(text: str, separator: str, quoting: str, origin: str) -> Iterator[list[str]]:
    if quoting == "backslash":  # before a letter it escapes nothing, as in MySQL's \N
        text = re.sub(r"(?<!\\)\\(?=\w)", r"\\\\", text)
    if text.startswith('"') and "NA" in text:  # R quotes all its text, so a bare NA is a gap
        ends = re.escape(separator) + "\n"
        text = re.sub(rf'("[^"]*")|(?<=[{ends}])NA(?![^{ends}])', lambda found: found[1] or '""', text)
    csv.field_size_limit(LONGEST_CELL)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
        escapechar="\\" if quoting == "backslash" else None,
        skipinitialspace=True,
        strict=True,
    )
    lines_read = 0
    try:
        for row in reader:
            lines_read = reader.line_num
            yield row
    except csv.Error as error:
        raise DataError(
            f'{origin}, line {lines_read + 1}: a cell opens with " and does not end with one; '
            "give --quoting none if such marks are plain text, or --quoting backslash if they are escaped"
        ) from error


def _are_lists(rows: pl.Series) -> bool:
    """LightGCN's layout: whole numbers, on lines of uneven length. A table with a few short rows is still a table."""
    lengths = rows.list.len().filter(rows.list.len() > 0)
    uneven = 2 * lengths.unique_counts().to_numpy().max() <= len(lengths)
    return uneven and rows.list.join("").str.contains(r"^\d*$").all()
