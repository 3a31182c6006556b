"""A product's logs as checked tables."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, ConfigDict

from connectionmind.datasets import joins
from connectionmind.datasets.assembly import Source, assemble
from connectionmind.datasets.attributes import further_names
from connectionmind.datasets.frames import Frame, raw_frame
from connectionmind.datasets.lists import list_mark
from connectionmind.datasets.meanings import DISLIKE, KINDS_NAMED, Meanings, is_liked
from connectionmind.datasets.ratings import scale_of
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import SPLIT_RECORD, TABLES, Predict, ReadOptions
from connectionmind.errors import DataError

EXPORTED_ITEMS = "exported_items.parquet"
FORMULA = r"^([=@\t\r]|[+-].*[^\d.])"
"""What a spreadsheet would run as a formula. A plain negative number is none, and may be an id."""


class SplitRecord(BaseModel):
    """What is saved beside written tables, because they cannot say it themselves."""

    model_config = ConfigDict(extra="forbid")
    predict: Predict | None = None
    meanings: Meanings = Meanings()

    def write(self, folder: Path) -> None:
        if self != SplitRecord():
            text = self.model_dump_json(exclude_defaults=True)
            (folder / SPLIT_RECORD).write_text(text, encoding="utf-8")


@dataclass(frozen=True, eq=False)
class Dataset:
    """The checked tables that a model is trained on, and an account of how they were read.

    Make one with `read_dataset` or `Dataset.from_frames`. Each table is a polars frame that has all
    of its columns, null where they were not given. Ids are text, and times are milliseconds since
    1970. No method changes a data set; those that filter it return a new one.
    """

    interactions: pl.DataFrame
    """What the users did: `user`, `item`, `time`, `weight`, `rating`, `kind` and `strength`.

    The strength is worked out from the weight, the rating and the kind. It is above zero for a
    liking, zero if the item was merely seen, below zero for a return, and minus infinity for a
    dislike.
    """
    friends: pl.DataFrame
    """The friendships: `user`, `friend` and `time`."""
    items: pl.DataFrame
    """The catalogue: `item`, `title`, `text`, `category`, `category_path`, `latitude`, `longitude`.

    An item has a row for each of its categories. Any further columns are kept as text, with `@`
    before their names.
    """
    tags: pl.DataFrame
    """The items' tags: `item`, `tag`, `user` and `time`."""
    edges: pl.DataFrame
    """Your own relations, and the users' traits.

    The columns are `source_type`, `source`, `relation`, `target_type`, `target`, `time` and
    `weight`.
    """
    queries: pl.DataFrame
    """The searches, each with the item chosen after it: `user`, `query`, `item` and `time`."""
    users: pl.DataFrame = field(default_factory=TABLES["users"].empty, kw_only=True)
    """The names by which reasons speak of users: `user` and `title`."""
    entities: pl.DataFrame = field(default_factory=TABLES["entities"].empty, kw_only=True)
    """The names of the nodes in your own relations: `entity_type`, `entity` and `title`."""
    dropped: Mapping[str, int] = field(default_factory=dict)
    """The number of rows that were left out in reading, for each table and reason."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """How each table that was given was understood, by the table's name."""
    unused_files: tuple[str, ...] = ()
    """The files and folders in the data's folder or zip archive that were not used."""
    predict: Predict | None = None
    """What the split that made this data hid, if one did. Training can then hide the same."""
    meanings: Meanings = field(default_factory=Meanings)
    """The meanings of the ratings and kinds, by which the interactions got their `strength`."""
    exported_items: pl.DataFrame | None = None
    """The items as they were read, kept once posts have changed any.

    A later export of the catalogue is compared with these, to find what it changes.
    """

    @classmethod
    def from_frames(
        cls,
        interactions: Frame,
        friends: Frame | None = None,
        items: Frame | None = None,
        tags: Frame | None = None,
        edges: Frame | None = None,
        options: ReadOptions | None = None,
        queries: Frame | None = None,
        users: Frame | None = None,
        entities: Frame | None = None,
    ) -> Dataset:
        """Make a data set from tables in memory.

        Each table may be a polars or pandas frame, an Arrow table, a dict of columns or a list of
        dicts. Its columns and cells are understood as those of a file are. If `queries`, `users` or
        `entities` lacks a required column, that table is left out and counted in `dropped`.

        Args:
            interactions: What the users did. It needs `user` and `item`, and may have `time`,
                `weight`, `rating` and `kind`.
            friends: The friendships. It needs `user` and `friend`, and may have `time`.
            items: The catalogue. It needs `item`, and may have `title`, `text`, `category`,
                `category_path`, `latitude`, `longitude` and any columns to filter by.
            tags: The items' tags. It needs `item` and `tag`, and may have `user` and `time`.
            edges: Your own relations. It needs `source_type`, `source`, `relation`, `target_type`
                and `target`, and may have `time` and `weight`.
            options: How to read the columns and cells. The options that concern only files or
                databases have no effect.
            queries: The searches. It needs `user`, `query` and the `item` that was chosen, and may
                have `time`.
            users: The users. It needs `user`, and may have `title` and the columns that
                `options.traits` names.
            entities: The names of the nodes in `edges`. It needs `entity_type`, `entity` and
                `title`.

        Returns:
            The checked data set.

        Raises:
            DataError: A column is missing, a cell cannot be read, the data can be read in two ways,
                no interaction is usable, or a table names none of the interactions' users or items.
            OptionError: An option matches nothing in the data.
        """
        frames = {
            "interactions": interactions,
            "friends": friends,
            "items": items,
            "tags": tags,
            "edges": edges,
            "queries": queries,
            "users": users,
            "entities": entities,
        }
        raw = {name: raw_frame(frame, name) for name, frame in frames.items() if frame is not None}
        return cls.from_raw(raw, options or ReadOptions())

    @classmethod
    def from_raw(
        cls, raw: Mapping[str, RawTable], options: ReadOptions, strict: bool = True
    ) -> Dataset:
        """Make a data set from cells that a reader has loaded but not yet checked.

        This is the step that `from_frames` and `read_dataset` share. Most callers want those.

        Args:
            raw: The cells of each table, by its name. It must hold `interactions`.
            options: How to read the columns and cells.
            strict: Whether to refuse an option that matches nothing, and a table that names none of
                the interactions' users or items.

        Returns:
            The checked data set.

        Raises:
            DataError: The tables cannot be understood, as in `from_frames`.
            OptionError: `strict` is set, and an option matches nothing in the data.
        """
        tables, dropped, sources, meanings = assemble(raw, options, strict)
        return cls.of_tables(tables, dropped=dropped, sources=sources, meanings=meanings)

    @classmethod
    def of_tables(cls, tables: Mapping[str, pl.DataFrame], **account: object) -> Dataset:
        """Make a data set from tables that are already checked, without checking them again.

        Args:
            tables: Every table by its name, as the `tables` of another data set gives them.
            **account: Any of the other fields, such as `meanings`.

        Returns:
            A data set that holds these tables.
        """
        fields: dict[str, Any] = {**tables, **account}
        return cls(**fields)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """All eight tables by name, `interactions` first."""
        return {name: getattr(self, name) for name in TABLES}

    def with_tables(self, tables: Mapping[str, pl.DataFrame]) -> Dataset:
        """Replace some tables, without checking the new ones.

        Args:
            tables: The new tables by name, with the same columns as those that they replace.

        Returns:
            A copy with these tables, and with the same account of how the data was read.
        """
        fields: dict[str, Any] = dict(tables)
        return replace(self, **fields)

    @property
    def has_times(self) -> bool:
        """Whether most interactions have a time, and those times are not all the same."""
        times = self.interactions["time"].drop_nulls()
        return 2 * len(times) > self.interactions.height and times.min() != times.max()

    def liked_pairs(self) -> pl.DataFrame:
        """Find which items each user likes.

        A user likes an item if the strengths of their rows for it add up to more than zero. So a
        dislike rules it out, and so does a return of all that was bought.

        Returns:
            The columns `user` and `item`, with each pair once, in the order of their first rows.
        """
        pairs = self.interactions.group_by("user", "item", maintain_order=True)
        return pairs.agg(liked=is_liked()).filter("liked").drop("liked")

    def as_of(self, time: int) -> Dataset:
        """Go back to what was known just before a time.

        A row without a time counts as always known. The exception is a tag, query or edge between a
        user and an item with which they first interact later, since it would give that away.

        Args:
            time: The time, in milliseconds since 1970.

        Returns:
            A copy without the rows from that time on.
        """
        is_known = (pl.col("time") < time).fill_null(True)
        timed = {name: table for name, table in self.tables.items() if "time" in table}
        earlier = self.with_tables({name: table.filter(is_known) for name, table in timed.items()})
        later_pairs = unseen_in(self.interactions.filter(~is_known), earlier.interactions)
        return earlier.without_traces(later_pairs, among=pl.col("time").is_null())

    def without(self, pairs: pl.DataFrame) -> Dataset:
        """Hide everything that links certain users to certain items.

        Args:
            pairs: The columns `user` and `item`.

        Returns:
            A copy without these pairs' interactions, tags, queries and edges.
        """
        interactions = self.interactions.filter(~_is_among(pairs, "user", "item"))
        return replace(self, interactions=interactions).without_traces(pairs, among=pl.lit(True))

    def ids(self, node_type: str) -> pl.Series:
        """List the users, or the items, that any table names.

        Args:
            node_type: Either `"user"` or `"item"`.

        Returns:
            The distinct ids, in no particular order.
        """
        return pl.concat(self.ids_in(table, node_type) for table in self.tables.values()).unique()

    @staticmethod
    def ids_in(table: pl.DataFrame, node_type: str) -> pl.Series:
        """List the users, or the items, that one table names.

        Args:
            table: Any of a data set's tables.
            node_type: Either `"user"` or `"item"`.

        Returns:
            The distinct ids, in no particular order.
        """
        return joins.ids_in(table, node_type)

    def without_nodes(self, users: Collection[str], items: Collection[str]) -> Dataset:
        """Remove some users and items from every table.

        Args:
            users: The ids of the users to remove.
            items: The ids of the items to remove.

        Returns:
            A copy without any row that names one of them.
        """
        gone = {"user": list(users), "item": list(items)}
        tables = {
            name: table.filter(~joins.names_any_of(table, gone))
            for name, table in self.tables.items()
        }
        return self.with_tables(tables)

    def without_traces(self, pairs: pl.DataFrame, among: pl.Expr) -> Dataset:
        """Hide the rows that would give hidden interactions away.

        These are the tags, the queries and the edges, such as `reviewed`, that link a pair's user
        to its item. The interactions themselves stay; `without` removes those too.

        Args:
            pairs: The columns `user` and `item`.
            among: A polars expression that is true of the rows that may be removed.

        Returns:
            A copy without those rows.
        """
        is_trace = among & _is_among(pairs, "user", "item")
        links_forward = _links_pair(pairs, "source", "target")
        links_backward = _links_pair(pairs, "target", "source")
        return replace(
            self,
            tags=self.tags.filter(~is_trace),
            queries=self.queries.filter(~is_trace),
            edges=self.edges.filter(~(among & (links_forward | links_backward))),
        )

    def write_csv(self, folder: Path) -> None:
        """Write CSV files that `read_dataset` reads back with the same meaning, without options.

        Each table that has rows gets a file. If the ratings and kinds would mean something else
        without options, plain weights and dislikes are written in their place. `predict` and
        `meanings` go into `split.json`, unless both have their defaults.

        Args:
            folder: Where to write. It is made if it does not exist.
        """
        tables = self.tables
        if not _keeps_its_strengths(self.interactions):
            tables["interactions"] = _with_strengths_as_weights(self.interactions)
        if list_mark(self.items["category"], "category"):
            # These would be split on reading. A bar tells the reader to split at bars only.
            tables["items"] = self.items.with_columns(pl.col("category") + "|")

        folder.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            if not table.is_empty():
                columns = [*TABLES[name].dtypes, *further_names(table)]
                write_csv(table.select(columns), folder / f"{name}.csv")
        SplitRecord(predict=self.predict, meanings=self.meanings).write(folder)

    def write_parquet(self, folder: Path) -> None:
        """Write the tables exactly as they are, for `read_parquet`.

        `meanings` and `exported_items` are written too. The other fields are not.

        Args:
            folder: A new folder, whose parent exists.

        Raises:
            FileExistsError: The folder exists already.
        """
        folder.mkdir()
        for name, table in self.tables.items():
            table.rechunk().write_parquet(folder / f"{name}.parquet")
        if self.exported_items is not None:
            self.exported_items.write_parquet(folder / EXPORTED_ITEMS)
        SplitRecord(meanings=self.meanings).write(folder)

    @classmethod
    def read_parquet(cls, folder: Path) -> Dataset:
        """Read what `write_parquet` wrote, without checking it again.

        For Parquet files of your own, use `read_dataset`.

        Args:
            folder: The folder that was written.

        Returns:
            The data set, with its strengths as they were. A table or column that the folder lacks,
            as that of an earlier model format may, comes back empty.
        """
        tables = {name: table.empty() for name, table in TABLES.items()}
        for name, empty in tables.items():
            path = folder / f"{name}.parquet"
            if path.exists():
                tables[name] = pl.concat([empty, pl.read_parquet(path, glob=False)], how="diagonal")

        record = SplitRecord()
        if (folder / SPLIT_RECORD).exists():
            record = SplitRecord.model_validate_json((folder / SPLIT_RECORD).read_bytes())
        exported_items = None
        if (folder / EXPORTED_ITEMS).exists():
            exported_items = pl.read_parquet(folder / EXPORTED_ITEMS, glob=False)
        return cls.of_tables(tables, meanings=record.meanings, exported_items=exported_items)

    def summary(self) -> str:
        """Describe the data in one line.

        Returns:
            The `findings`, joined by semicolons.
        """
        return "; ".join(self.findings())

    def findings(self) -> list[str]:
        """Say what the data holds, and what was assumed or left out in reading it.

        Returns:
            One phrase for each finding, for people to read.
        """
        log = self.interactions
        users = log["user"].n_unique()
        items = log["item"].n_unique()
        findings = [f"{log.height:,} interactions of {users:,} users with {items:,} items"]
        findings.append("timed" if self.has_times else "not timed")
        for name, table in self.tables.items():
            if name != "interactions" and table.height:
                findings.append(f"{table.height:,} rows of {name}")

        if not_liked := (log["strength"] <= 0).sum():
            findings.append(f"{not_liked:,} interactions are not likings")
        liked_ratings = log.filter(pl.col("strength") > 0)["rating"].drop_nulls().to_numpy()
        if liked_ratings.size:
            findings.append(f"ratings from {liked_ratings.min():g} up are likings")
        findings += self._findings_on_kinds()

        findings += [f"dropped {count:,} from {reason}" for reason, count in self.dropped.items()]
        for source in self.sources.values():
            findings += [f"{source.file}: {note}" for note in source.notes]
        if self.unused_files:
            findings.append(f"files not used: {', '.join(self.unused_files)}")
        return findings

    def _findings_on_kinds(self) -> list[str]:
        kinds = self.interactions.select(pl.col("kind").drop_nulls().unique().sort())
        is_known = pl.Series(map(self.meanings.knows, kinds["kind"]), dtype=pl.Boolean)
        kinds = kinds.filter(is_known)

        # A kind means what a row of it would, with a weight of 1 and no rating.
        plain_rows = kinds.with_columns(weight=1.0, rating=pl.lit(None, pl.Float64))
        strength = self.meanings.strengths(plain_rows)
        by_meaning = {
            "likings": strength > 0,
            "merely seen": strength == 0,
            "returns": (strength < 0) & (strength != DISLIKE),
            "dislikes": strength == DISLIKE,
        }
        findings = []
        for meaning, has_meaning in by_meaning.items():
            named = kinds["kind"].filter(has_meaning).head(KINDS_NAMED)
            if len(named):
                findings.append(f"kinds taken as {meaning}: {', '.join(map(repr, named))}")
        return findings


def _keeps_its_strengths(log: pl.DataFrame) -> bool:
    """Whether the log would get the same strengths if it were read again without options."""
    try:
        scale = scale_of(log["rating"], ReadOptions())
        by_default = Meanings.of(log["kind"].drop_nulls().unique(), {}, scale)
    except DataError:
        return False
    return by_default.strengths(log).equals(log["strength"])


def _with_strengths_as_weights(log: pl.DataFrame) -> pl.DataFrame:
    is_dislike = pl.col("strength") == DISLIKE
    weight = pl.when(~is_dislike).then("strength")
    kind = pl.when(is_dislike).then(pl.lit("dislike"))
    return log.with_columns(weight=weight, rating=None, kind=kind)


def unseen_in(rows: pl.DataFrame, log: pl.DataFrame) -> pl.DataFrame:
    """The rows whose pair of user and item has no row in `log`."""
    pair = ["user", "item"]
    # One anti-join would index the whole log. With two joins, only the few rows are indexed.
    seen = log.lazy().select(pair).join(rows.lazy(), on=pair, how="semi")
    return rows.join(seen.collect(engine="streaming"), on=pair, how="anti", maintain_order="left")


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    """Leaves out the columns that hold nothing, and writes times as dates."""
    if not frame.is_empty():
        frame = frame.select(column for column in frame if column.null_count() < frame.height)
    if "time" in frame.columns:
        frame = frame.with_columns(pl.from_epoch("time", "ms"))
    frame.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S%.f")


def without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Makes a frame safe to write as a CSV file that people will open in a spreadsheet."""
    return frame.with_columns(pl.col(pl.String).str.replace(FORMULA, "'$1"))


def _is_among(pairs: pl.DataFrame, user_column: str, item_column: str) -> pl.Expr:
    wanted = pairs.select(pl.struct("user", "item")).to_series()
    return pl.struct(user=user_column, item=item_column).is_in(wanted.implode()).fill_null(False)


def _links_pair(pairs: pl.DataFrame, user_end: str, item_end: str) -> pl.Expr:
    """Whether an edge has the user of one of the `pairs` at one end, and its item at the other."""
    is_user = pl.col(f"{user_end}_type") == "user"
    is_item = pl.col(f"{item_end}_type") == "item"
    return is_user & is_item & _is_among(pairs, user_end, item_end)
