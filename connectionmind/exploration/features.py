"""Features of a single item for a user. They are computed only for items that a walk has reached."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from connectionmind.exploration.factors import dot
from connectionmind.exploration.profile import ItemTables, UserProfile, rows_of
from connectionmind.exploration.terms import add_overlaps
from connectionmind.graphs.schema import Stat
from connectionmind.graphs.snapshot import Snapshot, record_of
from connectionmind.support.arrays import arcsinh, f32, i64, log
from connectionmind.support.compiled import Array, compiled, inner

Feature = Callable[[UserProfile, Array], Array]
"""Takes graph numbers of items, and gives one number, or one row of numbers, for each."""
POPULARITY = i64(0)
RECEPTION = i64(4)
FACTORS = i64(9)
OVERLAP = i64(11)
DISTANCE = i64(17)
ACTIVITY = i64(19)
COLUMNS = i64(20)
"""Where each built-in feature's columns begin."""
COUNTS = Stat.LATEST.value + 1
USERS, MEAN_WEIGHT, DISLIKES = Stat.DEGREE.value, Stat.MEAN_WEIGHT.value, Stat.DISLIKES.value
PLACES_READ = 32
FAR_KM = 50.0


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
    "activity": BuiltIn(ACTIVITY, COLUMNS),
}


def built_in_features(profile: UserProfile, items: Array) -> Array:
    """[items, COLUMNS]"""
    graph, tables, _, history, vectors, slots, term_weights = profile
    return describe(
        graph.compiled, tables, history, vectors, slots, term_weights, graph.checked(items)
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
    features = np.empty((len(items), COLUMNS), f32)
    rows = rows_of(graph, tables, items)
    factors, leading = tables.factors, tables.leading
    for number in range(len(items)):
        stats = record_of(graph, record_of(graph, items[number]).stand_in).stats

        # Users, and recent and latest users, over the leading item's, so that a shorter log gives the same values.
        for column in range(COUNTS):
            features[number, POPULARITY + column] = log(stats[column] / leading[column] + f32(1e-3))
        features[number, POPULARITY + COUNTS] = log(stats[USERS] + f32(0.3))

        # How much its users take to it, when it was last and first used, and how often it is disliked.
        for column in range(DISLIKES - MEAN_WEIGHT):
            features[number, RECEPTION + column] = stats[MEAN_WEIGHT + column]
        features[number, FACTORS - 1] = stats[DISLIKES] / (stats[DISLIKES] + stats[USERS] + f32(3))

        # The length of the user's history, which says how far to trust it.
        features[number, ACTIVITY] = log(f32(len(history) + 1))

    # The ALS score, and the likeness to the user's latest items, scaled so that typical ones are near 1.
    for number in range(len(items)):
        features[number, FACTORS] = f32(20) * dot(factors, rows[number], vectors, i64(0))
        features[number, FACTORS + 1] = f32(2000) * dot(factors, rows[number], vectors, i64(1))
    for number in range(len(items)):
        features[number, FACTORS] = arcsinh(features[number, FACTORS])
        features[number, FACTORS + 1] = arcsinh(features[number, FACTORS + 1])

    # Of words, tags and other attributes with the whole history, and with its latest items.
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
    """Kilometres to the user's nearest place, and to their places typically: the harmonic mean."""
    own = np.empty((3, PLACES_READ), f32)
    count = 0
    for number in range(min(len(history), PLACES_READ)):
        for axis in range(3):
            own[axis, count] = places[history[number].target, axis]
        count += not np.isnan(own[0, count])
    for number in range(len(items)):
        nearest = typical = f32(FAR_KM)
        if count and not np.isnan(places[items[number], 0]):
            x, y, z = places[items[number], 0], places[items[number], 1], places[items[number], 2]
            nearness = f32(0)
            for place in range(count):
                km = np.sqrt(
                    (own[0, place] - x) ** 2 + (own[1, place] - y) ** 2 + (own[2, place] - z) ** 2
                ) + f32(0.1)
                nearest = min(nearest, km)
                nearness += f32(1) / (km + f32(0.2))
            typical = min(typical, f32(count) / nearness)
        features[number, DISTANCE] = log(nearest)
        features[number, DISTANCE + 1] = log(typical)
