"""Whatever the user names as DATA, found and read."""

import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.files import SUFFIXES, RawTable, check_size, read_table_file
from connectionmind.datasets.publishers import read_publisher
from connectionmind.datasets.schema import TABLES, ReadOptions
from connectionmind.datasets.toolkits import read_toolkit
from connectionmind.errors import DataError


def read_dataset(source: str | Path, options: ReadOptions | None = None) -> Dataset:
    """Read a folder of tables, one interactions file, a publisher's folder or zip, or a public set by name."""
    options = options or ReadOptions()
    path = Path(source)
    if not path.exists():
        from connectionmind.datasets import downloads

        if str(source) not in downloads.NAMES:
            raise DataError(f"{source}: no such file or folder, and not one of {', '.join(downloads.NAMES)}")
        path = downloads.fetch(str(source))
    tables = _read_zip(path, options) if path.suffix.lower() == ".zip" else _read_tables(path, options)
    return Dataset.from_raw(tables, options)


def read_interactions(path: str | Path, options: ReadOptions | None = None) -> pl.DataFrame:
    """The (user, item) pairs that a file of interactions records as liked."""
    return read_dataset(path, options).liked_pairs()


def _read_tables(path: Path, options: ReadOptions) -> dict[str, RawTable]:
    published = read_publisher(path, options)
    if options.bounding_box and not (
        published and "latitude" in published.get("items", published["interactions"]).cells
    ):
        raise DataError(f"{path}: a bounding box applies to the Foursquare layouts only")
    if published:
        return published
    if path.is_file():
        return {"interactions": read_table_file(path, TABLES["interactions"], options)}
    tables = {}
    for name, table in TABLES.items():
        files = [file for file in sorted(path.iterdir()) if file.name.lower() in [name + s for s in SUFFIXES]]
        if len(files) > 1:
            raise DataError(f"{path}: both {files[0].name} and {files[1].name} claim the {name} table; keep one")
        if files:
            tables[name] = read_table_file(files[0], table, options)
    if "interactions" not in tables:
        if toolkit := read_toolkit(path, options):
            return toolkit
        raise DataError(f"{path}: no interactions.csv, interactions.tsv or interactions.parquet in this folder")
    return tables


def _read_zip(path: Path, options: ReadOptions) -> dict[str, RawTable]:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                check_size(path, sum(member.file_size for member in archive.infolist()))
                archive.extractall(scratch)
        except zipfile.BadZipFile as error:
            raise DataError(f"{path}: not a whole zip archive: {error}") from error
        entries = [entry for entry in Path(scratch).iterdir() if not entry.name.startswith((".", "__MACOSX"))]
        try:
            tables = _read_tables(entries[0] if len(entries) == 1 else Path(scratch), options)
        except DataError as error:
            raise DataError(str(error).replace(scratch, str(path))) from error
        return {name: replace(raw, origin=raw.origin.replace(scratch, str(path))) for name, raw in tables.items()}
