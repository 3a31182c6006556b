"""The tables, their columns, and the options that say how to read them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from connectionmind.errors import OptionError

Predict = Literal["later", "next", "rest", "any"]
"""What training hides as labels: everything after a date ("later"), each user's last item ("next"),
the end of each history ("rest"), or a random share of each history ("any")."""

SPLIT_RECORD = "split.json"
MOST_BYTES = 8 * 10**9
MOST_ROWS = 500_000_000
LONGEST_ID = 1000
MOST_OWN_RELATIONS = 1000

NUMBER_COLUMNS = ("weight", "rating", "latitude", "longitude")
BUILT_IN_RELATIONS = (
    "interacted", "friend", "tagged", "uses_tag", "in_category",
    "similar_user", "co_item", "nearby", "next", "semantic", "seen",
)  # fmt: skip
TYPE_OF_COLUMN = {
    "user": "user",
    "friend": "user",
    "item": "item",
    "tag": "tag",
    "category": "category",
}
"""The type of the nodes whose ids a column holds."""
KEY_COLUMNS = {"items": "item", "users": "user"}
"""The tables that describe one thing in each row, with the column that holds its id."""
LISTED_ITEMS = "2-"
"""The place of the item column in a file where each line is a user and then their items."""
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?\s*$", re.I)
"""RecBole ends each header with a type, as in `user_id:token`."""
COLUMN_ALIASES = {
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
"""The other usual names of our columns, as `plain_name` spells them. An earlier one wins."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read data where it cannot be told from the data itself.

    Most data needs no options. Where it could be read in two ways, the error names the option that
    settles it.

    Raises:
        OptionError: `tables` has a key that is none of our tables, `traits` is a single string, a
            factor in `kinds` is not finite, `separator` is not one ASCII character, or `quoting` or
            `encoding` is unknown.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    """Maps our name for a column to yours, or to its place, counted from 1.

    A key may name a table too, as in `{"user": "account", "item": "2", "tags.time": "added"}`. An
    empty value says that the data has no such column.
    """
    time_format: str | None = None
    """A strftime pattern, such as `"%d/%m/%Y"`, for times that are ambiguous or not recognised."""
    kinds: Mapping[str, float | None] = field(default_factory=dict)
    """Maps a kind of event to the factor by which its rows' weights are multiplied.

    A factor above zero makes a liking, and zero marks the item as seen. One below zero makes a
    dislike, unless the kind is a known return, such as `refund`. `None` makes the kind neutral, and
    its rows are left out.
    """
    min_rating: float | None = None
    """The lowest rating that is a liking. By default it is the middle of the scale."""
    bounding_box: tuple[float, float, float, float] | None = None
    """The south, west, north and east edges, in degrees, of the Foursquare venues to keep."""
    unrated: Sequence[float] | None = None
    """The ratings that stand for "not rated". By default they are told from the data."""
    encoding: str | None = None
    """The encoding of text files. It is needed only if it is not UTF-8, UTF-16 or Windows-1252."""
    separator: str | None = None
    """The character between the cells of text files. By default it is detected."""
    quoting: str | None = None
    """How text files write a quotation mark within quotes: `"doubled"` or `"backslash"`.

    `"none"` says that nothing is quoted. By default it is detected.
    """
    traits: Sequence[str] = ()
    """The columns of `users` that may steer answers and be named in reasons.

    Of the other columns, only the id and the title are kept.
    """
    lists: Mapping[str, str] = field(default_factory=dict)
    """Maps a column of yours to the mark between the values in its cells, as in `{"cast": ","}`.

    An empty mark keeps the column from being split, except at the bars between categories.
    """
    order: str | None = None
    """A column of the interactions that puts rows of the same time in order."""
    tables: Mapping[str, str] = field(default_factory=dict)
    """Maps our name for a table to its name in a database, as in `{"interactions": "shop.orders"}`.

    An empty name leaves that table out.
    """

    def __post_init__(self) -> None:
        if unknown := self.tables.keys() - TABLES.keys():
            raise OptionError(
                f"there is no table {min(unknown)!r}; the tables are {', '.join(TABLES)}"
            )
        if isinstance(self.traits, str):
            raise OptionError(f"traits are a list of columns, not the single text {self.traits!r}")
        for kind, factor in self.kinds.items():
            if factor is not None and not math.isfinite(factor):
                raise OptionError(f"the strength of the kind {kind!r} must be a finite number")

        # A column's place may be given as a number. The class is frozen, hence `__setattr__`.
        columns = {ours: str(theirs) for ours, theirs in self.columns.items()}
        object.__setattr__(self, "columns", columns)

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
    """The columns that one of our tables has."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]

    @property
    def dtypes(self) -> dict[str, type[pl.DataType]]:
        return {column: _dtype_of(column) for column in self.required + self.optional}

    @property
    def is_side_table(self) -> bool:
        return self.name in TABLES and self.name != "interactions"

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.dtypes)

    def option_key(self, column: str) -> str:
        """The key in `ReadOptions.columns` to suggest for this table's column."""
        return f"{self.name}.{column}" if self.is_side_table else column

    def option_for(self, column: str, options: ReadOptions) -> str | None:
        """The key in `options.columns` that applies to this table's column, if any does."""
        for key in (f"{self.name}.{column}", column):
            if key in options.columns:
                return key
        return None

    def wanted(self, column: str, options: ReadOptions) -> str:
        """The name or place that the options give for this table's column, or else ""."""
        key = self.option_for(column, options)
        return options.columns.get(key or "", "")

    def match(self, header: Iterable[str], options: ReadOptions) -> dict[str, str]:
        """Our column names, each with the name in `header` that is known to stand for it."""
        given = by_plain_name(header)
        found = {}
        for column in self.dtypes:
            for name in map(plain_name, self._names_for(column, options)):
                if name and name in given:
                    found[column] = given[name]
                    break
        return found

    def fits(self, header: Iterable[str], options: ReadOptions) -> bool:
        """Whether `header` names every required column."""
        return self.match(header, options).keys() >= set(self.required)

    def _names_for(self, column: str, options: ReadOptions) -> list[str]:
        """What a header may call the column, the best name first."""
        names = [column, *COLUMN_ALIASES.get(column, ())]
        if KEY_COLUMNS.get(self.name) == column:
            names.append("id")
        # A place such as "2" is not a name, or a row of ids would pass for the header.
        wanted = self.wanted(column, options)
        if not wanted.isdecimal():
            names.insert(0, wanted)
        return names


def _dtype_of(column: str) -> type[pl.DataType]:
    if column == "time":
        return pl.Int64
    return pl.Float64 if column in NUMBER_COLUMNS else pl.String


def without_recbole_type(name: str) -> str:
    return RECBOLE_TYPE.sub("", name)


def plain_name(name: str) -> str:
    """The form in which names are compared: `User ID` and `user_id:token` are both `userid`."""
    return re.sub(r"[\s_-]", "", without_recbole_type(name)).casefold()


def by_plain_name(names: Iterable[str]) -> dict[str, str]:
    """Each name under its plain form. Of two that have the same form, the first is kept."""
    return {plain_name(name): name for name in reversed(list(names))}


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
ITEM_DETAILS = Table("items", (), TABLES["items"].optional)
"""The item columns that the options may look for in the log, if there is no `items` table."""
