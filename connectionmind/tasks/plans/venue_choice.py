"""Which venue of a category a user goes to next.

It is a conditional logit: a venue's utility is features · weights, and its chance is the softmax of
the utilities. The weights are fitted to the moves in the last part of the log.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Relation
from connectionmind.graphs.visits import HOUR, History, Visits
from connectionmind.support.arrays import strongest, sum_by_key
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.venue_use import HALF_LIFE, VenueUse, moments_of

PRIOR_WEIGHTS = {
    "is their own": 2.0,
    "their recent visits": 1.0,
    "their visits at such a moment": 0.5,
    "their moves to it from the last stop": 1.0,
    "kilometres": -0.7,
    "kilometres, if it is new to them": -0.7,
    "its newcomers, if it is new to them": 0.5,
    "its timeliness": 0.5,
}
"""Each feature's weight before fitting. All the features but the first are logarithms."""
PRIOR_STRENGTH = 5.0
LABELLED_SHARE = 0.25
"""The weights are fitted to the moves among this share of the visits, the latest."""
MOST_CASES = 2000
SHORTLIST_SIZE = 60
LONGEST_MOVE = 6 * HOUR
"""Two check-ins in a row are a move if they are at most this far apart."""


class Traveller:
    """One user's habits, as the features need them."""

    def __init__(self, history: History) -> None:
        self.venues = np.unique(history.items)
        is_timed = ~np.isnan(history.times)
        times = history.times[is_timed]
        self.latest = float(times.max(initial=-np.inf))

        # These four are [timed visits].
        self._items = history.items[is_timed]
        self._recency = 0.5 ** ((self.latest - times) / HALF_LIFE)
        self._moments = moments_of(times)
        ends_a_move = np.diff(times, prepend=-np.inf) <= LONGEST_MOVE
        self._came_from = np.where(ends_a_move, np.roll(self._items, 1), -1)

    def features(
        self, use: VenueUse, graph: Graph, venues: Array, last_stop: int, moment: int
    ) -> Array:
        """[venues, features] in the order of PRIOR_WEIGHTS. The venues must be distinct."""
        is_own = np.isin(venues, self.venues)
        is_new = ~is_own
        recent_visits = sum_by_key(venues, self._items, self._recency)
        visits_at_moment = sum_by_key(venues, self._items, self._moments == moment)
        moves_from_last_stop = sum_by_key(venues, self._items, self._came_from == last_stop)
        # The small constants keep the logarithms finite at zero.
        log_km = np.log(graph.kilometres(last_stop, venues) + 0.2)
        log_newcomers = np.log(use.newcomers(venues) + 0.3)
        columns = [
            is_own,
            np.log1p(recent_visits),
            np.log1p(visits_at_moment),
            np.log1p(moves_from_last_stop),
            log_km,
            log_km * is_new,
            log_newcomers * is_new,
            np.log(use.timeliness(venues, moment)),
        ]
        return np.stack(columns, axis=1)

    def shortlist(self, graph: Graph, venues: Array, near: int) -> Array:
        """The user's own among these venues, and then the nearest others."""
        is_own = np.isin(venues, self.venues)
        closeness = np.where(is_own, np.inf, -graph.kilometres(near, venues))
        return venues[strongest(closeness, SHORTLIST_SIZE)]


@dataclass(frozen=True)
class VenueChoice:
    use: VenueUse
    weights: Array

    @classmethod
    def fit(cls, visits: Visits, graph: Graph) -> VenueChoice:
        """The features come from the log before the labelled moves, so that no label leaks in."""
        cutoff = int(np.quantile(visits.times, 1 - LABELLED_SHARE))
        known = visits.before(cutoff)
        cases = _cases(visits, known, graph, cutoff) if len(known.times) else []
        prior = np.array(list(PRIOR_WEIGHTS.values()))
        weights = _fitted_weights(cases, prior) if cases else prior
        return cls(VenueUse(visits, graph), weights)

    def utilities(
        self, traveller: Traveller, graph: Graph, venues: Array, last_stop: int, moment: int
    ) -> Array:
        return traveller.features(self.use, graph, venues, last_stop, moment) @ self.weights


def _fitted_weights(cases: Sequence[Array], prior: Array) -> Array:
    """Minimises -Σ log P(the chosen venue) + PRIOR_STRENGTH · |weights - prior|² / 2."""
    # Every case is padded to the same number of venues, and padding has a logit of -∞.
    features = np.zeros((len(cases), SHORTLIST_SIZE + 1, len(prior)))  # [cases, venues, features]
    padding = np.full(features.shape[:2], -np.inf)  # [cases, venues]
    for number, case in enumerate(cases):
        features[number, : len(case)] = case
        padding[number, : len(case)] = 0
    chosen_features = features[:, 0].sum(axis=0)  # [features]

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        logits = features @ weights + padding  # [cases, venues]
        log_totals = logsumexp(logits, axis=1)  # [cases]
        chances = np.exp(logits - log_totals[:, None])  # [cases, venues]
        expected_features = np.einsum("cv,cvf->f", chances, features)  # [features]

        penalty_gradient = PRIOR_STRENGTH * (weights - prior)
        penalty = penalty_gradient @ (weights - prior) / 2
        loss = (log_totals - logits[:, 0]).sum() + penalty
        return loss, expected_features - chosen_features + penalty_gradient

    return minimize(loss_and_gradient, prior, jac=True, method="L-BFGS-B").x


def _cases(visits: Visits, known: Visits, graph: Graph, cutoff: int) -> list[Array]:
    """[venues, features] for each of some moves after the cutoff.

    The first venue is the chosen one, and the others are its rivals of the same category.
    """
    use = VenueUse(known, graph)
    is_located = graph.are_located(visits.items)
    moves = visits.followed(LONGEST_MOVE)
    is_labelled = visits.times[moves] >= cutoff
    both_are_located = is_located[moves] & is_located[moves + 1]
    moves = moves[is_labelled & both_are_located]

    cases = []
    for row in np.random.default_rng(0).permutation(moves)[:MOST_CASES].tolist():
        last_stop, chosen = visits.items[row : row + 2].tolist()
        moment = int(moments_of(visits.times[row + 1]))
        traveller = Traveller(visits.history_before(visits.users[row], cutoff))

        _, category = graph.neighbours(np.array([chosen]), Relation.IN_CATEGORY, 1)
        _, rivals = graph.neighbours(category, Relation.IN_CATEGORY)
        rivals = rivals[graph.are_located(rivals) & (rivals != chosen) & (rivals != last_stop)]
        venues = np.append(chosen, traveller.shortlist(graph, rivals, last_stop))
        cases.append(traveller.features(use, graph, venues, last_stop, moment))
    return cases
