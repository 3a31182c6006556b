"""The capped k hops around a node."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connectionmind.graphs.adjacency import Edges, relabel, strongest
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Array


@dataclass(frozen=True)
class Subgraph:
    nodes: Array
    """Graph numbers in breadth-first order; the root comes first."""
    depth: Array
    hops: list[Edges]
    """The edges out of the nodes at each depth. Their ends index `nodes`."""


def k_hop_subgraph(graph: Graph, root: int, caps: Sequence[Array], last_width: int | None = None) -> Subgraph:
    """Breadth-first search with one fan-out table for each hop.

    `last_width` bounds how many nodes the last hop starts from; the most strongly reached are taken.
    """
    nodes, depth = np.array([root], np.int32), np.zeros(1, np.int8)
    hops: list[Edges] = []
    for hop, cap in enumerate(caps):
        frontier = np.flatnonzero((depth == hop) & cap.max(axis=1).take(graph.kinds.take(nodes)).astype(bool))
        if last_width is not None and hops and hop == len(caps) - 1:
            reached = np.bincount(hops[-1].target, hops[-1].strength, len(nodes))
            frontier = frontier[strongest(reached[frontier], last_width)]
        edges = graph.expand(nodes[frontier], cap)
        known, count = len(nodes), len(edges.target)
        nodes, places = relabel(np.concatenate([nodes, edges.source, edges.target]))
        hops.append(edges._replace(source=places[known : known + count], target=places[known + count :]))
        depth = np.concatenate([depth, np.full(len(nodes) - known, hop + 1, np.int8)])
    return Subgraph(nodes, depth, hops)
