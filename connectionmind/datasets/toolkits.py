"""Folders in the layouts that other recommender toolkits use: RecBole's and MovieLens's."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.files import read_columns, read_table_file, read_text
from connectionmind.datasets.folders import Folder
from connectionmind.datasets.raw import RawTable, RawTables
from connectionmind.datasets.schema import TABLES, ReadOptions, Table, without_recbole_type
from connectionmind.errors import DataError

GENRES_100K = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary",
    "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi",
    "Thriller", "War", "Western",
)  # fmt: skip
MOVIELENS_LOG_COLUMNS = ["user", "item", "rating", "time"]
COMMA_OR_QUOTE = r"'?,\s*'?|^'|'$"
"""What stands around the values in a list such as `'Books', 'Maps'`."""


def read_toolkit(folder: Folder, options: ReadOptions) -> RawTables | None:
    """The tables of a RecBole folder, or of a MovieLens one without headers; None for any other."""
    logs = folder.find("*.inter")
    if len(logs) > 1:
        raise DataError(f"{folder.path}: holds {', '.join(logs)}; name the one to read as DATA")
    if logs:
        return read_recbole(folder, logs[0], options)
    if {"ratings.dat", "movies.dat"} <= set(folder.entries):
        return _read_movielens_1m(folder, options)
    if "u.data" in folder.entries:
        return _read_movielens_100k(folder, options)
    return None


def _read_movielens_1m(folder: Folder, options: ReadOptions) -> RawTables:
    log = _read_double_colons(folder.take("ratings.dat"), MOVIELENS_LOG_COLUMNS, options)
    movies = _read_double_colons(folder.take("movies.dat"), ["item", "title", "genres"], options)
    return {"interactions": log, "items": movies}


def _read_double_colons(path: Path, columns: list[str], options: ReadOptions) -> RawTable:
    lines = pl.Series(read_text(path, options.encoding).splitlines(), dtype=pl.String)
    parts = lines.str.splitn("::", len(columns))
    cells = parts.struct.rename_fields(columns).struct.unnest()
    return RawTable(cells, str(path), first_line=1)


def _read_movielens_100k(folder: Folder, options: ReadOptions) -> RawTables:
    log = read_table_file(folder.take("u.data"), TABLES["interactions"], options)
    name_by_place = {str(place): name for place, name in enumerate(MOVIELENS_LOG_COLUMNS, 1)}
    log = replace(log, cells=log.cells.rename(name_by_place, strict=False))

    # Each genre has a column of 0 and 1. The first, "unknown", is no genre.
    columns = ["item", "title", "released", "video", "url", *GENRES_100K]
    movies = read_columns(folder.take("u.item"), columns, encoding="latin-1", separator="|")
    flagged = [pl.when(pl.col(genre) == "1").then(pl.lit(genre)) for genre in GENRES_100K[1:]]
    genres = pl.concat_str(flagged, separator="|", ignore_nulls=True)
    cells = movies.cells.select("item", "title", "released", "url", genres=genres)
    return {"interactions": log, "items": replace(movies, cells=cells)}


def read_recbole(folder: Folder, log: str, options: ReadOptions) -> RawTables:
    """Reads the file of interactions named `log`, and the other files of its data set."""
    options = replace(options, quoting=options.quoting or "none")
    tables = {"interactions": read_table_file(folder.take(log), TABLES["interactions"], options)}

    if items := _read_beside(folder, log, ".item", TABLES["items"], options):
        items = _with_title(items, options)
        tables["items"] = _with_categories(items, options)
    if users := _read_beside(folder, log, ".user", TABLES["users"], options):
        tables["users"] = users
    if network := _read_links(folder, log, ".net", ("source_id", "target_id"), options):
        cells = network.cells.rename({"source_id": "user", "target_id": "friend"})
        tables["friends"] = replace(network, cells=cells)
    if facts := _read_links(folder, log, ".kg", ("head_id", "relation_id", "tail_id"), options):
        links = _read_links(folder, log, ".link", ("item_id", "entity_id"), options)
        if not links:
            raise DataError(
                f"{facts.origin}: needs the .link file that says which entities are items"
            )
        tables["edges"] = _facts_as_edges(facts, links)
    return tables


def _read_beside(
    folder: Folder, log: str, suffix: str, table: Table, options: ReadOptions
) -> RawTable | None:
    """The file that goes with the log. For `shop.train.inter`, that may also be `shop.item`."""
    stem = Path(log).stem
    for name in (stem + suffix, Path(stem).stem + suffix):
        if name in folder.entries:
            raw = read_table_file(folder.take(name), table, options)
            return replace(raw, cells=raw.cells.rename(without_recbole_type))
    return None


def _read_links(
    folder: Folder, log: str, suffix: str, columns: tuple[str, ...], options: ReadOptions
) -> RawTable | None:
    """Like `_read_beside`, for a file that must have these columns under RecBole's own names."""
    raw = _read_beside(folder, log, suffix, Table(suffix, columns, ()), options)
    if raw is None:
        return None
    for name in columns:
        if name not in raw.cells:
            raise DataError(f"{raw.origin}, header: no {name!r} column among {raw.cells.columns}")
    return raw


def _facts_as_edges(facts: RawTable, links: RawTable) -> RawTable:
    """A knowledge graph's triples as edges. An entity that is linked to an item is that item."""
    item_of_entity = dict(links.cells.select("entity_id", "item_id").rows())
    columns = {"relation": pl.col("relation_id")}
    for end, entity in (("source", pl.col("head_id")), ("target", pl.col("tail_id"))):
        item = entity.replace_strict(item_of_entity, default=None, return_dtype=pl.String)
        node_type = pl.when(item.is_null()).then(pl.lit("entity")).otherwise(pl.lit("item"))
        columns[f"{end}_type"] = node_type
        columns[end] = item.fill_null(entity)
    return replace(facts, cells=facts.cells.select(**columns))


def _with_title(items: RawTable, options: ReadOptions) -> RawTable:
    """RecBole's titles have many names, such as `movie_title` and `app_name`."""
    names = items.cells.columns
    titles = [name for name in names if name.endswith(("title", "name"))]
    if not titles or "title" in TABLES["items"].match(names, options):
        return items
    return replace(items, cells=items.cells.rename({titles[0]: "title"}))


def _with_categories(items: RawTable, options: ReadOptions) -> RawTable:
    """Every column that holds categories is merged into one, with bars between the values."""
    cells = items.cells
    listed = [name for name in ("class", "genre", "genres", "categories") if name in cells]
    single = [name for name in ("category", "type") if name in cells]
    if not (listed or single) or TABLES["items"].option_for("category", options):
        return items

    parts = []
    for name in listed:
        # Spaces separate a list, unless commas do.
        separator = COMMA_OR_QUOTE if cells[name].str.contains(",").any() else " "
        parts.append(pl.col(name).str.replace_all(separator, "|"))
    joined = pl.concat_str([*parts, *single], separator="|", ignore_nulls=True)
    without_gaps = joined.str.replace_all(r"\|+", "|").str.strip_chars("|")
    categories = cells.select(without_gaps).to_series()
    return replace(items, cells=cells.drop(*listed, *single).with_columns(category=categories))
