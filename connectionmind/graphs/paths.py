"""Exact shortest paths between any two nodes."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Relation, uniform_fan_out

MAX_HOPS = 3
SIMILAR_USERS_SEARCHED = 1000


class Step(NamedTuple):
    source: int
    relation: int
    target: int
    weight: float
    time: int


Path = tuple[Step, ...]


def steps_of(edges: Edges) -> list[Step]:
    columns = edges.source, edges.relation, edges.target, edges.weight, edges.time
    rows = zip(*(column.tolist() for column in columns), strict=True)
    # A named tuple's own constructor is Python code, and takes three times as long.
    return [tuple.__new__(Step, row) for row in rows]


def shortest_paths(
    graph: Graph, source: int, target: int, limit: int = 3, relations: Collection[int] | None = None
) -> list[Path]:
    """Up to `limit` of the shortest paths, stronger edges first, by a breadth-first search.

    There are none if the two lie more than MAX_HOPS apart. `similar_user` edges are looked for only
    where they would start or end the path.
    """
    caps = uniform_fan_out()
    caps[:, Relation.SIMILAR_USER] = SIMILAR_USERS_SEARCHED
    # The last hop is read backwards, since the frontier's edges would be most of the graph.
    into_target = _usable(graph.expand(np.array([target]), caps).reversed(), relations)
    frontier = np.array([source], np.int32)
    visited = frontier
    layers: list[Edges] = []  # for each hop, the edges to the nodes that it reaches first
    while len(layers) < MAX_HOPS and source != target:
        edges = into_target.take(np.isin(into_target.source, frontier))
        is_last_hop = len(layers) == MAX_HOPS - 1
        if not len(edges.target) and not is_last_hop:
            edges = graph.capped_edges(frontier, caps) if layers else graph.expand(frontier, caps)
        edges = _usable(edges, relations)
        layers.append(edges.take(~np.isin(edges.target, visited)))
        frontier = np.unique(layers[-1].target)
        if target in frontier:
            return list(islice(_paths_back(layers, target), limit))
        visited = np.concatenate([visited, frontier])
    return []


def _usable(edges: Edges, relations: Collection[int] | None) -> Edges:
    return edges if relations is None else edges.take(np.isin(edges.relation, list(relations)))


def _paths_back(layers: list[Edges], node: int) -> Iterator[Path]:
    """Every path through the layers that ends at the node."""
    if not layers:
        yield ()
        return
    arriving = layers[-1].take(layers[-1].target == node)
    strongest_first = np.argsort(-arriving.strength, kind="stable")
    for step in steps_of(arriving.take(strongest_first)):
        for start in _paths_back(layers[:-1], step.source):
            yield (*start, step)
