"""Graphs that differ from another for the length of one request. Nothing stored is changed."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from connectionmind.compiled import Array
from connectionmind.graphs.adjacency import Adjacency, Edges, Lists
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Relation
from connectionmind.graphs.weights import like_strengths

Part = str | tuple[str, str, str]
"""A node's name, a relation's name, or one edge as (source, relation, target)."""


class _View(Graph):
    def __init__(self, base: Graph) -> None:
        self._base, self.popular, self.first_item = base, base.popular, base.first_item
        self.has_private_venues = base.has_private_venues

    def __getattr__(self, name: str) -> Any:
        # Looked up each time: an edited graph replaces its arrays as it grows.
        return getattr(self._base, name)

    def has(self, nodes: Array) -> Array:
        return self._base.has(nodes)

    def offers(self, items: Array) -> Array:
        return self.has(items) & self._base.offers(items)

    def described_by(self, items: Array) -> Array:
        return self._base.described_by(items)


class GraphWithout(_View):
    """Some parts switched off, for asking "what if?". Edges vanish in both directions; statistics stay."""

    def __init__(self, base: Graph, parts: Collection[Part]) -> None:
        super().__init__(base)
        self._nodes, self._relations = list[int](), list[int]()
        self._links: list[tuple[int, int, int]] = []
        for part in parts:
            if not isinstance(part, str):
                ends = base.nodes.number(part[0]), base.nodes.number(part[2])
                self._links += [(a, code, b) for code in base.relation_codes(part[1]) for a, b in (ends, ends[::-1])]
            elif part in base.relations or ":" not in part:
                self._relations += base.relation_codes(part)
            else:
                self._nodes.append(base.nodes.number(part))

    def lists(self, nodes: Array) -> Lists:
        lists = self._base.lists(nodes)
        remaining = ~np.isin(lists.relation, self._relations)
        return Lists(*(column[remaining] for column in lists))

    def read(self, nodes: Array, relations: Array, widths: Array) -> tuple[Array, Edges]:
        owner, edges = self._base.read(nodes, relations, widths)
        remaining = self._remains(edges)
        return owner[remaining], edges.take(remaining)

    def similar_users(self, user: int, cap: int, likes: Edges | None = None) -> Edges:
        edges = super().similar_users(user, cap, likes)
        return edges.take(self._remains(edges))

    def met_items(self, user: int, only_disliked: bool = False) -> Array:
        return self._base.met_items(user, only_disliked)

    def has(self, nodes: Array) -> Array:
        return super().has(nodes) & ~np.isin(nodes, self._nodes)

    def _remains(self, edges: Edges) -> Array:
        gone = np.isin(edges.target, self._nodes) | np.isin(edges.relation, self._relations)
        for source, relation, target in self._links:
            gone |= (edges.source == source) & (edges.relation == relation) & (edges.target == target)
        return ~gone


class GraphWithVisitor(_View):
    """The edgeless node `visitor` likes `items`, given oldest first. Nobody else's walk can reach them."""

    def __init__(self, base: Graph, visitor: int, items: Sequence[int]) -> None:
        super().__init__(base)
        counts = Counter(reversed(items))
        liked, weights = np.array(list(counts), np.int32), np.array(list(counts.values()))
        strengths = like_strengths(np.zeros(len(liked), int), weights, np.arange(len(liked)))
        likes = Edges.of(np.array(0), Relation.INTERACTED, liked, weights, strengths)
        # Left in the order given, which is all that is known of their times.
        self._visitor, self._own = visitor, Adjacency(np.array([0, 0]), np.array([0, len(liked)]), *likes[1:])

    def lists(self, nodes: Array) -> Lists:
        own = self._own.lists((nodes == self._visitor).astype(int))
        return Lists(*map(np.concatenate, zip(own, self._base.lists(nodes), strict=True)))

    def read(self, nodes: Array, relations: Array, widths: Array) -> tuple[Array, Edges]:
        own_lists, likes = self._own.read((nodes == self._visitor).astype(int), relations, widths)
        likes.source[:] = self._visitor
        owner, edges = self._base.read(nodes, relations, widths)
        return np.concatenate([own_lists, owner]), Edges.join([likes, edges])
