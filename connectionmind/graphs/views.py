"""Graphs that differ from another for the length of one request. Nothing stored is changed."""

from collections.abc import Collection
from typing import Any

import numpy as np

from connectionmind.compiled import Array
from connectionmind.graphs.adjacency import Edges, read_rows
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Relation

Part = str | tuple[str, str, str]
"""A node's name, a relation's name, or one edge as (source, relation, target)."""


class _View(Graph):
    def __init__(self, base: Graph) -> None:
        self._base, self.popular = base, base.popular

    def __getattr__(self, name: str) -> Any:
        # Looked up each time: an edited graph replaces its arrays as it grows.
        return getattr(self._base, name)

    def has(self, nodes: Array) -> Array:
        return self._base.has(nodes)


class GraphWithout(_View):
    """Some parts switched off, for asking "what if?". Edges vanish in both directions; statistics stay."""

    def __init__(self, base: Graph, parts: Collection[Part]) -> None:
        super().__init__(base)
        node, relation = base.nodes.number, base.relation_number
        self._nodes, self._relations, links = list[int](), list[int](), []
        for part in parts:
            if not isinstance(part, str):
                links.append((node(part[0]), relation(part[1]), node(part[2])))
            elif part in base.relations or ":" not in part:
                self._relations.append(relation(part))
            else:
                self._nodes.append(node(part))
        self._links = links + [link[::-1] for link in links]

    def stored_edges(self, nodes: Array, caps: Array) -> Edges:
        return self._remaining(self._base.stored_edges(nodes, caps))

    def similar_users(self, user: int, cap: int) -> Edges:
        return self._remaining(super().similar_users(user, cap))

    def met_items(self, user: int, only_disliked: bool = False) -> Array:
        return self._base.met_items(user, only_disliked)

    def has(self, nodes: Array) -> Array:
        return super().has(nodes) & ~np.isin(nodes, self._nodes)

    def _remaining(self, edges: Edges) -> Edges:
        gone = np.isin(edges.target, self._nodes) | np.isin(edges.relation, self._relations)
        for source, relation, target in self._links:
            gone |= (edges.source == source) & (edges.relation == relation) & (edges.target == target)
        return edges.take(~gone)


class GraphWithVisitor(_View):
    """The edgeless node `visitor` likes `items`. Nobody else's walk can reach them."""

    def __init__(self, base: Graph, visitor: int, items: Collection[int]) -> None:
        super().__init__(base)
        liked = np.array(list(dict.fromkeys(items)), np.int32)
        self._visitor, self._likes = visitor, Edges.of(np.array(visitor), Relation.INTERACTED, liked)

    def stored_edges(self, nodes: Array, caps: Array) -> Edges:
        own = nodes[nodes == self._visitor]
        starts = np.zeros(len(own), np.int64)
        likes = read_rows(self._likes[1:], own, starts, starts + len(self._likes.target), self.kinds[own], caps)
        return Edges.join([likes, self._base.stored_edges(nodes, caps)])
