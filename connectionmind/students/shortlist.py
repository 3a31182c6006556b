"""The candidates that are worth the ranker's full score.

They are chosen by a linear guess at that score, from clues that are cheap to know:

    guess = weights · clues

`shortlisting.py` fits the weights, and chooses how many candidates to keep.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from connectionmind.exploration.features import COUNTS
from connectionmind.exploration.profile import ItemTables
from connectionmind.graphs.snapshot import Snapshot, prefetch_records, record_of
from connectionmind.students.forward import CHANNELS, SUM_FLOOR
from connectionmind.support.arrays import f32, log, strongest_few
from connectionmind.support.compiled import Array, compiled

# The rows of the clues. The last are an item's users, recent users and latest users.
GATE_SUM, STRENGTH_SUM, FIRST_COUNT = range(3)
CLUES = FIRST_COUNT + COUNTS
COUNT_FLOOR = 1e-3
"""As a share of the highest count that any item has."""
NO_LIFTS = np.empty(0, f32)


class Shortlist(NamedTuple):
    weights: Array
    """[CLUES]. Where a language model lifts the candidates, one more weighs that lift."""
    size: int

    @classmethod
    def among(cls, weights: Mapping[str, Array]) -> Shortlist | None:
        """The one that is stored with these weights, if there is one."""
        if "shortlist.size" not in weights:
            return None
        return cls(weights["shortlist.weights"], int(weights["shortlist.size"][0]))

    def stored(self) -> dict[str, Array]:
        return {"shortlist.weights": self.weights, "shortlist.size": np.array([self.size], f32)}


@compiled
def clues_of(
    graph: Snapshot, tables: ItemTables, gates: Array, messages: Array, items: Array
) -> Array:
    """[CLUES, candidates] the logarithms of Σ gate, of Σ gate · strength, and of the counts.

    The sums are over a candidate's messages, and over the channels of `gates`: [lists, CHANNELS].
    """
    prefetch_records(graph, items)
    list_gates = np.zeros(len(gates), f32)
    for number in range(len(gates)):
        for channel in range(CHANNELS):
            list_gates[number] += gates[number, channel]

    clues = np.zeros((CLUES, len(items)), f32)
    for number in range(len(messages)):
        message = messages[number]
        clues[GATE_SUM, message.target] += list_gates[message.source]
        clues[STRENGTH_SUM, message.target] += list_gates[message.source] * message.strength
    for place in range(len(items)):
        stand_in = record_of(graph, items[place]).stand_in
        stats = record_of(graph, stand_in).stats
        for column in range(COUNTS):
            clues[FIRST_COUNT + column, place] = stats[column]

    for clue in range(CLUES):
        if clue < FIRST_COUNT:
            floor = f32(SUM_FLOOR)
        else:
            floor = f32(COUNT_FLOOR) * tables.leading[clue - FIRST_COUNT]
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
    """The places of the `size` allowed candidates with the highest guesses, or of all if fewer."""
    clues = clues_of(graph, tables, gates, messages, items)
    places = np.empty(len(items), np.int64)
    guesses = np.empty(len(items))
    count = 0
    for place in range(len(items)):
        guess = weights[CLUES] * lifts[place] if len(lifts) else f32(0)
        for clue in range(CLUES):
            guess += weights[clue] * clues[clue, place]
        # The next candidate overwrites one that is not allowed, which saves a branch.
        places[count] = place
        guesses[count] = guess
        count += allowed[place]
    if count <= size:
        return places[:count]

    best = strongest_few(guesses[:count], size)
    for number in range(len(best)):
        best[number] = places[best[number]]
    return best
