"""Posted interactions as changes to a draft: users' and items' lists and statistics, and the derived edges."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.datasets.meanings import is_left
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

INTERACTED, SEEN = Relation.INTERACTED.value, Relation.SEEN.value
COUNTS = slice(Stat.DEGREE.value, Stat.LATEST.value + 1)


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
        """Each list is written once, however many posts there are of it. Returns the items."""
        draft = self._draft
        users = np.array(list(dict.fromkeys(post.user for post in posts)), np.int32)
        relations = np.tile([INTERACTED, SEEN], len(users))
        records = draft.graph.read(users.repeat(2), relations, np.full(len(relations), UNCAPPED))[1]
        posted_pairs = np.array([post.user << 32 | post.item for post in posts])
        is_posted = np.isin(records.pairs(), posted_pairs)
        before = records.take(is_posted)
        after = self._summed(posts, before, records)

        is_liked = after.relation == INTERACTED
        liked_before = before.take(before.relation == INTERACTED)
        was_liked = np.isin(after.pairs(), liked_before.pairs())
        if (is_lost := was_liked & ~is_liked).any():
            lost = after.take(is_lost)
            for user in np.unique(lost.source).tolist():
                self.retract_support(
                    draft.graph.likes(user).target, lost.target[lost.source == user]
                )
            self.lose(np.append(lost.source, lost.target))

        # A user's strengths are relative to each other, so all of them change.
        likes = Edges.join(
            [after.take(is_liked), records.take(~is_posted & (records.relation == INTERACTED))]
        )
        likes = likes._replace(strength=self._strengths(likes))
        changed_likes = likes.take(np.arange(np.count_nonzero(is_liked)))
        put = Edges.join([likes, changed_likes.reversed(), after.take(~is_liked)])
        draft.change(put=put, drop=Edges.join([before, liked_before.reversed()]))
        self._gain(after.take(is_liked & ~was_liked))
        return np.unique(after.target)

    def _summed(self, posts: Sequence[Post], before: Edges, records: Edges) -> Edges:
        """The edge of each posted pair, the latest post's first. `records` are all that its users had `before`."""
        graph = self._draft.graph
        pairs = zip(before.source.tolist(), before.target.tolist(), strict=True)
        earlier = dict(
            zip(pairs, zip(before.weight.tolist(), before.time.tolist(), strict=True), strict=True)
        )
        latest: dict[int, int] = defaultdict(int)
        if not graph.clock and len(records.source):
            firsts = np.flatnonzero(np.append(True, records.source[1:] != records.source[:-1]))
            ends = np.maximum.reduceat(records.time, firsts).clip(min=0)
            latest |= zip(records.source[firsts].tolist(), ends.tolist(), strict=True)

        sums: dict[tuple[int, int], tuple[float, int]] = {}
        for user, item, strength, time in posts:
            if not graph.clock and (time == NO_TIME or graph.is_ordered):
                time = next_position(latest[user], None if time == NO_TIME else time)
            latest[user] = max(latest[user], time)
            if strength > 0:
                self.visits[user].append((item, time))
            total, last = sums.pop((user, item), None) or earlier.get((user, item), (0.0, time))
            sums[user, item] = _added(total, strength), max(last, time)
        users, items = map(np.array, zip(*reversed(sums), strict=True))
        totals, times = map(np.array, zip(*reversed(sums.values()), strict=True))
        return Edges.of(
            users, np.where(totals > 0, INTERACTED, SEEN), items, within_range(totals), 1, times
        )

    def _strengths(self, likes: Edges) -> Array:
        users = relabel(likes.source)[1]
        steps_back = np.zeros(len(users), np.int64)
        if self._draft.graph.is_ordered:
            newest_first = np.lexsort((-likes.time.astype(np.float64), users))
            in_order = users[newest_first]
            steps_back[newest_first] = np.arange(len(users)) - in_order.searchsorted(in_order)
        return like_strengths(users, likes.weight, steps_back)

    def _gain(self, likes: Edges) -> None:
        """The statistics of the users and items of new likings."""
        if not len(likes.source):
            return
        graph = self._draft.graph
        nodes, places = relabel(np.append(likes.source, likes.target))
        stats = graph.stats(nodes)
        amounts = np.ones((len(places), COUNTS.stop), np.float32)
        is_first = stats[places, Stat.DEGREE] == 0
        stats[places[is_first], Stat.MEAN_WEIGHT] = np.log1p(np.tile(likes.weight, 2)[is_first])
        stats[places[is_first], Stat.MEAN_STRENGTH] = 1
        if graph.clock:
            amounts[:, Stat.RECENT] = recent = np.tile(graph.clock.fade(likes.time, RECENT), 2)
            amounts[:, Stat.LATEST] = np.tile(graph.clock.fade(likes.time, LATEST), 2)
            stats[places[is_first], Stat.FIRST_USE] = recent[is_first]
            np.maximum.at(stats[:, Stat.LAST_USE], places, recent)
        np.add.at(stats[:, COUNTS], places, amounts)
        self._draft.set_stats(nodes, stats)

    def lose(self, ends: Array) -> None:
        """The statistics of these users and items, each of which has lost a liking for each time that it is named."""
        nodes, losses = np.unique(ends, return_counts=True)
        stats = self._draft.graph.stats(nodes)
        degree = np.maximum(stats[:, Stat.DEGREE], losses)
        stats[:, COUNTS] *= (1 - losses / degree)[:, None]
        stats[:, Stat.DEGREE] = degree - losses  # exactly: it is shown as a count
        self._draft.set_stats(nodes, stats)

    def retract_support(self, liked: Array, lost: Array) -> None:
        """Take one witness from each derived edge between the items that a user `liked` and those of them now `lost`.

        None then outlives its last witness. The user may not have been one; losing a true edge is the safe error.
        """
        relations = np.tile(BY_WITNESSES, len(liked))
        edges = self._draft.graph.read(
            liked.repeat(len(BY_WITNESSES)), relations, np.full(len(relations), UNCAPPED)
        )[1]
        edges = edges.take(
            among(edges.target, liked) & (among(edges.source, lost) | among(edges.target, lost))
        )
        edges = edges._replace(weight=edges.weight - 1)
        stands = edges.weight >= np.where(edges.relation == Relation.CO_ITEM, MIN_SHARED_USERS, 1)
        self._draft.change(put=edges.take(stands), drop=edges.take(~stands))


def _added(total: float, strength: float) -> float:
    """A pair's summed strength after one more row."""
    gained = max(total, 0) + max(strength, 0)
    lost = -min(total, 0) - min(strength, 0)
    return gained - lost if is_left(gained, lost) else min(gained - lost, 0)
