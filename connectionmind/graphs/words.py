"""Items' words by TF-IDF, which gives `semantic` edges with no model to download."""

from functools import cached_property
from itertools import pairwise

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

PER_ITEM, LEAST_COSINE = 32, 0.1
TEXTS_AT_ONCE = 64
COMMONEST_SHARE, ALWAYS_RARE = 0.2, 20
"""A word is dropped if more than this share of the items, and more than this many, have it."""
COMPARISONS = 10**9
"""In a large catalogue a word links only the items in which it weighs most, so that the work stays within this."""


class Words:
    """Of each item's title, text and first category. Rows are graph numbers."""

    def __init__(self, dataset: Dataset, nodes: Nodes) -> None:
        described = dataset.items.group_by("item").agg(
            pl.col("title", "text", "category").drop_nulls().first()
        )
        described = nodes.numbered(described, "item").sort("item")
        texts = described.select(
            pl.concat_str("title", "text", "category", separator=" ", ignore_nulls=True)
        )
        self.matrix, self._vectorizer = csr_matrix((len(nodes.table), 0)), None
        if (
            described.select(pl.col("title", "text").str.contains(r"\w\w").any())
            .sum_horizontal()
            .item()
        ):
            from sklearn.feature_extraction.text import TfidfVectorizer

            self._vectorizer = TfidfVectorizer(sublinear_tf=True, dtype=np.float32).fit(
                texts.to_series()
            )
            found = self._vectorizer.transform(texts.to_series())
            is_common = found.getnnz(axis=0) > max(COMMONEST_SHARE * found.shape[0], ALWAYS_RARE)
            self._vectorizer.idf_ = self._vectorizer.idf_ * ~is_common
            found = self._vectors(texts.to_series().to_list()).tocoo()
            rows = described["item"].to_numpy()[found.row]
            self.matrix = csr_matrix(
                (found.data, (rows, found.col)), (len(nodes.table), found.shape[1])
            )

    def edges(self) -> Edges:
        words, most = self.matrix.tocoo(), max(COMPARISONS // max(self.matrix.nnz, 1), 2 * PER_ITEM)
        to_items = strongest_in_rows(words.col, words.row, words.data, words.shape[::-1], most)
        source, target, _, cosines = strongest_products(self.matrix, to_items, PER_ITEM)
        return Edges.of(source, Relation.SEMANTIC, target, cosines, cosines).take(
            cosines >= LEAST_COSINE
        )

    def closest(self, texts: list[str], outdated: Array) -> list[tuple[Array, Array]]:
        """For each text, the items whose words are most like it, and their cosines; but not the `outdated` items."""
        if self._vectorizer is None:
            return [(np.empty(0, np.int32), np.empty(0))] * len(texts)
        vectors = self._vectors(texts)
        found = []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            products = vectors[start : start + TEXTS_AT_ONCE] @ self._by_word
            for first, end in pairwise(products.indptr):
                is_close = products.data[first:end] >= LEAST_COSINE
                items, cosines = (
                    products.indices[first:end][is_close],
                    products.data[first:end][is_close],
                )
                current = np.flatnonzero(~among(items, outdated))
                best = current[np.lexsort((items[current], -cosines[current]))[:PER_ITEM]]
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
