"""The frontier: each (node, relation) list that a walk could read next, as one line of features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.compiled import Array
from connectionmind.exploration.taste import Taste
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.schema import NO_TIME, Kind, Relation, Stat

LINE_FEATURES = (
    # Of the node: see `Reached`. Strength and age are those of its way; age counts back from the user's latest item.
    "position", "strength", "affinity", "age", "degree", "hops",
    # Of the list: its length, its best strength, and whether it holds items. Then the length of the user's history.
    "length", "best", "lists_items", "history",
    # Of earlier rounds: how many lists of this relation they read, and how well those matched the history.
    "relation_read", "relation_fit",
)  # fmt: skip
"""All lie from 0 to 1."""
POSITION, LISTS_ITEMS, RELATION_READ, RELATION_FIT = map(
    LINE_FEATURES.index, ("position", "lists_items", "relation_read", "relation_fit")
)
LOG_COUNT_RANGE, DETOUR_COST = 6, 2.5


class Reached(NamedTuple):
    """Nodes that join the frontier."""

    way: Array
    """The walk's edge by which each was reached."""
    hops: Array
    position: Array
    """Its place among those that were reached in the same manner: the latest item and the closest user are 0."""
    affinity: Array
    """A user's cosine, an attribute's share of the history, or a found item's probability."""


class Frontier(NamedTuple):
    """Parallel arrays, with an entry for each line."""

    node: Array
    relation: Array
    kind: Array
    arrival: Array
    """The relation by which the node was reached."""
    way: Array
    hops: Array
    features: Array
    """[lines, LINE_FEATURES]"""

    @property
    def size(self) -> int:
        return len(self.node)

    @property
    def prior(self) -> Array:
        """The logits of the fixed rule: the first of each relation, with a handicap for detours."""
        return -LOG_COUNT_RANGE * self.features[:, POSITION] - np.float32(DETOUR_COST) * self.is_detour

    @property
    def is_detour(self) -> Array:
        """The lists of users or attributes, from which only a later round can go on to an item."""
        return self.features[:, LISTS_ITEMS] == 0

    def take(self, lines: Array) -> Frontier:
        return Frontier(*[column.take(lines, axis=0) for column in self])

    @classmethod
    def join(cls, parts: Sequence[Frontier]) -> Frontier:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def lines_of(taste: Taste, edges: Edges, reached: Reached) -> Frontier:
    """A line for each list of the reached nodes. A list's length and best strength are known before it is read."""
    graph, arrivals = taste.graph, edges.take(reached.way)
    lists = graph.lists(arrivals.target)
    age = np.zeros(len(arrivals.time))
    if graph.clock and len(taste.history.time):
        since = taste.history.time[0] - arrivals.time.astype(np.float64)
        age = np.where(arrivals.time == NO_TIME, 0, np.abs(since) / graph.clock.span) ** 0.25
    degree = graph.stats[arrivals.target, Stat.DEGREE.value]
    of_nodes = counted(reached.position), scaled(arrivals.strength), scaled(reached.affinity), age, counted(degree)
    features = np.zeros((len(lists.owner), len(LINE_FEATURES)), np.float32)
    features[:, :6] = np.array([*of_nodes, reached.hops / 4]).T[lists.owner]
    lists_items = graph.kinds[lists.first] == Kind.ITEM.value
    features[:, 6:9] = np.array([counted(lists.length), scaled(lists.best), lists_items]).T
    features[:, 9] = counted(len(taste.history.target))
    node, arrival = arrivals.target[lists.owner], arrivals.relation[lists.owner]
    way, hops = reached.way[lists.owner], reached.hops[lists.owner]
    lines = Frontier(node, lists.relation, graph.kinds[node], arrival, way, hops, features.clip(0, 1))
    # The start already holds the users and attributes of the user's own items.
    is_known = (arrival == Relation.INTERACTED.value) & (hops == 1) & ~lists_items
    return lines.take(np.flatnonzero(~is_known & (lists.relation != Relation.SEEN.value)))


def counted(counts: Array | int) -> Array:
    return np.log1p(counts) / LOG_COUNT_RANGE


def scaled(strengths: Array) -> Array:
    """From 0 at a thousandth to 1 at about seven."""
    return (np.log(strengths + 1e-3) + 7) / 9


def count_of(feature: Array) -> Array:
    """The inverse of `counted`."""
    return np.expm1(LOG_COUNT_RANGE * feature)
