"""Reading lists, and the edges that they give into the candidates, as a ranker takes them."""

from typing import NamedTuple

import numpy as np

from connectionmind.exploration.frontier import ACTION_FEATURES, FEATURE_COUNT, FIT, Frontier
from connectionmind.graphs.privacy import is_off_limits
from connectionmind.graphs.schema import IS_ITEM
from connectionmind.graphs.snapshot import INTERACTED, Snapshot, list_of, part_of, read
from connectionmind.support.arrays import (
    NONE,
    arcsinh,
    f32,
    i64,
    new_table,
    place_in,
    slot_of,
    table_with,
)
from connectionmind.support.compiled import Array, compiled, inner

LIST_FEATURES = (*ACTION_FEATURES, "fit", "ridge_of_users", "ridge")
"""The last three are known only once a list has been read. `ridge_of_users` weighs the `interacted` lists alone."""
RIDGE_OF_USERS = FIT + 1
RIDGE = FIT + 2
USUAL_CANDIDATES = 1024
RIDGE_PENALTY = 0.4
RIDGE_ITERATIONS = 6
MESSAGE = np.dtype(
    [
        ("source", np.uint32),  # the list, among those that the walk has read
        ("target", np.uint32),  # the candidate
        ("strength", f32),  # divided by the best of its list
        ("offset", np.uint32),  # the edge's place in its list
    ],
    align=True,
)
"""An edge that was read into a candidate. A walk keeps them in the order of their lists."""


class Evidence(NamedTuple):
    """A bipartite graph from lists to candidates."""

    lists: Frontier
    """With LIST_FEATURES."""
    source: Array
    """[edges] the list, in rising order."""
    target: Array
    """[edges] the candidate."""
    strength: Array
    """[edges] divided by the best of its list."""
    features: Array
    """[candidates, item features]"""


@compiled
def read_lists(
    graph: Snapshot,
    user: np.int32,
    own_venues: Array,
    lists: Array,
    first_new: int,
    width: int,
    known_items: Array,
    known_messages: Array,
) -> tuple[Array, Array]:
    """The candidates and the messages, once the `lists` from `first_new` on have been read too."""
    room = (len(lists) - first_new) * width
    items = np.empty(len(known_items) + room, np.int32)
    messages = np.empty(len(known_messages) + room, MESSAGE)
    item_count = len(known_items)
    for place in range(item_count):
        items[place] = known_items[place]
    table = new_table(i64(0))
    count = len(known_messages)
    for number in range(count):
        messages[number] = known_messages[number]

    found = np.empty(width, np.uint64)
    flags = graph.flags
    for number in range(first_new, len(lists)):
        # Lists overlap, so a table for all their edges would stay empty.
        if number == first_new or len(table) < 2 * (item_count + width):
            table = table_with(items[:item_count], max(2 * (item_count + width), USUAL_CANDIDATES))
        entry = list_of(graph, lists[number].node, lists[number].relation)
        part = part_of(graph, entry.part)
        targets, strengths = part.target, part.strength
        best = f32(0)
        for edge in read(graph, lists[number].node, entry, width, found):
            target = targets[edge]
            target_flags = flags[np.uint32(target)]
            if target == user or is_off_limits(target, target_flags, own_venues):
                continue
            best = max(best, strengths[edge])
            if target_flags & IS_ITEM:
                place = place_in(table, items, item_count, target)
                item_count += place == item_count
                message = messages[np.uint64(count)]
                message.source = number
                message.target = place
                message.strength = strengths[edge] / best
                message.offset = edge - np.uint64(entry.start)
                count += 1
    return items[:item_count], messages[:count]


@compiled
def with_fit(lists: Array, features: Array, messages: Array, items: Array, history: Array) -> Array:
    """[lists, LIST_FEATURES]: their features, and how well each one's items account for the `history` of steps."""
    liked = new_table(4 * len(history))
    for number in range(len(history)):
        liked[slot_of(liked, history[number].target), 0] = history[number].target
    is_liked = np.empty(len(items), f32)
    for place in range(len(items)):
        is_liked[place] = liked[slot_of(liked, items[place]), 0] != NONE

    starts = np.zeros(len(lists) + 1, np.uint32)
    targets = np.empty(len(messages), np.uint32)
    for number in range(len(messages)):
        targets[number] = messages[number].target
        starts[messages[number].source + np.uint32(1)] = number + 1
    for number in range(len(lists)):
        starts[number + 1] = max(starts[number], starts[number + 1])

    fitted = np.empty((len(lists), RIDGE + 1), f32)
    hits = np.empty(len(lists))
    is_of_user = np.empty(len(lists), np.bool_)
    has_items = np.empty(len(lists), np.bool_)
    for number in range(len(lists)):
        for column in range(FEATURE_COUNT):
            fitted[number, column] = features[number, column]
        length = starts[number + 1] - starts[number]
        hits[number] = _sum_over(is_liked, targets, starts[number], starts[number + 1])
        fitted[number, FIT] = np.sqrt(hits[number] / (length + 3))
        is_of_user[number] = lists[number].relation == INTERACTED
        has_items[number] = length > 0
    for column, chosen in ((RIDGE_OF_USERS, is_of_user), (RIDGE, has_items)):
        weights = ridge(starts, targets, hits, chosen, len(items))
        for number in range(len(lists)):
            # The constants only bring the weights into the range of the other features.
            fitted[number, column] = f32(0.5) + arcsinh(f32(40 * weights[number])) / f32(6)
    return fitted


@compiled
def ridge(starts: Array, targets: Array, hits: Array, chosen: Array, candidates: int) -> Array:
    """Weights w on the chosen lists that minimise |liked - Xᵀw|² + penalty·|w|², by conjugate gradients.

    This is EASE confined to one walk: lists that repeat each other share their weight. List n holds
    targets[starts[n] : starts[n + 1]], and `hits` is X·liked. The penalty grows with the lists' mean length.
    """
    weights = np.zeros(len(chosen))
    residual = np.zeros(len(chosen))
    direction = np.zeros(len(chosen))
    product = np.zeros(len(chosen))
    spread = np.empty(candidates, f32)
    error = 0.0
    edges = rows = 0
    for row in range(len(chosen)):
        if chosen[row]:
            residual[row] = direction[row] = hits[row]
            error += hits[row] ** 2
            edges += starts[row + 1] - starts[row]
            rows += 1
    penalty = RIDGE_PENALTY * edges / max(rows, 1) + 1

    for _ in range(RIDGE_ITERATIONS):
        if error < 1e-9:
            break
        # product = (X Xᵀ + penalty·I) · direction
        for place in range(candidates):
            spread[place] = 0
        for row in range(len(chosen)):
            if chosen[row]:
                amount = f32(direction[row])
                for edge in range(starts[row], starts[row + 1]):
                    spread[targets[edge]] += amount
        curvature = 0.0
        for row in range(len(chosen)):
            if chosen[row]:
                product[row] = (
                    _sum_over(spread, targets, starts[row], starts[row + 1])
                    + penalty * direction[row]
                )
                curvature += direction[row] * product[row]

        step = error / curvature
        last_error = error
        error = 0.0
        for row in range(len(chosen)):
            weights[row] += step * direction[row]
            residual[row] -= step * product[row]
            error += residual[row] ** 2
        for row in range(len(chosen)):
            direction[row] = residual[row] + error / last_error * direction[row]
    return weights


@inner
def _sum_over(values: Array, targets: Array, start: np.uint32, end: np.uint32) -> np.float32:
    total = f32(0)
    for edge in range(start, end):
        total += values[targets[edge]]
    return total
