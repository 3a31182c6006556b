"""A product's logs as checked tables."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, ConfigDict

from connectionmind.datasets.assembly import Source, assemble
from connectionmind.datasets.attributes import further_names
from connectionmind.datasets.frames import raw_frame
from connectionmind.datasets.joins import ID_COLUMNS, TYPED_COLUMNS, ids_in
from connectionmind.datasets.lists import list_mark
from connectionmind.datasets.meanings import DISLIKE, Meanings, is_liked
from connectionmind.datasets.ratings import scale_of
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import SPLIT_RECORD, TABLES, Predict, ReadOptions
from connectionmind.errors import DataError

EXPORTED_ITEMS = "exported_items.parquet"
# What a spreadsheet would run as a formula. A plain negative number is none, and may well be an id.
FORMULA = r"^([=@\t\r]|[+-].*[^\d.])"


class SplitRecord(BaseModel):
    """What written tables cannot say themselves."""

    model_config = ConfigDict(extra="forbid")
    predict: Predict | None = None
    meanings: Meanings = Meanings()

    def write(self, folder: Path) -> None:
        if self != SplitRecord():
            (folder / SPLIT_RECORD).write_text(
                self.model_dump_json(exclude_defaults=True), encoding="utf-8"
            )


@dataclass(frozen=True, eq=False)
class Dataset:
    """Every table has all of its columns, null where not given. Times are milliseconds since 1970."""

    interactions: pl.DataFrame
    friends: pl.DataFrame
    items: pl.DataFrame
    tags: pl.DataFrame
    edges: pl.DataFrame
    queries: pl.DataFrame
    users: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema=TABLES["users"].dtypes), kw_only=True
    )
    entities: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema=TABLES["entities"].dtypes), kw_only=True
    )
    dropped: Mapping[str, int] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict)
    unused_files: tuple[str, ...] = ()
    predict: Predict | None = None
    """The question that the split which made this data asks. Training takes its labels from it."""
    meanings: Meanings = field(default_factory=Meanings)
    """By which its rows got their `strength`."""
    exported_items: pl.DataFrame | None = None
    """The items as they were read, once posts have changed any. It shows what a later export changes."""

    @classmethod
    def from_frames(
        cls,
        interactions: Any,
        friends: Any = None,
        items: Any = None,
        tags: Any = None,
        edges: Any = None,
        options: ReadOptions | None = None,
        queries: Any = None,
        users: Any = None,
        entities: Any = None,
    ) -> Dataset:
        """From polars or pandas frames, or anything else that `polars.DataFrame` takes."""
        given = zip(
            TABLES,
            (interactions, friends, items, tags, edges, queries, users, entities),
            strict=True,
        )
        raw = {name: raw_frame(frame, name) for name, frame in given if frame is not None}
        return cls.from_raw(raw, options or ReadOptions())

    @classmethod
    def from_raw(
        cls, raw: Mapping[str, RawTable], options: ReadOptions, strict: bool = True
    ) -> Dataset:
        tables, dropped, sources, meanings = assemble(raw, options, strict)
        return cls.of_tables(tables, dropped=dropped, sources=sources, meanings=meanings)

    @classmethod
    def of_tables(cls, tables: Mapping[str, Any], **account: Any) -> Dataset:
        """From tables that are already checked."""
        return cls(**tables, **account)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: getattr(self, name) for name in TABLES}

    def with_tables(self, tables: Mapping[str, Any]) -> Dataset:
        """With these tables in place of its own, and the same account of how it was read."""
        return replace(self, **tables)

    @property
    def has_times(self) -> bool:
        """Whether most interactions have a time, and the times can order them."""
        times = self.interactions["time"].drop_nulls()
        return 2 * len(times) > self.interactions.height and times.min() != times.max()

    def liked_pairs(self) -> pl.DataFrame:
        """The distinct (user, item) pairs that are liked: with no dislike, and not wholly returned."""
        pairs = self.interactions.group_by("user", "item", maintain_order=True)
        return pairs.agg(liked=is_liked()).filter("liked").drop("liked")

    def as_of(self, time: int) -> Dataset:
        """What was known just before `time`. Rows without a time count as always known."""
        known = (pl.col("time") < time).fill_null(True)
        tables = {
            name: frame.filter(known) if "time" in frame else frame
            for name, frame in self.tables.items()
        }
        earlier = self.with_tables(tables)
        later_pairs = unmet(self.interactions.filter(~known), earlier.interactions)
        return earlier.without_traces(later_pairs, among=pl.col("time").is_null())

    def without(self, pairs: pl.DataFrame) -> Dataset:
        """The data with these (user, item) pairs gone, and everything that was recorded with them."""
        interactions = self.interactions.filter(~_is_among(pairs, "user", "item"))
        return replace(self, interactions=interactions).without_traces(pairs, among=pl.lit(True))

    def ids(self, node_type: str) -> pl.Series:
        """Of every user, or every item, that any table names."""
        return pl.concat(self.ids_in(table, node_type) for table in self.tables.values()).unique()

    ids_in = staticmethod(ids_in)

    def without_nodes(self, users: Collection[str], items: Collection[str]) -> Dataset:
        """The data without any row that names one of these."""
        gone, tables = {"user": list(users), "item": list(items)}, {}
        for name, table in self.tables.items():
            tests = [
                pl.col(c).is_in(gone[kind])
                for kind in gone
                for c in ID_COLUMNS[kind]
                if c in table.columns
            ]
            for end in (end for end in TYPED_COLUMNS if end in table):
                tests += [
                    (pl.col(f"{end}_type") == kind) & pl.col(end).is_in(ids)
                    for kind, ids in gone.items()
                ]
            tables[name] = table.filter(~pl.any_horizontal(tests).fill_null(False))
        return self.with_tables(tables)

    def without_traces(self, pairs: pl.DataFrame, among: pl.Expr) -> Dataset:
        """A tag, a search or an edge such as `reviewed` between a user and an item would give the pair away."""
        links = [
            (pl.col(f"{user}_type") == "user")
            & (pl.col(f"{item}_type") == "item")
            & _is_among(pairs, user, item)
            for user, item in (("source", "target"), ("target", "source"))
        ]
        tags, queries = (
            table.filter(~(among & _is_among(pairs, "user", "item")))
            for table in (self.tags, self.queries)
        )
        return replace(
            self,
            tags=tags,
            queries=queries,
            edges=self.edges.filter(~(among & pl.any_horizontal(links))),
        )

    def write_csv(self, folder: Path) -> None:
        """Files that read back with the same meaning under default options."""
        tables, log = self.tables, self.interactions
        if not _keeps_its_strengths(log):
            is_dislike = pl.col("strength") == DISLIKE
            weight = pl.when(~is_dislike).then("strength")
            kind = pl.when(is_dislike).then(pl.lit("dislike"))
            tables["interactions"] = log.with_columns(weight=weight, rating=None, kind=kind)
        if list_mark(
            self.items["category"], "category"
        ):  # a bar says that only bars separate these
            tables["items"] = self.items.with_columns(pl.col("category") + "|")
        folder.mkdir(parents=True, exist_ok=True)
        for name, frame in tables.items():
            if not frame.is_empty():
                write_csv(
                    frame.select(*TABLES[name].dtypes, *further_names(frame)),
                    folder / f"{name}.csv",
                )
        SplitRecord(predict=self.predict, meanings=self.meanings).write(folder)

    def write_parquet(self, folder: Path) -> None:
        folder.mkdir()
        for name, frame in self.tables.items():
            frame.rechunk().write_parquet(folder / f"{name}.parquet")
        if self.exported_items is not None:
            self.exported_items.write_parquet(folder / EXPORTED_ITEMS)
        SplitRecord(meanings=self.meanings).write(folder)

    @classmethod
    def read_parquet(cls, folder: Path) -> Dataset:
        """Exactly what `write_parquet` wrote, strengths included. What an earlier format lacked comes back empty."""
        tables = {name: pl.DataFrame(schema=table.dtypes) for name, table in TABLES.items()}
        for name, empty in tables.items():
            if (path := folder / f"{name}.parquet").exists():
                tables[name] = pl.concat([empty, pl.read_parquet(path, glob=False)], how="diagonal")
        record = SplitRecord.model_validate_json(
            path.read_bytes() if (path := folder / SPLIT_RECORD).exists() else "{}"
        )
        exported = (
            pl.read_parquet(path, glob=False)
            if (path := folder / EXPORTED_ITEMS).exists()
            else None
        )
        return cls.of_tables(tables, meanings=record.meanings, exported_items=exported)

    def summary(self) -> str:
        return "; ".join(self.findings())

    def findings(self) -> list[str]:
        """What the data holds, and all that was assumed or left out in reading it."""
        users, items = (self.interactions[column].n_unique() for column in ("user", "item"))
        parts = [
            f"{self.interactions.height:,} interactions of {users:,} users with {items:,} items"
        ]
        parts.append("timed" if self.has_times else "not timed")
        others = list(self.tables.items())[1:]
        parts += [f"{frame.height:,} rows of {name}" for name, frame in others if frame.height]
        if not_liked := (self.interactions["strength"] <= 0).sum():
            parts.append(f"{not_liked:,} interactions are not likings")
        liked = self.interactions.filter(pl.col("strength") > 0)
        if (lowest := liked["rating"].drop_nulls().to_numpy()).size:
            parts.append(f"ratings from {lowest.min():g} up are likings")
        parts += self._kinds_found()
        parts += [f"dropped {count:,} from {reason}" for reason, count in self.dropped.items()]
        parts += [
            f"{source.file}: {note}" for source in self.sources.values() for note in source.notes
        ]
        return parts + (
            [f"files not used: {', '.join(self.unused_files)}"] if self.unused_files else []
        )

    def _kinds_found(self) -> list[str]:
        kinds = self.interactions.select(pl.col("kind").drop_nulls().unique().sort())
        kinds = kinds.filter(pl.Series(map(self.meanings.knows, kinds["kind"]), dtype=pl.Boolean))
        plain_rows = kinds.with_columns(weight=1.0, rating=pl.lit(None, pl.Float64))
        strength = self.meanings.strengths(plain_rows)
        by_meaning = {
            "likings": strength > 0,
            "merely seen": strength == 0,
            "returns": (strength < 0) & (strength != DISLIKE),
            "dislikes": strength == DISLIKE,
        }
        named = {
            meaning: kinds["kind"].filter(chosen).head(10) for meaning, chosen in by_meaning.items()
        }
        return [
            f"kinds taken as {meaning}: {', '.join(map(repr, of))}"
            for meaning, of in named.items()
            if len(of)
        ]


def _keeps_its_strengths(log: pl.DataFrame) -> bool:
    try:
        by_default = Meanings.of(
            log["kind"].drop_nulls().unique(), {}, scale_of(log["rating"], ReadOptions())
        )
    except DataError:
        return False
    return by_default.strengths(log).equals(log["strength"])


def unmet(rows: pl.DataFrame, log: pl.DataFrame) -> pl.DataFrame:
    """The rows whose user and item have none in `log`. In two joins, so that only the few rows are ever indexed."""
    pair = ["user", "item"]
    met = log.lazy().select(pair).join(rows.lazy(), on=pair, how="semi").collect(engine="streaming")
    return rows.join(met, on=pair, how="anti", maintain_order="left")


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    frame = frame.select(
        column for column in frame if frame.is_empty() or column.null_count() < frame.height
    )
    if "time" in frame.columns:
        frame = frame.with_columns(pl.from_epoch("time", "ms"))
    frame.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S%.f")


def without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """For a CSV file that people will open in a spreadsheet."""
    return frame.with_columns(pl.col(pl.String).str.replace(FORMULA, "'$1"))


def _is_among(pairs: pl.DataFrame, user: str, item: str) -> pl.Expr:
    wanted = pairs.select(pl.struct("user", "item")).to_series()
    return pl.struct(user=user, item=item).is_in(wanted.implode()).fill_null(False)
