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
    FactorSettings(regularisation=30, confidence=20),
    FactorSettings(regularisation=100, confidence=20),
    FactorSettings(regularisation=10, confidence=10),
    FactorSettings(regularisation=100, confidence=5),
    FactorSettings(regularisation=3, confidence=10),
]
TUNING_LIKES = 2_000_000
"""A large log tries only the grid's first settings: as many fits as add up to this many likes."""
MOST_EDGES_TUNED = 100_000_000
"""Beyond this even two fits would take as long as the rest of training, so none is tried."""
ITEMS_RANKED = 20_000
"""Only this many of the most popular items are ranked."""
NDCG_CUTOFF = 50


def tune_factors(
    graph: Graph, hidden: Mapping[int, Array], seed: int, deadline: float
) -> FactorSettings:
    """`hidden` maps users to the items that were taken out of `graph`."""
    if not hidden or len(graph.stored.target) > MOST_EDGES_TUNED:
        return FACTOR_GRID[0]
    items = graph.popular[:ITEMS_RANKED]
    histories = [graph.likes(user, SHARED_ITEMS_SEARCHED) for user in hidden]

    def total_ndcg(factors: Factors) -> float:
        user_vectors = [
            factors.user_vector(history.target - graph.first_item, history.strength)
            for history in histories
        ]
        item_vectors = factors.of(items - graph.first_item)  # [items, width]
        all_scores = np.stack(user_vectors) @ item_vectors.T  # [users, items]
        total = 0.0
        for scores, history, wanted in zip(all_scores, histories, hidden.values(), strict=True):
            ranked = items[strongest(scores, NDCG_CUTOFF + len(history.target))]
            unseen = ranked[~among(ranked, history.target)]
            total += float(ndcg(among(unseen, wanted), len(wanted), NDCG_CUTOFF))
        return total

    like_count = max(int(graph.degrees(items).sum()), 1)
    fit_count = max(TUNING_LIKES // like_count, 2)
    quality = {}
    for settings in FACTOR_GRID[:fit_count]:
        quality[settings] = total_ndcg(Factors.fit(graph, settings, seed))
        if is_past(deadline):
            break
    return max(quality, key=quality.__getitem__)
