"""Features of a single item for a user. They are computed only for the items that a walk has reached."""

from collections.abc import Callable

import numpy as np

from connectionmind.compiled import Array
from connectionmind.exploration.taste import Taste
from connectionmind.exploration.terms import FAMILIES
from connectionmind.graphs.schema import Stat

Feature = Callable[[Taste, Array], Array]
"""Takes graph numbers of items, and gives one number, or one row of numbers, for each."""
PLACES_READ, FAR_KM = 32, 50.0


def popularity(taste: Taste, items: Array) -> Array:
    """Users, and recent and latest users, over the leading item's, so that a shorter log gives the same values."""
    graph, counts = taste.graph, taste.stats(items)[:, : Stat.LATEST + 1]
    leading = graph.stats[graph.popular[:10], : Stat.LATEST + 1].max(axis=0, initial=1)
    return np.log(np.column_stack([counts / leading + 1e-3, counts[:, Stat.DEGREE] + 0.3]))


def reception(taste: Taste, items: Array) -> Array:
    """How much its users take to it, when it was first and last used, and how often it is disliked."""
    stats = taste.stats(items)
    stats[:, Stat.DISLIKES] /= stats[:, Stat.DISLIKES] + stats[:, Stat.DEGREE] + 3
    return stats[:, Stat.MEAN_WEIGHT : Stat.DISLIKES + 1]


def factors(taste: Taste, items: Array) -> Array:
    """The ALS score, and the likeness to the user's latest items."""
    scores = taste.factors.of(taste.rows(items)) @ taste.vectors
    return np.arcsinh(scores * np.array([20, 2000], np.float32))  # scaled so that typical scores are near 1


def overlap(taste: Taste, items: Array) -> Array:
    """Of words, tags and other attributes with the whole history, and with its latest items."""
    return taste.terms.overlaps(taste.profiles, taste.rows(items)).reshape(len(items), 2 * len(FAMILIES))


def distance(taste: Taste, items: Array) -> Array:
    """Kilometres to the user's nearest place, and to their places typically."""
    own = taste.graph.places[taste.history.target[:PLACES_READ]]
    own = own[~np.isnan(own[:, 0])]
    if not len(own):
        return np.full((len(items), 2), np.log(FAR_KM), np.float32)
    # From one of the user's places, so that float32 keeps its precision for metres.
    theirs, own = taste.graph.places.take(items, axis=0) - own[0], own - own[0]
    squared = (own**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * own @ theirs.T
    km = np.sqrt(np.abs(squared)) + 0.1
    return np.log(np.fmin(np.column_stack([km.min(axis=0), 1 / (1 / (km + 0.2)).mean(axis=0)]), FAR_KM))


def activity(taste: Taste, items: Array) -> Array:
    """The length of the user's history, which says how far to trust it."""
    return np.full(len(items), np.log1p(len(taste.history.target)), np.float32)


FEATURES: dict[str, Feature] = {
    feature.__name__: feature for feature in (popularity, reception, factors, overlap, distance, activity)
}
