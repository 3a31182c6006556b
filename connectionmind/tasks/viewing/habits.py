"""The graph's candidates for a viewed item, and the counts that describe a candidate to the ranker.

A *transition* is two visits of one user in a row, to different items and within one outing. It
runs *onward* from the first item to the second, where it is an *arrival*.

A request is *discreet* if what was done after its trigger would give away one other person's
habits. Then other people's transitions from and to the trigger are left out.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import BY_WITNESSES
from connectionmind.graphs.schema import Kind, Relation, Stat, fan_out
from connectionmind.graphs.visits import History, Visits, at_weekend, hour_of_day
from connectionmind.support.arrays import relabel, strongest, sum_by_key
from connectionmind.support.compiled import Array
from connectionmind.tasks.lists import FeatureValues, feature_matrix
from connectionmind.tasks.viewing.vocabulary import ItemVocabulary

OWN_ITEMS_RECALLED = 80
FROM_TRIGGER = fan_out(
    {
        Kind.ITEM: {
            Relation.NEXT: 32,
            Relation.PREVIOUS: 16,
            Relation.CO_ITEM: 24,
            Relation.NEARBY: 10,
            Relation.SEMANTIC: 10,
        }
    }
)
# A visit's weight falls to 1/e over these shares of the log's span.
RECENT_SHARE = 0.25
LATEST_SHARE = 0.05

PLAIN_FEATURES = (
    # The user's own visits.
    "visits",
    "recent_visits",
    "latest_visits",
    "last_visit",
    "visits_at_hour",
    "visits_on_such_days",  # on working days or at weekends, as the request is
    "arrivals",
    "category_visits",
    "history_length",
    "idle",  # the time from their last visit to the end of the log
    # Everyone's visits.
    "users",
    "recent_users",
    "last_use",
    "all_visits",
    "all_arrivals",
    "item_at_hour",
    "category_at_hour",
    "has_time",
)
TRIGGER_FEATURES = (
    # The user's own transitions.
    "own_onward",  # from the trigger to the item
    "own_recent_onward",
    "own_onward_at_hour",
    "own_backward",  # from the item to the trigger
    "own_same_outing",  # visits to the item that are close in time to one to the trigger
    "own_from_category",  # arrivals from the trigger's category
    "own_from_nearby",  # arrivals from near the trigger
    # Everyone's transitions, and how the two items are related.
    "onward",
    "backward",
    "next_users",
    "co_item",
    "km",
    "closeness",
    "same_leaf",
    "same_top",
    "category_onward",
    # The trigger alone.
    "trigger_visits",
    "trigger_own_onward",
    "trigger_onward",
    "trigger_users",
)
FEATURES = PLAIN_FEATURES + TRIGGER_FEATURES


def graph_candidates(graph: Graph, history: History, trigger: int, discreet: bool = False) -> Array:
    """The user's most visited items, and those that are one hop from the trigger."""
    own_items, places = relabel(history.items)
    weights = np.linspace(0.3, 1, len(places))  # from the oldest visit to the latest
    visits = np.bincount(places, weights, len(own_items))
    favourites = own_items[strongest(visits, OWN_ITEMS_RECALLED)]
    return np.concatenate([favourites, _edges_from(graph, trigger, discreet).target])


def _edges_from(graph: Graph, trigger: int, discreet: bool) -> Edges:
    """If `discreet`, only the facts of the catalogue, and not what the trigger's visitors did."""
    edges = graph.capped_edges(np.array([trigger]), FROM_TRIGGER)
    return edges.take(~np.isin(edges.relation, BY_WITNESSES)) if discreet else edges


class WeightedVisits:
    """One user's visits, weighted for one request. Each array is [visits], oldest first."""

    def __init__(
        self, history: History, candidates: Array, time: float, log_end: float, log_span: float
    ) -> None:
        self.items, self.times = history
        self._candidate_count = len(candidates)
        # A visit's place is that of its item among the candidates, or one beyond them.
        _, places = relabel(np.concatenate([candidates, self.items]))
        self._places = places[self._candidate_count :]

        # Ages run from the user's last visit, and skip the wait from the log's end to their first
        # posted visit. An old model thus sees ages like those that it was trained on.
        times = self.times
        is_posted = times > log_end
        if is_posted.any():
            wait = times[is_posted].min() - log_end
            times = times - is_posted * wait
        self.last_time = np.fmax.reduce(times, initial=log_end - log_span)  # fmax ignores NaN
        self.age = np.nan_to_num((self.last_time - times) / log_span, nan=0.5)
        self.recency = np.exp(-self.age / RECENT_SHARE)
        self.at_hour = np.nan_to_num(_near_hour(hour_of_day(self.times), hour_of_day(time)))

    def total(self, weights: Array) -> Array:
        """[candidates] the sum of the weights of the visits to each."""
        count = self._candidate_count
        return np.bincount(self._places, weights, count)[:count]

    def of_last_visit(self, weights: Array) -> Array:
        """[candidates] the weight of the last visit to each, or 0."""
        by_place = np.zeros(self._candidate_count + len(self.items))
        by_place[self._places] = weights  # a later visit overwrites an earlier one
        return by_place[: self._candidate_count]


class Habits:
    """Everyone's transitions and hours, by slot and by category."""

    def __init__(self, visits: Visits, vocabulary: ItemVocabulary, within: float) -> None:
        """`within` is the longest gap between two visits of one outing, in milliseconds."""
        self.vocabulary = vocabulary
        self.within = within
        self._log_end = visits.times.max()
        self._log_span = max(np.ptp(visits.times), 1)

        slots = vocabulary.slots(visits.items)  # [visits]
        leaves = vocabulary.leaf[slots]  # [visits]
        slot_count = len(vocabulary)
        leaf_count = vocabulary.leaf.max() + 1
        departures = visits.followed(within)
        arrivals = departures + 1

        self._onward = _count_pairs(slots[departures], slots[arrivals], slot_count, slot_count)
        self._backward = self._onward.T.tocsr()
        self._category_onward = _count_pairs(
            leaves[departures], leaves[arrivals], leaf_count, leaf_count
        )
        self._category_arrivals = np.bincount(leaves[arrivals], minlength=leaf_count)
        self._visit_counts = np.bincount(slots, minlength=slot_count)
        self._arrivals = np.bincount(slots[arrivals], minlength=slot_count)

        hours = hour_of_day(visits.times).astype(int)
        smoothing = _near_hour(np.arange(24)[:, None], np.arange(24))  # [24, 24]
        self._item_hours = _count_pairs(slots, hours, slot_count, 24) @ smoothing
        self._category_hours = _count_pairs(leaves, hours, leaf_count, 24) @ smoothing

    def describe(
        self,
        graph: Graph,
        history: History,
        trigger: int,
        time: float,
        items: Array,
        discreet: bool = False,
    ) -> Array:
        """[items, FEATURES] for distinct items, each as log(1 + 4x). `time` may be NaN."""
        slots = self.vocabulary.slots(items)
        trigger_slot = int(self.vocabulary.slots(np.array(trigger)))
        visits = WeightedVisits(history, items, time, self._log_end, self._log_span)
        values = (
            self._own_features(graph, visits, time, slots, trigger, trigger_slot)
            | self._popularity_features(graph, time, items, slots)
            | self._link_features(graph, items, slots, trigger, trigger_slot, discreet)
        )
        return np.log1p(4 * feature_matrix(values, FEATURES, len(items)))

    def _own_features(
        self,
        graph: Graph,
        visits: WeightedVisits,
        time: float,
        slots: Array,
        trigger: int,
        trigger_slot: int,
    ) -> FeatureValues:
        """Sums over the user's own visits. Every mask here is [visits]."""
        times = visits.times
        recency = visits.recency
        slow_recency = np.sqrt(recency)
        leaf = self.vocabulary.leaf
        leaves = leaf[self.vocabulary.slots(visits.items)]
        visits_per_category = np.bincount(leaves, recency, len(self._category_arrivals))

        is_weekend = at_weekend(times)
        has_both_times = ~np.isnan(times + time)
        on_such_a_day = (is_weekend == at_weekend(time)) & has_both_times

        previous = np.roll(visits.items, 1)
        gaps = np.diff(times, prepend=np.nan)  # NaN for the first visit, which is no arrival
        is_arrival = (gaps <= self.within) & (previous != visits.items)
        is_trigger = visits.items == trigger
        came_from_trigger = is_arrival & (previous == trigger)
        went_to_trigger = np.roll(is_arrival & is_trigger, -1)
        came_from_its_category = is_arrival & (np.roll(leaves, 1) == leaf[trigger_slot])
        previous_closeness = np.nan_to_num(np.exp(-2 * graph.kilometres(trigger, previous)))
        in_outing_with_trigger = _time_to_nearest(times, is_trigger) <= self.within
        return {
            "visits": visits.total(np.ones(len(times))),
            "recent_visits": visits.total(recency),
            "latest_visits": visits.total(np.exp(-visits.age / LATEST_SHARE)),
            "last_visit": visits.of_last_visit(recency),
            "visits_at_hour": visits.total(visits.at_hour * slow_recency),
            "visits_on_such_days": visits.total(on_such_a_day * slow_recency),
            "arrivals": visits.total(is_arrival * recency),
            "category_visits": visits_per_category[leaf[slots]],
            "history_length": recency.sum(),
            "idle": 10 * max(self._log_end - visits.last_time, 0) / self._log_span,
            "own_onward": visits.total(came_from_trigger),
            "own_recent_onward": visits.total(came_from_trigger * recency),
            "own_onward_at_hour": visits.total(came_from_trigger * visits.at_hour),
            "own_backward": visits.total(went_to_trigger),
            "own_same_outing": visits.total(in_outing_with_trigger * recency),
            "own_from_category": visits.total(came_from_its_category * recency),
            "own_from_nearby": visits.total(is_arrival * previous_closeness * recency),
            "trigger_visits": recency[is_trigger].sum(),
            "trigger_own_onward": came_from_trigger.sum(),
        }

    def _popularity_features(
        self, graph: Graph, time: float, items: Array, slots: Array
    ) -> FeatureValues:
        """How much everyone visits the items, in all and at this hour."""
        stats = graph.stats(items)
        visit_counts = self._visit_counts[slots]
        has_time = not np.isnan(time)
        values: FeatureValues = {
            "users": stats[:, Stat.DEGREE],
            "recent_users": stats[:, Stat.LATEST],
            "last_use": stats[:, Stat.LAST_USE],
            "all_visits": visit_counts,
            "all_arrivals": self._arrivals[slots],
            "has_time": has_time,
            "item_at_hour": 0.0,
            "category_at_hour": 0.0,
        }
        if has_time:
            # The small constants smooth the ratios of items and categories with few visits.
            hour = int(hour_of_day(time))
            values["item_at_hour"] = 4 * (self._item_hours[slots, hour] + 0.5) / (visit_counts + 3)
            by_hour = self._category_hours[self.vocabulary.leaf[slots]]  # [items, 24]
            values["category_at_hour"] = (by_hour[:, hour] + 1) / (by_hour.mean(axis=1) + 1)
        return values

    def _link_features(
        self,
        graph: Graph,
        items: Array,
        slots: Array,
        trigger: int,
        trigger_slot: int,
        discreet: bool,
    ) -> FeatureValues:
        """What links the items to the trigger, for any user."""
        edges = _edges_from(graph, trigger, discreet)
        is_transition = np.isin(edges.relation, [Relation.NEXT, Relation.PREVIOUS])
        is_co_item = edges.relation == Relation.CO_ITEM
        km = graph.kilometres(trigger, items)  # NaN without coordinates

        leaves = self.vocabulary.leaf[slots]
        trigger_leaf = self.vocabulary.leaf[trigger_slot]
        top = self.vocabulary.top
        has_category = leaves > 0
        between_categories = _row(self._category_onward, trigger_leaf, leaves)
        row_starts = self._onward.indptr
        from_trigger = self._onward.data[row_starts[trigger_slot] : row_starts[trigger_slot + 1]]
        return {
            "onward": 0.0 if discreet else _row(self._onward, trigger_slot, slots),
            "backward": 0.0 if discreet else _row(self._backward, trigger_slot, slots),
            "next_users": sum_by_key(items, edges.target, edges.weight * is_transition),
            "co_item": sum_by_key(items, edges.target, edges.strength * is_co_item),
            "km": np.nan_to_num(km, nan=5),
            "closeness": np.nan_to_num(1 / (km + 0.03)),
            "same_leaf": (leaves == trigger_leaf) & has_category,
            "same_top": (top[slots] == top[trigger_slot]) & has_category,
            "category_onward": 20 * between_categories / (self._category_arrivals[leaves] + 10),
            "trigger_onward": from_trigger.sum(),
            "trigger_users": graph.degree(trigger),
        }


def _time_to_nearest(times: Array, is_marked: Array) -> Array:
    """From each of these sorted times to the nearest that is marked, before it or after it."""
    marked = np.concatenate([[-np.inf], times[is_marked & ~np.isnan(times)], [np.inf]])
    after = np.searchsorted(marked, np.nan_to_num(times))
    return np.minimum(marked[after] - times, times - marked[after - 1])


def _near_hour(hours: Array, hour: Array) -> Array:
    """A von Mises kernel on the clock: 1 at `hour`, and about a third at three hours from it."""
    angles = (hours - hour) * np.pi / 12
    return np.exp(4 * (np.cos(angles) - 1)).astype(np.float32)


def _count_pairs(rows: Array, columns: Array, height: int, width: int) -> csr_matrix:
    """[height, width] how often each pair of row and column occurs."""
    return csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (height, width))


def _row(matrix: csr_matrix, row: int, columns: Array) -> Array:
    """matrix[row, columns], without the tenth of a millisecond that scipy's indexing takes."""
    span = slice(matrix.indptr[row], matrix.indptr[row + 1])
    # One more entry beyond the last column gives every search a place to end.
    stored_columns = np.append(matrix.indices[span], matrix.shape[1])
    values = np.append(matrix.data[span], 0)
    places = np.searchsorted(stored_columns, columns)
    return values[places] * (stored_columns[places] == columns)
