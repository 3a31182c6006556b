"""Latent item factors. They are a feature of an item, and never stand in for a path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation
from connectionmind.support.arrays import f32, i64, strongest
from connectionmind.support.compiled import Array, compiled, inner
from connectionmind.support.memory import release_freed

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

TOLERANCE = 1e-3
MOST_STEPS = 24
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
        values, vectors = np.linalg.eigh(
            items.T @ items + settings.regularisation * np.eye(settings.width)
        )
        return cls((items @ (vectors / np.sqrt(values))).astype(np.float32), settings.confidence)

    def of(self, rows: Array) -> Array:
        return self.whitened.take(rows, axis=0, mode="clip")

    def user_vector(self, rows: Array, strengths: Array) -> Array:
        return user_vector(self.of(rows), strengths.astype(f32), float(self.confidence))


@inner
def gathered(factors: Array, rows: Array) -> Array:
    vectors = np.empty((len(rows), factors.shape[1]), f32)
    for number in range(len(rows)):
        row = np.uint64(rows[number])
        for factor in range(factors.shape[1]):
            vectors[number, factor] = factors[row, factor]
    return vectors


@inner
def dot(left: Array, left_row: int, right: Array, right_row: int) -> np.float32:
    total = f32(0)
    for factor in range(left.shape[1]):
        total += left[np.uint64(left_row), factor] * right[np.uint64(right_row), factor]
    return total


@compiled
def user_vector(vectors: Array, strengths: Array, confidence: float) -> Array:
    """With Z the history's vectors and E their extra confidence, the x of (I + ZᵀEZ) x = Zᵀ (1 + e).

    By conjugate gradients. The vectors are whitened, so the matrix is near I and a few steps do.
    """
    width = vectors.shape[1]
    solution = np.zeros(width, f32)
    residual = np.zeros(width, f32)
    direction = np.empty((1, width), f32)
    product = np.empty(width, f32)
    for item in range(len(vectors)):
        amount = f32(1 + confidence * strengths[item])
        for factor in range(width):
            residual[factor] += amount * vectors[item, factor]
    error = f32(0)
    for factor in range(width):
        direction[0, factor] = residual[factor]
        error += residual[factor] * residual[factor]

    enough = TOLERANCE**2 * error
    for _ in range(MOST_STEPS):
        if error <= enough:
            break
        # product = (I + ZᵀEZ) · direction
        for factor in range(width):
            product[factor] = direction[0, factor]
        for item in range(len(vectors)):
            amount = f32(confidence) * strengths[item] * dot(vectors, item, direction, i64(0))
            for factor in range(width):
                product[factor] += amount * vectors[item, factor]
        curvature = f32(0)
        for factor in range(width):
            curvature += direction[0, factor] * product[factor]

        step = error / curvature
        last_error = error
        error = f32(0)
        for factor in range(width):
            solution[factor] += step * direction[0, factor]
            residual[factor] -= step * product[factor]
            error += residual[factor] * residual[factor]
        for factor in range(width):
            direction[0, factor] = residual[factor] + error / last_error * direction[0, factor]
    return solution


def _item_factors(graph: Graph, settings: FactorSettings, seed: int) -> Array:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    release_freed(len(graph.stored.target))
    users = graph.of_kind(Kind.USER)
    likes = like_matrix(graph, np.sort(users[strongest(graph.degrees(users), MOST_USERS_FITTED)]))
    likes.data = 1 + settings.confidence * likes.data
    release_freed(likes.nnz)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            settings.width, settings.regularisation, iterations=6, random_state=seed
        )
        model.fit(likes, show_progress=False)
    return model.item_factors
