"""Settings of the evidence, chosen by how well they find hidden interactions."""

import time
from collections.abc import Mapping
from itertools import product

import numpy as np

from connectionmind.compiled import Array, strongest
from connectionmind.evaluation.metrics import DISCOUNTS, ndcg
from connectionmind.evidence.factors import Factors, FactorSettings
from connectionmind.evidence.pool import SIGNALS, Restrictions, gather_pool
from connectionmind.graphs.graph import ALL_LIKES, Graph
from connectionmind.graphs.schema import Stat

FACTOR_GRID = [
    FactorSettings(*values) for values in [(30, 10), (100, 20), (70, 20), (10, 3), (3, 10), (100, 5), (30, 40)]
]
BLEND_WEIGHTS = (0.0, 0.1, 0.25, 0.5, 1.0, 2.0)
TUNING_LIKES = 10_000_000
"""A large log tries only the first settings of the grid: about as many fits as add up to this many likes."""
FEWEST_USERS = 100
CONTENDERS = 300
"""Per user: items that no signal ranks this high cannot reach the top of any blend."""


def tune_factors(
    graph: Graph, hidden: Mapping[int, Array], seed: int, deadline: float
) -> tuple[FactorSettings, Factors]:
    """`hidden` maps users to the items that were taken out of `graph`."""
    items = graph.popular[:20_000]
    tried = []
    likes_count = int(graph.stats[graph.popular, Stat.DEGREE].sum())
    for settings in FACTOR_GRID[: max(TUNING_LIKES // max(likes_count, 1), 2)]:
        factors = Factors.fit(graph, settings, seed)
        total = 0.0
        for user, wanted in hidden.items():
            likes = graph.stored_edges(np.array([user]), ALL_LIKES)
            ranked = items[strongest(factors.scores(likes.target, likes.strength, items), 50 + len(likes.target))]
            total += ndcg(np.isin(ranked[~np.isin(ranked, likes.target)], wanted).tolist(), len(wanted), 50)
        tried.append((total, settings, factors))
        tried = [max(tried, key=lambda trial: trial[0])]
        if time.monotonic() > deadline:
            break
    return tried[0][1:]


def tune_blend(graph: Graph, factors: Factors, hidden: Mapping[int, Array], deadline: float) -> Array:
    """Coordinate ascent on NDCG@50, which rewards both a good order and a full shortlist."""
    signals = np.zeros((len(hidden), CONTENDERS, len(SIGNALS)), np.float32)
    gains = np.zeros(signals.shape[:2], np.float32)
    for number, (user, wanted) in enumerate(hidden.items()):
        pool = gather_pool(graph, factors, user, Restrictions())
        relative = pool.signals * pool.scale
        kept = strongest(relative.max(axis=1) + relative.mean(axis=1), CONTENDERS)
        signals[number, : len(kept)] = relative[kept]
        gains[number, : len(kept)] = np.isin(pool.items[kept], wanted) / sum(DISCOUNTS[: min(50, len(wanted))])
        if number >= FEWEST_USERS and time.monotonic() > deadline:
            signals, gains = signals[: number + 1], gains[: number + 1]
            break

    def quality(blend: Array) -> float:
        order = np.argsort(-(signals @ blend), axis=1)[:, :50]
        return float((np.take_along_axis(gains, order, axis=1) @ DISCOUNTS[:50]).sum())

    blend = np.full(len(SIGNALS), 0.25, np.float32)
    best = quality(blend)
    for _, signal, weight in product(range(2), range(len(SIGNALS)), BLEND_WEIGHTS):
        trial = blend.copy()
        trial[signal] = weight
        # A gain this small is noise, and would throw a signal out on the word of a user or two.
        if trial.any() and (score := quality(trial)) > best * 1.001:
            blend, best = trial, score
    return blend
