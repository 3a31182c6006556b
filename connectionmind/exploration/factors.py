"""Latent item factors. They are a feature of an item, and never stand in for a path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from connectionmind.compiled import Array, strongest
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, Stat
from connectionmind.memory import release_freed

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MOST_USERS_FITTED = 2_000_000
"""The heaviest. Each has a vector while the items' are fitted, and these already take a gigabyte."""


@dataclass(frozen=True)
class FactorSettings:
    regularisation: float = 30.0
    confidence: float = 10.0
    width: int = 128


def like_matrix(graph: Graph, users: Array | None = None) -> csr_matrix:
    """Strengths as [users, items]. A built graph numbers its users first and its items next."""
    from scipy.sparse import csr_matrix

    users = graph.of_kind(Kind.USER) if users is None else users
    row, likes = graph.follow(users, Relation.INTERACTED)
    shape = len(users), len(graph.of_kind(Kind.ITEM))
    return csr_matrix((likes.strength, (row, likes.target - graph.first_item)), shape)


@dataclass(frozen=True, eq=False)
class Factors:
    """Implicit-feedback ALS without user vectors: a user's is solved from their history when asked."""

    whitened: Array
    """[items + 1, width] Y·(YᵀY + λI)^-½, which leaves only the user's own items in their normal equations.

    The last row is zero, and stands for any item that is newer."""
    confidence: float

    @classmethod
    def fit(cls, graph: Graph, settings: FactorSettings, seed: int) -> Factors:
        items = np.pad(_item_factors(graph, settings, seed), ((0, 1), (0, 0))).astype(np.float64)
        values, vectors = np.linalg.eigh(items.T @ items + settings.regularisation * np.eye(settings.width))
        return cls((items @ (vectors / np.sqrt(values))).astype(np.float32), settings.confidence)

    def of(self, rows: Array) -> Array:
        return self.whitened.take(rows, axis=0, mode="clip")

    def user_vector(self, rows: Array, strengths: Array) -> Array:
        """With Z the history's vectors and E their confidences, Zᵀ (I + E Z Zᵀ)⁻¹ (1 + e)."""
        vectors, extra = self.of(rows), self.confidence * strengths
        normal = np.eye(len(rows), dtype=np.float32) + extra[:, None] * (vectors @ vectors.T)
        return np.linalg.solve(normal, 1 + extra) @ vectors


def _item_factors(graph: Graph, settings: FactorSettings, seed: int) -> Array:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    release_freed(len(graph.adjacency.target))
    users = graph.of_kind(Kind.USER)
    likes = like_matrix(graph, np.sort(users[strongest(graph.stats[users, Stat.DEGREE], MOST_USERS_FITTED)]))
    likes.data = 1 + settings.confidence * likes.data
    release_freed(likes.nnz)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(settings.width, settings.regularisation, iterations=6, random_state=seed)
        model.fit(likes, show_progress=False)
    return model.item_factors
