"""The ALS settings, chosen by how well they find hidden interactions."""

from collections.abc import Mapping

import numpy as np

from connectionmind.exploration.factors import Factors, FactorSettings
from connectionmind.graphs.graph import SHARED_ITEMS_SEARCHED, Graph
from connectionmind.support.arrays import among, strongest
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import is_past
from connectionmind.support.metrics import ndcg

FACTOR_GRID = [
    FactorSettings(*values) for values in [(30, 20), (100, 20), (10, 10), (100, 5), (3, 10)]
]
TUNING_LIKES = 2_000_000
"""A large log tries only the first settings of the grid: about as many fits as add up to this many likes."""
MOST_EDGES_TUNED = 100_000_000
"""Beyond this even two fits would take as long as all the rest of training, and the first settings are taken."""
ITEMS_RANKED, DEPTH = 20_000, 50


def tune_factors(
    graph: Graph, hidden: Mapping[int, Array], seed: int, deadline: float
) -> FactorSettings:
    """`hidden` maps users to the items that were taken out of `graph`."""
    if not hidden or len(graph.stored.target) > MOST_EDGES_TUNED:
        return FACTOR_GRID[0]
    items, likes = (
        graph.popular[:ITEMS_RANKED],
        [graph.likes(user, SHARED_ITEMS_SEARCHED) for user in hidden],
    )

    def quality(factors: Factors) -> float:
        users = np.stack(
            [factors.user_vector(own.target - graph.first_item, own.strength) for own in likes]
        )
        total = 0.0
        for scores, own, wanted in zip(
            users @ factors.of(items - graph.first_item).T, likes, hidden.values(), strict=True
        ):
            ranked = items[strongest(scores, DEPTH + len(own.target))]
            total += float(
                ndcg(among(ranked[~among(ranked, own.target)], wanted), len(wanted), DEPTH)
            )
        return total

    tried = {}
    for settings in FACTOR_GRID[: max(TUNING_LIKES // max(int(graph.degrees(items).sum()), 1), 2)]:
        tried[settings] = quality(Factors.fit(graph, settings, seed))
        if is_past(deadline):
            break
    return max(tried, key=tried.__getitem__)
