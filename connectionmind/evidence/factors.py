"""Latent item factors. They weigh an item as evidence, and never stand in for a path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numba
import numpy as np

from connectionmind.graphs.graph import ALL_LIKES, Graph
from connectionmind.graphs.schema import Array, Kind

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


@dataclass(frozen=True)
class FactorSettings:
    regularisation: float = 30.0
    confidence: float = 10.0
    width: int = 64


def like_matrix(graph: Graph) -> csr_matrix:
    """Strengths as [users, items]. A built graph numbers its users first and its items next."""
    from scipy.sparse import csr_matrix

    users, items = graph.of_kind(Kind.USER), graph.of_kind(Kind.ITEM)
    likes = graph.stored_edges(users, ALL_LIKES)
    return csr_matrix((likes.strength, (likes.source, likes.target - len(users))), (len(users), len(items)))


@dataclass(frozen=True, eq=False)
class Factors:
    """Implicit-feedback ALS without user vectors: a user's is solved from their history when asked."""

    whitened: Array
    """[items, width] Y·(YᵀY + λI)^-½, which leaves only the user's own items in their normal equations."""
    first_item: int
    confidence: float

    @classmethod
    def fit(cls, graph: Graph, settings: FactorSettings, seed: int) -> Factors:
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        likes = like_matrix(graph)
        likes.data = 1 + settings.confidence * likes.data
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(settings.width, settings.regularisation, iterations=10, random_state=seed)
            model.fit(likes, show_progress=False)
        items = model.item_factors.astype(np.float64)
        values, vectors = np.linalg.eigh(items.T @ items + settings.regularisation * np.eye(settings.width))
        return cls((items @ (vectors / np.sqrt(values))).astype(np.float32), likes.shape[0], settings.confidence)

    def scores(self, history: Array, strengths: Array, items: Array) -> Array:
        liked = self._vectors(history)
        extra = self.confidence * strengths
        normal = (liked.T * extra) @ liked + np.eye(liked.shape[1], dtype=np.float32)
        return _products(self.whitened, items - self.first_item, np.linalg.solve(normal, (1 + extra) @ liked))

    def _vectors(self, items: Array) -> Array:
        rows = items - self.first_item
        vectors = self.whitened.take(rows, axis=0, mode="clip")
        vectors[rows >= len(self.whitened)] = 0  # added after training
        return vectors


@numba.njit(cache=True, nogil=True, fastmath=True)
def _products(vectors: Array, rows: Array, user: Array) -> Array:
    products = np.zeros(len(rows), np.float32)
    for number, row in enumerate(rows):
        if row < len(vectors):
            total = np.float32(0)
            for column in range(len(user)):
                total += vectors[row, column] * user[column]
            products[number] = total
    return products
