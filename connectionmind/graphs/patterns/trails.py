"""Every path that follows some steps from some nodes. None passes a node twice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.graphs.adjacency import NO_EDGES, Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import Path, steps_of
from connectionmind.graphs.patterns.syntax import GIVEN_TAG, unquoted
from connectionmind.graphs.schema import GAVE_TAG, NO_TIME, Kind, Relation
from connectionmind.support.compiled import Array

MOST_PATHS = 1_000_000
SIMILAR_USERS_PER_USER = 50
MOST_USERS_COMPARED = 200
"""A `similar_user` step is taken from at most this many users."""

Tags = Callable[[], pl.DataFrame]
"""Gives the table of who gave which tag. The graph knows only that somebody did."""


class Trails(NamedTuple):
    """Many paths with the same number of hops."""

    stops: Array
    """[paths, hops + 1] their nodes."""
    taken: Array
    """[paths, hops] each hop's place in its layer."""
    layers: tuple[Edges, ...] = ()
    """For each hop, the edges that the paths chose from."""
    is_complete: bool = True
    """False if some paths were left out for being too many."""

    @classmethod
    def at(cls, nodes: Array) -> Trails:
        """Paths of no hops."""
        return cls(nodes.astype(np.int32)[:, None], np.empty((len(nodes), 0), np.int64))

    def take(self, chosen: Array) -> Trails:
        return self._replace(stops=self.stops[chosen], taken=self.taken[chosen])

    def hops(self, number: int) -> Edges:
        """Each path's hop of this number."""
        return self.layers[number].take(self.taken[:, number])

    @property
    def strengths(self) -> Array:
        """[paths] the product of their hops' strengths."""
        strengths = np.ones(len(self.stops))
        for layer, places in zip(self.layers, self.taken.T, strict=True):
            strengths *= layer.strength[places]
        return strengths

    def paths(self) -> list[Path]:
        steps_by_hop = [steps_of(self.hops(number)) for number in range(len(self.layers))]
        return list(zip(*steps_by_hop, strict=True))


def one_step_on(
    graph: Graph, trails: Trails, step: str, tags: Tags, end: int | None = None
) -> Trails:
    """Extends the paths by one step. If they become too many, each takes its strongest edges."""
    nodes, node_of_path = np.unique(trails.stops[:, -1], return_inverse=True)
    edges, is_whole = _edges_of_step(graph, nodes, step, tags)
    if end is not None:
        edges = edges.take(edges.target == end)
    edges = edges.take(np.argsort(edges.source, kind="stable"))

    # Each path may go on by edges[first : first + length].
    firsts = edges.source.searchsorted(nodes, "left")[node_of_path]
    lengths = edges.source.searchsorted(nodes, "right")[node_of_path] - firsts
    if lengths.sum() > MOST_PATHS:
        lengths = np.minimum(lengths, max(MOST_PATHS // len(lengths), 1))
        is_whole = False

    # A row for each old path with each edge that leaves its last node.
    path = np.repeat(np.arange(len(lengths)), lengths)
    first_rows = lengths.cumsum() - lengths
    place_in_list = np.arange(len(path)) - first_rows[path]
    edge = firsts[path] + place_in_list
    is_new = (trails.stops[path] != edges.target[edge, None]).all(axis=1)
    path = path[is_new]
    edge = edge[is_new]
    return Trails(
        np.column_stack([trails.stops[path], edges.target[edge]]),
        np.column_stack([trails.taken[path], edge]),
        (*trails.layers, edges),
        trails.is_complete and is_whole,
    )


def tag_in(step: str) -> str | None:
    return unquoted(step.removeprefix(GIVEN_TAG)) if step.startswith(GIVEN_TAG) else None


def relation_in(graph: Graph, step: str) -> int:
    if step.startswith(GIVEN_TAG):
        return GAVE_TAG
    codes = graph.relation_codes(step.removeprefix("~"))
    return codes[-1] if step.startswith("~") else codes[0]


def relations_in(graph: Graph, steps: Sequence[str]) -> list[int]:
    return [relation_in(graph, step) for step in steps]


def givings_of(tag: str, tags: Tags) -> pl.DataFrame:
    """The rows in which some user gave this tag, in any case."""
    is_the_tag = pl.col("tag").str.to_lowercase() == tag.lower()
    return tags().filter(is_the_tag, pl.col("user").is_not_null())


def _edges_of_step(graph: Graph, nodes: Array, step: str, tags: Tags) -> tuple[Edges, bool]:
    """The edges of the step out of the nodes, and whether none had to be left out."""
    tag = tag_in(step)
    if tag is not None:
        return _tagged_by(graph, nodes, givings_of(tag, tags)), True

    relation = relation_in(graph, step)
    if relation == Relation.SIMILAR_USER:
        users = nodes[graph.kinds[nodes] == Kind.USER]
        compared = users[:MOST_USERS_COMPARED].tolist()
        found = [graph.similar_users(user, SIMILAR_USERS_PER_USER) for user in compared]
        return Edges.join([NO_EDGES, *found]), len(users) <= MOST_USERS_COMPARED

    _, lists = graph.lists(nodes)
    lengths = lists["length"][lists["relation"] == relation]
    most_edges = 4 * MOST_PATHS
    width = most_edges
    if lengths.sum() > most_edges:
        width = max(most_edges // len(lengths), 1)
    _, edges = graph.follow(nodes, relation, width)
    return edges, bool(lengths.max(initial=0) <= width)


def _tagged_by(graph: Graph, users: Array, givings: pl.DataFrame) -> Edges:
    """From users to the items that they themselves gave a tag."""
    given = givings.group_by("user", "item").agg(pl.col("time").max())
    given = graph.nodes.numbered(given, "user")
    given = graph.nodes.numbered(given, "item").sort("user", "item")
    user, item, time = (column.to_numpy() for column in given.fill_null(NO_TIME))
    edges = Edges.of(user, GAVE_TAG, item, time=time)
    return edges.take(np.isin(user, users) & graph.has(item))
