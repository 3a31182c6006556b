"""Whatever the user names as DATA, found and read."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.columns import has_required_columns
from connectionmind.datasets.databases import is_database, read_database
from connectionmind.datasets.dataset import Dataset, SplitRecord
from connectionmind.datasets.files import TABLE_SUFFIXES, read_table_file
from connectionmind.datasets.folders import Folder, opened
from connectionmind.datasets.publishers import read_cities, read_publisher, refuse_bounding_box
from connectionmind.datasets.raw import RawTables
from connectionmind.datasets.schema import SPLIT_RECORD, TABLES, ReadOptions
from connectionmind.datasets.toolkits import read_recbole, read_toolkit
from connectionmind.errors import DataError

OTHER_LOG_NAMES = ("ratings", "*[-_]ratings", "rating", "train")
SPARK_ENTRIES = ("part-*.parquet", "*=*", "_*")
"""What Spark leaves in a table's folder: parts, partitions and markers."""


def read_dataset(
    source: str | Path, options: ReadOptions | None = None, *, strict: bool = True
) -> Dataset:
    """Read and check data from files, from a database or from a public data set.

    Args:
        source: A folder of tables, one file of interactions, or a zip archive of either; an SQLite
            file or a database's URL; or a folder or zip archive as HetRec 2011, Foursquare,
            MovieLens or RecBole lays it out. If no such path exists, `"delicious"` and `"lastfm"`
            name public data sets, which are downloaded on first use.
        options: How to read the data, where it cannot be told from the data itself.
        strict: Whether to refuse an option that matches nothing, and a table that names none of the
            interactions' users or items. A column that the options name for the interactions must
            exist either way.

    Returns:
        The checked data set. Its `findings` say what was assumed and what was left out.

    Raises:
        DataError: The source cannot be found, downloaded or read, or it is too large. This is also
            raised if a column is missing, a cell cannot be read, the data can be read in two ways,
            no interaction is usable, or files that are not Foursquare's are given a bounding box.
            With `strict`, it is raised for a table that names none of the interactions' users or
            items, and for `options.tables` without a database.
        OptionError: `strict` is set, and an option matches nothing in the data.
        ConnectionMindError: The source is a database, and the `sql` extra is not installed.
    """
    options = options or ReadOptions()
    if is_database(source):
        return Dataset.from_raw(read_database(source, options), options, strict)
    if options.tables and strict:
        raise DataError(f"{source}: --table names the tables of a database, and this is none")

    path = Path(source)
    if not path.exists():
        path = _download(str(source))
    if path.is_file() and path.suffix.lower() != ".zip":
        return Dataset.from_raw(_read_file(path, options), options, strict)

    with opened(path) as folder:
        tables = read_publisher(folder, options) or _read_folder(folder, options)
        dataset = Dataset.from_raw(tables, options, strict)
        record = _read_split_record(folder)
        meanings = dataset.meanings.over(record.meanings)
        return replace(
            dataset, unused_files=folder.unused(), predict=record.predict, meanings=meanings
        )


def read_interactions(
    path: str | Path, options: ReadOptions | None = None, *, strict: bool = False
) -> pl.DataFrame:
    """The (user, item) pairs that a file of interactions records as liked.

    A test file is read with the options of the training data, so by default it need not have all
    that they name.
    """
    return read_dataset(path, options, strict=strict).liked_pairs()


def _download(name: str) -> Path:
    from connectionmind.datasets.downloads import PUBLIC_DATASETS, fetch

    if name not in PUBLIC_DATASETS:
        raise DataError(
            f"{name}: no such file or folder, and not one of {', '.join(PUBLIC_DATASETS)}"
        )
    return fetch(name)


def _read_split_record(folder: Folder) -> SplitRecord:
    """A file of the record's name that `split` did not write is reported as unused."""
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
    if log_file := _file_of(folder, "interactions", "interactions"):
        return _read_own_layout(folder, log_file, options)
    if toolkit := read_toolkit(folder, options):
        return toolkit
    if folder.entries and folder.find(*SPARK_ENTRIES) == folder.entries:
        # The whole folder is one Parquet table.
        for part in folder.entries:
            folder.take(part)
        return {"interactions": read_table_file(folder.path, TABLES["interactions"], options)}
    return _read_other_layout(folder, options)


def _read_own_layout(folder: Folder, log_file: str, options: ReadOptions) -> RawTables:
    """Each file is named after its table."""
    files = {"interactions": log_file} | _side_files(folder)
    return {
        name: read_table_file(folder.take(file), TABLES[name], options)
        for name, file in files.items()
        if file
    }


def _read_other_layout(folder: Folder, options: ReadOptions) -> RawTables:
    """The folder was not made for us, so its log has another name."""
    side_files = _side_files(folder)
    log_file = _file_of(folder, "interactions", *OTHER_LOG_NAMES)
    log_file = log_file or _only_file(folder, side_files.values())
    log = read_table_file(folder.take(log_file), TABLES["interactions"], options)
    if not side_files["items"]:
        side_files["items"] = _file_of(folder, "items", "movies")

    tables = {"interactions": log}
    for name, file in side_files.items():
        if not file or file == log_file:
            continue
        raw = read_table_file(folder.take(file), TABLES[name], options)
        # In such a folder a `tags.csv` may hold anything, so one that does not fit is no error.
        if has_required_columns(raw, TABLES[name], options):
            tables[name] = raw
        else:
            folder.give_back(file)
    return tables


def _side_files(folder: Folder) -> dict[str, str | None]:
    names = [name for name, table in TABLES.items() if table.is_side_table]
    return {name: _file_of(folder, name, name) for name in names}


def _only_file(folder: Folder, side_files: Iterable[str | None]) -> str:
    """The log of a folder in which only one file could be it."""
    table_patterns = [f"*{suffix}" for suffix in TABLE_SUFFIXES]
    files = folder.find(*table_patterns) or folder.find("*.*")
    documents = folder.find("readme*", "licen[sc]e*")
    candidates = set(files) - {*side_files, *documents}
    if len(candidates) != 1:
        raise DataError(
            f"{folder.path}: no interactions.csv, .tsv, .jsonl, .xlsx or .parquet in this folder; "
            "give the log that name, or name the file itself"
        )
    return candidates.pop()


def _file_of(folder: Folder, table: str, *stems: str) -> str | None:
    """The file, or else the folder of Parquet parts, that has one of these names."""
    patterns = [stem + suffix for stem in stems for suffix in TABLE_SUFFIXES]
    files = folder.find(*patterns)
    if not files:
        files = [name for name in folder.find(*stems) if folder.holds_parquet(name)]
    if len(files) > 1:
        raise DataError(
            f"{folder.path}: both {files[0]} and {files[1]} claim the {table} table; keep one"
        )
    return files[0] if files else None
