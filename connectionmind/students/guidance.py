"""What a language model's state adds to the logits of items and of lists."""

from typing import NamedTuple

import numpy as np

from connectionmind.exploration.vectors import VectorTables, vector_of
from connectionmind.graphs.snapshot import Snapshot, degree_of, list_of, part_of, read, record_of
from connectionmind.support.arrays import f32, i64, log
from connectionmind.support.compiled import Array, compiled, inner

POPULARITY_PRIOR = 0.5
"""A language model's logit for an item is state · vector + POPULARITY_PRIOR · log(1 + its users)."""
LIST_HEAD = i64(16)
"""So many of a list's first items stand for it."""
OF_RANKER, OF_AFFINITY, OF_POPULARITY, WITHOUT_PATH = range(4)


class Reading(NamedTuple):
    """What a language model has made of one user's history."""

    state: Array
    """[width]; empty where there is no such model, or no history."""
    item_gate: Array
    """The weights of the ranker's score, of state · vector and of popularity; and what an item loses without a path."""
    list_gate: Array
    """[relations] the weight of the model's logit for a list; empty where it does not choose lists."""


NO_READING = Reading(np.empty(0, f32), np.array([1, 0, 0, 0], f32), np.empty(0, f32))


@inner
def _popularity(graph: Snapshot, item: np.int32) -> np.float32:
    return log(f32(1) + degree_of(graph, record_of(graph, item).stand_in))


@inner
def _affinity(vectors: VectorTables, state: Array, item: np.int32) -> np.float32:
    vector = vector_of(vectors, item)
    total = f32(0)
    for unit in range(len(state)):
        total += state[unit] * vector[unit]
    return total


@compiled
def popularities(graph: Snapshot, items: Array) -> Array:
    """log(1 + users). A posted item borrows its stand-in's."""
    found = np.empty(len(items), f32)
    for number in range(len(items)):
        found[number] = _popularity(graph, items[number])
    return found


@compiled
def lifts_of(
    graph: Snapshot, vectors: VectorTables, reading: Reading, items: Array, messages: Array
) -> Array:
    """[candidates] all of each one's logit but the ranker's part. Without a state it is empty."""
    state, gate = reading.state, reading.item_gate
    if not len(state):
        return np.empty(0, f32)
    has_path = np.zeros(len(items), np.bool_)
    for number in range(len(messages)):
        has_path[messages[number].target] = True

    lifts = popularities(graph, items)
    for place in range(len(items)):
        affinity = _affinity(vectors, state, items[place])
        lifts[place] = gate[OF_AFFINITY] * affinity + gate[OF_POPULARITY] * lifts[place]
        if not has_path[place]:
            lifts[place] -= gate[WITHOUT_PATH]
    return lifts


@compiled
def lifted(scores: Array, places: Array, reading: Reading, lifts: Array) -> Array:
    """The logits of the candidates at these places, from the ranker's scores of them."""
    if not len(lifts):
        return scores
    logits = np.empty(len(places), f32)
    for number in range(len(places)):
        logits[number] = reading.item_gate[OF_RANKER] * scores[number] + lifts[places[number]]
    return logits


@compiled
def promises_of(graph: Snapshot, vectors: VectorTables, state: Array, actions: Array) -> Array:
    """[actions] the language model's logit for each list, less their mean. A list without items has 0.

    A list's vector is the mean of its first items' vectors, by their strength. It is the same for every user; but
    stored, these vectors would take more memory than the graph, and go stale with each post.
    """
    promises = np.zeros(len(actions), f32)
    found = np.empty(LIST_HEAD, np.uint64)
    total = f32(0)
    with_items = 0
    for number in range(len(actions)):
        if actions[number].is_detour:
            continue
        entry = list_of(graph, actions[number].node, actions[number].relation)
        part = part_of(graph, entry.part)
        targets, strengths = part.target, part.strength
        weight = f32(1e-9)
        for edge in read(graph, actions[number].node, entry, LIST_HEAD, found):
            prior = f32(POPULARITY_PRIOR) * _popularity(graph, targets[edge])
            promises[number] += strengths[edge] * (_affinity(vectors, state, targets[edge]) + prior)
            weight += strengths[edge]
        promises[number] /= weight
        total += promises[number]
        with_items += 1

    for number in range(len(actions)):
        if not actions[number].is_detour:
            promises[number] -= total / f32(with_items)
    return promises


@compiled
def add_promises(
    logits: Array, graph: Snapshot, vectors: VectorTables, reading: Reading, actions: Array
) -> None:
    """logit += gate[relation] · promise"""
    if len(reading.list_gate):
        promises = promises_of(graph, vectors, reading.state, actions)
        for number in range(len(actions)):
            logits[number] += reading.list_gate[actions[number].relation] * promises[number]
