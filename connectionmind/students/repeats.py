"""The chance that a user's next choice is an item that they have: a logistic regression on the log's repeats."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from connectionmind.graphs.visits import VISITS_REMEMBERED, Visits
from connectionmind.support.arrays import relabel
from connectionmind.support.compiled import Array

MOMENTS, FEWEST_REPEATS, MOST_CHANCE, LATEST_ITEMS = 4000, 20, 0.98, 100


class Owned(NamedTuple):
    items: Array
    chances: Array
    """Of each being the user's next choice."""


@dataclass(frozen=True)
class Repeats:
    again: Array
    """By graph number: how many of an item's users came back to it."""
    users: Array
    weights: Array | None = None
    """None where the log has too few repeats to learn from."""

    @classmethod
    def fit(cls, visits: Visits, nodes: int) -> Repeats:
        pairs, counts = np.unique(
            visits.users.astype(np.int64) * nodes + visits.items, return_counts=True
        )
        counted = cls(*(np.bincount(pairs % nodes, each, nodes) for each in (counts > 1, None)))
        followers = np.flatnonzero(np.diff(visits.users) == 0) + 1
        features, labels = [], []
        for row in np.random.default_rng(0).permutation(followers)[
            : MOMENTS * ((counts > 1).sum() >= FEWEST_REPEATS)
        ]:
            own = visits.rows_of(visits.users.item(row))
            items, described = counted._describe(
                visits.items[max(own.start, row - VISITS_REMEMBERED) : row], visits.items[own]
            )
            features.append(described)
            labels.append(items == visits.items[row])
        if not labels or not 0 < (is_next := np.concatenate(labels)).sum() < len(is_next):
            return counted
        from sklearn.linear_model import LogisticRegression

        regression = LogisticRegression(solver="newton-cholesky").fit(
            np.concatenate(features), is_next
        )
        return cls(
            counted.again, counted.users, np.append(regression.coef_[0], regression.intercept_)
        )

    def owned(self, history: Array, as_trained: Array) -> Owned:
        """`history` is oldest first, and `as_trained` is the part of it that the counts hold."""
        items, features = self._describe(history, as_trained)
        if self.weights is None:
            return Owned(items, np.zeros(len(items)))
        chances = 1 / (1 + np.exp(-(features @ self.weights[:-1] + self.weights[-1])))
        return Owned(items, chances * MOST_CHANCE / max(chances.sum(), MOST_CHANCE))

    def _describe(self, history: Array, counted: Array) -> tuple[Array, Array]:
        """The user's own rows are taken out of each item's rate, where they would give the label away."""
        items, places = relabel(history[::-1].astype(np.int32))
        visits, steps_back = np.bincount(places), np.unique(places, return_index=True)[1]
        lately = np.bincount(places, 0.9 ** np.arange(len(places)))
        own = np.bincount(
            relabel(np.concatenate([items, counted]))[1][len(items) :], minlength=len(items)
        )[: len(items)]
        known = items.clip(max=len(self.users) - 1)
        is_known, usual = items == known, self.again.sum() / max(self.users.sum(), 1)
        again, users = (
            self.again[known] * is_known - (own > 1),
            self.users[known] * is_known - (own > 0),
        )
        rate, own_rate = (
            (again + 2 * usual + 1e-3) / (users + 2),
            (len(history) - len(items) + 1) / (len(history) + 2),
        )
        of_user = np.full((len(items), 2), np.log([own_rate, len(history) + 1]))
        columns = (
            np.log(visits),
            visits > 1,
            np.log1p(steps_back),
            steps_back == 0,
            np.log1p(lately),
            np.log(rate),
        )
        return items[:LATEST_ITEMS], np.column_stack([*columns, of_user])[:LATEST_ITEMS]
