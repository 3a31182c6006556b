"""Folders in the layouts that other recommender toolkits use: RecBole's atomic files, and MovieLens."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.files import RawTable, RawTables, read_columns, read_table_file, read_text
from connectionmind.datasets.schema import TABLES, ReadOptions
from connectionmind.errors import DataError

GENRES_100K = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama", "Fantasy",
    "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western",
)  # fmt: skip
RATING_COLUMNS = ["user", "item", "rating", "time"]


def read_toolkit(folder: Path, options: ReadOptions) -> RawTables | None:
    """The tables of a RecBole or MovieLens folder; None if it is neither."""
    if atomic := sorted(folder.glob("*.inter")):
        if len(atomic) > 1:
            raise DataError(f"{folder}: holds {len(atomic)} .inter files; keep the one to train on")
        return _recbole(atomic[0])
    if (folder / "ratings.csv").exists():
        files = {"interactions": "ratings.csv", "items": "movies.csv", "tags": "tags.csv"}
        found = {name: folder / file for name, file in files.items() if (folder / file).exists()}
        tables = {name: read_table_file(path, TABLES[name], options) for name, path in found.items()}
    elif (folder / "ratings.dat").exists():
        tables = {
            "interactions": _double_colons(folder / "ratings.dat", RATING_COLUMNS),
            "items": _double_colons(folder / "movies.dat", ["item", "title", "genres"]),
        }
    elif (folder / "u.data").exists():
        tables = {
            "interactions": read_columns(folder / "u.data", RATING_COLUMNS, header=False),
            "items": _movies_100k(folder / "u.item"),
        }
    else:
        return None
    if "items" in tables and "genres" in tables["items"].cells:
        genres = pl.col("genres").replace("(no genres listed)", None).str.split("|")
        tables["items"] = _with_categories(tables["items"], genres)
    return tables


def _with_categories(items: RawTable, categories: pl.Expr) -> RawTable:
    """A row for each of an item's categories."""
    exploded = items.cells.with_columns(category=categories).explode("category", empty_as_null=True, keep_nulls=True)
    return RawTable(exploded, items.origin)


def _double_colons(path: Path, columns: list[str]) -> RawTable:
    parts = pl.Series(read_text(path).splitlines(), dtype=pl.String).str.splitn("::", len(columns))
    return RawTable(parts.struct.rename_fields(columns).struct.unnest(), str(path), first_line=1)


def _movies_100k(path: Path) -> RawTable:
    columns = ["item", "title", "released", "video", "url", *GENRES_100K]
    movies = read_columns(path, columns, header=False, encoding="latin-1", separator="|")
    flagged = (pl.when(pl.col(genre) == "1").then(pl.lit(genre)) for genre in GENRES_100K[1:])
    genres = pl.concat_str(flagged, separator="|", ignore_nulls=True)
    return replace(movies, cells=movies.cells.select("item", "title", genres=genres))


def _recbole(inter: Path) -> RawTables:
    def atomic(suffix: str, *required: str) -> RawTable | None:
        """Headers read like `user_id:token`."""
        if not (path := inter.with_suffix(suffix)).exists():
            return None
        raw = read_columns(path, None, header=True)
        cells = raw.cells.rename(lambda header: header.partition(":")[0])
        if missing := [name for name in required if name not in cells]:
            raise DataError(f"{path}, header: no {missing[0]!r} column among {cells.columns}")
        return replace(raw, cells=cells)

    log = atomic(".inter")
    assert log
    # A label of 0 is a dislike, as a rating of 0 on a scale to 1 is.
    tables = {"interactions": log if "rating" in log.cells else _renamed(log, label="rating")}
    if items := atomic(".item"):
        names = items.cells.columns
        title = next((name for name in names if name.endswith(("title", "name"))), "title")
        tables["items"] = _renamed(items, **{title: "title"})
        if listed := next((name for name in ("class", "genre") if name in names), None):
            tables["items"] = _with_categories(tables["items"], pl.col(listed).str.split(" "))
    if network := atomic(".net", "source_id", "target_id"):
        tables["friends"] = _renamed(network, source_id="user", target_id="friend")
    links = atomic(".link", "item_id", "entity_id")
    if facts := atomic(".kg", "head_id", "relation_id", "tail_id"):
        if not links:
            raise DataError(f"{facts.origin}: needs the .link file that says which entities are items")
        item_of = dict(links.cells.select("entity_id", "item_id").rows())
        columns = {"relation": pl.col("relation_id")}
        for end, entity in (("source", pl.col("head_id")), ("target", pl.col("tail_id"))):
            item = entity.replace_strict(item_of, default=None, return_dtype=pl.String)
            columns[f"{end}_type"] = pl.when(item.is_null()).then(pl.lit("entity")).otherwise(pl.lit("item"))
            columns[end] = item.fill_null(entity)
        tables["edges"] = replace(facts, cells=facts.cells.select(**columns))
    return tables


def _renamed(raw: RawTable, **names: str) -> RawTable:
    return replace(raw, cells=raw.cells.rename(names, strict=False))
