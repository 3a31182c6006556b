"""What the log says of each venue: if it takes strangers, at which hours, and if it is in use."""

import numpy as np
import polars as pl

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Relation
from connectionmind.graphs.visits import DAY, HOUR, Visits, at_weekend
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.days import DAY_STARTS, PART_STARTS, PARTS_OF_DAY

MOMENT_COUNT = 2 * len(PARTS_OF_DAY)
"""A moment is a part of the day. Those of a working day come first, and then the weekend's."""
SETTLING_SHARE = 1 / 3
"""This share of each user's visits, the earliest, is not searched for first visits.

Their first check-in at a venue says little then, as it may be at their office of ten years.
"""
BORROWED_VISITS = 8
"""A venue's shares are smoothed as if it had this many more visits, spread like its category's."""
HALF_LIFE = 45 * DAY
LEAST_WELCOME = 0.5
"""A venue takes strangers if its share of first visits is at least this times the whole log's."""
LEAST_TIMELINESS = 0.25
"""It is open at a moment if its share of visits then is at least this times the whole log's."""
LEAST_CHANCE_OF_SILENCE = 0.02
"""It is no longer in use if the time since its last visit is less likely than this."""
EVENT_LENGTH = 3 * DAY
EVENT_SHARE = 0.75
EVENT_VISITORS = 5
"""An event has this many visitors or more, and EVENT_SHARE of its visits within EVENT_LENGTH."""
SHORTEST_LOG_WITH_EVENTS = 5 * EVENT_LENGTH
"""In a shorter log an ordinary venue can look like an event."""


def moments_of(times: Array | float) -> Array:
    shifted = np.asarray(times) - DAY_STARTS
    hours = shifted % DAY / HOUR + DAY_STARTS / HOUR  # from 4 to 28
    parts = np.searchsorted(PART_STARTS, hours, "right") - 1
    return parts + len(PARTS_OF_DAY) * at_weekend(shifted)


class VenueUse:
    """The figures of the stored venues, by node number.

    A venue that was posted since has a higher number. It is clipped to the last place of each
    array, which has no visits and no category.
    """

    def __init__(self, visits: Visits, graph: Graph) -> None:
        size = graph.nodes.visitor + 1
        items = visits.items
        times = visits.times
        self.end = float(times.max())
        categories = _category_numbers(graph, size)

        is_first = _are_first_visits(visits, size)
        is_settled = _are_settled(visits)
        of_venue, of_category = _relative_shares(items, categories, is_first, is_settled)
        # A few first visits do not make one office a place to send strangers to.
        self._welcome = np.minimum(of_venue, of_category)  # [nodes]
        recency = 0.5 ** ((self.end - times) / HALF_LIFE)
        self._newcomers = np.bincount(items, (is_first & is_settled) * recency, size)  # [nodes]

        moments = moments_of(times)
        every_visit = np.ones(len(items), bool)
        by_moment = []
        for moment in range(MOMENT_COUNT):
            of_venue, _ = _relative_shares(items, categories, moments == moment, every_visit)
            by_moment.append(of_venue)
        self._timeliness = np.stack(by_moment, axis=1)  # [nodes, moments]

        self._visit_counts = np.bincount(items, minlength=size)
        self._first_times = np.full(size, self.end)
        self._last_times = np.full(size, -np.inf)
        np.minimum.at(self._first_times, items, times)
        np.maximum.at(self._last_times, items, times)
        self._event_times = _event_times(visits, size)

    def newcomers(self, venues: Array) -> Array:
        """The number of their first-time visitors, in which the earlier ones count less."""
        return self._newcomers.take(venues, mode="clip")

    def timeliness(self, venues: Array, moment: int) -> Array:
        """The share of their visits that fall at such a moment, relative to that of all visits."""
        return self._timeliness[:, moment].take(venues, mode="clip")

    def take_strangers(self, venues: Array) -> Array:
        return self._welcome.take(venues, mode="clip") >= LEAST_WELCOME

    def are_open(self, venues: Array, moment: int) -> Array:
        return self.timeliness(venues, moment) >= LEAST_TIMELINESS

    def are_in_use(self, venues: Array, now: float) -> Array:
        counts = self._visit_counts.take(venues, mode="clip")
        first = self._first_times.take(venues, mode="clip")
        last = self._last_times.take(venues, mode="clip")
        is_visited = counts > 0
        span = np.where(is_visited, last - first, 0) + DAY
        silence = np.where(is_visited, np.maximum(min(now, self.end) - last, 0), 0)
        # At a steady rate, n visits over a span s are followed by a silence t with the chance
        # (s / (s + t))ⁿ⁻¹.
        chance = (span / (span + silence)) ** np.maximum(counts - 1, 0)
        return chance >= LEAST_CHANCE_OF_SILENCE

    def are_events_of_other_days(self, venues: Array, time: float) -> Array:
        """A parade on the log's last day has not fallen silent, but is over a week later."""
        event_times = self._event_times.take(venues, mode="clip")
        return np.abs(time - event_times) > EVENT_LENGTH / 2


def _event_times(visits: Visits, size: int) -> Array:
    """[nodes] the median time of each event's visits, and NaN for every other venue."""
    event_times = np.full(size, np.nan)
    if np.ptp(visits.times) < SHORTEST_LOG_WITH_EVENTS:
        return event_times

    time = pl.col("time")
    is_near_median = (time - time.median()).abs() <= EVENT_LENGTH / 2
    log = pl.DataFrame({"user": visits.users, "item": visits.items, "time": visits.times})
    venues = log.group_by("item").agg(
        median=time.median(), share=is_near_median.mean(), visitors=pl.col("user").n_unique()
    )
    events = venues.filter(pl.col("share") >= EVENT_SHARE, pl.col("visitors") >= EVENT_VISITORS)
    event_times[events["item"].to_numpy()] = events["median"].to_numpy()
    return event_times


def _category_numbers(graph: Graph, size: int) -> Array:
    """[nodes] each one's category, or the last place if it has no stored one."""
    no_category = size - 1
    venues, their_categories = graph.neighbours(np.arange(size), Relation.IN_CATEGORY, 1)
    categories = np.full(size, no_category)
    categories[venues] = np.minimum(their_categories, no_category)
    return categories


def _are_first_visits(visits: Visits, size: int) -> Array:
    """[visits] whether it is its user's first to its venue."""
    pairs = visits.users.astype(np.int64) * size + visits.items
    _, first_rows = np.unique(pairs, return_index=True)
    is_first = np.zeros(len(pairs), bool)
    is_first[first_rows] = True
    return is_first


def _are_settled(visits: Visits) -> Array:
    """[visits] whether it comes after the SETTLING_SHARE of its user's visits."""
    user_starts = np.searchsorted(visits.users, visits.users, "left")
    user_ends = np.searchsorted(visits.users, visits.users, "right")
    earlier_visits = np.arange(len(visits.users)) - user_starts
    return earlier_visits >= SETTLING_SHARE * (user_ends - user_starts)


def _relative_shares(
    items: Array, categories: Array, is_hit: Array, is_counted: Array
) -> tuple[Array, Array]:
    """[nodes] the share of hits among the counted visits of each venue, and of its category.

    Both are divided by the whole log's share. A venue's share is smoothed towards its category's,
    and that towards the log's:

        share = (hits + BORROWED_VISITS · wider share) / (visits + BORROWED_VISITS)
    """
    size = len(categories)
    overall = (is_hit[is_counted].sum() + 1) / (is_counted.sum() + 2)
    venue_hits = np.bincount(items, is_hit & is_counted, size)
    venue_visits = np.bincount(items, is_counted, size)
    category_hits = np.bincount(categories, venue_hits, size)
    category_visits = np.bincount(categories, venue_visits, size)

    by_category = (category_hits + BORROWED_VISITS * overall) / (category_visits + BORROWED_VISITS)
    of_category = by_category[categories]
    of_venue = (venue_hits + BORROWED_VISITS * of_category) / (venue_visits + BORROWED_VISITS)
    return of_venue / overall, of_category / overall
