"""Finding nodes: by what a person types, around another node, or between two."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, ClassVar

import numpy as np
import polars as pl

from connectionmind.answers.citing import to_hops
from connectionmind.answers.drawing import paths_svg
from connectionmind.answers.results import HOP_COLUMNS, Hop, hop_row, nodes_on
from connectionmind.answers.strangers import open_to_all
from connectionmind.answers.tables import Tabular
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.lookup import closest, holding
from connectionmind.graphs.names import category_of, degrees_of
from connectionmind.graphs.nodes import SUGGESTIONS
from connectionmind.graphs.paths import shortest_paths, steps_of
from connectionmind.graphs.schema import Kind, uniform_fan_out


@dataclass(frozen=True)
class Node:
    name: str
    """Type and id, as in "user:8"."""
    title: str | None
    degree: int
    """A user's liked items, an item's users, or the edges of any other node."""
    detail: str | None = None
    """An item's category and place, which tell namesakes apart."""

    @property
    def label(self) -> str:
        return self.title or self.name


class Found(Tabular, list[Node]):
    _COLUMNS: ClassVar = {"node": str, "title": str, "degree": int, "detail": str}

    total = 0
    """How many matched, of which these are some."""
    suggestions: Sequence[Node] = ()
    """Where none matched, those that may have been meant."""

    @property
    def _heading(self) -> str:
        if self.suggestions:
            return f"Nothing matches; did you mean {' or '.join(node.label for node in self.suggestions)}?"
        return f"{len(self)} of {self.total:,} nodes"

    def _rows(self) -> list[tuple[Any, ...]]:
        return [(node.name, node.title, node.degree, node.detail) for node in self]

    def _labels(self) -> list[str]:
        return [node.label for node in self]


class Connections(Tabular, list[list[Hop]]):
    """Paths between two nodes. Its frame has a row for each hop."""

    _COLUMNS: ClassVar = {"path": int, **HOP_COLUMNS}

    titles: Mapping[str, str] = {}

    @property
    def _heading(self) -> str:
        return f"{len(self)} paths of {len(self[0])} hops" if self else "No path"

    def _rows(self) -> list[tuple[Any, ...]]:
        return [
            (number, *hop_row(hop, self.titles))
            for number, path in enumerate(self, 1)
            for hop in path
        ]

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._heading)}</p>{paths_svg(self, self.titles)}"


class Neighbours(Tabular, tuple[Node, list[Hop]]):
    """A node and its edges."""

    _COLUMNS: ClassVar = HOP_COLUMNS

    titles: Mapping[str, str] = {}

    @property
    def _heading(self) -> str:
        node, edges = self
        return f"{len(edges)} edges of {node.label}"

    def _rows(self) -> list[tuple[Any, ...]]:
        return [hop_row(hop, self.titles) for hop in self[1]]

    def _labels(self) -> list[str]:
        return [self.titles.get(hop.target, hop.target) for hop in self[1]]


def node_at(graph: Graph, node: int) -> Node:
    details = [category_of(graph, node)] if graph.kinds[node] == Kind.ITEM else []
    north, east = degrees_of(graph, node)
    if not np.isnan(north):
        details.append(f"at {north:.4f}, {east:.4f}")
    detail = " ".join(filter(None, details)) or None
    return Node(graph.nodes.names[node], graph.nodes.titles[node], graph.degree(node), detail)


def titles_on(graph: Graph, paths: Sequence[Sequence[Hop]]) -> dict[str, str]:
    return {name: title for name in nodes_on(paths) if (title := graph.nodes.title_of(name))}


def users(graph: Graph) -> list[str]:
    nodes = graph.of_kind(Kind.USER)
    return list(map(graph.nodes.own_id, nodes[graph.has(nodes)].tolist()))


def search(
    graph: Graph, text: str, node_type: str | None, limit: int, offset: int, end_user: bool
) -> Found:
    """Whole matches first, then beginnings, then the best connected."""
    searched = graph.nodes.searchable(node_type)
    if end_user:
        searched = searched.filter(pl.lit(pl.Series(open_to_all(graph))).gather(pl.col("node")))
    nodes, is_whole, begins, is_in_order = (column.to_numpy() for column in holding(searched, text))
    best = nodes[np.lexsort((nodes, -graph.degrees(nodes), ~is_in_order, ~begins, ~is_whole))]
    found = Found(node_at(graph, node) for node in best[offset : offset + limit].tolist())
    found.total = len(best)
    if not len(best):
        found.suggestions = [node_at(graph, node) for node in closest(searched, text, SUGGESTIONS)]
    return found


def paths(
    graph: Graph, source: str, target: str, limit: int, relations: Collection[str] | None
) -> Connections:
    codes = (
        None
        if relations is None
        else [code for name in relations for code in graph.relation_codes(name)]
    )
    shortest = shortest_paths(
        graph, graph.nodes.number(source), graph.nodes.number(target), limit, codes
    )
    found = Connections(to_hops(graph, shortest))
    found.titles = titles_on(graph, found)
    return found


def neighbours(graph: Graph, name: str, limit: int, offset: int) -> Neighbours:
    """The node, and its strongest edges: up to `limit` of each relation, after the first `offset`."""
    node = graph.nodes.number(name)
    edges = graph.expand(np.array([node]), uniform_fan_out(offset + limit))
    place = (
        pl.DataFrame({"relation": edges.relation})
        .select(pl.int_range(pl.len()).over("relation"))
        .to_series()
    )
    (hops,) = to_hops(graph, [tuple(steps_of(edges.take(place.to_numpy() >= offset)))])
    found = Neighbours((node_at(graph, node), hops))
    found.titles = titles_on(graph, [hops])
    return found
