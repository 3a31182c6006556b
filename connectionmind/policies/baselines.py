"""Two simple recommenders, written as students.

Validation compares the trained model with them, and one that wins is served in its place.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connectionmind.exploration import Walk
from connectionmind.exploration.frontier import POSITION, count_of
from connectionmind.graphs.schema import Relation, Stat
from connectionmind.support.compiled import Array

LOG_FLOOR = 1e-6
"""Keeps the logarithm of a score of zero finite."""


@dataclass(frozen=True)
class Trending:
    """The items with most users of late. It reads no list."""

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [np.full(walk.frontier.size, -np.inf) for walk in walks]

    def scores(self, walk: Walk) -> Array:
        latest_users = walk.graph.stats(walk.items)[:, Stat.LATEST]
        return np.log(latest_users + LOG_FLOOR)

    def support(self, walk: Walk, edges: Array) -> Array:
        return np.zeros(len(edges))


@dataclass(frozen=True)
class ItemNeighbours:
    """Item-kNN, which reads the `co_item` lists of the user's own items.

    score = log Σ strength · (1 + steps back)^-fade, over the user's items that list the candidate
    """

    fade: float = 0.7

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [self._logits(walk) for walk in walks]

    def scores(self, walk: Walk) -> Array:
        totals = np.bincount(walk.messages["target"], self._edge_weights(walk), len(walk.items))
        return np.log(totals + LOG_FLOOR)

    def support(self, walk: Walk, edges: Array) -> Array:
        return self._edge_weights(walk)[edges]

    def _logits(self, walk: Walk) -> Array:
        actions = walk.frontier
        is_wanted = (actions.relation == Relation.CO_ITEM) & (actions.hops == 1)
        return np.where(is_wanted, actions.prior, -np.inf)

    def _edge_weights(self, walk: Walk) -> Array:
        """[messages] what each adds to its candidate's sum."""
        lists = walk.lists
        steps_back = count_of(lists.features[:, POSITION])  # [lists]
        if not walk.graph.is_ordered:
            steps_back = np.zeros_like(steps_back)
        recency = (1 + steps_back) ** -self.fade
        list_weights = recency * (lists.relation == Relation.CO_ITEM)
        return list_weights[walk.messages["source"]] * walk.edges_into_items.strength


BASELINES: dict[str, Trending | ItemNeighbours] = {
    "trending": Trending(),
    "item-kNN": ItemNeighbours(),
}
