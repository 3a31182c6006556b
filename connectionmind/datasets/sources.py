"""Whatever the user names as DATA, found and read."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.columns import has_required_columns
from connectionmind.datasets.databases import is_database, read_database
from connectionmind.datasets.dataset import Dataset, SplitRecord
from connectionmind.datasets.files import SUFFIXES, read_table_file
from connectionmind.datasets.folders import Folder, opened
from connectionmind.datasets.publishers import read_cities, read_publisher, refuse_bounding_box
from connectionmind.datasets.raw import RawTables
from connectionmind.datasets.schema import SPLIT_RECORD, TABLES, ReadOptions
from connectionmind.datasets.toolkits import read_recbole, read_toolkit
from connectionmind.errors import DataError

OTHER_LOG_NAMES = ("ratings", "*[-_]ratings", "rating", "train")
PARQUET_FOLDER = ("part-*.parquet", "*=*", "_*")
"""What Spark leaves in a table's folder: parts, partitions and markers."""


def read_dataset(
    source: str | Path, options: ReadOptions | None = None, *, strict: bool = True
) -> Dataset:
    """Read a folder of tables, one interactions file, a database, a publisher's folder or zip, or a public set.

    If `strict`, an option that matches nothing is an error.
    """
    options = options or ReadOptions()
    if is_database(source):
        return Dataset.from_raw(read_database(source, options), options, strict)
    if options.tables and strict:
        raise DataError(f"{source}: --table names the tables of a database, and this is none")
    path = Path(source)
    if not path.exists():
        from connectionmind.datasets import downloads

        if str(source) not in downloads.NAMES:
            raise DataError(
                f"{source}: no such file or folder, and not one of {', '.join(downloads.NAMES)}"
            )
        path = downloads.fetch(str(source))
    if path.is_file() and path.suffix.lower() != ".zip":
        return Dataset.from_raw(_read_file(path, options), options, strict)
    with opened(path) as folder:
        tables = read_publisher(folder, options) or _read_folder(folder, options)
        dataset, record = Dataset.from_raw(tables, options, strict), _split_record(folder)
        meanings = dataset.meanings.over(record.meanings)
        return replace(
            dataset, unused_files=folder.unused(), predict=record.predict, meanings=meanings
        )


def read_interactions(
    path: str | Path, options: ReadOptions | None = None, *, strict: bool = False
) -> pl.DataFrame:
    """The (user, item) pairs that a file of interactions records as liked.

    A test file is read with the options of the training data, so by default it need not have all that they name.
    """
    return read_dataset(path, options, strict=strict).liked_pairs()


def _split_record(folder: Folder) -> SplitRecord:
    """A file of this name that `split` did not write is reported as unused."""
    if SPLIT_RECORD in folder.entries:
        with suppress(ValueError):
            return SplitRecord.model_validate_json(folder.take(SPLIT_RECORD).read_bytes())
        folder.give_back(SPLIT_RECORD)
    return SplitRecord()


def _read_file(path: Path, options: ReadOptions) -> RawTables:
    if cities := read_cities(Folder(path.parent, [path.name]), options):
        return cities
    refuse_bounding_box(path, options)
    if path.suffix.lower() == ".inter":
        with opened(path.parent) as folder:
            return read_recbole(folder, path.name, options)
    return {"interactions": read_table_file(path, TABLES["interactions"], options)}


def _read_folder(folder: Folder, options: ReadOptions) -> RawTables:
    own_log = _file_of(folder, "interactions", "interactions")
    if not own_log and (toolkit := read_toolkit(folder, options)):
        return toolkit
    if not own_log and folder.entries and folder.find(*PARQUET_FOLDER) == folder.entries:
        for part in folder.entries:
            folder.take(part)
        return {"interactions": read_table_file(folder.path, TABLES["interactions"], options)}
    side_files = {
        name: _file_of(folder, name, name) for name, table in TABLES.items() if table.is_side_table
    }
    log = (
        own_log
        or _file_of(folder, "interactions", *OTHER_LOG_NAMES)
        or _only_file(folder, side_files.values())
    )
    tables = {"interactions": read_table_file(folder.take(log), TABLES["interactions"], options)}
    if not own_log and not side_files["items"]:
        side_files["items"] = _file_of(folder, "items", "movies")
    for name, file in side_files.items():
        if file and file != log:
            raw = read_table_file(folder.take(file), TABLES[name], options)
            # In a folder that was not made for us, a `tags.csv` may hold anything.
            if own_log or has_required_columns(raw, TABLES[name], options):
                tables[name] = raw
            else:
                folder.give_back(file)
    return tables


def _only_file(folder: Folder, side_files: Iterable[str | None]) -> str:
    """The log of a folder in which nothing else could be it."""
    tables = folder.find(*(f"*{suffix}" for suffix in SUFFIXES)) or folder.find("*.*")
    if len(rest := set(tables) - {*side_files, *folder.find("readme*", "licen[sc]e*")}) != 1:
        raise DataError(
            f"{folder.path}: no interactions.csv, .tsv, .jsonl, .xlsx or .parquet in this folder; "
            "give the log that name, or name the file itself"
        )
    return rest.pop()


def _file_of(folder: Folder, table: str, *stems: str) -> str | None:
    """The file, or the folder of Parquet parts, that has one of these names."""
    files = folder.find(*(stem + suffix for stem in stems for suffix in SUFFIXES))
    files = files or [name for name in folder.find(*stems) if folder.holds_parquet(name)]
    if len(files) > 1:
        raise DataError(
            f"{folder.path}: both {files[0]} and {files[1]} claim the {table} table; keep one"
        )
    return files[0] if files else None
