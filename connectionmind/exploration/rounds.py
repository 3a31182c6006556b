"""How a walk spends its budget: what each round offers and allows, and what it leaves for the next."""

import math
from typing import NamedTuple

import numpy as np

from connectionmind.exploration.frontier import ACTION, actions_of, offer
from connectionmind.exploration.onward import steps_onward
from connectionmind.graphs.snapshot import Snapshot
from connectionmind.support.arrays import f32, strongest_few
from connectionmind.support.compiled import Array, compiled, inner

MOST_EXPANSIONS = 512
ROUND_SHARE = 0.75
"""Of what is left of the budget, for every round but the last."""
OFFERED_PER_EXPANSION, FEWEST_OFFERED = 4, 64


class Budget(NamedTuple):
    expansions: int
    depth: int
    """The most rounds."""
    width: int
    """The edges that one expansion reads, at most."""


@inner
def _most_hops(budget: Budget) -> int:
    return max(budget.depth + 1, 3)


@compiled
def next_round(
    graph: Snapshot,
    steps: Array,
    history: int,
    waiting: Array,
    budget: Budget,
    spent: int,
    rounds: int,
    has_choice: bool,
) -> tuple[Array, Array, Array, int]:
    """What `offer` gives, and how many of those actions may be taken. Without a choice, it offers only so many."""
    left = budget.expansions - spent
    rounds_left = budget.depth - rounds
    share = math.ceil(left * (ROUND_SHARE if rounds_left > 1 else rounds_left))
    most = max(OFFERED_PER_EXPANSION * share, FEWEST_OFFERED) if has_choice and share else share
    # A detour is of use only if a later round can go on from it to an item.
    detours_below = _most_hops(budget) - 1 if left > share else 0
    places, actions, features = offer(graph, steps, history, waiting, most, detours_below)
    return places, actions, features, min(share, len(actions))


@compiled
def go_on(
    graph: Snapshot,
    user: np.int32,
    steps: Array,
    waiting: Array,
    read: Array,
    budget: Budget,
    items: Array,
    scores: Array,
) -> tuple[Array, Array]:
    """The steps and the waiting actions after a round that `read` those at these places.

    The best nodes that it reached add their lists: `items` by the ranker's `scores`, and others by their edges.
    """
    most = budget.expansions // 2 + 2
    best = strongest_few(scores, most)
    leading = np.empty(len(best), np.int32)
    odds = np.empty(len(best), f32)
    for number in range(len(best)):
        leading[number] = items[best[number]]
        odds[number] = np.exp(scores[best[number]] - scores[best[0]])
    chosen = np.empty(len(read), ACTION)
    is_read = np.zeros(len(waiting), np.bool_)
    for number in range(len(read)):
        chosen[number] = waiting[read[number]]
        is_read[read[number]] = True

    more_steps = steps_onward(
        graph, user, steps, chosen, budget.width, _most_hops(budget), leading, odds, most
    )
    found = actions_of(graph, more_steps, np.arange(len(steps), len(more_steps)))
    still_waiting = np.empty(len(found) + len(waiting), ACTION)
    for number in range(len(found)):
        still_waiting[number] = found[number]
    count = len(found)
    for number in range(len(waiting)):
        still_waiting[count] = waiting[number]
        count += not is_read[number]
    return more_steps, still_waiting[:count]
