"""Which venue of a category a user goes to next: a conditional logit, fitted to the moves of the log's last part."""

from __future__ import annotations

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

PRIOR = {
    "is their own": 2.0,
    "their recent visits": 1.0,
    "their visits at such a moment": 0.5,
    "their moves to it from the last stop": 1.0,
    "kilometres": -0.7,
    "kilometres, if it is new to them": -0.7,
    "its newcomers, if it is new to them": 0.5,
    "its timeliness": 0.5,
}
"""Each feature's weight, before a log has moved it. All but the first are logarithms."""
PRIOR_STRENGTH = 5.0
LABELLED_SHARE = 0.25
MOST_CASES = 2000
RIVALS = 60
OUTING = 6 * HOUR


class Traveller:
    """One user's habits, as the features need them."""

    def __init__(self, history: History) -> None:
        is_timed = ~np.isnan(history.times)
        self.venues = np.unique(history.items)
        self._items = history.items[is_timed]
        times = history.times[is_timed]
        self.latest = float(times.max(initial=-np.inf))
        self._recency = 0.5 ** ((self.latest - times) / HALF_LIFE)
        self._moments = moments_of(times)
        self._before = np.where(
            np.diff(times, prepend=-np.inf) <= OUTING, np.roll(self._items, 1), -1
        )

    def features(
        self, use: VenueUse, graph: Graph, venues: Array, last_stop: int, moment: int
    ) -> Array:
        """[distinct venues, PRIOR]"""
        is_own = np.isin(venues, self.venues)
        distance = np.log(graph.kilometres(last_stop, venues) + 0.2)
        columns = [
            is_own,
            np.log1p(sum_by_key(venues, self._items, self._recency)),
            np.log1p(sum_by_key(venues, self._items, self._moments == moment)),
            np.log1p(sum_by_key(venues, self._items, self._before == last_stop)),
            distance,
            distance * ~is_own,
            np.log(use.newcomers(venues) + 0.3) * ~is_own,
            np.log(use.timeliness(venues, moment)),
        ]
        return np.stack(columns, axis=1)

    def shortlist(self, graph: Graph, venues: Array, near: int) -> Array:
        """Their own of these venues, and the nearest others."""
        closeness = np.where(np.isin(venues, self.venues), np.inf, -graph.kilometres(near, venues))
        return venues[strongest(closeness, RIVALS)]


@dataclass(frozen=True)
class VenueChoice:
    use: VenueUse
    weights: Array

    @classmethod
    def fit(cls, visits: Visits, graph: Graph) -> VenueChoice:
        """Each move is described by the log before any of them."""
        cutoff = int(np.quantile(visits.times, 1 - LABELLED_SHARE))
        known = visits.before(cutoff)
        prior = np.array(list(PRIOR.values()))
        cases = _cases(visits, known, graph, cutoff) if len(known.times) else []
        if not cases:
            return cls(VenueUse(visits, graph), prior)

        features = np.zeros((len(cases), RIVALS + 1, len(PRIOR)))
        absent = np.full(features.shape[:2], -np.inf)
        for number, case in enumerate(cases):
            features[number, : len(case)] = case
            absent[number, : len(case)] = 0

        def loss(weights: Array) -> tuple[float, Array]:
            """-Σ log softmax(features · weights)[the chosen venue], with a pull to the prior; and its gradient."""
            logits = features @ weights + absent
            totals = logsumexp(logits, axis=1)
            expected = np.einsum("cv,cvf->f", np.exp(logits - totals[:, None]), features)
            pull = PRIOR_STRENGTH * (weights - prior)
            value = (totals - logits[:, 0]).sum() + pull @ (weights - prior) / 2
            return value, expected - features[:, 0].sum(axis=0) + pull

        return cls(VenueUse(visits, graph), minimize(loss, prior, jac=True, method="L-BFGS-B").x)

    def utilities(
        self, traveller: Traveller, graph: Graph, venues: Array, last_stop: int, moment: int
    ) -> Array:
        return traveller.features(self.use, graph, venues, last_stop, moment) @ self.weights


def _cases(visits: Visits, known: Visits, graph: Graph, cutoff: int) -> list[Array]:
    """For some later moves, the features of the chosen venue and then of its rivals in its category."""
    use = VenueUse(known, graph)
    is_located = ~np.isnan(graph.places[:, 0])
    rows = visits.followed(OUTING)
    rows = rows[
        (visits.times[rows] >= cutoff)
        & is_located[visits.items[rows]]
        & is_located[visits.items[rows + 1]]
    ]
    cases = []
    for row in np.random.default_rng(0).permutation(rows)[:MOST_CASES].tolist():
        last_stop, chosen = visits.items[row : row + 2].tolist()
        own = known.rows_of(visits.users[row])
        traveller = Traveller(History(known.items[own], known.times[own].astype(float)))
        category = graph.neighbours(np.array([chosen]), Relation.IN_CATEGORY, 1)[1]
        others = graph.neighbours(category, Relation.IN_CATEGORY)[1]
        others = others[is_located[others] & (others != chosen) & (others != last_stop)]
        venues = np.append(chosen, traveller.shortlist(graph, others, last_stop))
        cases.append(
            traveller.features(
                use, graph, venues, last_stop, int(moments_of(visits.times[row + 1]))
            )
        )
    return cases
