"""What a language model's state adds to the logits of items and of lists."""

from typing import NamedTuple

import numpy as np

from connectionmind.exploration.vectors import VectorTables, vector_of
from connectionmind.graphs.snapshot import Snapshot, degree_of, list_of, part_of, read, record_of
from connectionmind.support.arrays import f32, i64, log
from connectionmind.support.compiled import Array, compiled, inner

POPULARITY_PRIOR = 0.5
"""A language model's own logit for an item is state · vector + this · log(1 + its users)."""
LIST_HEAD = i64(16)
"""So many of a list's first items stand for it."""
# The entries of a Reading's `item_gate`.
OF_RANKER, OF_PREFERENCE, OF_POPULARITY, WITHOUT_PATH = range(4)


class Reading(NamedTuple):
    """What a language model has made of one user's history."""

    state: Array
    """[width]; empty where there is no such model, or no history."""
    item_gate: Array
    """[4] the weights of the ranker's score, of the preference and of the popularity.

    The last entry is what an item loses if it has no path.
    """
    list_gate: Array
    """[relations] the weight of a list's promise; empty where the model does not choose lists."""


NO_READING = Reading(np.empty(0, f32), np.array([1, 0, 0, 0], f32), np.empty(0, f32))


@inner
def _popularity(graph: Snapshot, item: np.int32) -> np.float32:
    stand_in = record_of(graph, item).stand_in
    return log(f32(1) + degree_of(graph, stand_in))


@inner
def _preference(vectors: VectorTables, state: Array, item: np.int32) -> np.float32:
    """state · the item's vector"""
    vector = vector_of(vectors, item)
    total = f32(0)
    for unit in range(len(state)):
        total += state[unit] * vector[unit]
    return total


@compiled
def popularities(graph: Snapshot, items: Array) -> Array:
    """[items] log(1 + users). A posted item borrows its stand-in's."""
    found = np.empty(len(items), f32)
    for number in range(len(items)):
        found[number] = _popularity(graph, items[number])
    return found


@compiled
def lifts_of(
    graph: Snapshot, vectors: VectorTables, reading: Reading, items: Array, messages: Array
) -> Array:
    """[candidates] all of each one's logit but the ranker's part; empty without a state.

    lift = b · preference + c · popularity, less a penalty if the item has no path
    """
    state = reading.state
    gate = reading.item_gate
    if not len(state):
        return np.empty(0, f32)
    has_path = np.zeros(len(items), np.bool_)
    for number in range(len(messages)):
        has_path[messages[number].target] = True

    lifts = popularities(graph, items)  # overwritten one by one, which saves an array
    for place in range(len(items)):
        preference = _preference(vectors, state, items[place])
        popularity = lifts[place]
        lifts[place] = gate[OF_PREFERENCE] * preference + gate[OF_POPULARITY] * popularity
        if not has_path[place]:
            lifts[place] -= gate[WITHOUT_PATH]
    return lifts


@compiled
def lifted(scores: Array, places: Array, reading: Reading, lifts: Array) -> Array:
    """[places] logit = exp(a) · the ranker's score + lift. The `scores` are of these places."""
    if not len(lifts):
        return scores
    logits = np.empty(len(places), f32)
    for number in range(len(places)):
        logits[number] = reading.item_gate[OF_RANKER] * scores[number] + lifts[places[number]]
    return logits


@compiled
def promises_of(graph: Snapshot, vectors: VectorTables, state: Array, actions: Array) -> Array:
    """[actions] each list's promise, less the mean of them. A list without items has 0.

        promise = Σ strength · the language model's logit for the item / Σ strength

    The sums are over the list's first items. Their mean vector is the same for every user, but is
    not stored: it would take more memory than the graph, and go stale with each post.
    """
    promises = np.zeros(len(actions), f32)
    edge_buffer = np.empty(LIST_HEAD, np.uint64)
    total = f32(0)
    item_lists = 0
    for number in range(len(actions)):
        if actions[number].is_detour:
            continue
        entry = list_of(graph, actions[number].node, actions[number].relation)
        part = part_of(graph, entry.part)
        targets = part.target
        strengths = part.strength
        total_strength = f32(1e-9)
        for edge in read(graph, actions[number].node, entry, LIST_HEAD, edge_buffer):
            prior = f32(POPULARITY_PRIOR) * _popularity(graph, targets[edge])
            logit = _preference(vectors, state, targets[edge]) + prior
            promises[number] += strengths[edge] * logit
            total_strength += strengths[edge]
        promises[number] /= total_strength
        total += promises[number]
        item_lists += 1

    for number in range(len(actions)):
        if not actions[number].is_detour:
            promises[number] -= total / f32(item_lists)
    return promises


@compiled
def add_promises(
    logits: Array, graph: Snapshot, vectors: VectorTables, reading: Reading, actions: Array
) -> None:
    """logit += list_gate[relation] · promise, in place for the [actions] logits."""
    if len(reading.list_gate):
        promises = promises_of(graph, vectors, reading.state, actions)
        for number in range(len(actions)):
            logits[number] += reading.list_gate[actions[number].relation] * promises[number]
