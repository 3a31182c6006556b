"""How a walk spends its budget: what each round offers and allows, and what it leaves waiting."""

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
"""Every round but the last may spend this share of what is left of the budget."""
OFFERED_PER_EXPANSION = 4
FEWEST_OFFERED = 64


class Budget(NamedTuple):
    """How much of the graph a walk may read."""

    expansions: int
    """The most lists that it reads, over all its rounds."""
    depth: int
    """The most rounds that it takes."""
    width: int
    """The most edges that it reads of one list."""


@inner
def _most_hops(budget: Budget) -> int:
    return max(budget.depth + 1, 3)


@compiled
def next_round(
    graph: Snapshot,
    steps: Array,
    history_length: int,
    waiting: Array,
    budget: Budget,
    spent: int,
    rounds_done: int,
    has_choice: bool,
) -> tuple[Array, Array, Array, int]:
    """The places, actions and features that `offer` gives, and how many of them may be read.

    The fixed rule always takes the first ones. So without `has_choice`, only those are offered.
    """
    expansions_left = budget.expansions - spent
    rounds_left = budget.depth - rounds_done
    if rounds_left > 1:
        allowed = math.ceil(expansions_left * ROUND_SHARE)
    elif rounds_left == 1:
        allowed = expansions_left
    else:
        allowed = 0

    most_offered = allowed
    if has_choice and allowed:
        most_offered = max(OFFERED_PER_EXPANSION * allowed, FEWEST_OFFERED)
    # A detour is of use only if a later round can go on from it to an item.
    has_later_round = expansions_left > allowed
    detours_below = _most_hops(budget) - 1 if has_later_round else 0
    places, actions, features = offer(
        graph, steps, history_length, waiting, most_offered, detours_below
    )
    return places, actions, features, min(allowed, len(actions))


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
    """The steps and the waiting actions, after a round has read those at the places `read`.

    The best nodes that it reached add their lists. `items` are judged by the ranker's `scores`,
    and users and attributes by the edges that led to them.
    """
    most_nodes = budget.expansions // 2 + 2
    best = strongest_few(scores, most_nodes)
    leading = np.empty(len(best), np.int32)
    odds = np.empty(len(best), f32)
    for number in range(len(best)):
        leading[number] = items[best[number]]
        # odds = exp(score - the best score)
        odds[number] = np.exp(scores[best[number]] - scores[best[0]])

    chosen = np.empty(len(read), ACTION)
    is_read = np.zeros(len(waiting), np.bool_)
    for number in range(len(read)):
        chosen[number] = waiting[read[number]]
        is_read[read[number]] = True

    all_steps = steps_onward(
        graph, user, steps, chosen, budget.width, _most_hops(budget), leading, odds, most_nodes
    )
    new_actions = actions_of(graph, all_steps, np.arange(len(steps), len(all_steps)))

    # The new actions go first, so that they win ties with those that were passed over.
    still_waiting = np.empty(len(new_actions) + len(waiting), ACTION)
    for number in range(len(new_actions)):
        still_waiting[number] = new_actions[number]
    count = len(new_actions)
    for number in range(len(waiting)):
        still_waiting[count] = waiting[number]
        count += not is_read[number]  # keeps it without a branch; see support/compiled.py
    return all_steps, still_waiting[:count]
