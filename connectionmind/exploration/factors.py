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
"""A user's vector is solved once the residual has shrunk to this share of its first length."""
MOST_ITERATIONS = 24
MOST_USERS_FITTED = 2_000_000
"""Only the heaviest users are fitted. The vectors of this many already take a gigabyte."""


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
    """Implicit-feedback ALS. Only items' factors are kept; a user's are solved when needed."""

    whitened: Array
    """[items + 1, width] Y·(YᵀY + λI)^-½, where Y holds the items' factors.

    Whitening turns the sum over all items in a user's normal equations into I, which leaves only
    the user's own items to add. The last row is zero, and stands for any newer item.
    """
    confidence: float
    """A like weighs 1 + confidence · strength, where any other pair of user and item weighs 1."""

    @classmethod
    def fit(cls, graph: Graph, settings: FactorSettings, seed: int) -> Factors:
        factors = _item_factors(graph, settings, seed)  # [items, width]
        factors = np.pad(factors, ((0, 1), (0, 0))).astype(np.float64)  # [items + 1, width]
        gram = factors.T @ factors + settings.regularisation * np.eye(settings.width)
        # gram = V Λ Vᵀ, so V Λ^-½ whitens.
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        whitened = factors @ (eigenvectors / np.sqrt(eigenvalues))
        return cls(whitened.astype(np.float32), settings.confidence)

    def of(self, rows: Array) -> Array:
        return self.whitened.take(rows, axis=0, mode="clip")

    def user_vector(self, rows: Array, strengths: Array) -> Array:
        return user_vector(self.of(rows), strengths.astype(f32), float(self.confidence))


@inner
def gathered(factors: Array, rows: Array) -> Array:
    """factors[rows]"""
    vectors = np.empty((len(rows), factors.shape[1]), f32)
    for number in range(len(rows)):
        row = np.uint64(rows[number])
        for factor in range(factors.shape[1]):
            vectors[number, factor] = factors[row, factor]
    return vectors


@inner
def dot(left: Array, left_row: int, right: Array, right_row: int) -> np.float32:
    """left[left_row] · right[right_row]"""
    total = f32(0)
    for factor in range(left.shape[1]):
        total += left[np.uint64(left_row), factor] * right[np.uint64(right_row), factor]
    return total


@compiled
def user_vector(vectors: Array, strengths: Array, confidence: float) -> Array:
    """[width] the x that solves ALS's normal equations for one user: (I + ZᵀEZ) x = Zᵀ (1 + e).

    Z is `vectors`, [history, width]. e = confidence · strengths, and E = diag(e).
    The vectors are whitened, so the matrix is near I and conjugate gradients need few iterations.
    """
    width = vectors.shape[1]
    solution = np.zeros(width, f32)
    residual = np.zeros(width, f32)
    direction = np.empty((1, width), f32)  # a matrix of one row, for `dot`
    product = np.empty(width, f32)
    # From x = 0, the residual is Zᵀ (1 + e).
    for item in range(len(vectors)):
        amount = f32(1 + confidence * strengths[item])
        for factor in range(width):
            residual[factor] += amount * vectors[item, factor]
    error = f32(0)  # |residual|²
    for factor in range(width):
        direction[0, factor] = residual[factor]
        error += residual[factor] * residual[factor]

    small_enough = TOLERANCE**2 * error
    for _ in range(MOST_ITERATIONS):
        if error <= small_enough:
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
    heaviest = users[strongest(graph.degrees(users), MOST_USERS_FITTED)]
    likes = like_matrix(graph, np.sort(heaviest))
    likes.data = 1 + settings.confidence * likes.data
    release_freed(likes.nnz)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            settings.width, settings.regularisation, iterations=6, random_state=seed
        )
        model.fit(likes, show_progress=False)
    return model.item_factors
