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
SIMILAR_USERS = 50
USERS_COMPARED = 200

Tags = Callable[[], pl.DataFrame]
"""Gives the table of who gave which tag. The graph knows only that somebody did."""


class Trails(NamedTuple):
    stops: Array
    """[paths, hops + 1] their nodes."""
    taken: Array
    """[paths, hops] each hop's place in its layer."""
    layers: tuple[Edges, ...] = ()
    is_complete: bool = True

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
        return list(
            zip(*(steps_of(self.hops(number)) for number in range(len(self.layers))), strict=True)
        )


def one_step_on(
    graph: Graph, trails: Trails, step: str, tags: Tags, end: int | None = None
) -> Trails:
    """Where that makes too many paths, each goes on by its strongest edges only."""
    nodes, node_of_path = np.unique(trails.stops[:, -1], return_inverse=True)
    edges, is_whole = _edges_of_step(graph, nodes, step, tags)
    if end is not None:
        edges = edges.take(edges.target == end)
    edges = edges.take(np.argsort(edges.source, kind="stable"))

    firsts = edges.source.searchsorted(nodes, "left")[node_of_path]
    lengths = edges.source.searchsorted(nodes, "right")[node_of_path] - firsts
    if lengths.sum() > MOST_PATHS:
        lengths = np.minimum(lengths, max(MOST_PATHS // len(lengths), 1))
        is_whole = False

    # A row for each old path with each edge that leaves its last node.
    path = np.repeat(np.arange(len(lengths)), lengths)
    edge = firsts[path] + np.arange(len(path)) - (lengths.cumsum() - lengths)[path]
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
    return tags().filter(
        pl.col("tag").str.to_lowercase() == tag.lower(), pl.col("user").is_not_null()
    )


def _edges_of_step(graph: Graph, nodes: Array, step: str, tags: Tags) -> tuple[Edges, bool]:
    """Those out of the nodes, and whether they are all."""
    if (tag := tag_in(step)) is not None:
        return _tagged_by(graph, nodes, givings_of(tag, tags)), True
    relation = relation_in(graph, step)
    if relation == Relation.SIMILAR_USER:
        users = nodes[graph.kinds[nodes] == Kind.USER]
        found = [
            graph.similar_users(user, SIMILAR_USERS) for user in users[:USERS_COMPARED].tolist()
        ]
        return Edges.join([NO_EDGES, *found]), len(users) <= USERS_COMPARED
    lists = graph.lists(nodes)[1]
    lengths = lists["length"][lists["relation"] == relation]
    most_edges = 4 * MOST_PATHS
    width = most_edges if lengths.sum() <= most_edges else max(most_edges // len(lengths), 1)
    return graph.follow(nodes, relation, width)[1], bool(lengths.max(initial=0) <= width)


def _tagged_by(graph: Graph, users: Array, givings: pl.DataFrame) -> Edges:
    """From users to the items that they themselves gave a tag."""
    given = givings.group_by("user", "item").agg(pl.col("time").max())
    given = graph.nodes.numbered(graph.nodes.numbered(given, "user"), "item").sort("user", "item")
    user, item, time = (column.to_numpy() for column in given.fill_null(NO_TIME))
    edges = Edges.of(user, GAVE_TAG, item, time=time)
    return edges.take(np.isin(user, users) & graph.has(item))
