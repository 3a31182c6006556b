"""One file as text, or as a table of raw cells, whatever its format.

Each format's library is imported when it is needed, so that answering from a model waits for none of them.
"""

import codecs
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import filterfalse, islice
from pathlib import Path

import polars as pl

from connectionmind.datasets.delimited import read_delimited
from connectionmind.datasets.frames import from_records, raw_frame
from connectionmind.datasets.headers import under_header
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import MOST_BYTES, MOST_ROWS, ReadOptions, Table
from connectionmind.errors import DataError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)
SUFFIXES = (*TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in TEXT_SUFFIXES), ".parquet", ".xlsx")
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# Any bytes pass for Windows-1252, so chardet is offered other scripts too. Among those it errs, and the user must say.
OTHER_ENCODINGS = ("cp1251", "gb18030", "cp932", "cp949", "big5hkscs")
# A few words are too little for chardet. But Western accents stand among plain letters, unlike those scripts or UTF-8.
NOT_WESTERN = re.compile(rb"[\x80-\xff]{3,}|[\xc2-\xdf][\x80-\xbf]")
SAMPLE_LINES = 100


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
        is_json = suffix in JSON_SUFFIXES
        raw = _read_json(text, path) if is_json else read_delimited(text, str(path), table, options)
    return (
        raw if encoding.lower().startswith(("utf", "ascii")) else raw.noting(f"read as {encoding}")
    )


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
    names = (
        columns if isinstance(columns, dict) else dict(zip(cells.columns, columns, strict=False))
    )
    if missing := [name for name in names if name not in cells]:
        raise DataError(f"{path}, header: no {missing[0]!r} column among {cells.columns}")
    return RawTable(cells.rename(names), str(path), first_line=1 + has_header)


def read_text(path: Path, encoding: str | None = None) -> str:
    return _as_utf8(path, encoding)[0].decode()


def _as_utf8(path: Path, given: str | None) -> tuple[bytes, str]:
    """The file's text, and the encoding that it had."""
    with reading(path):
        check_size(path, path.stat().st_size)
        data = _unzipped(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    encoding = given or _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line}: not text in {given or 'UTF-8, UTF-16 or Windows-1252'}; "
            "save it as UTF-8, or name its encoding with --encoding"
        ) from error
    utf8 = data if encoding in ("ascii", "utf-8") else text.encode()
    return utf8.removeprefix(codecs.BOM_UTF8), encoding


def _encoding_of(data: bytes) -> str:
    """UTF-8 where in doubt, since text that is not UTF-8 then fails to decode."""
    import chardet

    # Lines of plain ASCII tell chardet nothing, and would drown the others.
    lines = io.BytesIO(data)
    telling = [] if data.isascii() else filterfalse(bytes.isascii, lines)
    sample = lines.readline() + b"".join(islice(telling, SAMPLE_LINES))
    offered = ENCODINGS + OTHER_ENCODINGS
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample) + 1,
        include_encodings=offered,
        compat_names=False,
    )
    # The code pages share their dashes and quotation marks, so text that has only those is a tie.
    best = max(
        guesses, key=lambda guess: (round(guess["confidence"], 4), guess["encoding"] in ENCODINGS)
    )["encoding"]
    if best == "cp1252":
        beyond_ascii = len(sample) - len(sample.decode("ascii", "ignore"))
        return best if 3 * sum(map(len, NOT_WESTERN.findall(sample))) < beyond_ascii else "utf-8"
    return best if best and best in ENCODINGS else "utf-8"


def _unzipped(path: Path) -> bytes:
    with gzip.open(path) as file:
        check_size(path, file.seek(MOST_BYTES + 1))  # unpacks without keeping anything
        file.rewind()
        return file.read()


def _read_json(text: bytes, path: Path) -> RawTable:
    """An object on each line, or one array of objects."""
    is_array = text.lstrip().startswith(b"[")
    records = []
    for number, line in enumerate([text] if is_array else text.splitlines()):
        try:
            records += json.loads(line.decode() if is_array else f"[{line.decode()}]")
        except json.JSONDecodeError as error:
            raise DataError(
                f"{path}, line {number + error.lineno}: not JSON: {error.msg}"
            ) from error
    if not all(isinstance(record, dict) for record in records):
        raise DataError(f"{path}: each row must be a JSON object")
    return RawTable(from_records(records), str(path))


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
        shown = [
            name
            for name in workbook.sheet_names
            if workbook.load_sheet(name, n_rows=0).visible == "visible"
        ]
        grids = pl.read_excel(
            path, sheet_name=shown, has_header=False, infer_schema_length=0, drop_empty_rows=False,
            drop_empty_cols=False, raise_if_empty=False,
        )  # fmt: skip
    sheets = {
        name: under_header(RawTable(grid, str(path)), table, options)
        for name, grid in grids.items()
        if grid.height
    }
    hidden = [name for name in workbook.sheet_names if name not in shown]
    if not sheets:
        raise DataError(
            f"{path}: {'every sheet that is not hidden' if hidden else 'the file'} is empty"
        )
    best = max(
        sheets,
        key=lambda name: (
            name.lower() == table.name,
            table.fits(sheets[name].cells.columns, options),
        ),
    )
    others = [name for name in sheets if name != best] + [f"{name} (hidden)" for name in hidden]
    return replace(sheets[best], notes=(f"sheets not used: {', '.join(others)}",) if others else ())
