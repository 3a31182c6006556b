"""The tables, their columns, and the options that say how to read them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

MOST_BYTES, MOST_ROWS, LONGEST_ID, MOST_OWN_RELATIONS = 8 * 10**9, 500_000_000, 1000, 1000
NUMBER_COLUMNS = ("weight", "rating", "latitude", "longitude")
BUILT_IN_RELATIONS = (
    "interacted", "friend", "tagged", "uses_tag", "in_category",
    "similar_user", "co_item", "nearby", "next", "semantic", "seen",
)  # fmt: skip
OTHER_NAMES = {
    "user": ("userid", "uid", "customerid", "customer"),
    "item": ("itemid", "iid", "movieid", "productid", "product", "artistid", "venueid", "bookid"),
    "friend": ("friendid", "contactid"),
    "time": ("timestamp", "datetime", "date", "createdat"),
    "weight": ("count", "plays", "playcount"),
    "rating": ("stars",),
    "kind": ("event", "eventtype", "action"),
    "title": ("name",),
    "text": ("description",),
    "latitude": ("lat",),
    "longitude": ("lon", "lng"),
}


@dataclass(frozen=True)
class ReadOptions:
    """What a data set cannot say about itself."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """Our column name to yours, such as {"user": "account"}."""
    time_format: str | None = None
    """A strftime pattern, for times that are neither ISO 8601 nor epoch numbers."""
    kinds: Mapping[str, float] = field(default_factory=dict)
    """The strength of each `kind`; below zero is a dislike."""
    min_rating: float | None = None
    """The lowest rating that is a liking; by default the middle of the scale."""
    bounding_box: tuple[float, float, float, float] | None = None
    """South, west, north and east edge of the Foursquare venues to keep."""


@dataclass(frozen=True)
class Table:
    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]

    @property
    def dtypes(self) -> dict[str, type[pl.DataType]]:
        return {
            column: pl.Int64 if column == "time" else pl.Float64 if column in NUMBER_COLUMNS else pl.String
            for column in self.required + self.optional
        }

    def match(self, header: Iterable[str], options: ReadOptions) -> dict[str, str]:
        """Our column names, each with the name in `header` that stands for it."""
        given = {plain_name(name): name for name in reversed(list(header))}
        found = {}
        for column in self.dtypes:
            names = [options.columns.get(column, column), column, *OTHER_NAMES.get(column, ())]
            if column == "item" and self.name == "items":
                names.append("id")
            present = [given[plain_name(name)] for name in names if plain_name(name) in given]
            if present:
                found[column] = present[0]
        return found


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


TABLES = {
    table.name: table
    for table in (
        Table("interactions", ("user", "item"), ("time", "weight", "rating", "kind")),
        Table("friends", ("user", "friend"), ("time",)),
        Table("items", ("item",), ("title", "text", "category", "category_path", "latitude", "longitude")),
        Table("tags", ("item", "tag"), ("user", "time")),
        Table("edges", ("source_type", "source", "relation", "target_type", "target"), ("time", "weight")),
        Table("queries", ("user", "query", "item"), ("time",)),
    )
}
