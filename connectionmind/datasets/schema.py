"""The tables, their columns, and the options that say how to read them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from connectionmind.errors import OptionError

Predict = Literal["later", "next", "rest", "any"]
"""What training hides: all after a date, each user's last item, the end of each history, or a random share of each."""
SPLIT_RECORD = "split.json"
MOST_BYTES, MOST_ROWS, LONGEST_ID, MOST_OWN_RELATIONS = 8 * 10**9, 500_000_000, 1000, 1000
NUMBER_COLUMNS = ("weight", "rating", "latitude", "longitude")
BUILT_IN_RELATIONS = (
    "interacted", "friend", "tagged", "uses_tag", "in_category",
    "similar_user", "co_item", "nearby", "next", "semantic", "seen",
)  # fmt: skip
KEYS = (("items", "item"), ("users", "user"))
"""These tables have a row for each of their ids, and keep their further columns."""
LISTED_ITEMS = "2-"
"""The place of the items where each line is a user and then their items."""
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?\s*$", re.I)
OTHER_NAMES = {
    "user": ("userid", "uid", "customerid", "customer", "visitorid", "memberid", "reviewerid"),
    "item": (
        "itemid", "iid", "movieid", "productid", "product", "artistid", "venueid", "bookid",
        "articleid", "animeid", "businessid", "isbn", "asin", "sku", "stockcode",
    ),
    "friend": ("friendid", "contactid"),
    "time": ("timestamp", "datetime", "date", "createdat", "ts"),
    "weight": ("count", "plays", "playcount", "quantity", "qty"),
    "rating": ("stars",),
    "kind": ("event", "eventtype", "action", "eventname", "actiontype", "type"),
    "title": ("displayname", "name", "booktitle", "movietitle"),
    "entity_type": ("type",),
    "entity": ("entityid", "id"),
    "text": ("description",),
    "category": ("categories", "genre", "genres"),
    "latitude": ("lat",),
    "longitude": ("lon", "lng"),
}  # fmt: skip


@dataclass(frozen=True)
class ReadOptions:
    """What a data set cannot say about itself."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """Our column name to yours, or to its place: {"user": "account", "item": "2", "tags.time": "added"}."""
    time_format: str | None = None
    """A strftime pattern, for times that are neither ISO 8601 nor epoch numbers."""
    kinds: Mapping[str, float | None] = field(default_factory=dict)
    """The strength of each `kind`. Below zero is a dislike, and None is neutral: such rows are left out."""
    min_rating: float | None = None
    """The lowest rating that is a liking; by default the middle of the scale."""
    bounding_box: tuple[float, float, float, float] | None = None
    """South, west, north and east edge of the Foursquare venues to keep."""
    unrated: Sequence[float] | None = None
    """The ratings that stand for "not rated"; by default told from the ratings themselves."""
    encoding: str | None = None
    """For text that is not UTF-8, UTF-16 or Windows-1252."""
    separator: str | None = None
    """For text in which more than one character could separate the cells."""
    quoting: str | None = None
    """How text writes a quotation mark within quotes: "doubled" or "backslash"; "none" if nothing is quoted."""
    traits: Sequence[str] = ()
    """The columns of `users` that may steer answers and be named in reasons. No other is read."""
    lists: Mapping[str, str] = field(default_factory=dict)
    """Your column to the mark between the values in each of its cells, as {"cast": ","}; "" if they are no lists."""
    order: str | None = None
    """A column of the log that orders rows of the same time."""
    tables: Mapping[str, str] = field(default_factory=dict)
    """In a database, our table's name to yours: {"interactions": "shop.orders"}. With "" one is not read."""

    def __post_init__(self) -> None:
        if unknown := self.tables.keys() - TABLES.keys():
            raise OptionError(
                f"there is no table {min(unknown)!r}; the tables are {', '.join(TABLES)}"
            )
        if isinstance(self.traits, str):
            raise OptionError(f"traits are a list of columns, not the single text {self.traits!r}")
        if wrong := [
            kind
            for kind, factor in self.kinds.items()
            if factor is not None and not math.isfinite(factor)
        ]:
            raise OptionError(f"the strength of the kind {wrong[0]!r} must be a finite number")
        object.__setattr__(
            self, "columns", {ours: str(theirs) for ours, theirs in self.columns.items()}
        )
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise OptionError(f"the separator must be one ASCII character, not {self.separator!r}")
        if self.quoting not in (None, "doubled", "backslash", "none"):
            raise OptionError(
                f"the quoting must be doubled, backslash or none, not {self.quoting!r}"
            )
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise OptionError(
                f"unknown encoding {self.encoding!r}; name one such as gbk or cp1251"
            ) from error


@dataclass(frozen=True)
class Table:
    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]

    @property
    def dtypes(self) -> dict[str, type[pl.DataType]]:
        return {
            column: pl.Int64
            if column == "time"
            else pl.Float64
            if column in NUMBER_COLUMNS
            else pl.String
            for column in self.required + self.optional
        }

    @property
    def is_side_table(self) -> bool:
        return self.name in TABLES and self.name != "interactions"

    def option_key(self, column: str) -> str:
        """How an option names this table's column, and no other table's."""
        return f"{self.name}.{column}" if self.is_side_table else column

    def option_for(self, column: str, options: ReadOptions) -> str | None:
        """The key in `options.columns` that speaks of this table's column."""
        return next(
            (key for key in (f"{self.name}.{column}", column) if key in options.columns), None
        )

    def wanted(self, column: str, options: ReadOptions) -> str:
        """The name or place that the options give for this table's column, if any."""
        return options.columns.get(self.option_for(column, options) or "", "")

    def match(self, header: Iterable[str], options: ReadOptions) -> dict[str, str]:
        """Our column names, each with the name in `header` that is known to stand for it."""
        given = {plain_name(name): name for name in reversed(list(header))}
        found = {}
        for column in self.dtypes:
            names = [
                column,
                *OTHER_NAMES.get(column, ()),
                *(["id"] if (self.name, column) in KEYS else []),
            ]
            # A place is never looked for in the text, or a row of ids would pass for the header.
            if not (wanted := self.wanted(column, options)).isdecimal():
                names.insert(0, wanted)
            if present := [
                given[name] for name in map(plain_name, names) if name and name in given
            ]:
                found[column] = present[0]
        return found

    def fits(self, header: Iterable[str], options: ReadOptions) -> bool:
        return self.match(header, options).keys() >= set(self.required)


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", RECBOLE_TYPE.sub("", name)).casefold()


TABLES = {
    table.name: table
    for table in (
        Table("interactions", ("user", "item"), ("time", "weight", "rating", "kind")),
        Table("friends", ("user", "friend"), ("time",)),
        Table(
            "items",
            ("item",),
            ("title", "text", "category", "category_path", "latitude", "longitude"),
        ),
        Table("tags", ("item", "tag"), ("user", "time")),
        Table(
            "edges",
            ("source_type", "source", "relation", "target_type", "target"),
            ("time", "weight"),
        ),
        Table("queries", ("user", "query", "item"), ("time",)),
        Table("users", ("user",), ("title",)),
        Table("entities", ("entity_type", "entity", "title"), ()),
    )
}
