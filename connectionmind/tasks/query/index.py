"""Item and term vectors, with what was chosen for each query.

A label is a tag or a category. A term is the text of a label or of an earlier query.
"""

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

MOST_TERMS = 20_000
CLOSE_TERMS = 12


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


def choices_in(log: pl.DataFrame, graph: Graph) -> list[Choice]:
    log = graph.nodes.numbered(log, "user")
    log = graph.nodes.numbered(log, "item")
    return list(map(Choice._make, log.iter_rows()))


def _labels_by_text(graph: Graph) -> dict[str, list[int]]:
    labels = defaultdict(list)
    nodes = np.flatnonzero(np.isin(graph.kinds, [Kind.TAG, Kind.CATEGORY]))
    in_use = nodes[graph.degrees(nodes) > 0]
    for node in in_use.tolist():
        labels[normalised(graph.nodes.own_id(node))].append(node)
    return dict(labels)


def commonest_terms(graph: Graph, choices: Sequence[Choice]) -> list[str]:
    counts: dict[str, float] = defaultdict(float)
    for text, nodes in _labels_by_text(graph).items():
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
        self.items = graph.of_kind(Kind.ITEM)
        self.vectors = vectors  # [items, width]
        self.terms = terms
        self.term_vectors = term_vectors  # [terms, width]
        self._labels = _labels_by_text(graph)

        self._by_title: dict[str, set[int]] = defaultdict(set)
        for item in self.items.tolist():
            title = normalised(graph.nodes.titles[item] or "")
            self._by_title[title].add(item)

        by_query: dict[str, list[int]] = defaultdict(list)
        self._by_user: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for user, query, item in choices:
            by_query[query].append(item)
            self._by_user[user][query].append(item)
        self._chosen = {
            query: np.unique(np.array(items, np.int32), return_counts=True)
            for query, items in by_query.items()
        }

        chosen_items = [choice.item for choice in choices]
        self.times_chosen = np.bincount(chosen_items, minlength=len(graph.kinds))
        """By graph number, over all queries."""

    def with_items(self, items: Array, titles: Sequence[str | None], vectors: Array) -> Index:
        """A copy in which these distinct items, new or not, have these titles and vectors."""
        later = copy(self)
        later._by_title = self._by_title.copy()
        for item, title in zip(items.tolist(), titles, strict=True):
            text = normalised(title or "")
            # This makes a new set, because the old one is shared with the earlier index.
            later._by_title[text] = later._by_title[text] | {item}

        later.items = np.union1d(self.items, items)
        later.vectors = np.empty((len(later.items), self.vectors.shape[1]), self.vectors.dtype)
        later.vectors[later.items.searchsorted(self.items)] = self.vectors
        later.vectors[later.items.searchsorted(items)] = vectors
        return later

    def vectors_of(self, items: Array) -> Array:
        """[items, width], with zeros for an item without a vector."""
        rows = np.searchsorted(self.items, items).clip(max=len(self.items) - 1)
        is_known = self.items[rows] == items
        return self.vectors[rows] * is_known[:, None]

    def nearest_items(self, vector: Array, count: int) -> tuple[Array, Array]:
        """The closest of the items that have a vector, and their cosines."""
        cosines = _cosines(self.vectors, vector)  # [items]
        cosines[cosines == 0] = -np.inf  # a missing vector is all zeros
        best = strongest(cosines, count)
        best = best[np.isfinite(cosines[best])]
        return self.items[best], cosines[best]

    def close_terms(self, graph: Graph, query: str, vector: Array) -> list[Term]:
        """The query itself, and then the other terms, closest first."""
        # The graph is asked too, since it has the labels that were posted after training.
        in_graph = graph.nodes.known("tag", [query]) + graph.nodes.known("category", [query])
        own_labels = list(dict.fromkeys(self._labels.get(query, []) + in_graph))
        terms = [Term(query, 1.0, own_labels)]

        cosines = _cosines(self.term_vectors, vector)  # [terms]
        for row in strongest(cosines, CLOSE_TERMS):
            text = self.terms[row]
            if text != query:
                terms.append(Term(text, float(cosines[row]), self._labels.get(text, [])))
        return terms

    def titled(self, graph: Graph, query: str) -> Array:
        """The items whose title is the query."""
        # A post may have changed an item's title, and its old one stays in the index.
        ever_titled = sorted(self._by_title.get(query, ()))
        titles = graph.nodes.titles
        items = [item for item in ever_titled if normalised(titles[item] or "") == query]
        return np.array(items, np.int32)

    def chosen_for(self, query: str) -> tuple[Array, Array]:
        """The items that were chosen for the query, and how many users chose each."""
        return self._chosen.get(query, (np.empty(0, np.int32), np.empty(0)))

    def choices_of(self, user: int) -> dict[str, list[int]]:
        """The items that the user chose for each of their queries."""
        return self._by_user.get(user, {})


def _cosines(vectors: Array, vector: Array) -> Array:
    """vectors @ vector, without BLAS, whose threads then spin while torch's need the cores."""
    return np.einsum("nd,d->n", vectors, vector)
