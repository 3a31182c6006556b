"""One file as text, or as a table of raw cells, whatever its format.

Each format's library is imported when it is needed, so that answering from a model waits for none
of them.
"""

import codecs
import gzip
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from connectionmind.datasets.delimited import read_delimited
from connectionmind.datasets.frames import from_records, raw_frame
from connectionmind.datasets.headers import under_header
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import MOST_BYTES, MOST_ROWS, ReadOptions, Table
from connectionmind.datasets.text_encodings import detect_encoding
from connectionmind.errors import DataError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)
GZIP_SUFFIXES = tuple(f"{suffix}.gz" for suffix in TEXT_SUFFIXES)
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *GZIP_SUFFIXES, ".parquet", ".xlsx")


@contextmanager
def reading(path: Path, *failures: type[Exception]) -> Iterator[None]:
    """Turns a library's failure to read `path` into one line that names it."""
    failures += (OSError, EOFError, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError)
    try:
        yield
    except failures as error:
        raise DataError(f"{path}: cannot be read: {str(error).splitlines()[0]}") from error


def check_size(path: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > MOST_BYTES:
        raise DataError(
            f"{path}: over {MOST_BYTES / 1e9:g} GB unpacked; save it as Parquet, or train on a part"
        )


def read_table_file(path: Path, table: Table, options: ReadOptions) -> RawTable:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with reading(path):
        if suffix == ".parquet" or path.is_dir():
            return _read_parquet(path)
        if suffix == ".xlsx":
            return _read_workbook(path, table, options)
        text, encoding = _as_utf8(path, options.encoding)
        text = text.replace(b"\0", b"")
        if not text or text.isspace():
            raise DataError(f"{path}: the file is empty")
        if suffix in JSON_SUFFIXES:
            raw = _read_json(text, path)
        else:
            raw = read_delimited(text, str(path), table, options)
    if encoding.lower().startswith(("utf", "ascii")):
        return raw
    return raw.noting(f"read as {encoding}")


def read_columns(
    path: Path, columns: list[str] | dict[str, str], encoding: str = "utf8", separator: str = "\t"
) -> RawTable:
    """Reads an unquoted file of a known layout.

    For a file with a header, `columns` maps its names to ours. For one without, it lists ours.
    """
    has_header = isinstance(columns, dict)
    with reading(path):
        check_size(path, path.stat().st_size)
        cells = pl.read_csv(
            path,
            separator=separator,
            quote_char=None,
            has_header=has_header,
            infer_schema=False,
            encoding=encoding,
            glob=False,
        )
    if cells.width < len(columns):
        raise DataError(f"{path}, line 1: {cells.width} columns where {len(columns)} are expected")
    if not isinstance(columns, dict):
        columns = dict(zip(cells.columns, columns, strict=False))
    for name in columns:
        if name not in cells:
            raise DataError(f"{path}, header: no {name!r} column among {cells.columns}")
    return RawTable(cells.rename(columns), str(path), first_line=2 if has_header else 1)


def read_text(path: Path, encoding: str | None = None) -> str:
    text, _ = _as_utf8(path, encoding)
    return text.decode()


def _as_utf8(path: Path, given_encoding: str | None) -> tuple[bytes, str]:
    """The file's text, and the encoding that it had."""
    with reading(path):
        check_size(path, path.stat().st_size)
        data = _read_gzip(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    encoding = given_encoding or detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        expected = given_encoding or "UTF-8, UTF-16 or Windows-1252"
        raise DataError(
            f"{path}, line {line}: not text in {expected}; "
            "save it as UTF-8, or name its encoding with --encoding"
        ) from error
    utf8 = data if encoding in ("ascii", "utf-8") else text.encode()
    return utf8.removeprefix(codecs.BOM_UTF8), encoding


def _read_gzip(path: Path) -> bytes:
    with gzip.open(path) as file:
        # Seeking unpacks without keeping anything, so a file that is too large costs no memory.
        unpacked_bytes = file.seek(MOST_BYTES + 1)
        check_size(path, unpacked_bytes)
        file.rewind()
        return file.read()


def _read_json(text: bytes, path: Path) -> RawTable:
    """The file has an object on each line, or one array of objects."""
    if text.lstrip().startswith(b"["):
        arrays = iter([text.decode()])
    else:
        # In brackets, a blank line is an empty array and not an error.
        arrays = (f"[{line.decode()}]" for line in text.splitlines())
    records = []
    for lines_before, array in enumerate(arrays):
        try:
            records += json.loads(array)
        except json.JSONDecodeError as error:
            line = lines_before + error.lineno
            raise DataError(f"{path}, line {line}: not JSON: {error.msg}") from error
    if not all(isinstance(record, dict) for record in records):
        raise DataError(f"{path}: each row must be a JSON object")
    return RawTable(from_records(records), str(path))


def _read_parquet(path: Path) -> RawTable:
    """One file, or a folder of parts from Spark. A partition such as day=2024-01-31 is a column."""
    import pyarrow
    import pyarrow.dataset

    # Partitions are read as text, or item=007 would be the number 7.
    partition_names = [folder.name.partition("=")[0] for folder in path.glob("**/*=*/")]
    partition_types = dict.fromkeys(partition_names, pyarrow.string())
    with reading(path, pyarrow.ArrowException):
        partitions = pyarrow.dataset.partitioning(pyarrow.schema(partition_types), flavor="hive")
        parts = pyarrow.dataset.dataset(path, format="parquet", partitioning=partitions)
        # Left to itself, Arrow takes the first part's columns for those of all.
        schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
        schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        parts = pyarrow.dataset.dataset(path, schema, format="parquet", partitioning=partitions)
        rows = parts.count_rows()
        if rows > MOST_ROWS:
            raise DataError(f"{path}: {rows:,} rows, and a table may have {MOST_ROWS:,}")
        return raw_frame(parts.to_table(), str(path))


def _read_workbook(path: Path, table: Table, options: ReadOptions) -> RawTable:
    """The sheet that is named after the table, or else the first that has its columns."""
    grids, hidden = _read_sheets(path)
    sheets = {
        name: under_header(RawTable(grid, str(path)), table, options)
        for name, grid in grids.items()
        if grid.height
    }
    if not sheets:
        subject = "every sheet that is not hidden" if hidden else "the file"
        raise DataError(f"{path}: {subject} is empty")

    def fitness(name: str) -> tuple[bool, bool]:
        return name.lower() == table.name, table.fits(sheets[name].cells.columns, options)

    best = max(sheets, key=fitness)
    unused = [name for name in sheets if name != best]
    unused += [f"{name} (hidden)" for name in hidden]
    if unused:
        return sheets[best].noting(f"sheets not used: {', '.join(unused)}")
    return sheets[best]


def _read_sheets(path: Path) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """Each visible sheet's cells as text, and the names of the hidden sheets."""
    import fastexcel

    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    with reading(path, fastexcel.FastExcelError):
        workbook = fastexcel.read_excel(path)
        names = workbook.sheet_names
        shown = [name for name in names if workbook.load_sheet(name, n_rows=0).visible == "visible"]
        grids = pl.read_excel(
            path,
            sheet_name=shown,
            has_header=False,
            infer_schema_length=0,
            drop_empty_rows=False,
            drop_empty_cols=False,
            raise_if_empty=False,
        )
    return grids, [name for name in names if name not in shown]
