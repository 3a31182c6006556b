"""The frontier: each (node, relation) list that a walk could read next is one action, with a row of features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.graphs.schema import NO_TIME
from connectionmind.graphs.snapshot import (
    INTERACTED,
    SEEN,
    Snapshot,
    degree_of,
    lists_of,
    record_of,
)
from connectionmind.support.arrays import f32, log, strongest_few
from connectionmind.support.compiled import Array, Record, compiled, inner

STEP = np.dtype(
    [
        ("time", np.int64),
        ("source", np.int32),
        ("target", np.int32),
        ("weight", f32),
        ("strength", f32),
        (
            "affinity",
            f32,
        ),  # a user's cosine, an attribute's share of the history, or a found item's probability
        (
            "parent",
            np.int32,
        ),  # the step by which its source was reached; NONE for the user's own edges
        (
            "position",
            np.int32,
        ),  # among the nodes that were reached in the same manner, from 0 for the best
        ("relation", np.int16),
        ("hops", np.int16),
    ],
    align=True,
)
"""The edge by which a node joined the frontier. Following parents back gives a path."""
ACTION = np.dtype(
    [
        ("node", np.int32),
        ("step", np.int32),  # by which the node was reached
        ("kind", np.int32),
        ("length", f32),
        ("best", f32),
        ("prior", f32),
        ("relation", np.int16),
        ("arrival", np.int16),  # the relation of that step
        ("hops", np.int16),
        (
            "is_detour",
            np.bool_,
        ),  # a list of users or attributes, from which only a later round can reach an item
        ("unused", np.uint8),
    ],
    align=True,
)
ACTION_FEATURES = (
    # Of the node's step. Age counts back from the user's latest item.
    "position", "strength", "affinity", "age", "degree", "hops",
    # Of the list: its length, its best strength, and whether it holds items. Then the length of the user's history.
    "length", "best", "lists_items", "history",
    # Of earlier rounds: how many lists of this relation they read, and how well those matched the history.
    "relation_read", "relation_fit",
)  # fmt: skip
"""All lie from 0 to 1."""
FEATURE_COUNT = len(ACTION_FEATURES)
(
    POSITION,
    STRENGTH,
    AFFINITY,
    AGE,
    DEGREE,
    HOPS,
    LENGTH,
    BEST,
    LISTS_ITEMS,
    HISTORY,
    RELATION_READ,
    RELATION_FIT,
) = range(FEATURE_COUNT)
FIT = FEATURE_COUNT
"""The first column that a list gains once it has been read."""
LOG_COUNT_RANGE = 6
DETOUR_COST = 2.5


class Frontier(NamedTuple):
    """Each property is an array with an entry for each action."""

    actions: Array
    features: Array
    """[actions, ACTION_FEATURES]"""

    @property
    def size(self) -> int:
        return len(self.actions)

    @property
    def node(self) -> Array:
        return self.actions["node"]

    @property
    def relation(self) -> Array:
        return self.actions["relation"]

    @property
    def kind(self) -> Array:
        return self.actions["kind"]

    @property
    def arrival(self) -> Array:
        """The relation by which the node was reached."""
        return self.actions["arrival"]

    @property
    def hops(self) -> Array:
        return self.actions["hops"]

    @property
    def prior(self) -> Array:
        """The logits of the fixed rule: the first of each relation, with a handicap for detours."""
        return self.actions["prior"].copy()

    @property
    def is_detour(self) -> Array:
        return self.actions["is_detour"]

    def take(self, places: Array) -> Frontier:
        return Frontier(self.actions.take(places), self.features.take(places, axis=0))

    @classmethod
    def join(cls, parts: Sequence[Frontier]) -> Frontier:
        return cls(
            joined([part.actions for part in parts]),
            np.concatenate([part.features for part in parts]),
        )


def joined(records: Sequence[Array]) -> Array:
    """np.concatenate would compare the fields of every pair, and copy one field at a time."""
    return np.concatenate([each.view(np.uint8) for each in records]).view(records[0].dtype)


def count_of(feature: Array) -> Array:
    """The inverse of `counted`."""
    return np.expm1(LOG_COUNT_RANGE * feature)


@inner
def counted(count: np.float32) -> np.float32:
    return min(log(count + f32(1)) / f32(LOG_COUNT_RANGE), f32(1))


@inner
def scaled(strength: np.float32) -> np.float32:
    """From 0 at a thousandth to 1 at about seven."""
    return min((log(strength + f32(1e-3)) + f32(7)) / f32(9), f32(1))


@compiled
def actions_of(graph: Snapshot, steps: Array, opened: Array) -> Array:
    """An action for each list of the nodes of the `opened` steps. A list's length and best strength come free."""
    room = 0
    for number in opened:
        room += record_of(graph, steps[number].target).list_count
    actions = np.empty(room, ACTION)
    relations_off, kinds = graph.relations_off, graph.kinds
    count = 0
    for number in opened:
        step = steps[number]
        prior = -f32(LOG_COUNT_RANGE) * counted(f32(step.position))
        # The start already holds the users and attributes of the user's own items.
        is_own_item = step.relation == INTERACTED and step.hops == 1
        lists = lists_of(graph, step.target)
        for place in range(len(lists)):
            entry = lists[place]
            if (
                entry.relation == SEEN
                or relations_off[entry.relation]
                or (is_own_item and not entry.holds_items)
            ):
                continue
            action = actions[count]
            action.node = step.target
            action.step = number
            action.kind = kinds[step.target]
            action.length = entry.length
            action.best = entry.best
            action.prior = prior if entry.holds_items else prior - f32(DETOUR_COST)
            action.relation = entry.relation
            action.arrival = step.relation
            action.hops = step.hops
            action.is_detour = not entry.holds_items
            action.unused = 0
            count += 1
    return actions[:count]


@compiled
def offer(
    graph: Snapshot, steps: Array, history: int, waiting: Array, most: int, detours_below: int
) -> tuple[Array, Array, Array]:
    """The `most` waiting actions that the rule likes best: their places, the actions, and their features.

    A detour is offered only if its node lies under `detours_below` hops away. The first `history` steps are the user's.
    """
    priors = np.empty(len(waiting))
    useful = np.empty(len(waiting), np.int64)
    count = 0
    for place in range(len(waiting)):
        useful[count] = place
        priors[count] = waiting[place].prior
        count += (not waiting[place].is_detour) | (waiting[place].hops < detours_below)
    places = strongest_few(priors[:count], most)

    actions = np.empty(len(places), ACTION)
    amounts = np.zeros(
        (FEATURE_COUNT, len(places)), f32
    )  # a feature to a row, so that the logarithms use vectors
    for number in range(len(places)):
        places[number] = useful[places[number]]
        actions[number] = action = waiting[places[number]]
        step = steps[action.step]
        amounts[POSITION, number] = step.position
        amounts[STRENGTH, number] = step.strength
        amounts[AFFINITY, number] = step.affinity
        amounts[AGE, number] = _age(step, steps[0], graph.span if history else 0.0)
        amounts[DEGREE, number] = degree_of(graph, action.node)
        amounts[HOPS, number] = min(action.hops / 4, 1)
        amounts[LENGTH, number] = action.length
        amounts[BEST, number] = action.best
        amounts[LISTS_ITEMS, number] = not action.is_detour
        amounts[HISTORY, number] = history
    for column in (POSITION, DEGREE, LENGTH, HISTORY):
        for number in range(len(places)):
            amounts[column, number] = counted(amounts[column, number])
    for column in (STRENGTH, AFFINITY, BEST):
        for number in range(len(places)):
            amounts[column, number] = scaled(amounts[column, number])

    features = np.empty((len(places), FEATURE_COUNT), f32)
    for number in range(len(places)):
        for column in range(FEATURE_COUNT):
            features[number, column] = amounts[column, number]
    return places, actions, features


@inner
def _age(step: Record, latest: Record, span: float) -> float:
    if span == 0 or step.time == NO_TIME:
        return 0.0
    return min(np.sqrt(np.sqrt(abs(float(latest.time) - float(step.time)) / span)), 1.0)


@compiled
def add_earlier_rounds(
    actions: Array, features: Array, lists: Array, list_features: Array, relations: int
) -> None:
    """Fill in the two features that tell of the `lists` which were read so far."""
    counts = np.zeros(relations, f32)
    fits = np.zeros(relations, f32)
    for number in range(len(lists)):
        counts[lists[number].relation] += 1
        fits[lists[number].relation] += list_features[number, FIT]
    for number in range(len(actions)):
        relation = actions[number].relation
        features[number, RELATION_READ] = counted(counts[relation])
        features[number, RELATION_FIT] = fits[relation] / max(counts[relation], f32(1))
