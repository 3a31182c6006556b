"""R = 0.2·format + 0.5·recommendation + 0.3·step, of a finished walk. Each reward is a plain function."""

from collections.abc import Callable

from connectionmind.exploration import Walk
from connectionmind.support.arrays import among
from connectionmind.support.compiled import Array
from connectionmind.support.metrics import ndcg

Reward = Callable[[Walk, Array], float]
"""Takes the walk and the hidden items, as graph numbers."""
SHOWN, RANKED = 10, 20


def format_reward(walk: Walk, hidden: Array) -> float:
    """The share of a top 10 that could be filled with new items that have a path. It fails a walk that finds few.

    A written action that is malformed, or names a list or an item that is not there, earns nothing.
    """
    if any(turn.fault for turn in walk.turns):
        return 0.0
    return min(int((walk.has_path & walk.is_new).sum()) / SHOWN, 1.0)


def recommendation_reward(walk: Walk, hidden: Array) -> float:
    """NDCG@20 of the answer."""
    return float(ndcg(among(walk.items[walk.leading(RANKED)], hidden), len(hidden), RANKED))


def f1_reward(walk: Walk, hidden: Array) -> float:
    """The paper's form of the recommendation reward: 2·hits / (10 + hidden items), of the top 10."""
    return float(2 * among(walk.items[walk.top(SHOWN)], hidden).sum() / (SHOWN + len(hidden)))


def step_reward(walk: Walk, hidden: Array) -> float:
    """The mean, over the budget's expansions, of the share of the hidden items that each was the first to reach.

    Counting every list that holds one would teach the policy to read the same items many times.
    """
    reached = among(hidden, walk.items[walk.messages["target"]])
    return float(reached.mean() / walk.environment.budget.expansions)


REWARDS: dict[Reward, float] = {format_reward: 0.2, recommendation_reward: 0.5, step_reward: 0.3}
