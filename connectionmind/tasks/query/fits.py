"""How well an item fits a query. A list is ordered by that first, and by score within a level."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from connectionmind.support.compiled import Array

GAP_BETWEEN_LEVELS = 1e-3


class Fit(IntEnum):
    """From KNOWN up, an item is a match. Below that it is a suggestion."""

    NONE = 0
    NEAR = 1
    """Its vector is close to the query's, or a walk from the few matches led to it."""
    LIKE_CHOSEN = 2
    """It is like what this user chose for the query, as suits a word such as "favourites"."""
    KNOWN = 3
    """A match that the user has already."""
    TEXT = 4
    """A match that is new to the user: by its labels or its words, or as a choice for the query."""
    FAVOURITE = 5
    """One of the few matches that the user goes to most."""
    NAME = 6
    """The query names it."""


class QueryMatches(NamedTuple):
    items: Array
    fits: Array


def scores_by_level(
    ranker_scores: Array, fits: Array, features: Mapping[str, Array], is_titled: Array
) -> Array:
    """Scores that put the levels of fit in order. Every array is [items]."""
    # Whoever types a name mostly means the best-known thing of that name, or their own: the
    # stadium, and not its shop. The ranker has learned to pass over what the user already has,
    # so it cannot order these.
    familiarity = features["users"] + features["user_item"] + features["walk_rank"] + is_titled
    is_named_or_own = np.isin(fits, [Fit.KNOWN, Fit.FAVOURITE, Fit.NAME])
    scores = np.where(is_named_or_own, familiarity, ranker_scores)
    # What has nothing to do with the query comes in the order of the user's plain list.
    scores = np.where(fits == Fit.NONE, np.log(features["walk_rank"] + 1e-3), scores)

    # Each level is raised just above the one below it, so that the scores fall down the list.
    levels = np.where(fits == Fit.LIKE_CHOSEN, Fit.NEAR, fits)
    for level in np.unique(levels)[1:]:
        is_above = levels >= level
        overlap = scores[~is_above].max() - scores[is_above].min()
        scores = scores + is_above * max(overlap + GAP_BETWEEN_LEVELS, 0)
    return scores
