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
MISQUOTED = (
    "a quotation mark stands in an unquoted cell, or does not close its own; "
    "give --quoting none if such marks are plain text, or --quoting backslash if they are escaped"
)


def read_delimited(text: bytes, origin: str, table: Table, options: ReadOptions) -> RawTable:
    """`text` is UTF-8."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if text[:20].lstrip(b"0123456789").startswith(b"::"):  # MovieLens's
        text = text.replace(b"::", b"\t")
    separator, quoting = _dialect(text, origin, options)

    place = options.columns.get("item")
    if table.name == "interactions" and (
        place == LISTED_ITEMS if place else separator == " " and _are_lists(text)
    ):
        words = (
            pl.read_lines(text).to_series().str.extract_all(f'[^\\s"\\x{{{ord(separator):x}}}]+')
        )
        cells = pl.DataFrame({"user": words.list.first(), place or "item": words.list.slice(1)})
        return RawTable(cells, origin, first_line=1).noting(
            "each line is read as a user and then their items"
        )

    cells = _parse(_in_standard_form(text, separator.encode(), quoting), separator, quoting, origin)
    grid = RawTable(cells, origin, first_line=1, separator=separator)
    if b'"' in text and cells.height < text.count(b"\n") + (not text.endswith(b"\n")):
        grid = grid.noting(
            "some quoted cells span several lines; if they should not, give --quoting none"
        )
    return under_header(grid, table, options)


def _lines_from(text: bytes, offset: int = 0) -> list[bytes]:
    """A sample that starts with the line at `offset`."""
    lines = io.BytesIO(text)
    lines.seek(text.rfind(b"\n", 0, offset) + 1)
    return list(islice(lines, SAMPLE_LINES))


def _dialect(text: bytes, origin: str, options: ReadOptions) -> tuple[str, str]:
    """The separator and the quoting."""
    import clevercsv

    # CleverCSV takes some 20 s for a million rows, so it is shown the first lines, and the first with quotation marks.
    offsets = [0] + [text.find(mark + b'"') for mark in (b"", b"\\") if mark in text]
    lines = dict.fromkeys(
        line.rstrip(b"\n") for at in offsets if at >= 0 for line in _lines_from(text, at)
    )
    sample = b"\n".join(filter(None, lines)).decode().replace("'", "")  # an apostrophe never quotes
    found = clevercsv.Detector().detect(sample, delimiters=options.separator or SEPARATORS)
    if not found and not options.separator:
        raise DataError(f"{origin}: cannot tell what separates the cells; say so with --separator")
    separator = options.separator or found.delimiter or ","
    if options.quoting:
        return separator, options.quoting
    if (
        found
        and found.quotechar != '"'
        and (separator == "\t" or not _opens_a_quote(text, separator))
    ):
        return separator, "none"
    return separator, "backslash" if found and found.escapechar == "\\" else "doubled"


def _opens_a_quote(text: bytes, separator: str) -> bool:
    openings = (f'{before}"'.encode() for before in ("\n", separator, f"{separator} "))
    return b'"' in text and (text.startswith(b'"') or any(opening in text for opening in openings))


def _in_standard_form(text: bytes, separator: bytes, quoting: str) -> bytes:
    """Polars knows one separator between cells, and doubled quotation marks."""
    if quoting == "backslash":
        text = b"\\".join(part.replace(b'\\"', b'""') for part in text.split(b"\\\\"))
    if separator == b" ":  # columns may be aligned
        return b"\n".join(b" ".join(line.split()) for line in text.splitlines())
    if all(line.count(separator) == line.count(separator + b" ") for line in _lines_from(text)):
        return text.replace(separator + b' "', separator + b'"')
    return text


def _parse(text: bytes, separator: str, quoting: str, origin: str) -> pl.DataFrame:
    """A row for each line, the header and whatever stands above it included."""

    def cells_in(line: bytes) -> int:
        unquoted = (
            line if quoting == "none" or line.count(b'"') % 2 else b"".join(line.split(b'"')[::2])
        )
        return unquoted.count(separator.encode()) + 1

    width = max(map(cells_in, _lines_from(text)))
    # R quotes all its text, so a bare NA is a gap. Polars would take "NA" for one too; the space is stripped later.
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
        # Polars names no line.
        for number, line in enumerate(io.BytesIO(text), 1):
            if "more fields" in str(error):
                if cells_in(line) > width:
                    cause = f"{cells_in(line)} cells, where the first lines have {width}"
                    raise DataError(f"{origin}, line {number}: {cause}") from error
            elif line.count(b'"') % 2:
                raise DataError(f"{origin}, line {number}: {MISQUOTED}") from error
        raise DataError(f"{origin}: {MISQUOTED} ({str(error).splitlines()[0][:100]})") from error


def _are_lists(text: bytes) -> bool:
    """LightGCN's layout: whole numbers, on lines of uneven length. A table with a few short rows is still a table."""
    lengths = [len(line.split()) for line in text.splitlines() if line.strip()]
    commonest = max(Counter(lengths).values())
    return 2 * commonest <= len(lengths) and b"".join(text.split()).isdigit()
