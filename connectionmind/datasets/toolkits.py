"""Folders in the layouts that other recommender toolkits use: RecBole's atomic files, and MovieLens."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.files import read_columns, read_table_file, read_text
from connectionmind.datasets.folders import Folder
from connectionmind.datasets.raw import RawTable, RawTables
from connectionmind.datasets.schema import RECBOLE_TYPE, TABLES, ReadOptions, Table
from connectionmind.errors import DataError

GENRES_100K = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama", "Fantasy",
    "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western",
)  # fmt: skip
RATING_COLUMNS = ["user", "item", "rating", "time"]


def read_toolkit(folder: Folder, options: ReadOptions) -> RawTables | None:
    """The tables of a RecBole folder, or of MovieLens's without headers; None if it is neither."""
    if atomic := folder.find("*.inter"):
        if len(atomic) > 1:
            raise DataError(
                f"{folder.path}: holds {', '.join(atomic)}; name the one to read as DATA"
            )
        return read_recbole(folder, atomic[0], options)
    if {"ratings.dat", "movies.dat"} <= set(folder.entries):
        return {
            "interactions": _double_colons(folder.take("ratings.dat"), RATING_COLUMNS, options),
            "items": _double_colons(
                folder.take("movies.dat"), ["item", "title", "genres"], options
            ),
        }
    if "u.data" in folder.entries:
        log = read_table_file(folder.take("u.data"), TABLES["interactions"], options)
        return {
            "interactions": replace(
                log,
                cells=log.cells.rename(
                    dict(zip("1234", RATING_COLUMNS, strict=True)), strict=False
                ),
            ),
            "items": _movies_100k(folder.take("u.item")),
        }
    return None


def _double_colons(path: Path, columns: list[str], options: ReadOptions) -> RawTable:
    parts = pl.Series(read_text(path, options.encoding).splitlines(), dtype=pl.String).str.splitn(
        "::", len(columns)
    )
    cells = parts.struct.rename_fields(columns).struct.unnest()
    return RawTable(cells, str(path), first_line=1)


def _movies_100k(path: Path) -> RawTable:
    columns = ["item", "title", "released", "video", "url", *GENRES_100K]
    movies = read_columns(path, columns, encoding="latin-1", separator="|")
    flagged = (pl.when(pl.col(genre) == "1").then(pl.lit(genre)) for genre in GENRES_100K[1:])
    genres = pl.concat_str(flagged, separator="|", ignore_nulls=True)
    return replace(
        movies, cells=movies.cells.select("item", "title", "released", "url", genres=genres)
    )


def read_recbole(folder: Folder, log: str, options: ReadOptions) -> RawTables:
    """A file of interactions, and its data set's other files: `shop.train.inter` goes with `shop.item`."""
    options = replace(options, quoting=options.quoting or "none")

    def atomic(suffix: str, table: Table) -> RawTable | None:
        names = (f"{stem}{suffix}" for stem in (Path(log).stem, Path(Path(log).stem).stem))
        if not (name := next((name for name in names if name in folder.entries), None)):
            return None
        raw = read_table_file(folder.take(name), table, options)
        # Headers read like `user_id:token`.
        return replace(raw, cells=raw.cells.rename(lambda header: RECBOLE_TYPE.sub("", header)))

    def relations(suffix: str, *columns: str) -> RawTable | None:
        raw = atomic(suffix, Table(suffix, columns, ()))
        if raw and (missing := [name for name in columns if name not in raw.cells]):
            raise DataError(
                f"{raw.origin}, header: no {missing[0]!r} column among {raw.cells.columns}"
            )
        return raw

    tables = {"interactions": read_table_file(folder.take(log), TABLES["interactions"], options)}
    if items := atomic(".item", TABLES["items"]):
        tables["items"] = _with_item_details(items, options)
    if users := atomic(".user", TABLES["users"]):
        tables["users"] = users
    if network := relations(".net", "source_id", "target_id"):
        tables["friends"] = replace(
            network, cells=network.cells.rename({"source_id": "user", "target_id": "friend"})
        )
    if facts := relations(".kg", "head_id", "relation_id", "tail_id"):
        if not (links := relations(".link", "item_id", "entity_id")):
            raise DataError(
                f"{facts.origin}: needs the .link file that says which entities are items"
            )
        item_of = dict(links.cells.select("entity_id", "item_id").rows())
        columns = {"relation": pl.col("relation_id")}
        for end, entity in (("source", pl.col("head_id")), ("target", pl.col("tail_id"))):
            item = entity.replace_strict(item_of, default=None, return_dtype=pl.String)
            columns[f"{end}_type"] = (
                pl.when(item.is_null()).then(pl.lit("entity")).otherwise(pl.lit("item"))
            )
            columns[end] = item.fill_null(entity)
        tables["edges"] = replace(facts, cells=facts.cells.select(**columns))
    return tables


def _with_item_details(items: RawTable, options: ReadOptions) -> RawTable:
    """A title under any name, and the categories of every column that lists some."""
    cells, found = items.cells, TABLES["items"].match(items.cells.columns, options)
    if "title" not in found and (
        titles := [name for name in cells.columns if name.endswith(("title", "name"))]
    ):
        cells = cells.rename({titles[0]: "title"})
    lists = [name for name in ("class", "genre", "genres", "categories") if name in cells]
    single = [name for name in ("category", "type") if name in cells]
    if (lists or single) and not TABLES["items"].option_for("category", options):
        # Spaces separate a list, unless commas do.
        joints = {
            name: r"'?,\s*'?|^'|'$" if cells[name].str.contains(",").any() else " "
            for name in lists
        }
        parts = [
            *(pl.col(name).str.replace_all(joint, "|") for name, joint in joints.items()),
            *single,
        ]
        categories = cells.select(
            pl.concat_str(parts, separator="|", ignore_nulls=True)
            .str.replace_all(r"\|+", "|")
            .str.strip_chars("|")
        )
        cells = cells.drop(*lists, *single).with_columns(category=categories.to_series())
    return replace(items, cells=cells)
