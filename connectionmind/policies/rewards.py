"""R = 0.2·format + 0.5·recommendation + 0.3·step, of a finished walk. Each reward is a plain function."""

from collections.abc import Callable

import numpy as np

from connectionmind.compiled import Array, among
from connectionmind.exploration import Walk
from connectionmind.metrics import ndcg

Reward = Callable[[Walk, Array], float]
"""Takes the walk and the hidden items, as graph numbers."""
SHOWN, RANKED = 10, 20


def format_reward(walk: Walk, hidden: Array) -> float:
    """The share of a top 10 that the walk can fill with items that have a path."""
    return float(among(walk.top(SHOWN), walk.evidence.target).sum() / SHOWN)


def recommendation_reward(walk: Walk, hidden: Array) -> float:
    """NDCG@20 of the list as it would be served."""
    return float(ndcg(among(walk.items[walk.top(RANKED)], hidden), len(hidden), RANKED))


def f1_reward(walk: Walk, hidden: Array) -> float:
    """The paper's form of the recommendation reward: 2·hits / (10 + hidden items), of the top 10."""
    return float(2 * among(walk.items[walk.top(SHOWN)], hidden).sum() / (SHOWN + len(hidden)))


def step_reward(walk: Walk, hidden: Array) -> float:
    """The mean, over the budget's expansions, of 1 / the place of the first hidden item in the list that was read."""
    source, hits = walk.evidence.source, np.flatnonzero(among(walk.items, hidden)[walk.evidence.target])
    lists, firsts = np.unique(source[hits], return_index=True)
    return float((1 / (1 + hits[firsts] - np.searchsorted(source, lists))).sum() / walk.environment.budget.expansions)


REWARDS: dict[Reward, float] = {format_reward: 0.2, recommendation_reward: 0.5, step_reward: 0.3}
