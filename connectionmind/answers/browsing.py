"""Finding nodes: by what a person types, around another node, or by a pattern of relations."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from connectionmind.answers.citing import to_hops
from connectionmind.answers.results import Hop
from connectionmind.datasets.values import read_time
from connectionmind.errors import OptionError
from connectionmind.graphs.folding import folded, searchable
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import category_of
from connectionmind.graphs.paths import shortest_paths, steps_of
from connectionmind.graphs.patterns import find, parse_pattern
from connectionmind.graphs.schema import Kind, uniform_fan_out
from connectionmind.storage.live import LiveState
from connectionmind.support.arrays import NONE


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
    detail = " ".join(filter(None, details)) or None
    return Node(graph.nodes.names[node], graph.nodes.titles[node], graph.degree(node), detail)


def users(graph: Graph) -> list[str]:
    nodes = graph.of_kind(Kind.USER)
    return list(map(graph.nodes.own_id, nodes[graph.has(nodes)].tolist()))


def search(graph: Graph, text: str, node_type: str | None, limit: int, offset: int) -> Found:
    """Nodes whose id or title holds `text`: whole matches first, then beginnings, then the best connected."""
    wanted = folded(text.strip())
    nodes = graph.nodes
    posted = sorted({*nodes.titles.edited, *range(nodes.visitor + 1, len(nodes))})
    texts = {"name": [nodes.names[node] for node in posted], "title": [nodes.titles[node] for node in posted]}
    of_posted = searchable(pl.DataFrame(texts, {"name": pl.String, "title": pl.String}), posted)
    of_stored = nodes.directory.searchable.lazy().filter(~pl.col("node").is_in(of_posted["node"].implode()))

    labels = pl.col("id", "title")
    is_named = pl.col("name") == wanted
    is_whole = (is_named | pl.any_horizontal(labels == wanted)) & bool(wanted)
    holding = pl.concat([of_stored, of_posted.lazy()]).filter(
        is_named | pl.any_horizontal(labels.str.contains(wanted, literal=True))
    )
    ranked = holding.select(
        "node", is_whole=is_whole, begins=pl.any_horizontal(labels.str.starts_with(wanted))
    ).collect()
    best, whole, begins = (column.to_numpy() for column in ranked)
    best = best[np.lexsort((best, -graph.degrees(best), ~begins, ~whole))]
    if node_type:
        best = best[graph.kinds[best] == (graph.types.index(node_type) if node_type in graph.types else NONE)]
    best = best[graph.has(best)]
    found = Found(node_at(graph, node) for node in best[offset : offset + limit].tolist())
    found.total = len(best)
    return found


def paths(graph: Graph, source: str, target: str, limit: int, relations: Collection[str] | None) -> list[list[Hop]]:
    codes = None if relations is None else [code for name in relations for code in graph.relation_codes(name)]
    return to_hops(graph, shortest_paths(graph, graph.nodes.number(source), graph.nodes.number(target), limit, codes))


def neighbours(graph: Graph, name: str, limit: int, offset: int) -> tuple[Node, list[Hop]]:
    """The node, and its strongest edges: up to `limit` of each relation, after the first `offset`."""
    node = graph.nodes.number(name)
    edges = graph.expand(np.array([node]), uniform_fan_out(offset + limit))
    place = pl.DataFrame({"relation": edges.relation}).select(pl.int_range(pl.len()).over("relation")).to_series()
    return node_at(graph, node), to_hops(graph, [tuple(steps_of(edges.take(place.to_numpy() >= offset)))])[0]


def matches(
    live: LiveState, start: str, pattern: str | Sequence[str], end: str | None, as_of: datetime | str | None, limit: int
) -> Matches:
    if limit < 1:
        raise OptionError(f"the limit must be at least 1, not {limit}")
    present = live.current().graph
    for name in filter(None, (start, end)):  # before the seconds that an earlier graph takes to build
        present.nodes.number(name)
    graph, dataset = (present, None) if as_of is None else live.as_of(read_time(as_of))

    def tags() -> pl.DataFrame:
        return (dataset or live.model.dataset).tags

    last = None if end is None else graph.nodes.number(end)
    nodes, counts, paths, is_complete = find(
        graph, graph.nodes.number(start), parse_pattern(pattern), last, limit, tags
    )
    shown = zip(nodes.tolist(), counts.tolist(), paths, strict=False)
    listed = [Match(node_at(graph, node), count, to_hops(graph, own)) for node, count, own in shown]
    return Matches(listed, len(nodes), int(counts.sum()), is_complete)
