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
    # A named tuple's own constructor is Python code, and takes three times as long.
    return [
        tuple.__new__(Step, row)
        for row in zip(*(column.tolist() for column in columns), strict=True)
    ]


def shortest_paths(
    graph: Graph, source: int, target: int, limit: int = 3, relations: Collection[int] | None = None
) -> list[Path]:
    """Up to `limit` of the shortest paths, stronger edges first; none if the two lie more than MAX_HOPS apart.

    `similar_user` edges are looked for only where they would start or end the path.
    """
    at_ends = uniform_fan_out()
    at_ends[:, Relation.SIMILAR_USER] = SIMILAR_USERS_SEARCHED
    # The last hop is read from the target's side: from the frontier's it would be most of the graph.
    into_target = _usable(graph.expand(np.array([target]), at_ends).reversed(), relations)
    frontier = visited = np.array([source], np.int32)
    layers: list[Edges] = []
    while len(layers) < MAX_HOPS and source != target:
        edges = into_target.take(np.isin(into_target.source, frontier))
        if not len(edges.target) and len(layers) < MAX_HOPS - 1:
            edges = (
                graph.stored_edges(frontier, at_ends) if layers else graph.expand(frontier, at_ends)
            )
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
    if not layers:
        yield ()
        return
    arriving = layers[-1].take(layers[-1].target == node)
    for step in steps_of(arriving.take(np.argsort(-arriving.strength, kind="stable"))):
        for start in _paths_back(layers[:-1], step.source):
            yield (*start, step)
