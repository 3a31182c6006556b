"""The candidates that are worth the ranker's full score, by a linear guess at that score from what is cheap to know."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from connectionmind.exploration.features import COUNTS
from connectionmind.exploration.profile import ItemTables
from connectionmind.graphs.snapshot import Snapshot, record_of
from connectionmind.students.forward import CHANNELS, FLOOR
from connectionmind.support.arrays import f32, log, strongest_few
from connectionmind.support.compiled import Array, compiled

CLUES = 2 + COUNTS
NO_LIFTS = np.empty(0, f32)


class Shortlist(NamedTuple):
    weights: Array
    """Of the clues; and, where a language model lifts the candidates, last of that."""
    size: int

    @classmethod
    def among(cls, weights: Mapping[str, Array]) -> Shortlist | None:
        if "shortlist.size" not in weights:
            return None
        return cls(weights["shortlist.weights"], int(weights["shortlist.size"][0]))

    def stored(self) -> dict[str, Array]:
        return {"shortlist.weights": self.weights, "shortlist.size": np.array([self.size], f32)}


@compiled
def clues_of(
    graph: Snapshot, tables: ItemTables, gates: Array, messages: Array, items: Array
) -> Array:
    """[CLUES, candidates], the logarithms of Σ gate, Σ gate · strength, users, recent users and latest users."""
    of_list = np.zeros(len(gates), f32)
    for number in range(len(gates)):
        for channel in range(CHANNELS):
            of_list[number] += gates[number, channel]
    clues = np.zeros((CLUES, len(items)), f32)
    for number in range(len(messages)):
        message = messages[number]
        clues[0, message.target] += of_list[message.source]
        clues[1, message.target] += of_list[message.source] * message.strength
    for place in range(len(items)):
        stats = record_of(graph, record_of(graph, items[place]).stand_in).stats
        for column in range(COUNTS):
            clues[2 + column, place] = stats[column]
    for clue in range(CLUES):
        floor = f32(FLOOR) if clue < 2 else f32(1e-3) * tables.leading[clue - 2]
        for place in range(len(items)):
            clues[clue, place] = log(floor + clues[clue, place])
    return clues


@compiled
def shortlist(
    graph: Snapshot,
    tables: ItemTables,
    weights: Array,
    gates: Array,
    messages: Array,
    items: Array,
    lifts: Array,
    allowed: Array,
    size: int,
) -> Array:
    """The places of the `size` allowed candidates with the highest weights · clues."""
    clues = clues_of(graph, tables, gates, messages, items)
    places = np.empty(len(items), np.int64)
    guesses = np.empty(len(items))
    count = 0
    for place in range(len(items)):
        guess = weights[CLUES] * lifts[place] if len(lifts) else f32(0)
        for clue in range(CLUES):
            guess += weights[clue] * clues[clue, place]
        places[count] = place
        guesses[count] = guess
        count += allowed[place]
    if count <= size:
        return places[:count]
    best = strongest_few(guesses[:count], size)
    for number in range(len(best)):
        best[number] = places[best[number]]
    return best
