"""The rewards that GRPO maximises: `R = 0.2·format + 0.5·recommendation + 0.3·step`.

A reward is a plain function of a finished walk and the user's hidden items. To add one, write such
a function and give it a weight:

```python
def thrift(walk, hidden):
    return -len(walk.edges.target) / 1000


Recommender.train(dataset, rewards={**REWARDS, thrift: 0.1})
```

GRPO compares several walks of one user, so a reward teaches only if it differs between them.
Validation still keeps the most accurate checkpoint, unless the setting `keep_grpo` is on.
"""

from collections.abc import Callable

from connectionmind.exploration import Walk
from connectionmind.support.arrays import among
from connectionmind.support.compiled import Array
from connectionmind.support.metrics import ndcg

Reward = Callable[[Walk, Array], float]
"""A function that takes a finished walk and the hidden items, as graph numbers, and gives a number.

Higher is better. The training report has a curve under the function's name.
"""
ANSWER_LENGTH = 10
NDCG_CUTOFF = 20


def format_reward(walk: Walk, hidden: Array) -> float:
    """Reward a walk for finding enough items to fill an answer.

    `format = min(new items that have a path / 10, 1)`

    A walk earns nothing if one of its written actions is malformed, or names a list or an item
    that is not there.

    Args:
        walk: A finished walk.
        hidden: The hidden items, which this reward does not use.

    Returns:
        A number from 0 to 1.
    """
    if any(turn.fault for turn in walk.turns):
        return 0.0
    can_be_offered = walk.has_path & walk.is_new  # [candidates]
    return min(int(can_be_offered.sum()) / ANSWER_LENGTH, 1.0)


def recommendation_reward(walk: Walk, hidden: Array) -> float:
    """Reward a walk for ranking the hidden items high, by the NDCG@20 of its answer.

    `recommendation = DCG / the best possible DCG`, where `DCG = Σ 1 / log₂(1 + rank)` over the
    hidden items among the first 20. Those 20 come from the ranker's shortlist, if it has one.

    Args:
        walk: A finished walk.
        hidden: The items that the user went on to like, as graph numbers.

    Returns:
        A number from 0 to 1.
    """
    answer = walk.items[walk.leading(NDCG_CUTOFF)]
    hits = among(answer, hidden)
    return float(ndcg(hits, len(hidden), NDCG_CUTOFF))


def f1_reward(walk: Walk, hidden: Array) -> float:
    """Reward a walk by the F1 score of its top 10, the paper's form of the recommendation reward.

    `f1 = 2 · hidden items in the top 10 / (10 + hidden items)`

    It is not among the default rewards.

    Args:
        walk: A finished walk.
        hidden: The items that the user went on to like, as graph numbers.

    Returns:
        A number from 0 to 1.
    """
    answer = walk.items[walk.top(ANSWER_LENGTH)]
    hit_count = among(answer, hidden).sum()
    return float(2 * hit_count / (ANSWER_LENGTH + len(hidden)))


def step_reward(walk: Walk, hidden: Array) -> float:
    """Reward a walk for reaching the hidden items, wherever it ranks them.

    `step = (hidden items that an edge was read into / hidden items) / the budget's expansions`

    An item counts once, however many lists hold it. Counting it for each would teach the policy
    to read the same items many times.

    Args:
        walk: A finished walk.
        hidden: The items that the user went on to like, as graph numbers.

    Returns:
        A number from 0 to 1 / the budget's expansions.
    """
    reached_items = walk.items[walk.messages["target"]]
    is_reached = among(hidden, reached_items)  # [hidden items]
    return float(is_reached.mean() / walk.environment.budget.expansions)


REWARDS: dict[Reward, float] = {format_reward: 0.2, recommendation_reward: 0.5, step_reward: 0.3}
"""The default rewards, each with its weight in the sum that GRPO maximises."""
