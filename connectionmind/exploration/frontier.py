"""The frontier: the (node, relation) lists that a walk could read next.

Each list is one action, with a row of features from which a policy chooses.
"""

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
    prefetch_lists,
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
        # How close the target is to the user: an own item's recency, another user's cosine, an
        # attribute's share of the history, or a candidate's odds against the best one.
        ("affinity", f32),
        # The step by which the source was reached, or NONE if the source is the user.
        ("parent", np.int32),
        # The target's rank among the nodes that were reached in the same manner, from 0.
        ("position", np.int32),
        ("relation", np.int16),
        ("hops", np.int16),  # from the user to the target
    ],
    align=True,
)
"""The edge by which a node joined the frontier. Following parents back gives a path."""
ACTION = np.dtype(
    [
        ("node", np.int32),
        ("step", np.int32),  # the step by which the node was reached
        ("kind", np.int32),  # the node's type
        ("length", f32),  # the number of edges in the list
        ("best", f32),  # the strength of its first edge
        ("prior", f32),  # the fixed rule's logit
        ("relation", np.int16),
        ("arrival", np.int16),  # the relation of the node's step
        ("hops", np.int16),  # from the user to the node
        # A detour lists users or attributes, so only a later round can reach an item from it.
        ("is_detour", np.bool_),
        ("unused", np.uint8),  # padding
    ],
    align=True,
)
"""One node's list of neighbours by one relation, as far as it is known without reading it."""
ACTION_FEATURES = (
    # Of the node and its step. Age counts back from the user's latest item.
    "position", "strength", "affinity", "age", "degree", "hops",
    # Of the list: its length, its best strength, and whether it holds items.
    "length", "best", "lists_items",
    # Of the user: the length of their history.
    "history",
    # Of earlier rounds: how many lists of this relation they read, and the mean fit of those.
    "relation_read", "relation_fit",
)  # fmt: skip
"""The names of the columns of `Frontier.features`. Every feature lies from 0 to 1."""
FEATURE_COUNT = len(ACTION_FEATURES)
POSITION = ACTION_FEATURES.index("position")
STRENGTH = ACTION_FEATURES.index("strength")
AFFINITY = ACTION_FEATURES.index("affinity")
AGE = ACTION_FEATURES.index("age")
DEGREE = ACTION_FEATURES.index("degree")
HOPS = ACTION_FEATURES.index("hops")
LENGTH = ACTION_FEATURES.index("length")
BEST = ACTION_FEATURES.index("best")
LISTS_ITEMS = ACTION_FEATURES.index("lists_items")
HISTORY_LENGTH = ACTION_FEATURES.index("history")
RELATION_READ = ACTION_FEATURES.index("relation_read")
RELATION_FIT = ACTION_FEATURES.index("relation_fit")
FIT = FEATURE_COUNT
"""The first column that a list gains once it has been read."""
LOG_COUNT_RANGE = 6
"""A count's feature reaches 1 where log(1 + count) reaches this, at about 400."""
DETOUR_COST = 2.5
"""What the fixed rule takes off the logit of a detour."""


class Frontier(NamedTuple):
    """Some lists of the graph, each of which is one action: a node and a relation to follow.

    `walk.frontier` holds those that a round offers. Every array has an entry for each action.
    """

    actions: Array
    """The actions, as `ACTION` records. The properties give their fields."""
    features: Array
    """A row for each action, with the columns that `ACTION_FEATURES` names."""

    @property
    def size(self) -> int:
        """The number of actions."""
        return len(self.actions)

    @property
    def node(self) -> Array:
        """The graph number of the node whose neighbours are listed."""
        return self.actions["node"]

    @property
    def relation(self) -> Array:
        """The relation that the list follows, as an index into `graph.relations`."""
        return self.actions["relation"]

    @property
    def kind(self) -> Array:
        """The node's type, as an index into `graph.types`."""
        return self.actions["kind"]

    @property
    def arrival(self) -> Array:
        """The relation by which the node was reached, as an index into `graph.relations`."""
        return self.actions["arrival"]

    @property
    def hops(self) -> Array:
        """The number of hops from the user to the node."""
        return self.actions["hops"]

    @property
    def prior(self) -> Array:
        """The fixed rule's logits. It prefers each relation's first nodes, and avoids detours."""
        return self.actions["prior"].copy()

    @property
    def is_detour(self) -> Array:
        """Whether the list holds users or attributes, and no items."""
        return self.actions["is_detour"]

    def take(self, places: Array) -> Frontier:
        """Selects some of the actions.

        Args:
            places: Their indices.

        Returns:
            Those actions with their features, in the order given.
        """
        return Frontier(self.actions.take(places), self.features.take(places, axis=0))

    @classmethod
    def join(cls, parts: Sequence[Frontier]) -> Frontier:
        """Concatenates frontiers.

        Args:
            parts: One or more frontiers with the same columns of features.

        Returns:
            All their actions, in order.
        """
        actions = _concatenate_records([part.actions for part in parts])
        features = np.concatenate([part.features for part in parts])
        return cls(actions, features)


def _concatenate_records(records: Sequence[Array]) -> Array:
    """As bytes, because np.concatenate compares the records' fields and copies one at a time."""
    return np.concatenate([each.view(np.uint8) for each in records]).view(records[0].dtype)


def count_of(feature: Array) -> Array:
    """The inverse of `count_feature`."""
    return np.expm1(LOG_COUNT_RANGE * feature)


@inner
def count_feature(count: np.float32) -> np.float32:
    """From 0 for none to 1 for about 400, on a logarithmic scale."""
    return min(log(count + f32(1)) / f32(LOG_COUNT_RANGE), f32(1))


@inner
def strength_feature(strength: np.float32) -> np.float32:
    """From about 0 for no strength to 1 for a strength of about 7, on a logarithmic scale."""
    return min((log(strength + f32(1e-3)) + f32(7)) / f32(9), f32(1))


@compiled
def actions_of(graph: Snapshot, steps: Array, opened: Array) -> Array:
    """An action for each list of each node that the steps at the places `opened` lead to."""
    nodes = np.empty(len(opened), np.int32)
    for place in range(len(opened)):
        nodes[place] = steps[opened[place]].target
    prefetch_lists(graph, nodes)
    room = 0
    for node in nodes:
        room += record_of(graph, node).list_count
    actions = np.empty(room, ACTION)
    relations_off = graph.relations_off
    kinds = graph.kinds
    count = 0
    for number in opened:
        step = steps[number]
        # prior = -log(1 + position), down to -LOG_COUNT_RANGE
        prior = -f32(LOG_COUNT_RANGE) * count_feature(f32(step.position))
        is_own_item = step.relation == INTERACTED and step.hops == 1
        lists = lists_of(graph, step.target)
        for place in range(len(lists)):
            entry = lists[place]
            if entry.relation == SEEN or relations_off[entry.relation]:
                continue
            # The start already holds the users and attributes of the user's own items.
            if is_own_item and not entry.holds_items:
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
    graph: Snapshot,
    steps: Array,
    history_length: int,
    waiting: Array,
    most: int,
    detours_below: int,
) -> tuple[Array, Array, Array]:
    """The `most` waiting actions that the rule likes best: their places, records and features.

    A detour is offered only if its node lies fewer than `detours_below` hops from the user.
    """
    priors = np.empty(len(waiting))
    useful = np.empty(len(waiting), np.int64)
    count = 0
    for place in range(len(waiting)):
        useful[count] = place
        priors[count] = waiting[place].prior
        is_useful = (not waiting[place].is_detour) | (waiting[place].hops < detours_below)
        count += is_useful  # keeps it without a branch; see support/compiled.py
    places = strongest_few(priors[:count], most)

    actions = np.empty(len(places), ACTION)
    # [features, actions]: with a feature in each row, its logarithms can use vector instructions.
    by_feature = np.zeros((FEATURE_COUNT, len(places)), f32)
    span = graph.span if history_length else 0.0
    for number in range(len(places)):
        # From a place among the useful actions to one among all that are waiting.
        places[number] = useful[places[number]]
        action = waiting[places[number]]
        actions[number] = action
        step = steps[action.step]
        by_feature[POSITION, number] = step.position
        by_feature[STRENGTH, number] = step.strength
        by_feature[AFFINITY, number] = step.affinity
        by_feature[AGE, number] = _age(step, steps[0], span)
        by_feature[DEGREE, number] = degree_of(graph, action.node)
        by_feature[HOPS, number] = min(action.hops / 4, 1)
        by_feature[LENGTH, number] = action.length
        by_feature[BEST, number] = action.best
        by_feature[LISTS_ITEMS, number] = not action.is_detour
        by_feature[HISTORY_LENGTH, number] = history_length
    for feature in (POSITION, DEGREE, LENGTH, HISTORY_LENGTH):
        for number in range(len(places)):
            by_feature[feature, number] = count_feature(by_feature[feature, number])
    for feature in (STRENGTH, AFFINITY, BEST):
        for number in range(len(places)):
            by_feature[feature, number] = strength_feature(by_feature[feature, number])

    features = np.empty((len(places), FEATURE_COUNT), f32)
    for number in range(len(places)):
        for feature in range(FEATURE_COUNT):
            features[number, feature] = by_feature[feature, number]
    return places, actions, features


@inner
def _age(step: Record, latest: Record, span: float) -> float:
    """(the time between a step and the user's latest / the log's span)^¼, up to 1."""
    if span == 0 or step.time == NO_TIME:
        return 0.0
    elapsed = abs(float(latest.time) - float(step.time))
    return min(np.sqrt(np.sqrt(elapsed / span)), 1.0)


@compiled
def add_earlier_rounds(
    actions: Array, features: Array, lists: Array, list_features: Array, relation_count: int
) -> None:
    """Fills in RELATION_READ and RELATION_FIT of `features`, from the `lists` read so far."""
    counts = np.zeros(relation_count, f32)
    fits = np.zeros(relation_count, f32)
    for number in range(len(lists)):
        counts[lists[number].relation] += 1
        fits[lists[number].relation] += list_features[number, FIT]
    for number in range(len(actions)):
        relation = actions[number].relation
        features[number, RELATION_READ] = count_feature(counts[relation])
        features[number, RELATION_FIT] = fits[relation] / max(counts[relation], f32(1))
