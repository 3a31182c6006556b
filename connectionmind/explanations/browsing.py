"""Finding nodes: by what a person types, around another node, or by a pattern of relations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from connectionmind.explanations.citing import to_hops
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import category_of, folded
from connectionmind.graphs.paths import steps_of
from connectionmind.graphs.patterns import find, parse_pattern
from connectionmind.graphs.schema import Kind, Stat, uniform_fan_out
from connectionmind.results import Hop


@dataclass(frozen=True)
class Node:
    name: str
    """Type and id, as in "user:8"."""
    title: str | None
    degree: int
    """A user's liked items, an item's users, or the edges of any other node."""
    detail: str | None = None
    """An item's category and place, which tell namesakes apart."""


class Found(list[Node]):
    total = 0
    """How many matched, of which these are some."""


@dataclass(frozen=True)
class Match:
    node: Node
    count: int
    paths: list[list[Hop]]
    """The strongest few."""


@dataclass(frozen=True)
class Matches:
    matches: list[Match]
    """Those with most paths first."""
    nodes: int
    paths: int
    is_complete: bool
    """False if the search was cut off; the counts are then lower bounds."""

    def to_dict(self) -> dict[str, Any]:
        def of(match: Match) -> dict[str, Any]:
            paths = [[hop.to_dict() for hop in path] for path in match.paths]
            return {"node": vars(match.node), "count": match.count, "paths": paths}

        return vars(self) | {"matches": list(map(of, self.matches))}


def node_at(graph: Graph, node: int) -> Node:
    details = [category_of(graph, node)] if graph.kinds[node] == Kind.ITEM else []
    if not np.isnan(x := graph.places[node]).any():
        north, east = np.degrees([np.arctan2(x[2], np.hypot(x[0], x[1])), np.arctan2(x[1], x[0])])
        details.append(f"at {north:.4f}, {east:.4f}")
    degree = int(graph.stats[node, Stat.DEGREE])
    return Node(graph.nodes.names[node], graph.nodes.titles[node], degree, " ".join(filter(None, details)) or None)


def search(graph: Graph, text: str, node_type: str | None, limit: int, offset: int) -> Found:
    """Nodes whose id or title holds `text`: whole matches first, then beginnings, then the best connected."""
    wanted, prefix = folded(text.strip()), f"{node_type}:" if node_type else ""
    matches = []
    for node, (name, title) in enumerate(zip(graph.nodes.names, graph.nodes.titles, strict=False)):
        if name.startswith(prefix):
            plain = folded(name)
            labels = plain.partition(":")[2], folded(title or "")
            if wanted in labels[0] or wanted in labels[1] or wanted == plain:
                whole = bool(wanted) and wanted in (*labels, plain)
                begins = any(label.startswith(wanted) for label in labels)
                matches.append((not whole, not begins, -graph.stats[node, Stat.DEGREE], node))
    nodes = np.array([match[-1] for match in sorted(matches)], int)
    with graph.lock:
        nodes = nodes[graph.has(nodes)]
        found = Found(node_at(graph, node) for node in nodes[offset : offset + limit].tolist())
    found.total = len(nodes)
    return found


def neighbours(graph: Graph, node: int, limit: int, offset: int) -> list[Hop]:
    """The node's strongest edges: up to `limit` of each relation, after the first `offset`."""
    edges = graph.expand(np.array([node]), uniform_fan_out(offset + limit))
    place = pl.DataFrame({"relation": edges.relation}).select(pl.int_range(pl.len()).over("relation")).to_series()
    return to_hops(graph, [tuple(steps_of(edges.take(place.to_numpy() >= offset)))])[0]


def matches(
    graph: Graph,
    start: str,
    pattern: str | Sequence[str],
    end: str | None,
    limit: int,
    tags: Callable[[], pl.DataFrame],
) -> Matches:
    last = None if end is None else graph.nodes.number(end)
    nodes, counts, paths, is_complete = find(
        graph, graph.nodes.number(start), parse_pattern(pattern), last, limit, tags
    )
    shown = zip(nodes.tolist(), counts.tolist(), paths, strict=False)
    listed = [Match(node_at(graph, node), count, to_hops(graph, own)) for node, count, own in shown]
    return Matches(listed, len(nodes), int(counts.sum()), is_complete)
