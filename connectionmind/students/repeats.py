"""The chance that a user's next choice is an item that they already have.

It is a logistic regression, fitted to the moments in the log at which someone made another choice.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from connectionmind.graphs.visits import VISITS_REMEMBERED, Visits
from connectionmind.support.arrays import relabel
from connectionmind.support.compiled import Array

MOMENTS_SAMPLED = 4000
FEWEST_REPEATS = 20
"""With fewer pairs of a user and an item that they came back to, there is nothing to learn."""
MOST_CHANCE = 0.98
"""Of all a user's own items together, so that a new item always has some chance."""
LATEST_ITEMS = 100
"""Only so many of a user's items are given a chance."""
VISIT_FADE = 0.9
"""A visit counts for this share of the one after it."""


class Owned(NamedTuple):
    """The items that a user has, latest first."""

    items: Array
    chances: Array
    """Of each being the user's next choice."""


@dataclass(frozen=True)
class Repeats:
    returning_users: Array
    """By graph number: how many of an item's users came back to it."""
    users: Array
    """By graph number: how many users an item has."""
    weights: Array | None = None
    """The regression's coefficients and then its intercept; None if the log has too few repeats."""

    @classmethod
    def fit(cls, visits: Visits, nodes: int) -> Repeats:
        pair_keys = visits.users.astype(np.int64) * nodes + visits.items
        pairs, visit_counts = np.unique(pair_keys, return_counts=True)
        items = pairs % nodes
        is_repeated = visit_counts > 1
        returning_users = np.bincount(items, is_repeated, minlength=nodes)
        users = np.bincount(items, minlength=nodes)

        unfitted = cls(returning_users, users)
        if is_repeated.sum() < FEWEST_REPEATS:
            return unfitted
        features, is_next = unfitted._training_rows(visits)
        if is_next.all() or not is_next.any():
            return unfitted

        from sklearn.linear_model import LogisticRegression

        regression = LogisticRegression(solver="newton-cholesky").fit(features, is_next)
        return cls(returning_users, users, np.append(regression.coef_[0], regression.intercept_))

    def owned(self, history: Array, as_trained: Array) -> Owned:
        """`history` is oldest first, and `as_trained` is the part of it that the counts hold."""
        items, features = self._describe(history, as_trained)
        if self.weights is None:
            return Owned(items, np.zeros(len(items)))
        logits = features @ self.weights[:-1] + self.weights[-1]
        chances = 1 / (1 + np.exp(-logits))
        return Owned(items, chances * MOST_CHANCE / max(chances.sum(), MOST_CHANCE))

    def _training_rows(self, visits: Visits) -> tuple[Array, Array]:
        """For each item that a user had at a sampled moment: its features, and if it came next."""
        later_visits = np.flatnonzero(np.diff(visits.users) == 0) + 1  # all but a user's first
        features = []
        labels = []
        for row in np.random.default_rng(0).permutation(later_visits)[:MOMENTS_SAMPLED]:
            own_rows = visits.rows_of(visits.users.item(row))
            first_row = max(own_rows.start, row - VISITS_REMEMBERED)
            items, described = self._describe(visits.items[first_row:row], visits.items[own_rows])
            features.append(described)
            labels.append(items == visits.items[row])
        return np.concatenate(features), np.concatenate(labels)

    def _describe(self, history: Array, counted: Array) -> tuple[Array, Array]:
        """The history's distinct items, latest first, and their features: [items, 8]."""
        items, places = relabel(history[::-1].astype(np.int32))
        visits = np.bincount(places)
        steps_back = np.unique(places, return_index=True)[1]  # to each item's latest visit
        faded_visits = np.bincount(places, VISIT_FADE ** np.arange(len(places)))

        repeat_count = len(history) - len(items)
        users_repeat_rate = (repeat_count + 1) / (len(history) + 2)
        of_user = np.full((len(items), 2), np.log([users_repeat_rate, len(history) + 1]))

        columns = [
            np.log(visits),
            visits > 1,
            np.log1p(steps_back),
            steps_back == 0,
            np.log1p(faded_visits),
            np.log(self._return_rates(items, counted)),
            of_user,
        ]
        return items[:LATEST_ITEMS], np.column_stack(columns)[:LATEST_ITEMS]

    def _return_rates(self, items: Array, counted: Array) -> Array:
        """[items] the share of each one's other users who came back, smoothed towards the usual.

        `counted` are this user's visits. They are taken out, since they would give the label away.
        """
        _, places = relabel(np.concatenate([items, counted]))
        places_of_counted = places[len(items) :]
        own_visits = np.bincount(places_of_counted, minlength=len(items))[: len(items)]

        # An item that was posted since has no counts.
        rows = items.clip(max=len(self.users) - 1)
        is_known = items == rows
        others = np.where(is_known, self.users[rows], 0) - (own_visits > 0)
        returning_others = np.where(is_known, self.returning_users[rows], 0) - (own_visits > 1)

        return (returning_others + 2 * self._usual_rate + 1e-3) / (others + 2)

    @cached_property
    def _usual_rate(self) -> float:
        return self.returning_users.sum() / max(self.users.sum(), 1)
