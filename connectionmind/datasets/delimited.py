"""Text with separators as a table of raw cells. CleverCSV finds the dialect, and polars parses."""

import io
from collections import Counter
from itertools import islice

import polars as pl

from connectionmind.datasets.headers import under_header
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import LISTED_ITEMS, ReadOptions, Table
from connectionmind.errors import DataError

SEPARATORS = ",\t;| "
SAMPLE_LINES = 50
MISQUOTED_MESSAGE = (
    "a quotation mark stands in an unquoted cell, or does not close its own; "
    "give --quoting none if such marks are plain text, or --quoting backslash if they are escaped"
)


def read_delimited(text: bytes, origin: str, table: Table, options: ReadOptions) -> RawTable:
    """`text` is UTF-8."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if text[:20].lstrip(b"0123456789").startswith(b"::"):  # MovieLens's separator
        text = text.replace(b"::", b"\t")
    separator, quoting = _dialect(text, origin, options)

    if table.name == "interactions" and _lines_are_lists(text, separator, options):
        return _read_lists(text, origin, separator, options)

    standard = _in_standard_form(text, separator.encode(), quoting)
    cells = _parse(standard, separator, quoting, origin)
    grid = RawTable(cells, origin, first_line=1, separator=separator)
    if b'"' in text and cells.height < _count_lines(text):
        grid = grid.noting(
            "some quoted cells span several lines; if they should not, give --quoting none"
        )
    return under_header(grid, table, options)


def _count_lines(text: bytes) -> int:
    line_ends = text.count(b"\n")
    return line_ends if text.endswith(b"\n") else line_ends + 1


def _lines_from(text: bytes, offset: int = 0) -> list[bytes]:
    """A sample of lines that starts with the one in which `offset` lies."""
    lines = io.BytesIO(text)
    lines.seek(text.rfind(b"\n", 0, offset) + 1)
    return list(islice(lines, SAMPLE_LINES))


def _dialect(text: bytes, origin: str, options: ReadOptions) -> tuple[str, str]:
    """The separator and the quoting."""
    import clevercsv

    separators = options.separator or SEPARATORS
    found = clevercsv.Detector().detect(_dialect_sample(text), delimiters=separators)
    if not found and not options.separator:
        raise DataError(f"{origin}: cannot tell what separates the cells; say so with --separator")
    separator = options.separator or found.delimiter or ","

    if options.quoting:
        return separator, options.quoting
    if not found:
        return separator, "doubled"
    if found.quotechar != '"' and (separator == "\t" or not _opens_a_quote(text, separator)):
        return separator, "none"
    return separator, "backslash" if found.escapechar == "\\" else "doubled"


def _dialect_sample(text: bytes) -> str:
    """The first lines, and those from the first quotation mark and the first escaped one on.

    CleverCSV would take some 20 s for a million rows.
    """
    offsets = [0, text.find(b'"')]
    if b"\\" in text:
        offsets.append(text.find(b'\\"'))
    lines = []
    for offset in offsets:
        if offset >= 0:
            lines += [line.rstrip(b"\n") for line in _lines_from(text, offset)]
    distinct = [line for line in dict.fromkeys(lines) if line]
    # Apostrophes go, so that CleverCSV cannot take them for quotation marks.
    return b"\n".join(distinct).decode().replace("'", "")


def _opens_a_quote(text: bytes, separator: str) -> bool:
    """Whether any cell starts with a quotation mark."""
    if b'"' not in text:
        return False
    openings = [f'{before}"'.encode() for before in ("\n", separator, f"{separator} ")]
    return text.startswith(b'"') or any(opening in text for opening in openings)


def _in_standard_form(text: bytes, separator: bytes, quoting: str) -> bytes:
    """Polars needs exactly one separator between cells, and quotation marks that are doubled."""
    if quoting == "backslash":
        # Splitting at escaped backslashes first keeps the mark in \\" from passing for escaped.
        parts = text.split(b"\\\\")
        text = b"\\".join(part.replace(b'\\"', b'""') for part in parts)
    if separator == b" ":  # columns may be aligned by several spaces
        return b"\n".join(b" ".join(line.split()) for line in text.splitlines())
    # Where a space follows every separator, it would hide a cell's opening quotation mark.
    if all(line.count(separator) == line.count(separator + b" ") for line in _lines_from(text)):
        return text.replace(separator + b' "', separator + b'"')
    return text


def _parse(text: bytes, separator: str, quoting: str, origin: str) -> pl.DataFrame:
    """A row for each line, the header and whatever stands above it included."""
    width = max(_count_cells(line, separator, quoting) for line in _lines_from(text))
    # R quotes all of its text, so there a bare NA is a missing value. Polars would take a quoted
    # "NA" for one too. A space prevents that, and is stripped later.
    is_all_quoted = text.startswith(b'"') and quoting != "none"
    try:
        return pl.read_csv(
            text.replace(b'"NA"', b'"NA "') if is_all_quoted else text,
            has_header=False,
            separator=separator,
            quote_char=None if quoting == "none" else '"',
            null_values="NA" if is_all_quoted else None,
            schema=dict.fromkeys(map(str, range(width)), pl.String),
            missing_columns="insert",
        )
    except pl.exceptions.ComputeError as error:
        # Polars does not say which line is at fault, so that is looked for here.
        has_long_line = "more fields" in str(error)
        for number, line in enumerate(io.BytesIO(text), 1):
            if has_long_line:
                count = _count_cells(line, separator, quoting)
                if count > width:
                    cause = f"{count} cells, where the first lines have {width}"
                    raise DataError(f"{origin}, line {number}: {cause}") from error
            elif _has_unpaired_quote(line):
                raise DataError(f"{origin}, line {number}: {MISQUOTED_MESSAGE}") from error
        detail = str(error).splitlines()[0][:100]
        raise DataError(f"{origin}: {MISQUOTED_MESSAGE} ({detail})") from error


def _count_cells(line: bytes, separator: str, quoting: str) -> int:
    if quoting != "none" and not _has_unpaired_quote(line):
        outside_quotes = line.split(b'"')[::2]
        line = b"".join(outside_quotes)
    return line.count(separator.encode()) + 1


def _has_unpaired_quote(line: bytes) -> bool:
    return line.count(b'"') % 2 == 1


def _lines_are_lists(text: bytes, separator: str, options: ReadOptions) -> bool:
    """Whether each line is a user and then their items, as in LightGCN's files."""
    if item_place := options.columns.get("item"):
        return item_place == LISTED_ITEMS
    if separator != " ":
        return False
    # A table with a few short rows is still a table, so no length may have most of the lines.
    lengths = [len(line.split()) for line in text.splitlines() if line.strip()]
    lines_of_commonest_length = max(Counter(lengths).values())
    are_uneven = 2 * lines_of_commonest_length <= len(lengths)
    return are_uneven and b"".join(text.split()).isdigit()


def _read_lists(text: bytes, origin: str, separator: str, options: ReadOptions) -> RawTable:
    # An id is a run of anything but spaces, quotation marks and the separator, given by its code.
    id_pattern = f'[^\\s"\\x{{{ord(separator):x}}}]+'
    ids = pl.read_lines(text).to_series().str.extract_all(id_pattern)
    item_column = options.columns.get("item") or "item"
    cells = pl.DataFrame({"user": ids.list.first(), item_column: ids.list.slice(1)})
    raw = RawTable(cells, origin, first_line=1)
    return raw.noting("each line is read as a user and then their items")
