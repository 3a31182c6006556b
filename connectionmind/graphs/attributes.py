"""What a filter can ask of items: their further columns, categories, tags and linked entities."""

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

VALUES_SCHEMA = {"item": pl.Int32, "value": pl.String}


class Condition(NamedTuple):
    """An item passes if it has any of `values`, in any case.

    Where `values` is None, it passes if it has a number from `least` to `most`.
    """

    name: str
    values: tuple[str, ...] | None = None
    least: float = -math.inf
    most: float = math.inf


class Attributes:
    """The items' attributes in one snapshot. Their table is read when a filter first needs it."""

    def __init__(self, graph: Graph, items: Callable[[], pl.DataFrame]) -> None:
        self._graph = graph
        self._items = cache(partial(_numbered_columns, graph.nodes, items))
        self._posted: dict[str, dict[int, str | None]] = {}
        """For each attribute, the value that was posted for each item. None removes a value."""
        self._current: dict[str, pl.DataFrame] = {}
        """What `_values` has given for each attribute."""

    def after(self, graph: Graph, posted: Sequence[NewItem]) -> Attributes:
        """Those of a later snapshot, before which these items were posted."""
        later = copy(self)
        later._graph = graph
        if not posted:
            return later
        names = {name.lower() for details in posted for name in details.attributes}
        # Copy what will change, since readers of the earlier snapshot still use it.
        copies = {name: dict(self._posted.get(name, {})) for name in names}
        later._posted = self._posted | copies
        for details in posted:
            item = graph.nodes.find(f"item:{details.item}")
            if item is not None:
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
        # Of names that differ only in case, the last one's spelling is kept.
        spellings = {name.lower(): name for name in (*labels, *self._posted, *types, *columns)}
        return sorted(spellings.values())

    def passing(self, condition: Condition) -> Array:
        """[nodes] a mask of the items that pass."""
        if condition.values is None:
            if not self._values(condition.name)["number"].count():
                raise OptionError(
                    f"no item's {condition.name!r} is a number, so it takes values and no range"
                )
            test = pl.col("number").is_between(condition.least, condition.most)
        else:
            test = _has_any(condition.values)
        passed = self._values(condition.name).filter(test)
        mask = np.zeros(len(self._graph.kinds), bool)
        mask[passed["item"].to_numpy()] = True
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
        """Each item's values of one attribute, in lower case. One that has none is left out."""
        asked = pl.Series(items, dtype=pl.Int32)
        rows = self._values(name).filter(pl.col("item").is_in(asked.implode()))
        return dict(rows.group_by("item").agg(pl.col("value").unique()).rows())

    def _values(self, asked: str) -> pl.DataFrame:
        """An `item`, a `value` and that as a `number`, for each value of an attribute."""
        key = asked.lower()
        if key not in self._current:
            self._current[key] = self._read_values(self._spelling_of(asked))
        return self._current[key]

    def _spelling_of(self, asked: str) -> str:
        """Names match in any case."""
        names = self.names
        for name in names:
            if name and name.lower() == asked.lower():
                return name
        known = ", ".join(names) or "nothing to filter by"
        raise OptionError(f"the items have no {asked!r}; they have {known}")

    def _read_values(self, name: str) -> pl.DataFrame:
        posted_rows = list(self._posted.get(name.lower(), {}).items())
        posted = pl.DataFrame(posted_rows, VALUES_SCHEMA, orient="row")
        if MARK + name in self._items().columns:
            stored = self._items().select("item", value=MARK + name)
        else:
            stored = self._linked(name)
        not_replaced = stored.join(posted, on="item", how="anti")
        rows = pl.concat([not_replaced, posted]).drop_nulls()

        # A cell such as "Red | Blue" holds two values.
        rows = rows.with_columns(pl.col("value").str.to_lowercase().str.split("|"))
        rows = rows.explode("value", empty_as_null=True, keep_nulls=True)
        rows = rows.with_columns(pl.col("value").str.strip_chars())
        return rows.with_columns(number=_as_number(pl.col("value")))

    def _linked(self, node_type: str) -> pl.DataFrame:
        """The items' edges to nodes of a type such as "brand". A value is a node's title or id."""
        graph = self._graph
        kind = graph.types.index(node_type) if node_type in graph.types else NONE
        nodes = np.flatnonzero(graph.kinds == kind)
        owners, lists = graph.lists(nodes)
        is_of_items = lists["holds_items"] & (lists["relation"] != Relation.USES_TAG)
        owners = owners[is_of_items]
        lists = lists[is_of_items]
        list_of_edge, edges = graph.read(nodes[owners], lists["relation"], lists["length"])
        labels = pl.Series([graph.nodes.label(node) for node in nodes.tolist()], dtype=pl.String)
        values = labels.gather(owners[list_of_edge])
        return pl.DataFrame({"item": edges.target, "value": values}, VALUES_SCHEMA)


def _wanted(values: Sequence[str]) -> pl.Series:
    return pl.Series(values, dtype=pl.String).str.strip_chars().str.to_lowercase()


def _has_any(values: Sequence[str]) -> pl.Expr:
    wanted = _wanted(values)
    numbers = wanted.cast(pl.Float64, strict=False).drop_nulls()
    is_same_text = pl.col("value").is_in(wanted.implode())
    is_exact = pl.col("number").abs() < 2**53  # beyond that, two codes may be one float
    is_same_number = pl.col("number").is_in(numbers.implode()) & is_exact
    return is_same_text | is_same_number


def _numbered_columns(nodes: Nodes, items: Callable[[], pl.DataFrame]) -> pl.DataFrame:
    return nodes.numbered(items().select("item", *further_names(items())), "item")


def _as_number(value: pl.Expr) -> pl.Expr:
    """Prices come as 12.5, $1,299.00 or 12,50 €."""
    bare = value.str.replace_all(r"[\p{Sc}\s]", "")  # without currency signs and spaces
    has_decimal_comma = bare.str.contains(r",\d\d?$")
    from_decimal_comma = bare.str.replace_all(".", "", literal=True).str.replace(",", ".")
    from_decimal_point = bare.str.replace_all(",", "")
    digits = pl.when(has_decimal_comma).then(from_decimal_comma).otherwise(from_decimal_point)
    return digits.cast(pl.Float64, strict=False)
