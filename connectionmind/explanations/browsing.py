"""Finding a node by what a person types, and looking around it."""

import heapq
from dataclasses import dataclass

import numpy as np

from connectionmind.explanations.citing import to_hops
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import steps_of
from connectionmind.graphs.schema import Stat, uniform_fan_out
from connectionmind.results import Hop


@dataclass(frozen=True)
class Node:
    name: str
    """Type and id, as in "user:8"."""
    title: str | None
    degree: int
    """A user's liked items, an item's users, or the edges of any other node."""


def node_at(graph: Graph, node: int) -> Node:
    return Node(graph.nodes.names[node], graph.nodes.titles[node], int(graph.stats[node, Stat.DEGREE]))


def search(graph: Graph, text: str, node_type: str | None, limit: int) -> list[Node]:
    """Nodes whose id or title holds `text`: whole matches first, then beginnings, then the best connected."""
    wanted, prefix = text.strip().casefold(), f"{node_type}:" if node_type else ""
    matches = []
    for node, (name, title) in enumerate(zip(graph.nodes.names, graph.nodes.titles, strict=False)):
        if name.startswith(prefix):
            labels = name.partition(":")[2].casefold(), (title or "").casefold()
            if wanted in labels[0] or wanted in labels[1] or wanted == name.casefold():
                whole = bool(wanted) and wanted in (*labels, name.casefold())
                begins = any(label.startswith(wanted) for label in labels)
                matches.append((not whole, not begins, -graph.stats[node, Stat.DEGREE], node))
    present = graph.has(np.array([match[-1] for match in matches], int))
    best = heapq.nsmallest(limit, (match for match, is_there in zip(matches, present, strict=True) if is_there))
    return [node_at(graph, match[-1]) for match in best]


def neighbours(graph: Graph, node: int, limit: int) -> list[Hop]:
    """The node's strongest edges, up to `limit` of each relation."""
    edges = graph.expand(np.array([node]), uniform_fan_out(limit))
    return to_hops(graph, [tuple(steps_of(edges))])[0]
