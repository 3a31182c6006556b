"""Items' words by TF-IDF, which gives `semantic` edges with no model to download."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix

from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.derived import strongest_in_rows, strongest_products
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.schema import Relation
from connectionmind.support.arrays import among
from connectionmind.support.compiled import Array

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfVectorizer

EDGES_PER_ITEM = 32
LEAST_COSINE = 0.1
TEXTS_AT_ONCE = 64
COMMON_SHARE = 0.2
"""A word is dropped if more than this share of the items have it."""
ALWAYS_RARE = 20
"""But a word is kept, however small the catalogue, if no more than this many items have it."""
MOST_COMPARISONS = 10**9
"""To stay within this in a large catalogue, a word links only the items in which it weighs most."""


class Words:
    """The TF-IDF of each item's title, text and first category."""

    def __init__(self, dataset: Dataset, nodes: Nodes) -> None:
        self.matrix = csr_matrix((len(nodes.table), 0))
        """[stored nodes, vocabulary]. Only items' rows are filled."""
        self._vectorizer: TfidfVectorizer | None = None

        first_given = pl.col("title", "text", "category").drop_nulls().first()
        described = dataset.items.group_by("item").agg(first_given)
        described = nodes.numbered(described, "item").sort("item")
        has_words = described.select(pl.col("title", "text").str.contains(r"\w\w").any())
        if not has_words.sum_horizontal().item():
            return

        whole_text = pl.concat_str("title", "text", "category", separator=" ", ignore_nulls=True)
        texts = described.select(whole_text).to_series()
        self._vectorizer = _fitted_vectorizer(texts)
        vectors = self._vectors(texts.to_list()).tocoo()
        rows = described["item"].to_numpy()[vectors.row]
        shape = len(nodes.table), vectors.shape[1]
        self.matrix = csr_matrix((vectors.data, (rows, vectors.col)), shape)

    def edges(self) -> Edges:
        """From each item to those with the highest cosines."""
        words = self.matrix.tocoo()
        affordable = MOST_COMPARISONS // max(self.matrix.nnz, 1)
        items_per_word = max(affordable, 2 * EDGES_PER_ITEM)
        shape = words.shape[::-1]  # [vocabulary, stored nodes]
        to_items = strongest_in_rows(words.col, words.row, words.data, shape, items_per_word)
        source, target, _, cosines = strongest_products(self.matrix, to_items, EDGES_PER_ITEM)
        edges = Edges.of(source, Relation.SEMANTIC, target, cosines, cosines)
        return edges.take(cosines >= LEAST_COSINE)

    def closest(self, texts: list[str], outdated: Array) -> list[tuple[Array, Array]]:
        """For each text, the closest items and their cosines. `outdated` items are left out."""
        if self._vectorizer is None:
            return [(np.empty(0, np.int32), np.empty(0))] * len(texts)
        vectors = self._vectors(texts)
        found = []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            products = vectors[start : start + TEXTS_AT_ONCE] @ self._by_word  # [texts, nodes]
            for first, end in pairwise(products.indptr):
                is_close = products.data[first:end] >= LEAST_COSINE
                items = products.indices[first:end][is_close]
                cosines = products.data[first:end][is_close]
                current = np.flatnonzero(~among(items, outdated))
                closest_first = np.lexsort((items[current], -cosines[current]))
                best = current[closest_first[:EDGES_PER_ITEM]]
                found.append((items[best].astype(np.int32), cosines[best]))
        return found

    @cached_property
    def _by_word(self) -> csr_matrix:
        return self.matrix.T.tocsr()

    def _vectors(self, texts: list[str]) -> csr_matrix:
        assert self._vectorizer
        vectors = self._vectorizer.transform(texts)
        vectors.eliminate_zeros()
        return vectors


def _fitted_vectorizer(texts: pl.Series) -> TfidfVectorizer:
    """It gives the common words no weight."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(sublinear_tf=True, dtype=np.float32).fit(texts)
    items_per_word = vectorizer.transform(texts).getnnz(axis=0)
    is_common = items_per_word > max(COMMON_SHARE * len(texts), ALWAYS_RARE)
    vectorizer.idf_ = vectorizer.idf_ * ~is_common
    return vectorizer
