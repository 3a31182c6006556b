"""What is known of a user before a walk reads anything. It is worked out from their history at each request."""

from typing import NamedTuple

import numpy as np

from connectionmind.exploration.factors import gathered, user_vector
from connectionmind.exploration.terms import term_profiles
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.snapshot import Snapshot, record_of
from connectionmind.support.arrays import f32
from connectionmind.support.compiled import Array, compiled


class ItemTables(NamedTuple):
    """The fields of a struct. Each table has a row for each stored item, and a last one for any newer item."""

    first_item: int
    factors: Array
    confidence: float
    term_slots: Array
    term_weights: Array
    leading: Array
    """[3] the most users, recent users and latest users that an item has."""
    workspace: Array
    """[SLOTS] zeros, which a compiled call may use if it leaves them so. It holds the GIL, so threads share them."""


class UserProfile(NamedTuple):
    graph: Graph
    tables: ItemTables
    user: int
    history: Array
    """STEP records of the user's latest likes, newest first; or, where the log has no order, of the strongest."""
    vectors: Array
    """[2, width] the user's factors, and the mean of their latest items' factors."""
    slots: Array
    """The terms that their items have."""
    term_weights: Array
    """[slots + 1, 2] each one's weight in the whole history and in its latest items, after a row of zeros."""

    @property
    def items(self) -> Array:
        return self.history["target"]


@compiled
def rows_of(graph: Snapshot, tables: ItemTables, items: Array) -> Array:
    """The items' rows in the tables. A posted item borrows those of its stand-in."""
    rows = np.empty(len(items), np.int64)
    last = len(tables.factors) - 1
    for number in range(len(items)):
        rows[number] = max(
            min(record_of(graph, items[number]).stand_in - tables.first_item, last), 0
        )
    return rows


@compiled
def summarise(graph: Snapshot, tables: ItemTables, history: Array) -> tuple[Array, Array, Array]:
    """A UserProfile's `vectors`, `slots` and `term_weights`."""
    items = np.empty(len(history), np.int32)
    strengths = np.empty(len(history), f32)
    latest = np.empty(len(history), f32)
    total = f32(1e-9)
    for number in range(len(history)):
        recency = history[number].affinity
        items[number] = history[number].target
        strengths[number] = history[number].strength
        latest[number] = recency * recency * recency
        total += latest[number]
    rows = rows_of(graph, tables, items)

    own = gathered(tables.factors, rows)
    solved = user_vector(own, strengths, tables.confidence)
    vectors = np.zeros((2, own.shape[1]), f32)
    for factor in range(own.shape[1]):
        vectors[0, factor] = solved[factor]
    for number in range(len(rows)):
        share = latest[number] / total
        for factor in range(own.shape[1]):
            vectors[1, factor] += share * own[number, factor]
    slots, weights = term_profiles(
        tables.term_slots, tables.term_weights, rows, strengths, latest, tables.workspace
    )
    return vectors, slots, weights
