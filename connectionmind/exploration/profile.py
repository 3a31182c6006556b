"""What is known of a user before a walk reads anything.

It is worked out from their history at each request, so a new interaction needs no retraining.
"""

from typing import NamedTuple

import numpy as np

from connectionmind.exploration.factors import gathered, user_vector
from connectionmind.exploration.terms import term_profiles
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.snapshot import Snapshot, record_of
from connectionmind.support.arrays import f32, i64
from connectionmind.support.compiled import Array, compiled, inner
from connectionmind.support.prefetch import prefetch


class ItemTables(NamedTuple):
    """The fields of a struct. A table has a row for each stored item, and one for newer items."""

    first_item: int
    """The graph number of the item in row 0."""
    factors: Array
    """[items + 1, width] as `Factors.whitened`."""
    confidence: float
    term_slots: Array
    """[items + 1, FAMILY_COUNT, PER_FAMILY] as `Terms.slots`."""
    term_weights: Array
    """[items + 1, FAMILY_COUNT, PER_FAMILY] as `Terms.weights`."""
    leading: Array
    """[3] the most users, recent users and latest users that one of the most popular items has."""
    workspace: Array
    """[SLOTS] zeros, which a compiled call may write to if it sets them back before it returns.

    Threads can share them, because a compiled call holds the GIL.
    """


class UserProfile(NamedTuple):
    """What is known of a user before a walk reads anything. An item feature is given one."""

    graph: Graph
    """The graph that is being walked. In training it is the fold's, without the hidden labels."""
    tables: ItemTables
    """The items' factors and terms, in the form that only compiled code can read."""
    user: int
    """The user's graph number."""
    history: Array
    """The `STEP` records of up to 128 items that the user likes.

    They are the latest, newest first; or the strongest, where the log has no order.
    """
    vectors: Array
    """The user's ALS vector, and a mean of their items' that favours the latest: `[2, width]`."""
    slots: Array
    """The hashed words, tags and other attributes that the items of the history have."""
    term_weights: Array
    """Each slot's weight in the whole history and in its latest items: `[1 + slots, 2]`.

    The first row is zero, and stands for any term that the history lacks.
    """

    @property
    def items(self) -> Array:
        """The graph numbers of the items in `history`."""
        return self.history["target"]


@compiled
def rows_of(graph: Snapshot, tables: ItemTables, items: Array) -> Array:
    """The items' rows in the tables. A posted item borrows those of its stand-in."""
    rows = np.empty(len(items), np.int64)
    last_row = len(tables.factors) - 1
    for number in range(len(items)):
        row = record_of(graph, items[number]).stand_in - tables.first_item
        rows[number] = max(min(row, last_row), 0)
    return rows


@inner
def prefetch_rows(tables: ItemTables, rows: Array) -> None:
    for row in rows:
        prefetch(tables.factors, row, i64(1))
        prefetch(tables.term_slots, row, i64(1))
        prefetch(tables.term_weights, row, i64(1))


@compiled
def summarise(graph: Snapshot, tables: ItemTables, history: Array) -> tuple[Array, Array, Array]:
    """A UserProfile's `vectors`, `slots` and `term_weights`."""
    items = np.empty(len(history), np.int32)
    strengths = np.empty(len(history), f32)
    latest = np.empty(len(history), f32)
    total_latest = f32(1e-9)
    for number in range(len(history)):
        items[number] = history[number].target
        strengths[number] = history[number].strength
        # Cubed, so that the last few items outweigh all the others.
        recency = history[number].affinity
        latest[number] = recency * recency * recency
        total_latest += latest[number]
    rows = rows_of(graph, tables, items)
    prefetch_rows(tables, rows)

    item_factors = gathered(tables.factors, rows)  # [history, width]
    width = item_factors.shape[1]
    solved = user_vector(item_factors, strengths, tables.confidence)  # [width]
    vectors = np.zeros((2, width), f32)
    for factor in range(width):
        vectors[0, factor] = solved[factor]
    # vectors[1] = Σ latest · item_factors / Σ latest
    for number in range(len(rows)):
        share = latest[number] / total_latest
        for factor in range(width):
            vectors[1, factor] += share * item_factors[number, factor]

    slots, weights = term_profiles(
        tables.term_slots, tables.term_weights, rows, strengths, latest, tables.workspace
    )
    return vectors, slots, weights
