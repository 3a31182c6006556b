"""What can be said of items in a filter: their further columns, categories, tags and links to entities."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.compiled import Array
from connectionmind.datasets.attributes import MARK, TRAIT, further_names
from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import OptionError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation

SCHEMA = {"item": pl.Int32, "value": pl.String}


class Condition(NamedTuple):
    """An item passes with any of `values`, whatever their case; or, without those, with a number in the range."""

    name: str
    values: tuple[str, ...] | None = None
    least: float = -math.inf
    most: float = math.inf


class Attributes:
    def __init__(self, graph: Graph, dataset: Callable[[], Dataset]) -> None:
        """The tables are read only when a filter first asks for them."""
        self._graph, self._dataset = graph, dataset
        self._posted: dict[str, dict[int, str | None]] = defaultdict(dict)
        self._current: dict[str, pl.DataFrame] = {}

    @property
    def names(self) -> list[str]:
        types = [name for name in self._graph.types[Kind.OTHER :] if name != TRAIT]
        columns = (name.removeprefix(MARK) for name in further_names(self._items))
        return sorted({name.lower(): name for name in ("category", "tag", *self._posted, *types, *columns)}.values())

    def post(self, item: int, values: Mapping[str, str | None]) -> None:
        """None removes a value. Also to be called when an item's categories or tags have changed."""
        for name, value in values.items():
            self._posted[name.lower()][item] = value
        for name in ("category", "tag", *values):
            self._current.pop(name.lower(), None)

    def passing(self, condition: Condition) -> Array:
        """[nodes] a mask."""
        if condition.values is None:
            if not self._values(condition.name)["number"].count():
                raise OptionError(f"no item's {condition.name!r} is a number, so it takes values and no range")
            test = pl.col("number").is_between(condition.least, condition.most)
        else:
            wanted = pl.Series(condition.values, dtype=pl.String).str.strip_chars().str.to_lowercase()
            numbers = wanted.cast(pl.Float64, strict=False).drop_nulls()
            is_short = pl.col("number").abs() < 2**53  # beyond that, two codes may be one float
            test = pl.col("value").is_in(wanted.implode()) | (pl.col("number").is_in(numbers.implode()) & is_short)
        mask = np.zeros(len(self._graph.kinds), bool)
        mask[self._values(condition.name).filter(test)["item"].to_numpy()] = True
        return mask

    def of(self, name: str, items: Array) -> dict[int, list[str]]:
        rows = self._values(name).filter(pl.col("item").is_in(pl.Series(items, dtype=pl.Int32).implode()))
        return dict(rows.group_by("item").agg(pl.col("value").unique()).rows())

    @cached_property
    def _items(self) -> pl.DataFrame:
        items = self._dataset().items
        return self._graph.nodes.numbered(items.select("item", *further_names(items)), "item")

    def _values(self, asked: str) -> pl.DataFrame:
        """Names match in any case."""
        if (key := asked.lower()) not in self._current:
            if not (name := next((name for name in self.names if name.lower() == key), None)):
                raise OptionError(f"the items have no {asked!r}; they have {', '.join(self.names)}")
            posted = pl.DataFrame(list(self._posted.get(key, {}).items()), SCHEMA, orient="row")
            is_column = MARK + name in self._items.columns
            stored = self._items.select("item", value=MARK + name) if is_column else self._linked(name)
            rows = pl.concat([stored.join(posted, on="item", how="anti"), posted]).drop_nulls()
            rows = rows.with_columns(pl.col("value").str.to_lowercase().str.split("|"))
            rows = rows.explode("value", empty_as_null=True, keep_nulls=True)
            rows = rows.with_columns(pl.col("value").str.strip_chars())
            self._current[key] = rows.with_columns(number=_as_number(pl.col("value")))
        return self._current[key]

    def _linked(self, node_type: str) -> pl.DataFrame:
        """The items' edges to nodes of a type such as "category" or "brand", with each node's title or id."""
        graph = self._graph
        nodes = (
            np.flatnonzero(graph.kinds[: len(graph.nodes)] == graph.types.index(node_type))
            if node_type in graph.types
            else np.empty(0, int)
        )
        lists = graph.lists(nodes)
        is_of_items = (graph.kinds[lists.first] == Kind.ITEM) & (lists.relation != Relation.USES_TAG)
        owners, relations = lists.owner[is_of_items], lists.relation[is_of_items]
        line, edges = graph.read(nodes[owners], relations, lists.length[is_of_items])
        labels = pl.Series(list(map(graph.nodes.label, nodes.tolist())), dtype=pl.String)
        return pl.DataFrame({"item": edges.target, "value": labels.gather(owners[line])}, SCHEMA)


def _as_number(value: pl.Expr) -> pl.Expr:
    """Prices come as 12.5, $1,299.00 or 12,50 €."""
    bare = value.str.replace_all(r"[\p{Sc}\s]", "")
    has_decimal_comma = bare.str.contains(r",\d\d?$")
    digits = pl.when(has_decimal_comma).then(bare.str.replace_all(".", "", literal=True).str.replace(",", "."))
    return digits.otherwise(bare.str.replace_all(",", "")).cast(pl.Float64, strict=False)
