"""One file as text, or as a table of raw cells, whatever its format.

Each format's library is imported when it is needed, so that answering from a model waits for none of them.
"""

import gzip
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.delimited import read_delimited
from connectionmind.datasets.frames import from_objects, raw_frame
from connectionmind.datasets.headers import under_header
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import MOST_BYTES, MOST_ROWS, ReadOptions, Table
from connectionmind.errors import DataError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)
SUFFIXES = (*TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in TEXT_SUFFIXES), ".parquet", ".xlsx")
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# Any bytes pass for Windows-1252, but no Western text holds these: UTF-8's accents or dashes, or another script.
NOT_WESTERN = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80\x82][\x80-\xbf]|[\xa1-\xff]{4}|[\x81-\x9f][\x80-\xff]{3}")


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
        raise DataError(f"{path}: over {MOST_BYTES / 1e9:g} GB unpacked; save it as Parquet, or train on a part")


def read_table_file(path: Path, table: Table, options: ReadOptions) -> RawTable:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with reading(path):
        if suffix == ".parquet" or path.is_dir():
            return _read_parquet(path)
        if suffix == ".xlsx":
            return _read_workbook(path, table, options)
        text, encoding = _decoded(path, options.encoding)
        text = text.replace("\0", "")
        if not text.strip():
            raise DataError(f"{path}: the file is empty")
        is_json = suffix in JSON_SUFFIXES
        raw = _read_json(text, path) if is_json else read_delimited(text, str(path), table, options)
    return raw if encoding.lower().startswith(("utf", "ascii")) else raw.noting(f"read as {encoding}")


def read_columns(
    path: Path, columns: list[str] | dict[str, str], encoding: str = "utf8", separator: str = "\t"
) -> RawTable:
    """An unquoted file of a known layout: our names by its header's, or in order where it has no header."""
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
    names = columns if isinstance(columns, dict) else dict(zip(cells.columns, columns, strict=False))
    if missing := [name for name in names if name not in cells]:
        raise DataError(f"{path}, header: no {missing[0]!r} column among {cells.columns}")
    return RawTable(cells.rename(names), str(path), first_line=1 + has_header)


def read_text(path: Path, encoding: str | None = None) -> str:
    return _decoded(path, encoding)[0]


def _decoded(path: Path, given: str | None) -> tuple[str, str]:
    import chardet

    with reading(path):
        check_size(path, path.stat().st_size)
        data = _unzipped(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    encoding = given or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
    if not given and encoding == "Windows-1252" and NOT_WESTERN.search(data):
        encoding = None
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff"), encoding or "utf-8"
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line}: not text in {given or 'UTF-8, UTF-16 or Windows-1252'}; "
            "save it as UTF-8, or name its encoding with --encoding"
        ) from error


def _unzipped(path: Path) -> bytes:
    with gzip.open(path) as file:
        check_size(path, file.seek(MOST_BYTES + 1))  # unpacks without keeping anything
        file.rewind()
        return file.read()


def _read_json(text: str, path: Path) -> RawTable:
    """An object on each line, or one array of objects."""
    is_array, records = text.lstrip().startswith("["), []
    for number, line in enumerate([text] if is_array else re.split("\r\n?|\n", text)):
        try:
            records += json.loads(line if is_array else f"[{line}]")
        except json.JSONDecodeError as error:
            raise DataError(f"{path}, line {number + error.lineno}: not JSON: {error.msg}") from error
    if not all(isinstance(record, dict) for record in records):
        raise DataError(f"{path}: each row must be a JSON object")
    names = dict.fromkeys(name for record in records for name in record)
    cells = pl.DataFrame({name: from_objects([record.get(name) for record in records]) for name in names})
    return RawTable(cells, str(path))


def _read_parquet(path: Path) -> RawTable:
    """A file, or a folder of parts as Spark writes it, whose partitions such as day=2024-01-31 are columns."""
    import pyarrow
    import pyarrow.dataset

    # As text, or item=007 would be the number 7.
    keys = {folder.name.partition("=")[0]: pyarrow.string() for folder in path.glob("**/*=*/")}
    with reading(path, pyarrow.ArrowException):
        partitions = pyarrow.dataset.partitioning(pyarrow.schema(keys), flavor="hive")
        parts = pyarrow.dataset.dataset(path, format="parquet", partitioning=partitions)
        # Left to itself, Arrow takes the first part's columns for those of all.
        schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
        schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        parts = pyarrow.dataset.dataset(path, schema, format="parquet", partitioning=partitions)
        if (rows := parts.count_rows()) > MOST_ROWS:
            raise DataError(f"{path}: {rows:,} rows, and a table may have {MOST_ROWS:,}")
        return raw_frame(parts.to_table(), str(path))


def _read_workbook(path: Path, table: Table, options: ReadOptions) -> RawTable:
    import fastexcel

    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    with reading(path, fastexcel.FastExcelError):
        workbook = fastexcel.read_excel(path)
        shown = [name for name in workbook.sheet_names if workbook.load_sheet(name, n_rows=0).visible == "visible"]
        grids = pl.read_excel(
            path, sheet_name=shown, has_header=False, infer_schema_length=0, drop_empty_rows=False,
            drop_empty_cols=False, raise_if_empty=False,
        )  # fmt: skip
    sheets = {
        name: under_header(RawTable(grid, str(path)), table, options) for name, grid in grids.items() if grid.height
    }
    hidden = [name for name in workbook.sheet_names if name not in shown]
    if not sheets:
        raise DataError(f"{path}: {'every sheet that is not hidden' if hidden else 'the file'} is empty")
    best = max(sheets, key=lambda name: (name.lower() == table.name, table.fits(sheets[name].cells.columns, options)))
    others = [name for name in sheets if name != best] + [f"{name} (hidden)" for name in hidden]
    return replace(sheets[best], notes=(f"sheets not used: {', '.join(others)}",) if others else ())
