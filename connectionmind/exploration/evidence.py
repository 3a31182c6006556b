"""Reading lists, and the edges that they give into the candidates, as a ranker takes them."""

from typing import NamedTuple

import numpy as np

from connectionmind.exploration.frontier import ACTION_FEATURES, FEATURE_COUNT, FIT, Frontier
from connectionmind.graphs.privacy import is_off_limits
from connectionmind.graphs.schema import IS_ITEM
from connectionmind.graphs.snapshot import (
    INTERACTED,
    Snapshot,
    list_of,
    part_of,
    prefetch_head,
    read,
)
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
"""The last three are known only once a list has been read.

`fit` says how many of its items the user likes. The other two are its weight in a regression of
the user's likes on the lists: on the `interacted` lists alone, and on all of them.
"""
RIDGE_OF_USERS = FIT + 1
RIDGE = FIT + 2
LIST_FEATURE_COUNT = len(LIST_FEATURES)
USUAL_CANDIDATES = 1024
"""About how many items a walk reaches. The hash table of candidates starts with room for them."""
RIDGE_PENALTY = 0.4
"""For each edge that the lists have on average."""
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
    """A bipartite graph from the lists that a walk has read to its candidates."""

    lists: Frontier
    """The lists that were read, with the features that `LIST_FEATURES` names."""
    source: Array
    """For each edge, the place of its list in `lists`. The edges are sorted by this."""
    target: Array
    """For each edge, the place of its candidate in `walk.items`."""
    strength: Array
    """For each edge, its strength divided by the best strength of its list."""
    features: Array
    """The item features, with a row for each candidate."""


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
    for number in range(first_new, len(lists)):
        entry = list_of(graph, lists[number].node, lists[number].relation)
        part = part_of(graph, entry.part)
        prefetch_head(part.target, entry, width)
        prefetch_head(part.strength, entry, width)

    room = (len(lists) - first_new) * width
    items = np.empty(len(known_items) + room, np.int32)
    messages = np.empty(len(known_messages) + room, MESSAGE)
    item_count = len(known_items)
    for place in range(item_count):
        items[place] = known_items[place]
    message_count = len(known_messages)
    for number in range(message_count):
        messages[number] = known_messages[number]

    table = new_table(i64(0))  # from a candidate to its place; it is filled below
    edge_buffer = np.empty(width, np.uint64)
    flags = graph.flags
    for number in range(first_new, len(lists)):
        # The table grows as needed. Lists overlap, so room for all edges would be mostly unused.
        slots_needed = 2 * (item_count + width)
        if number == first_new or len(table) < slots_needed:
            table = table_with(items[:item_count], max(slots_needed, USUAL_CANDIDATES))

        node = lists[number].node
        entry = list_of(graph, node, lists[number].relation)
        part = part_of(graph, entry.part)
        targets = part.target
        strengths = part.strength
        best_strength = f32(0)
        for edge in read(graph, node, entry, width, edge_buffer):
            target = targets[edge]
            target_flags = flags[np.uint32(target)]
            if target == user or is_off_limits(target, target_flags, own_venues):
                continue
            best_strength = max(best_strength, strengths[edge])
            if target_flags & IS_ITEM:
                place = place_in(table, items, item_count, target)
                is_new_item = place == item_count
                item_count += is_new_item
                message = messages[np.uint64(message_count)]
                message.source = number
                message.target = place
                message.strength = strengths[edge] / best_strength
                message.offset = edge - np.uint64(entry.start)
                message_count += 1
    return items[:item_count], messages[:message_count]


@compiled
def with_fit(lists: Array, features: Array, messages: Array, items: Array, history: Array) -> Array:
    """[lists, LIST_FEATURES] their features, and how well their items match the user's history."""
    liked = new_table(4 * len(history))
    for number in range(len(history)):
        liked[slot_of(liked, history[number].target), 0] = history[number].target
    is_liked = np.empty(len(items), f32)
    for place in range(len(items)):
        is_liked[place] = liked[slot_of(liked, items[place]), 0] != NONE

    # The messages as compressed rows: list n holds targets[starts[n] : starts[n + 1]].
    starts = np.zeros(len(lists) + 1, np.uint32)
    targets = np.empty(len(messages), np.uint32)
    for number in range(len(messages)):
        targets[number] = messages[number].target
        starts[messages[number].source + np.uint32(1)] = number + 1
    # A list without messages ends where it starts.
    for number in range(len(lists)):
        starts[number + 1] = max(starts[number], starts[number + 1])

    fitted = np.empty((len(lists), LIST_FEATURE_COUNT), f32)
    hits = np.empty(len(lists))  # how many of each list's items the user likes
    is_of_user = np.empty(len(lists), np.bool_)
    has_items = np.empty(len(lists), np.bool_)
    for number in range(len(lists)):
        for column in range(FEATURE_COUNT):
            fitted[number, column] = features[number, column]
        length = starts[number + 1] - starts[number]
        hits[number] = _sum_over(is_liked, targets, starts[number], starts[number + 1])
        # The 3 keeps a very short list from fitting perfectly by chance.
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
    """Weights w on the chosen lists that minimise |liked - Xᵀw|² + penalty·|w|².

    This is EASE confined to one walk: lists that repeat each other share their weight.
    X is [lists, candidates], and its row n has ones at targets[starts[n] : starts[n + 1]].
    `hits` is X·liked. Conjugate gradients solve (X Xᵀ + penalty·I) w = hits.
    """
    weights = np.zeros(len(chosen))
    residual = np.zeros(len(chosen))
    direction = np.zeros(len(chosen))
    product = np.zeros(len(chosen))
    spread = np.empty(candidates, f32)
    error = 0.0  # |residual|²
    edge_count = 0
    list_count = 0
    for row in range(len(chosen)):
        if chosen[row]:
            residual[row] = hits[row]
            direction[row] = hits[row]
            error += hits[row] ** 2
            edge_count += starts[row + 1] - starts[row]
            list_count += 1
    penalty = RIDGE_PENALTY * edge_count / max(list_count, 1) + 1

    for _ in range(RIDGE_ITERATIONS):
        if error < 1e-9:
            break
        # spread = Xᵀ · direction
        for place in range(candidates):
            spread[place] = 0
        for row in range(len(chosen)):
            if chosen[row]:
                amount = f32(direction[row])
                for edge in range(starts[row], starts[row + 1]):
                    spread[targets[edge]] += amount
        # product = X · spread + penalty · direction
        curvature = 0.0
        for row in range(len(chosen)):
            if chosen[row]:
                overlap = _sum_over(spread, targets, starts[row], starts[row + 1])
                product[row] = overlap + penalty * direction[row]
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
