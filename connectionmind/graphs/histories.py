"""Posted interactions as changes to a draft.

They change the lists and statistics of users and items, and the derived edges that rested on them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.datasets.meanings import is_still_liked
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.derived import MIN_SHARED_USERS
from connectionmind.graphs.draft import Draft
from connectionmind.graphs.privacy import BY_WITNESSES
from connectionmind.graphs.schema import NO_TIME, UNCAPPED, Relation, Stat
from connectionmind.graphs.weights import (
    LATEST,
    RECENT,
    like_strengths,
    next_position,
    within_range,
)
from connectionmind.support.arrays import among, relabel
from connectionmind.support.compiled import Array

INTERACTED = Relation.INTERACTED.value
SEEN = Relation.SEEN.value
COUNT_COLUMNS = slice(Stat.DEGREE.value, Stat.LATEST.value + 1)
"""The statistics that count a node's likings: all of them, the recent and the latest."""


class Post(NamedTuple):
    user: int
    item: int
    strength: float
    time: int


class Histories:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.visits: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """Each user's posted likings, as items and times. It only grows."""

    def extend(self, posts: Sequence[Post]) -> Array:
        """Adds the posts, writing each list once however many touch it. Returns their items."""
        draft = self._draft
        users = np.array(list(dict.fromkeys(post.user for post in posts)), np.int32)
        relations = np.tile([INTERACTED, SEEN], len(users))
        widths = np.full(len(relations), UNCAPPED)
        _, records = draft.graph.read(users.repeat(2), relations, widths)

        # The edges of the posted pairs, before and after the posts.
        posted_pairs = np.array([post.user << 32 | post.item for post in posts])
        is_posted = np.isin(records.pairs(), posted_pairs)
        before = records.take(is_posted)
        after = self._summed(posts, before, records)

        is_liked = after.relation == INTERACTED
        liked_before = before.take(before.relation == INTERACTED)
        was_liked = np.isin(after.pairs(), liked_before.pairs())
        is_lost = was_liked & ~is_liked
        if is_lost.any():
            lost = after.take(is_lost)
            for user in np.unique(lost.source).tolist():
                liked_items = draft.graph.likes(user).target
                self.retract_support(liked_items, lost.target[lost.source == user])
            self.lose(np.append(lost.source, lost.target))

        # A user's strengths are relative to each other, so all of them change.
        other_likes = records.take(~is_posted & (records.relation == INTERACTED))
        likes = Edges.join([after.take(is_liked), other_likes])
        likes = likes._replace(strength=self._strengths(likes))
        posted_likes = likes.take(np.arange(np.count_nonzero(is_liked)))
        put = Edges.join([likes, posted_likes.reversed(), after.take(~is_liked)])
        draft.change(put=put, drop=Edges.join([before, liked_before.reversed()]))
        self._gain(after.take(is_liked & ~was_liked))
        return np.unique(after.target)

    def _summed(self, posts: Sequence[Post], before: Edges, records: Edges) -> Edges:
        """The new edge of each posted pair, the last post's first.

        `before` are the edges that those pairs had, and `records` all that their users had.
        """
        graph = self._draft.graph
        # For each (user, item), its summed strength and its last time.
        pairs = zip(before.source.tolist(), before.target.tolist(), strict=True)
        values = zip(before.weight.tolist(), before.time.tolist(), strict=True)
        earlier = dict(zip(pairs, values, strict=True))
        sums: dict[tuple[int, int], tuple[float, int]] = {}

        # In a log without dates, a post follows its user's latest position.
        latest: dict[int, int] = defaultdict(int)
        if not graph.clock and len(records.source):
            latest |= _latest_times(records)

        for user, item, strength, time in posts:
            if not graph.clock and (time == NO_TIME or graph.is_ordered):
                time = next_position(latest[user], None if time == NO_TIME else time)
            latest[user] = max(latest[user], time)
            if strength > 0:
                self.visits[user].append((item, time))
            # Taking the pair out and putting it back keeps `sums` in the order of the last posts.
            if (user, item) in sums:
                total, last_time = sums.pop((user, item))
            else:
                total, last_time = earlier.get((user, item), (0.0, time))
            sums[user, item] = _added(total, strength), max(last_time, time)

        users, items = map(np.array, zip(*reversed(sums), strict=True))
        totals, times = map(np.array, zip(*reversed(sums.values()), strict=True))
        relations = np.where(totals > 0, INTERACTED, SEEN)
        return Edges.of(users, relations, items, weight=within_range(totals), time=times)

    def _strengths(self, likes: Edges) -> Array:
        _, users = relabel(likes.source)
        steps_back = np.zeros(len(users), np.int64)
        if self._draft.graph.is_ordered:
            newest_first = np.lexsort((-likes.time.astype(np.float64), users))
            in_order = users[newest_first]
            users_first_row = in_order.searchsorted(in_order)
            steps_back[newest_first] = np.arange(len(users)) - users_first_row
        return like_strengths(users, likes.weight, steps_back)

    def _gain(self, likes: Edges) -> None:
        """Adds new likings to the statistics of their users and items."""
        if not len(likes.source):
            return
        graph = self._draft.graph
        # Each liking has two entries, for its user and for its item.
        nodes, places = relabel(np.append(likes.source, likes.target))
        weights = np.tile(likes.weight, 2)
        stats = graph.stats(nodes)
        amounts = np.ones((len(places), COUNT_COLUMNS.stop), np.float32)
        # The means are set only by a node's first liking, and otherwise wait for a refresh.
        is_first = stats[places, Stat.DEGREE] == 0
        stats[places[is_first], Stat.MEAN_WEIGHT] = np.log1p(weights[is_first])
        stats[places[is_first], Stat.MEAN_STRENGTH] = 1
        if graph.clock:
            recent = np.tile(graph.clock.fade(likes.time, RECENT), 2)
            amounts[:, Stat.RECENT] = recent
            amounts[:, Stat.LATEST] = np.tile(graph.clock.fade(likes.time, LATEST), 2)
            stats[places[is_first], Stat.FIRST_USE] = recent[is_first]
            np.maximum.at(stats[:, Stat.LAST_USE], places, recent)
        np.add.at(stats[:, COUNT_COLUMNS], places, amounts)
        self._draft.set_stats(nodes, stats)

    def lose(self, ends: Array) -> None:
        """Takes one liking from the statistics of a user or item, each time that it is named."""
        nodes, losses = np.unique(ends, return_counts=True)
        stats = self._draft.graph.stats(nodes)
        degree = np.maximum(stats[:, Stat.DEGREE], losses)
        stats[:, COUNT_COLUMNS] *= (1 - losses / degree)[:, None]
        stats[:, Stat.DEGREE] = degree - losses  # exactly: it is shown as a count
        self._draft.set_stats(nodes, stats)

    def retract_support(self, liked: Array, lost: Array) -> None:
        """Takes a user from the weight of each derived edge between a `lost` and a `liked` item.

        `liked` are all the items that the user liked, and `lost` those that they no longer do. So
        no edge outlives the last user that it rests on. An edge may not have rested on this user,
        but losing a true edge is the safe error.
        """
        sources = liked.repeat(len(BY_WITNESSES))
        relations = np.tile(BY_WITNESSES, len(liked))
        _, edges = self._draft.graph.read(sources, relations, np.full(len(relations), UNCAPPED))
        touches_lost = among(edges.source, lost) | among(edges.target, lost)
        edges = edges.take(among(edges.target, liked) & touches_lost)
        edges = edges._replace(weight=edges.weight - 1)
        fewest_users = np.where(edges.relation == Relation.CO_ITEM, MIN_SHARED_USERS, 1)
        stands = edges.weight >= fewest_users
        self._draft.change(put=edges.take(stands), drop=edges.take(~stands))


def _latest_times(edges: Edges) -> dict[int, int]:
    """Each source's latest time, or 0 if that is later. The edges of one source lie together."""
    is_first = np.append(True, edges.source[1:] != edges.source[:-1])
    firsts = np.flatnonzero(is_first)
    times = np.maximum.reduceat(edges.time, firsts).clip(min=0)
    return dict(zip(edges.source[firsts].tolist(), times.tolist(), strict=True))


def _added(total: float, strength: float) -> float:
    """A pair's summed strength after one more row."""
    gained = max(total, 0) + max(strength, 0)
    lost = -min(total, 0) - min(strength, 0)
    if is_still_liked(gained, lost):
        return gained - lost
    return min(gained - lost, 0)
