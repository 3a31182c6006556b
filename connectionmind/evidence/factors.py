"""Latent item factors. They weigh an item as evidence, and never stand in for a path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from connectionmind.compiled import Array, compiled
from connectionmind.graphs.graph import ALL_LIKES, Graph
from connectionmind.graphs.schema import Kind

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
        extra = (self.confidence * strengths).astype(np.float32)
        return _scores(self.whitened, history - self.first_item, extra, items - self.first_item)


@compiled
def _scores(vectors: Array, history: Array, extra: Array, items: Array) -> Array:
    """Solves (I + Σ extra·zzᵀ) user = Σ (1 + extra)·z over the history. Items newer than the vectors count as zero."""
    width = vectors.shape[1]
    normal, user = np.eye(width, dtype=np.float32), np.zeros(width, np.float32)
    for number, liked in enumerate(history):
        if liked < len(vectors):
            vector = vectors[liked]
            for row in range(width):
                user[row] += (1 + extra[number]) * vector[row]
                weight, sums = extra[number] * vector[row], normal[row]
                for column in range(width):
                    sums[column] += weight * vector[column]
    _solve(normal, user)
    scores = np.zeros(len(items), np.float32)
    for number, item in enumerate(items):
        if item < len(vectors):
            total = np.float32(0)
            for column in range(width):
                total += vectors[np.uint32(item), column] * user[column]
            scores[number] = total
    return scores


@compiled
def _solve(matrix: Array, vector: Array) -> None:
    """In place, by elimination: the matrix is positive definite, and LAPACK's call costs more than the work."""
    for pivot in range(len(vector)):
        for row in range(pivot + 1, len(vector)):
            factor = matrix[row, pivot] / matrix[pivot, pivot]
            vector[row] -= factor * vector[pivot]
            above, below = matrix[pivot], matrix[row]
            for column in range(len(vector)):
                below[column] -= factor * above[column]
    for row in range(len(vector) - 1, -1, -1):
        for column in range(row + 1, len(vector)):
            vector[row] -= matrix[row, column] * vector[column]
        vector[row] /= matrix[row, row]
