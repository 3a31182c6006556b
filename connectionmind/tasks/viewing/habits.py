"""The graph's candidates for a viewed item, and the counts that describe any candidate to the ranker."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import BY_WITNESSES
from connectionmind.graphs.schema import Kind, Relation, Stat, fan_out
from connectionmind.graphs.visits import History, Visits, hour_of_day, weekday
from connectionmind.support.arrays import relabel, strongest, sum_by_key
from connectionmind.support.compiled import Array
from connectionmind.tasks.lists import feature_matrix
from connectionmind.tasks.viewing.catalogue import Catalogue

R = Relation
OWN_ITEMS = 80
FROM_TRIGGER = fan_out(
    {Kind.ITEM: {R.NEXT: 32, R.PREVIOUS: 16, R.CO_ITEM: 24, R.NEARBY: 10, R.SEMANTIC: 10}}
)
PLAIN_FEATURES = (
    "visits", "recent_visits", "latest_visits", "last_visit", "visits_at_hour", "visits_on_such_days", "arrivals",
    "category_visits", "history_length", "idle", "users", "recent_users", "last_use", "all_visits", "all_arrivals",
    "item_at_hour", "category_at_hour", "has_time",
)  # fmt: skip
TRIGGER_FEATURES = (
    "own_onward", "own_recent_onward", "own_onward_at_hour", "own_backward", "own_same_outing", "own_from_category",
    "own_from_nearby", "onward", "backward", "next_users", "co_item", "km", "closeness", "same_leaf",
    "same_top", "category_onward", "trigger_visits", "trigger_own_onward", "trigger_onward", "trigger_users",
)  # fmt: skip
FEATURES = PLAIN_FEATURES + TRIGGER_FEATURES
RECENT, LATEST = 0.25, 0.05
"""Shares of the log's span over which a visit's pull falls to 1/e."""


def graph_candidates(graph: Graph, history: History, trigger: int, discreet: bool = False) -> Array:
    """What one hop from the user, or from the trigger, reaches."""
    own, places = relabel(history.items)
    favourites = own[
        strongest(np.bincount(places, np.linspace(0.3, 1, len(places)), len(own)), OWN_ITEMS)
    ]
    return np.concatenate([favourites, _linked(graph, trigger, discreet).target])


def _linked(graph: Graph, trigger: int, discreet: bool) -> Edges:
    """If `discreet`, only by facts of the catalogue, and not by what the trigger's visitors did."""
    edges = graph.stored_edges(np.array([trigger]), FROM_TRIGGER)
    return edges.take(~np.isin(edges.relation, BY_WITNESSES)) if discreet else edges


class Habits:
    """Everyone's transitions and hours, by slot. `within` is the longest gap between two visits of one outing."""

    def __init__(self, visits: Visits, catalogue: Catalogue, within: float) -> None:
        self.catalogue, self.within = catalogue, within
        slots, rows, size = catalogue.slots(visits.items), visits.followed(within), len(catalogue)
        self._now, self._span = visits.times.max(), max(np.ptp(visits.times), 1)

        def counts(first: Array, second: Array, height: int, width: int) -> csr_matrix:
            return csr_matrix((np.ones(len(first), np.float32), (first, second)), (height, width))

        self._onward = counts(slots[rows], slots[rows + 1], size, size)
        self._backward = self._onward.T.tocsr()
        leaves, categories = catalogue.leaf[slots], catalogue.leaf.max() + 1
        self._category_onward = counts(leaves[rows], leaves[rows + 1], categories, categories)
        self._category_arrivals = np.bincount(leaves[rows + 1], minlength=categories)
        self._visit_counts, self._arrivals = (
            np.bincount(each, minlength=size) for each in (slots, slots[rows + 1])
        )
        hours = hour_of_day(visits.times).astype(int)
        near_hour = _near_hour(np.arange(24)[:, None], np.arange(24))
        self._item_hours = counts(slots, hours, size, 24) @ near_hour
        self._category_hours = counts(leaves, hours, categories, 24) @ near_hour

    def describe(
        self,
        graph: Graph,
        history: History,
        trigger: int,
        time: float,
        items: Array,
        discreet: bool = False,
    ) -> Array:
        """[items, FEATURES] for distinct items. `time` may be NaN."""
        values = self._own(graph, history, trigger, time, items) | self._shared(
            graph, trigger, time, items, discreet
        )
        return np.log1p(4 * feature_matrix(values, FEATURES, len(items)))

    def _own(
        self, graph: Graph, history: History, trigger: int, time: float, items: Array
    ) -> dict[str, Array | float]:
        visited, times = history
        places = relabel(np.concatenate([items, visited]))[1][len(items) :]

        def total(weights: Array) -> Array:
            return np.bincount(places, weights, len(items))[: len(items)]

        # Ages run from the user's last visit, and skip the wait for their first posted one, so that a model that
        # has aged sees what it was trained on.
        is_posted = times > self._now
        closed_up = (
            times - is_posted * (times[is_posted].min() - self._now) if is_posted.any() else times
        )
        last = np.fmax.reduce(closed_up, initial=self._now - self._span)
        age = np.nan_to_num((last - closed_up) / self._span, nan=0.5)
        recent, at_hour = (
            np.exp(-age / RECENT),
            np.nan_to_num(_near_hour(hour_of_day(times), hour_of_day(time))),
        )
        same_days = ((weekday(times) >= 5) == (weekday(time) >= 5)) & ~np.isnan(times + time)
        before = np.roll(visited, 1)
        arrived = (np.diff(times, prepend=np.nan) <= self.within) & (before != visited)
        onward, is_trigger = arrived & (before == trigger), visited == trigger
        trigger_times = np.concatenate([[-np.inf], times[is_trigger & ~np.isnan(times)], [np.inf]])
        after = np.searchsorted(trigger_times, np.nan_to_num(times))
        same_outing = (
            np.minimum(trigger_times[after] - times, times - trigger_times[after - 1])
            <= self.within
        )
        leaf, slots = self.catalogue.leaf, self.catalogue.slots
        leaves, last_visit = leaf[slots(visited)], np.zeros(len(items) + len(visited))
        last_visit[places] = np.exp(-age / RECENT)
        return {
            "visits": total(np.ones(len(visited))),
            "recent_visits": total(recent),
            "latest_visits": total(np.exp(-age / LATEST)),
            "last_visit": last_visit[: len(items)],
            "visits_at_hour": total(at_hour * np.sqrt(recent)),
            "visits_on_such_days": total(same_days * np.sqrt(recent)),
            "arrivals": total(arrived * recent),
            "category_visits": np.bincount(leaves, recent, len(self._category_arrivals))[
                leaf[slots(items)]
            ],
            "history_length": recent.sum(),
            "idle": 10 * max(self._now - last, 0) / self._span,
            "own_onward": total(onward),
            "own_recent_onward": total(onward * recent),
            "own_onward_at_hour": total(onward * at_hour),
            "own_backward": total(np.roll(arrived & is_trigger, -1)),
            "own_same_outing": total(same_outing * recent),
            "own_from_category": total(
                arrived * (np.roll(leaves, 1) == leaf[slots(np.array(trigger))]) * recent
            ),
            "own_from_nearby": total(
                arrived * np.nan_to_num(np.exp(-2 * graph.kilometres(trigger, before))) * recent
            ),
            "trigger_visits": recent[is_trigger].sum(),
            "trigger_own_onward": onward.sum(),
        }

    def _shared(
        self, graph: Graph, trigger: int, time: float, items: Array, discreet: bool
    ) -> dict[str, Array | float]:
        catalogue, stats = self.catalogue, graph.stats(items)
        slots, slot = catalogue.slots(items), int(catalogue.slots(np.array(trigger)))
        leaves, km = catalogue.leaf[slots], graph.kilometres(trigger, items)
        edges = _linked(graph, trigger, discreet)
        linked = {
            "next_users": sum_by_key(
                items, edges.target, edges.weight * np.isin(edges.relation, [R.NEXT, R.PREVIOUS])
            ),
            "co_item": sum_by_key(
                items, edges.target, edges.strength * (edges.relation == R.CO_ITEM)
            ),
        }
        has_time, hour = not np.isnan(time), int(np.nan_to_num(hour_of_day(time)))
        by_category = self._category_hours[leaves]
        return linked | {
            "users": stats[:, Stat.DEGREE],
            "recent_users": stats[:, Stat.LATEST],
            "last_use": stats[:, Stat.LAST_USE],
            "all_visits": self._visit_counts[slots],
            "all_arrivals": self._arrivals[slots],
            "item_at_hour": has_time
            * 4
            * (self._item_hours[slots, hour] + 0.5)
            / (self._visit_counts[slots] + 3),
            "category_at_hour": has_time
            * (by_category[:, hour] + 1)
            / (by_category.mean(axis=1) + 1),
            "has_time": has_time,
            "onward": _row(self._onward, slot, slots) * (not discreet),
            "backward": _row(self._backward, slot, slots) * (not discreet),
            "km": np.nan_to_num(km, nan=5),
            "closeness": np.nan_to_num(1 / (km + 0.03)),
            "same_leaf": (leaves == catalogue.leaf[slot]) & (leaves > 0),
            "same_top": (catalogue.top[slots] == catalogue.top[slot]) & (leaves > 0),
            "category_onward": 20
            * _row(self._category_onward, catalogue.leaf[slot], leaves)
            / (self._category_arrivals[leaves] + 10),
            "trigger_onward": self._onward.data[
                self._onward.indptr[slot] : self._onward.indptr[slot + 1]
            ].sum(),
            "trigger_users": graph.degree(trigger),
        }


def _near_hour(hours: Array, hour: Array) -> Array:
    """Near 1 for the hours of the day that are close to `hour`."""
    return np.exp(4 * (np.cos((hours - hour) * np.pi / 12) - 1)).astype(np.float32)


def _row(matrix: csr_matrix, row: int, columns: Array) -> Array:
    """matrix[row, columns], without the tenth of a millisecond that scipy's indexing takes."""
    span = slice(matrix.indptr[row], matrix.indptr[row + 1])
    present, values = (
        np.append(matrix.indices[span], matrix.shape[1]),
        np.append(matrix.data[span], 0),
    )
    places = np.searchsorted(present, columns)
    return values[places] * (present[places] == columns)
