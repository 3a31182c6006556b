"""Features of a single item for a user. They are computed only for items that a walk reaches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from connectionmind.exploration.factors import dot
from connectionmind.exploration.profile import ItemTables, UserProfile, prefetch_rows, rows_of
from connectionmind.exploration.terms import add_overlaps
from connectionmind.graphs.schema import Stat
from connectionmind.graphs.snapshot import Snapshot, record_of
from connectionmind.support.arrays import arcsinh, f32, i64, log
from connectionmind.support.compiled import Array, compiled, inner

Feature = Callable[[UserProfile, Array], Array]
"""Takes graph numbers of items, and gives one number, or one row of numbers, for each."""

# The column at which each built-in feature begins.
POPULARITY = i64(0)
RECEPTION = i64(4)
FACTORS = i64(9)
OVERLAP = i64(11)
DISTANCE = i64(17)
ACTIVITY = i64(19)
COLUMN_COUNT = i64(20)

# Columns of a node's statistics.
COUNTS = Stat.LATEST.value + 1
"""The first so many statistics count an item's users: all of them, the recent and the latest."""
USER_COUNT = Stat.DEGREE.value
MEAN_WEIGHT = Stat.MEAN_WEIGHT.value
DISLIKES = Stat.DISLIKES.value

LATEST_PLACES = 32
"""Distances are measured from the places of so many items at the head of the user's history."""
FAR_KM = 50.0
"""A longer distance, or an unknown one, counts as this."""


@dataclass(frozen=True)
class BuiltIn:
    """Some columns of `describe`."""

    first: int
    end: int

    def __call__(self, profile: UserProfile, items: Array) -> Array:
        return built_in_features(profile, items)[:, self.first : self.end]


FEATURES: dict[str, Feature] = {
    "popularity": BuiltIn(POPULARITY, RECEPTION),
    "reception": BuiltIn(RECEPTION, FACTORS),
    "factors": BuiltIn(FACTORS, OVERLAP),
    "overlap": BuiltIn(OVERLAP, DISTANCE),
    "distance": BuiltIn(DISTANCE, ACTIVITY),
    "activity": BuiltIn(ACTIVITY, COLUMN_COUNT),
}


def built_in_features(profile: UserProfile, items: Array) -> Array:
    """[items, COLUMN_COUNT]"""
    return describe(
        profile.graph.compiled,
        profile.tables,
        profile.history,
        profile.vectors,
        profile.slots,
        profile.term_weights,
        profile.graph.checked(items),
    )


@compiled
def describe(
    graph: Snapshot,
    tables: ItemTables,
    history: Array,
    vectors: Array,
    slots: Array,
    term_weights: Array,
    items: Array,
) -> Array:
    """[items, COLUMN_COUNT]. The arguments before `items` are a UserProfile's fields."""
    features = np.empty((len(items), COLUMN_COUNT), f32)
    rows = rows_of(graph, tables, items)
    prefetch_rows(tables, rows)
    factors = tables.factors
    leading = tables.leading
    for number in range(len(items)):
        # It is the item itself, unless that was posted and borrows a trained item's features.
        stand_in = record_of(graph, items[number]).stand_in
        stats = record_of(graph, stand_in).stats

        # Popularity: the item's counts of users as shares of the leading item's, so that a shorter
        # log gives the same values. Then its plain number of users.
        for column in range(COUNTS):
            share = stats[column] / leading[column]
            features[number, POPULARITY + column] = log(share + f32(1e-3))
        features[number, POPULARITY + COUNTS] = log(stats[USER_COUNT] + f32(0.3))

        # Reception: the mean weight and strength of its likes, and when it was last and first used.
        # Then the smoothed share of those who saw it and did not like it.
        for column in range(DISLIKES - MEAN_WEIGHT):
            features[number, RECEPTION + column] = stats[MEAN_WEIGHT + column]
        seen_by = stats[DISLIKES] + stats[USER_COUNT]
        features[number, FACTORS - 1] = stats[DISLIKES] / (seen_by + f32(3))

        # Activity: the length of the user's history, which says how far to trust it.
        features[number, ACTIVITY] = log(f32(len(history) + 1))

    # Factors: the ALS score, and the likeness to the user's latest items. The constants bring
    # typical values near 1. arcsinh has a loop of its own, which can use vector instructions.
    for number in range(len(items)):
        features[number, FACTORS] = f32(20) * dot(factors, rows[number], vectors, i64(0))
        features[number, FACTORS + 1] = f32(2000) * dot(factors, rows[number], vectors, i64(1))
    for number in range(len(items)):
        features[number, FACTORS] = arcsinh(features[number, FACTORS])
        features[number, FACTORS + 1] = arcsinh(features[number, FACTORS + 1])

    # Overlap: of its words, tags and other attributes with the whole history and its latest items.
    add_overlaps(
        features,
        OVERLAP,
        tables.term_slots,
        tables.term_weights,
        rows,
        slots,
        term_weights,
        tables.workspace,
    )
    _add_distances(features, graph.places, history, items)
    return features


@inner
def _add_distances(features: Array, places: Array, history: Array, items: Array) -> None:
    """The logarithms of the kilometres to the user's nearest place, and of their harmonic mean."""
    own = np.empty((3, LATEST_PLACES), f32)  # the x, y and z of the user's places
    own_count = 0
    for number in range(min(len(history), LATEST_PLACES)):
        for axis in range(3):
            own[axis, own_count] = places[history[number].target, axis]
        has_coordinates = not np.isnan(own[0, own_count])
        own_count += has_coordinates

    for number in range(len(items)):
        item = items[number]
        nearest = f32(FAR_KM)
        typical = f32(FAR_KM)
        if own_count and not np.isnan(places[item, 0]):
            x = places[item, 0]
            y = places[item, 1]
            z = places[item, 2]
            nearness = f32(0)
            for place in range(own_count):
                dx = own[0, place] - x
                dy = own[1, place] - y
                dz = own[2, place] - z
                # The small constants keep a place that the user has been to from giving infinity.
                km = np.sqrt(dx**2 + dy**2 + dz**2) + f32(0.1)
                nearest = min(nearest, km)
                nearness += f32(1) / (km + f32(0.2))
            typical = min(typical, f32(own_count) / nearness)
        features[number, DISTANCE] = log(nearest)
        features[number, DISTANCE + 1] = log(typical)
