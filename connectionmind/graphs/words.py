"""Items' words by TF-IDF, which gives `semantic` edges with no model to download."""

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix

from connectionmind.compiled import Array, strongest
from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.derived import strongest_in_rows, strongest_products
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.schema import Relation

PER_ITEM, LEAST_COSINE = 32, 0.1
COMMONEST_SHARE, ALWAYS_RARE = 0.2, 20
"""A word is dropped if more than this share of the items, and more than this many, have it."""
COMPARISONS = 10**9
"""In a large catalogue a word links only the items in which it weighs most, so that the work stays within this."""


class Words:
    """Of each item's title, text and first category. Rows are graph numbers."""

    def __init__(self, dataset: Dataset, nodes: Nodes) -> None:
        described = dataset.items.group_by("item").agg(pl.col("title", "text", "category").drop_nulls().first())
        described = nodes.numbered(described, "item").sort("item")
        texts = described.select(pl.concat_str("title", "text", "category", separator=" ", ignore_nulls=True))
        self.matrix, self._vectorizer = csr_matrix((len(nodes.table), 0)), None
        if described.select(pl.col("title", "text").str.contains(r"\w\w").any()).sum_horizontal().item():
            from sklearn.feature_extraction.text import TfidfVectorizer

            self._vectorizer = TfidfVectorizer(sublinear_tf=True, dtype=np.float32).fit(texts.to_series())
            found = self._vectorizer.transform(texts.to_series())
            is_common = found.getnnz(axis=0) > max(COMMONEST_SHARE * found.shape[0], ALWAYS_RARE)
            self._vectorizer.idf_ = self._vectorizer.idf_ * ~is_common
            found = self._vectors(texts.to_series().to_list()).tocoo()
            rows = described["item"].to_numpy()[found.row]
            self.matrix = csr_matrix((found.data, (rows, found.col)), (len(nodes.table), found.shape[1]))

    def edges(self) -> Edges:
        words, most = self.matrix.tocoo(), max(COMPARISONS // max(self.matrix.nnz, 1), 2 * PER_ITEM)
        to_items = strongest_in_rows(words.col, words.row, words.data, words.shape[::-1], most)
        source, target, _, cosines = strongest_products(self.matrix, to_items, PER_ITEM)
        return Edges.of(source, Relation.SEMANTIC, target, cosines, cosines).take(cosines >= LEAST_COSINE)

    def closest(self, text: str) -> tuple[Array, Array]:
        """The items whose words are most like these, and their cosines."""
        if self._vectorizer is None:
            return np.empty(0, np.int32), np.empty(0)
        cosines = self.matrix @ self._vectors([text]).toarray()[0]
        best = strongest(cosines, PER_ITEM)
        best = best[cosines[best] >= LEAST_COSINE]
        return best.astype(np.int32), cosines[best]

    def _vectors(self, texts: list[str]) -> csr_matrix:
        assert self._vectorizer
        vectors = self._vectorizer.transform(texts)
        vectors.eliminate_zeros()
        return vectors
