"""One table file as a frame of raw cells."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import polars as pl

from connectionmind.datasets.schema import MOST_BYTES, MOST_ROWS, ReadOptions, Table
from connectionmind.errors import DataError

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".csv.gz", ".tsv.gz", ".txt.gz")
HEADER_WITHIN_LINES = 20


@dataclass(frozen=True)
class RawTable:
    """Cells as they were given, and enough about their origin to point at a bad one."""

    cells: pl.DataFrame
    origin: str
    first_line: int | None = None
    """The file's line that holds the first row; None where rows are not lines."""
    separator: str | None = None

    def error_at(self, row: int, cause: str) -> DataError:
        if self.first_line is None:
            return DataError(f"{self.origin}, row {row + 1}: {cause}")
        breaks_in_cells = self.cells.head(row).select(
            pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n")).sum()
        )
        return DataError(f"{self.origin}, line {self.first_line + row + breaks_in_cells.item()}: {cause}")

    def refuse(self, bad: pl.Series, values: pl.Series, cause: str) -> None:
        """Raise for the first row marked `bad`; `{}` in the cause stands for its value."""
        if bad.any():
            row = bad.arg_true()[0]
            raise self.error_at(row, cause.replace("{}", repr(values[row])))


RawTables = dict[str, RawTable]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a library's failure to read `path` into one line that names it."""
    try:
        yield
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        raise DataError(f"{path}: cannot be read: {str(error).splitlines()[0]}") from error


def check_size(path: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > MOST_BYTES:
        raise DataError(f"{path}: over {MOST_BYTES / 1e9:g} GB unpacked; save it as Parquet, or train on a part")


def read_table_file(path: Path, table: Table, options: ReadOptions) -> RawTable:
    with reading(path):
        if path.suffix.lower() == ".parquet":
            if (rows := pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()) > MOST_ROWS:
                raise DataError(f"{path}: {rows:,} rows, and a table may have {MOST_ROWS:,}")
            return RawTable(pl.read_parquet(path, glob=False), str(path))
        return _read_delimited(read_text(path), path, table, options)


def read_columns(
    path: Path, columns: list[str] | None, *, header: bool, encoding: str = "utf8", separator: str = "\t"
) -> RawTable:
    """An unquoted file of a known layout: its leading columns under these names, or all under their own."""
    with reading(path):
        check_size(path, path.stat().st_size)
        cells = pl.read_csv(
            path,
            separator=separator,
            quote_char=None,
            has_header=header,
            infer_schema=False,
            encoding=encoding,
            glob=False,
        )
    if columns:
        if cells.width < len(columns):
            raise DataError(f"{path}, line 1: {cells.width} columns where {len(columns)} are expected")
        cells = cells.select(pl.nth(number).alias(name) for number, name in enumerate(columns))
    return RawTable(cells, str(path), first_line=2 if header else 1)


def read_text(path: Path) -> str:
    with reading(path):
        check_size(path, path.stat().st_size)
        data = _unzipped(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    # The threshold is off because columns of ids look like noise to the library's language check.
    match = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1e9)
    if not match:
        raise DataError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8 CSV")
    return str(match.best())


def _unzipped(path: Path) -> bytes:
    with gzip.open(path) as file:
        check_size(path, file.seek(MOST_BYTES + 1))  # unpacks without keeping anything
        file.rewind()
        return file.read()


def _read_delimited(text: str, path: Path, table: Table, options: ReadOptions) -> RawTable:
    if not text.strip():
        raise DataError(f"{path}: the file is empty")
    lines = io.StringIO(text, newline=None)
    opening = list(islice(lines, HEADER_WITHIN_LINES))
    # The header is the line that names most of the table's columns; a title may stand above it.
    above, separator = max(
        ((number, separator) for number in range(len(opening)) for separator in ",\t;|"),
        key=lambda guess: len(table.match(next(csv.reader([opening[guess[0]]], delimiter=guess[1])), options)),
    )
    body = "".join(opening[above:]) + lines.read()
    # Tab-separated exports are often unquoted, and then a quotation mark is part of the text.
    quote = None if separator == "\t" and not _is_valid_quoting(body) else '"'
    try:
        cells = pl.read_csv(body.encode(), separator=separator, quote_char=quote, infer_schema=False)
    except pl.exceptions.PolarsError:
        cells = _read_row_by_row(body, separator, path, above)
    return RawTable(cells, str(path), above + 2, separator)


def _is_valid_quoting(body: str) -> bool:
    if '"' not in body:
        return True
    try:
        for _ in csv.reader(io.StringIO(body), delimiter="\t", strict=True):
            pass
    except csv.Error:
        return False
    return True


def _read_row_by_row(body: str, separator: str, path: Path, lines_above: int) -> pl.DataFrame:
    """The slow reader: it can name the line at fault, and takes a quotation mark within a cell."""
    reader = csv.reader(io.StringIO(body), delimiter=separator, strict=True)
    header = next(reader)
    rows = []
    try:
        for row in reader:
            if any(row[len(header) :]):
                raise csv.Error(f"{len(row)} cells under a header of {len(header)}")
            rows.append((row + [""] * len(header))[: len(header)])
    except csv.Error as error:
        raise DataError(f"{path}, line {lines_above + reader.line_num}: {error}") from error
    return pl.DataFrame(rows, schema=dict.fromkeys(header, pl.String), orient="row")
