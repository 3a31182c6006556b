"""What can be said of items in a filter: their further columns, categories, tags and links to entities."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.datasets.attributes import MARK, TRAIT, further_names
from connectionmind.errors import OptionError
from connectionmind.graphs.changes import NewItem
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.schema import Kind, Relation
from connectionmind.support.arrays import NONE
from connectionmind.support.compiled import Array

SCHEMA = {"item": pl.Int32, "value": pl.String}


class Condition(NamedTuple):
    """An item passes with any of `values`, whatever their case; or, without those, with a number in the range."""

    name: str
    values: tuple[str, ...] | None = None
    least: float = -math.inf
    most: float = math.inf


class Attributes:
    """Of one snapshot. The items' table is read only when a filter first asks for it."""

    def __init__(self, graph: Graph, items: Callable[[], pl.DataFrame]) -> None:
        self._graph = graph
        self._items = cache(partial(_numbered_columns, graph.nodes, items))
        self._posted: dict[str, dict[int, str | None]] = {}
        """None removes a value."""
        self._current: dict[str, pl.DataFrame] = {}

    def after(self, graph: Graph, posted: Sequence[NewItem]) -> Attributes:
        """Those of a later snapshot, before which these items were posted."""
        later = copy(self)
        later._graph = graph
        if not posted:
            return later
        names = {name.lower() for details in posted for name in details.attributes}
        later._posted = self._posted | {name: dict(self._posted.get(name, {})) for name in names}
        for details in posted:
            if (item := graph.nodes.find(f"item:{details.item}")) is not None:
                for name, value in details.attributes.items():
                    later._posted[name.lower()][item] = value
        outdated = {"category", "tag", *names}
        later._current = {
            name: values for name, values in self._current.copy().items() if name not in outdated
        }
        return later

    @property
    def names(self) -> list[str]:
        types = [name for name in self._graph.types[Kind.OTHER :] if name != TRAIT]
        columns = (name.removeprefix(MARK) for name in further_names(self._items()))
        kinds = self._graph.kinds
        labels = [
            name for name in ("category", "tag") if (kinds == self._graph.types.index(name)).any()
        ]
        return sorted(
            {name.lower(): name for name in (*labels, *self._posted, *types, *columns)}.values()
        )

    def passing(self, condition: Condition) -> Array:
        """[nodes] a mask."""
        if condition.values is None:
            if not self._values(condition.name)["number"].count():
                raise OptionError(
                    f"no item's {condition.name!r} is a number, so it takes values and no range"
                )
            test = pl.col("number").is_between(condition.least, condition.most)
        else:
            test = _has_any(condition.values)
        mask = np.zeros(len(self._graph.kinds), bool)
        mask[self._values(condition.name).filter(test)["item"].to_numpy()] = True
        return mask

    def missing(self, condition: Condition) -> list[str]:
        """Those of its values that no item has."""
        asked = condition.values or ()
        found = self._values(condition.name).filter(_has_any(asked))
        texts = set(found["value"].unique())
        numbers = set(found["number"].drop_nulls().unique())
        wanted = _wanted(asked)
        rows = zip(asked, wanted, wanted.cast(pl.Float64, strict=False), strict=True)
        return [
            value for value, text, number in rows if text not in texts and number not in numbers
        ]

    def of(self, name: str, items: Array) -> dict[int, list[str]]:
        rows = self._values(name).filter(
            pl.col("item").is_in(pl.Series(items, dtype=pl.Int32).implode())
        )
        return dict(rows.group_by("item").agg(pl.col("value").unique()).rows())

    def _values(self, asked: str) -> pl.DataFrame:
        """Names match in any case."""
        if (key := asked.lower()) not in self._current:
            if not (name := next((name for name in self.names if name.lower() == key), None)):
                raise OptionError(
                    f"the items have no {asked!r}; they have {', '.join(self.names) or 'nothing to filter by'}"
                )
            posted = pl.DataFrame(list(self._posted.get(key, {}).items()), SCHEMA, orient="row")
            is_column = MARK + name in self._items().columns
            stored = (
                self._items().select("item", value=MARK + name) if is_column else self._linked(name)
            )
            rows = pl.concat([stored.join(posted, on="item", how="anti"), posted]).drop_nulls()
            rows = rows.with_columns(pl.col("value").str.to_lowercase().str.split("|"))
            rows = rows.explode("value", empty_as_null=True, keep_nulls=True)
            rows = rows.with_columns(pl.col("value").str.strip_chars())
            self._current[key] = rows.with_columns(number=_as_number(pl.col("value")))
        return self._current[key]

    def _linked(self, node_type: str) -> pl.DataFrame:
        """The items' edges to nodes of a type such as "category" or "brand", with each node's title or id."""
        graph = self._graph
        kind = graph.types.index(node_type) if node_type in graph.types else NONE
        nodes = np.flatnonzero(graph.kinds == kind)
        owners, lists = graph.lists(nodes)
        is_of_items = lists["holds_items"] & (lists["relation"] != Relation.USES_TAG)
        owners = owners[is_of_items]
        list_of_edge, edges = graph.read(
            nodes[owners], lists["relation"][is_of_items], lists["length"][is_of_items]
        )
        labels = pl.Series(list(map(graph.nodes.label, nodes.tolist())), dtype=pl.String)
        return pl.DataFrame(
            {"item": edges.target, "value": labels.gather(owners[list_of_edge])}, SCHEMA
        )


def _wanted(values: Sequence[str]) -> pl.Series:
    return pl.Series(values, dtype=pl.String).str.strip_chars().str.to_lowercase()


def _has_any(values: Sequence[str]) -> pl.Expr:
    wanted = _wanted(values)
    numbers = wanted.cast(pl.Float64, strict=False).drop_nulls()
    is_short = pl.col("number").abs() < 2**53  # beyond that, two codes may be one float
    return pl.col("value").is_in(wanted.implode()) | (
        pl.col("number").is_in(numbers.implode()) & is_short
    )


def _numbered_columns(nodes: Nodes, items: Callable[[], pl.DataFrame]) -> pl.DataFrame:
    return nodes.numbered(items().select("item", *further_names(items())), "item")


def _as_number(value: pl.Expr) -> pl.Expr:
    """Prices come as 12.5, $1,299.00 or 12,50 €."""
    bare = value.str.replace_all(r"[\p{Sc}\s]", "")
    has_decimal_comma = bare.str.contains(r",\d\d?$")
    digits = pl.when(has_decimal_comma).then(
        bare.str.replace_all(".", "", literal=True).str.replace(",", ".")
    )
    return digits.otherwise(bare.str.replace_all(",", "")).cast(pl.Float64, strict=False)
