"""What is known of a user before a walk reads anything."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from connectionmind.compiled import Array
from connectionmind.exploration.factors import Factors
from connectionmind.exploration.terms import Terms
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import SHARED_ITEMS_SEARCHED, Graph
from connectionmind.graphs.weights import newest_first

LIKES_READ, RECENCY_DECAY = 2000, 0.45


@dataclass(frozen=True, eq=False)
class Taste:
    graph: Graph
    factors: Factors
    terms: Terms
    user: int

    @cached_property
    def history(self) -> Edges:
        """The user's latest likes, newest first; or, where the log has no order, the strongest."""
        likes = self.graph.likes(self.user, LIKES_READ)
        return likes.take(newest_first(likes.time)[:SHARED_ITEMS_SEARCHED])

    @cached_property
    def recency(self) -> Array:
        """The history's strengths, falling more steeply with each step back if the log has an order."""
        steps_back = np.arange(len(self.history.target), dtype=np.float32)
        return self.history.strength / (1 + steps_back * self.graph.is_ordered) ** RECENCY_DECAY

    @cached_property
    def vectors(self) -> Array:
        """[width, 2] the user's factors, and the mean of their latest items' factors."""
        rows, latest = self.rows(self.history.target), self.recency**3
        mean = latest @ self.factors.of(rows) / (latest.sum() + 1e-9)
        return np.stack([self.factors.user_vector(rows, self.history.strength), mean], axis=1).astype(np.float32)

    @cached_property
    def profiles(self) -> tuple[Array, Array]:
        """The terms of the whole history, and of its latest items."""
        pulls = np.column_stack([self.history.strength, self.recency**3])
        return self.terms.profiles(self.rows(self.history.target), pulls)

    def rows(self, items: Array) -> Array:
        """The items' rows in `factors` and `terms`."""
        return self.graph.described_by(items) - self.graph.first_item

    def stats(self, items: Array) -> Array:
        """[items, Stat]"""
        return self.graph.stats.take(self.graph.described_by(items), axis=0)
