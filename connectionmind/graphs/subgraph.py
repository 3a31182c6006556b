"""The capped k hops around a node."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array, compiled, relabel, strongest
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph


@dataclass(frozen=True)
class Subgraph:
    nodes: Array
    """Graph numbers in breadth-first order; the root comes first."""
    depth: Array
    edges: Edges
    """Hop after hop, with each node's edges together. Their ends index `nodes`."""


def k_hop_subgraph(graph: Graph, root: int, caps: Sequence[Array], last_width: int | None = None) -> Subgraph:
    """Breadth-first search with one fan-out table for each hop.

    `last_width` bounds how many nodes the last hop starts from; the most strongly reached are taken.
    """
    nodes, hops, layer_starts = np.array([root], np.int32), list[Edges](), [0]
    for hop, cap in enumerate(caps):
        frontier = _expandable(nodes, layer_starts[-1], graph.kinds, cap)
        if last_width is not None and hops and hop == len(caps) - 1:
            reached = np.bincount(hops[-1].target, hops[-1].strength, len(nodes))
            frontier = frontier[strongest(reached[frontier], last_width)]
        edges = graph.expand(nodes[frontier], cap)
        known, count = len(nodes), len(edges.target)
        nodes, places = relabel(np.concatenate([nodes, edges.source, edges.target]))
        hops.append(Edges(places[known : known + count], edges.relation, places[known + count :], *edges[3:]))
        layer_starts.append(known)
    depth = np.zeros(len(nodes), np.int8)
    for hop, start in enumerate(layer_starts):
        depth[start:] = hop
    return Subgraph(nodes, depth, Edges.join(hops))


@compiled
def _expandable(nodes: Array, start: int, kinds: Array, caps: Array) -> Array:
    """The places, from `start` on, of the nodes whose kind has any edge to follow."""
    follows = [row.max() > 0 for row in caps]
    places, count = np.empty(len(nodes), np.int64), 0
    for place in range(start, len(nodes)):
        places[count] = place
        count += follows[kinds[nodes[place]]]
    return places[:count]
