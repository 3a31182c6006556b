"""A graph with parts switched off, for asking "what if?". Nothing stored is changed."""

from collections.abc import Collection

import numpy as np

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Array

Part = str | tuple[str, str, str]
"""A node's name, a relation's name, or one edge as (source, relation, target)."""


class GraphWithout(Graph):
    """`links` are (node, relation, node) and vanish in both directions. Statistics stay as they are."""

    def __init__(
        self,
        base: Graph,
        nodes: Collection[int] = (),
        relations: Collection[int] = (),
        links: Collection[tuple[int, int, int]] = (),
    ) -> None:
        super().__init__(base.nodes, base.relations, base.kinds, base.stats, base.places, base.adjacency, base.clock)
        self.popular = base.popular
        self._base, self._nodes, self._relations = base, list(nodes), list(relations)
        self._links = self._codes(*np.array(list(links), np.int64).reshape(-1, 3).T)

    @classmethod
    def named(cls, base: Graph, parts: Collection[Part]) -> "GraphWithout":
        node, relation = base.nodes.number, base.relation_number
        nodes, relations, links = [], [], []
        for part in parts:
            if not isinstance(part, str):
                links.append((node(part[0]), relation(part[1]), node(part[2])))
            elif part in base.relations or ":" not in part:
                relations.append(relation(part))
            else:
                nodes.append(node(part))
        return cls(base, nodes, relations, links)

    def stored_edges(self, nodes: Array, caps: Array) -> Edges:
        return self._remaining(self._base.stored_edges(nodes, caps))

    def similar_users(self, user: int, cap: int) -> Edges:
        return self._remaining(super().similar_users(user, cap))

    def met_items(self, user: int, only_disliked: bool = False) -> Array:
        return self._base.met_items(user, only_disliked)

    def has(self, nodes: Array) -> Array:
        return self._base.has(nodes) & ~np.isin(nodes, self._nodes)

    def _remaining(self, edges: Edges) -> Edges:
        gone = np.isin(edges.target, self._nodes) | np.isin(edges.relation, self._relations)
        if len(self._links):
            gone |= np.isin(self._codes(edges.source, edges.relation, edges.target), self._links)
        return edges.take(~gone)

    def _codes(self, source: Array, relation: Array, target: Array) -> Array:
        pair = np.minimum(source, target).astype(np.int64) * len(self.kinds) + np.maximum(source, target)
        return pair * len(self.relations) + relation
