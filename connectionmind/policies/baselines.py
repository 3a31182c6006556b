"""Two simple recommenders as walks. Validation compares the trained model with them, and serves one that wins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connectionmind.exploration import Walk
from connectionmind.exploration.frontier import POSITION, count_of
from connectionmind.graphs.schema import Relation, Stat
from connectionmind.support.compiled import Array


@dataclass(frozen=True)
class Trending:
    """The items with most users of late. It reads nothing."""

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [np.full(walk.frontier.size, -np.inf) for walk in walks]

    def scores(self, walk: Walk) -> Array:
        return np.log(walk.graph.stats(walk.items)[:, Stat.LATEST] + 1e-6)

    def support(self, walk: Walk, edges: Array) -> Array:
        return np.zeros(len(edges))


@dataclass(frozen=True)
class ItemNeighbours:
    """Item-kNN: Σ strength of `co_item` over the user's items, each weighed by (1 + its steps back)^-fade."""

    fade: float = 0.7

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        frontiers = (walk.frontier for walk in walks)
        return [
            np.where((f.relation == Relation.CO_ITEM) & (f.hops == 1), f.prior, -np.inf)
            for f in frontiers
        ]

    def scores(self, walk: Walk) -> Array:
        return np.log(
            np.bincount(walk.messages["target"], self._pulls(walk), len(walk.items)) + 1e-6
        )

    def support(self, walk: Walk, edges: Array) -> Array:
        return self._pulls(walk)[edges]

    def _pulls(self, walk: Walk) -> Array:
        lists, source = walk.lists, walk.messages["source"]
        weights = (1 + count_of(lists.features[:, POSITION]) * walk.graph.is_ordered) ** -self.fade
        return (weights * (lists.relation == Relation.CO_ITEM))[
            source
        ] * walk.edges_into_items.strength


BASELINES: dict[str, Trending | ItemNeighbours] = {
    "trending": Trending(),
    "item-kNN": ItemNeighbours(),
}
