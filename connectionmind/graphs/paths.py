"""Exact shortest paths over the graph's stored edges."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Array, uniform_fan_out

MAX_HOPS = 3


class Step(NamedTuple):
    source: int
    relation: int
    target: int
    weight: float
    time: int


Path = tuple[Step, ...]


def step_at(edges: Edges, index: int) -> Step:
    source, relation, target = int(edges.source[index]), int(edges.relation[index]), int(edges.target[index])
    return Step(source, relation, target, float(edges.weight[index]), int(edges.time[index]))


def shortest_paths(
    graph: Graph,
    source: int,
    target: int,
    limit: int = 3,
    max_hops: int = MAX_HOPS,
    relations: Collection[int] | None = None,
) -> list[Path]:
    """Up to `limit` of the shortest paths, stronger edges first; none if the two lie further apart."""
    frontier, visited = np.array([source], np.int32), np.array([source], np.int32)
    layers: list[Edges] = []
    while len(layers) < max_hops and source != target:
        edges = graph.stored_edges(frontier, uniform_fan_out())
        usable = ~np.isin(edges.target, visited)
        if relations is not None:
            usable &= np.isin(edges.relation, list(relations))
        layers.append(edges.take(usable))
        frontier = np.unique(layers[-1].target)
        if target in frontier:
            return list(islice(_paths_back(layers, target), limit))
        visited = np.concatenate([visited, frontier])
    return []


def _paths_back(layers: list[Edges], node: int) -> Iterator[Path]:
    if not layers:
        yield ()
        return
    arriving: Array = np.flatnonzero(layers[-1].target == node)
    for index in arriving[np.argsort(-layers[-1].strength[arriving], kind="stable")]:
        step = step_at(layers[-1], index)
        for start in _paths_back(layers[:-1], step.source):
            yield (*start, step)
