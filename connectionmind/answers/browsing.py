"""Finding nodes: by what a person types, around another node, or between two."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import ClassVar

import numpy as np
import polars as pl

from connectionmind.answers.citing import to_hops
from connectionmind.answers.drawing import paths_svg
from connectionmind.answers.hops import HOP_COLUMNS, Hop, hop_row, nodes_on
from connectionmind.answers.strangers import open_to_all
from connectionmind.answers.tables import Row, Tabular
from connectionmind.errors import OptionError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.lookup import closest, holding
from connectionmind.graphs.names import category_of, coordinates_of
from connectionmind.graphs.nodes import SUGGESTIONS
from connectionmind.graphs.paths import shortest_paths, steps_of
from connectionmind.graphs.schema import Kind, uniform_fan_out


@dataclass(frozen=True)
class Node:
    """A user, an item, a tag or any other node of the graph."""

    name: str
    """Its type and id, as in `"user:8"`."""
    title: str | None
    """Its title, if it has one."""
    degree: int
    """How many items a user likes, how many users like an item, or another node's edges."""
    detail: str | None = None
    """An item's category and coordinates, which tell apart items that have the same title."""

    @property
    def label(self) -> str:
        """Its title, or else its name."""
        return self.title or self.name


class Found(Tabular, list[Node]):
    """A page of the nodes that a search found, as a list. Its frame has a row for each."""

    _COLUMNS: ClassVar = {"node": str, "title": str, "degree": int, "detail": str}

    total: int = 0
    """How many nodes matched, on all pages."""
    suggestions: Sequence[Node] = ()
    """The nodes that may have been meant, if none matched."""

    @property
    def _heading(self) -> str:
        if self.suggestions:
            choices = " or ".join(node.label for node in self.suggestions)
            return f"Nothing matches; did you mean {choices}?"
        return f"{len(self)} of {self.total:,} nodes"

    def _rows(self) -> list[Row]:
        return [(node.name, node.title, node.degree, node.detail) for node in self]

    def _labels(self) -> list[str]:
        return [node.label for node in self]


class Connections(Tabular, list[list[Hop]]):
    """The shortest paths between two nodes, as a list. Each path is a list of `Hop`.

    Its frame has a row for each hop, and a notebook draws the paths.
    """

    _COLUMNS: ClassVar = {"path": int, **HOP_COLUMNS}

    titles: Mapping[str, str] = {}
    """The titles of the nodes on the paths, by node name."""

    @property
    def _heading(self) -> str:
        return f"{len(self)} paths of {len(self[0])} hops" if self else "No path"

    def _rows(self) -> list[Row]:
        return [
            (number, *hop_row(hop, self.titles))
            for number, path in enumerate(self, 1)
            for hop in path
        ]

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._heading)}</p>{paths_svg(self, self.titles)}"


class Neighbours(Tabular, tuple[Node, list[Hop]]):
    """A pair of a `Node` and its edges, each of which is a `Hop` that starts from it.

    Its frame has a row for each edge.
    """

    _COLUMNS: ClassVar = HOP_COLUMNS

    titles: Mapping[str, str] = {}
    """The titles of the nodes that the edges join, by node name."""

    @property
    def _heading(self) -> str:
        node, edges = self
        return f"{len(edges)} edges of {node.label}"

    def _rows(self) -> list[Row]:
        return [hop_row(hop, self.titles) for hop in self[1]]

    def _labels(self) -> list[str]:
        return [self.titles.get(hop.target, hop.target) for hop in self[1]]


def node_at(graph: Graph, node: int) -> Node:
    details = [category_of(graph, node)] if graph.kinds[node] == Kind.ITEM else []
    latitude, longitude = coordinates_of(graph, node)
    if not np.isnan(latitude):
        details.append(f"at {latitude:.4f}, {longitude:.4f}")
    detail = " ".join(filter(None, details)) or None
    return Node(graph.nodes.names[node], graph.nodes.titles[node], graph.degree(node), detail)


def titles_on(graph: Graph, paths: Sequence[Sequence[Hop]]) -> dict[str, str]:
    return {name: title for name in nodes_on(paths) if (title := graph.nodes.title_of(name))}


def users(graph: Graph) -> list[str]:
    nodes = graph.of_kind(Kind.USER)
    return list(map(graph.nodes.own_id, nodes[graph.has(nodes)].tolist()))


def check_page(limit: int, offset: int = 0) -> None:
    if limit < 0 or offset < 0:
        raise OptionError(
            f"the limit and the offset cannot be negative, as {min(limit, offset)} is"
        )


def search(
    graph: Graph, text: str, node_type: str | None, limit: int, offset: int, end_user: bool
) -> Found:
    """Whole matches first, then beginnings, then the best connected."""
    check_page(limit, offset)
    searched = graph.nodes.searchable(node_type)
    if end_user:
        is_open = pl.lit(pl.Series(open_to_all(graph)))  # [nodes]
        searched = searched.filter(is_open.gather(pl.col("node")))
    nodes, is_whole, begins, is_in_order = (column.to_numpy() for column in holding(searched, text))
    # lexsort's last key counts most.
    order = np.lexsort((nodes, -graph.degrees(nodes), ~is_in_order, ~begins, ~is_whole))
    best = nodes[order]
    found = Found(node_at(graph, node) for node in best[offset : offset + limit].tolist())
    found.total = len(best)
    if not len(best):
        found.suggestions = [node_at(graph, node) for node in closest(searched, text, SUGGESTIONS)]
    return found


def paths(
    graph: Graph, source: str, target: str, limit: int, relations: Collection[str] | None
) -> Connections:
    check_page(limit)
    codes = None
    if relations is not None:
        codes = [code for name in relations for code in graph.relation_codes(name)]
    first = graph.nodes.number(source)
    last = graph.nodes.number(target)
    shortest = shortest_paths(graph, first, last, limit, codes)
    found = Connections(to_hops(graph, shortest))
    found.titles = titles_on(graph, found)
    return found


def neighbours(graph: Graph, name: str, limit: int, offset: int) -> Neighbours:
    """The node, and up to `limit` of its strongest edges of each relation, after `offset`."""
    check_page(limit, offset)
    node = graph.nodes.number(name)
    edges = graph.expand(np.array([node]), uniform_fan_out(offset + limit))
    relations = pl.DataFrame({"relation": edges.relation})
    place_in_relation = relations.select(pl.int_range(pl.len()).over("relation")).to_series()
    page = edges.take(place_in_relation.to_numpy() >= offset)
    (hops,) = to_hops(graph, [tuple(steps_of(page))])
    found = Neighbours((node_at(graph, node), hops))
    found.titles = titles_on(graph, [hops])
    return found
