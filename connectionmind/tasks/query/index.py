"""Item and term vectors, with what was chosen for each query."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.tasks.query.texts import normalised

MOST_TERMS, CLOSE_TERMS = 20_000, 12


class Choice(NamedTuple):
    """A row of the query log, with graph numbers."""

    user: int
    query: str
    item: int


class Term(NamedTuple):
    """A tag, category or earlier query that is close to what was typed."""

    text: str
    cosine: float
    nodes: list[int]
    """The tags and categories that are spelled so."""


def numbered(log: pl.DataFrame, graph: Graph) -> list[Choice]:
    rows = graph.nodes.numbered(graph.nodes.numbered(log, "user"), "item")
    return list(map(Choice._make, rows.iter_rows()))


def _labels(graph: Graph) -> dict[str, list[int]]:
    labels = defaultdict(list)
    nodes = np.flatnonzero(np.isin(graph.kinds, [Kind.TAG, Kind.CATEGORY]))
    for node in nodes[graph.degrees(nodes) > 0].tolist():
        labels[normalised(graph.nodes.own_id(node))].append(node)
    return dict(labels)


def commonest_terms(graph: Graph, choices: Sequence[Choice]) -> list[str]:
    counts: dict[str, float] = defaultdict(float)
    for text, nodes in _labels(graph).items():
        counts[text] += graph.degrees(nodes).sum()
    for choice in choices:
        counts[choice.query] += 1
    return sorted(counts, key=lambda text: (-counts[text], text))[:MOST_TERMS]


class Index:
    def __init__(
        self,
        graph: Graph,
        choices: Sequence[Choice],
        vectors: Array,
        terms: list[str],
        term_vectors: Array,
    ) -> None:
        """`vectors` has a row for each of the graph's items, in order."""
        self.items, self.vectors, self.terms, self.term_vectors = (
            graph.of_kind(Kind.ITEM),
            vectors,
            terms,
            term_vectors,
        )
        self._labels = _labels(graph)
        self._titled: dict[str, set[int]] = defaultdict(set)
        for item in self.items.tolist():
            self._titled[normalised(graph.nodes.titles[item] or "")].add(item)
        chosen: dict[str, list[int]] = defaultdict(list)
        self._own: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for user, query, item in choices:
            chosen[query].append(item)
            self._own[user][query].append(item)
        self._chosen = {
            query: np.unique(np.array(items, np.int32), return_counts=True)
            for query, items in chosen.items()
        }
        self.times_chosen = np.bincount(
            [choice.item for choice in choices], minlength=len(graph.kinds)
        )
        """By graph number, over all queries."""

    def with_items(self, items: Array, titles: Sequence[str | None], vectors: Array) -> Index:
        """A copy in which these distinct items, new or not, have these titles and vectors."""
        later = copy(self)
        later._titled = self._titled.copy()
        for item, title in zip(items.tolist(), titles, strict=True):
            later._titled[normalised(title or "")] = later._titled[normalised(title or "")] | {item}
        later.items = np.union1d(self.items, items)
        later.vectors = np.empty((len(later.items), self.vectors.shape[1]), self.vectors.dtype)
        later.vectors[later.items.searchsorted(self.items)] = self.vectors
        later.vectors[later.items.searchsorted(items)] = vectors
        return later

    def vectors_of(self, items: Array) -> Array:
        """Zeros for an item without one."""
        places = np.searchsorted(self.items, items).clip(max=len(self.items) - 1)
        return self.vectors[places] * (self.items[places] == items)[:, None]

    def nearest_items(self, vector: Array, count: int) -> tuple[Array, Array]:
        """Items that have a vector, and their cosines."""
        cosines = self.vectors @ vector
        cosines[cosines == 0] = -np.inf
        best = strongest(cosines, count)
        best = best[np.isfinite(cosines[best])]
        return self.items[best], cosines[best]

    def close_terms(self, graph: Graph, query: str, vector: Array) -> list[Term]:
        """The query itself comes first."""
        posted = graph.nodes.known("tag", [query]) + graph.nodes.known("category", [query])
        cosines = self.term_vectors @ vector
        others = [
            (self.terms[n], float(cosines[n]))
            for n in strongest(cosines, CLOSE_TERMS)
            if self.terms[n] != query
        ]
        return [
            Term(query, 1.0, list(dict.fromkeys(self._labels.get(query, []) + posted))),
            *(Term(text, cosine, self._labels.get(text, [])) for text, cosine in others),
        ]

    def titled(self, graph: Graph, query: str) -> Array:
        """The items whose title is the query."""
        items = sorted(self._titled.get(query, ()))
        return np.array(
            [item for item in items if normalised(graph.nodes.titles[item] or "") == query],
            np.int32,
        )

    def chosen_for(self, query: str) -> tuple[Array, Array]:
        """Items, and how many users chose each."""
        return self._chosen.get(query, (np.empty(0, np.int32), np.empty(0)))

    def choices_of(self, user: int) -> dict[str, list[int]]:
        return self._own.get(user, {})
