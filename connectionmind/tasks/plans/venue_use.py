"""What the log says of each venue: whether it takes first-time visitors, at which hours, and if it is in use."""

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Relation
from connectionmind.graphs.visits import DAY, HOUR, Visits, weekday
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.days import DAY_STARTS, PARTS_OF_DAY

MOMENTS = 2 * len(PARTS_OF_DAY)
"""Each part of a working day, and then of a day of the weekend."""
SETTLING_SHARE = 1 / 3
"""Of a user's visits. Until then a venue's first visit in the log says little: it may be their office of ten years."""
BORROWED_VISITS = 8
"""A venue's shares are taken as if it had so many more visits, spread as its category's are."""
HALF_LIFE = 45 * DAY
LEAST_WELCOME = 0.5
LEAST_TIMELINESS = 0.25
"""Each is relative to all the log's visits."""
LEAST_CHANCE_OF_SILENCE = 0.02


def moments_of(times: Array | float) -> Array:
    hours = (np.asarray(times) - DAY_STARTS) % DAY / HOUR + DAY_STARTS / HOUR
    parts = np.searchsorted(list(PARTS_OF_DAY.values()), hours, "right") - 1
    return parts + len(PARTS_OF_DAY) * (weekday(np.asarray(times) - DAY_STARTS) >= 5)


class VenueUse:
    """Of the stored venues. One that was posted since is judged as having no visits and no category."""

    def __init__(self, visits: Visits, graph: Graph) -> None:
        size = graph.nodes.visitor + 1
        items, times = visits.items, visits.times
        self.end = float(times.max())
        venues, labels = graph.neighbours(np.arange(size), Relation.IN_CATEGORY, 1)
        categories = np.full(size, size - 1)
        categories[venues] = np.minimum(labels, size - 1)

        def shares(of_visits: Array, among: Array) -> Array:
            """[venues] how often something is so of its visits, relative to how often it is of all."""
            overall = (of_visits[among].sum() + 1) / (among.sum() + 2)
            hits, totals = (np.bincount(items, each, size) for each in (of_visits & among, among))
            hits_by_category, totals_by_category = (
                np.bincount(categories, each, size) for each in (hits, totals)
            )
            of_category = (hits_by_category + BORROWED_VISITS * overall) / (
                totals_by_category + BORROWED_VISITS
            )
            of_venue = (hits + BORROWED_VISITS * of_category[categories]) / (
                totals + BORROWED_VISITS
            )
            return np.stack([of_venue, of_category[categories]]) / overall

        is_first = np.zeros(len(items), bool)
        is_first[np.unique(visits.users.astype(np.int64) * size + items, return_index=True)[1]] = (
            True
        )
        firsts, ends = (
            np.searchsorted(visits.users, visits.users, side) for side in ("left", "right")
        )
        is_settled = np.arange(len(items)) - firsts >= SETTLING_SHARE * (ends - firsts)
        # A few first visits do not make one office a place to send strangers to.
        self._welcome = shares(is_first, is_settled).min(axis=0)
        self._newcomers = np.bincount(
            items, is_first * is_settled * 0.5 ** ((self.end - times) / HALF_LIFE), size
        )

        moments = moments_of(times)
        self._timeliness = np.stack(
            [shares(moments == each, moments >= 0)[0] for each in range(MOMENTS)], axis=1
        )

        self._visits = np.bincount(items, minlength=size)
        self._first = np.full(size, self.end)
        self._last = np.full(size, -np.inf)
        np.minimum.at(self._first, items, times)
        np.maximum.at(self._last, items, times)

    def newcomers(self, venues: Array) -> Array:
        """Their first-time visitors, the earlier ones counting less."""
        return self._newcomers.take(venues, mode="clip")

    def timeliness(self, venues: Array, moment: int) -> Array:
        """The share of their visits that fall at such a moment, relative to that of all visits."""
        return self._timeliness[:, moment].take(venues, mode="clip")

    def take_strangers(self, venues: Array) -> Array:
        return self._welcome.take(venues, mode="clip") >= LEAST_WELCOME

    def are_open(self, venues: Array, moment: int) -> Array:
        return self.timeliness(venues, moment) >= LEAST_TIMELINESS

    def are_in_use(self, venues: Array, now: float) -> Array:
        """At a steady rate, n visits over a span s are followed by a silence t with the chance (s / (s + t))ⁿ⁻¹."""
        visits, first, last = (
            each.take(venues, mode="clip") for each in (self._visits, self._first, self._last)
        )
        is_visited = visits > 0
        span = np.where(is_visited, last - first, 0) + DAY
        silence = np.where(is_visited, np.maximum(min(now, self.end) - last, 0), 0)
        return (span / (span + silence)) ** np.maximum(visits - 1, 0) >= LEAST_CHANCE_OF_SILENCE
