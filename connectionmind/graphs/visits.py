"""The log in order of time. The graph merges a user's visits to an item; here they stay apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from connectionmind.datasets.meanings import is_liked
from connectionmind.graphs.graph import Graph
from connectionmind.support.compiled import Array

if TYPE_CHECKING:
    from connectionmind.datasets.dataset import Dataset

# In milliseconds.
HOUR = 3_600_000
DAY = 24 * HOUR
SATURDAY = 5
VISITS_REMEMBERED = 1000


class History(NamedTuple):
    """Oldest first."""

    items: Array
    times: Array
    """Milliseconds as floats; NaN for a liking without a time."""


@dataclass(frozen=True)
class Visits:
    """Timed likings, sorted by user and then by time. Users and items are graph numbers."""

    users: Array
    items: Array
    times: Array

    @classmethod
    def of(cls, dataset: Dataset, graph: Graph) -> Visits:
        rows = dataset.interactions.select("user", "item", "time", "strength")
        pair = ["user", "item"]
        # Grouping only the pairs that have a return or a dislike saves most of the time.
        doubtful = rows.join(rows.filter(pl.col("strength") < 0), on=pair, how="semi")
        not_liked = doubtful.group_by(pair).agg(liked=is_liked()).filter(~pl.col("liked"))
        log = rows.filter(pl.col("strength") > 0).drop_nulls("time")
        log = log.join(not_liked, on=pair, how="anti", maintain_order="left")
        log = graph.nodes.numbered(log, "user")
        log = graph.nodes.numbered(log, "item")
        log = log.sort("user", "time", maintain_order=True)
        return cls(*(log[column].to_numpy(writable=True) for column in ("user", "item", "time")))

    def before(self, time: int) -> Visits:
        known = self.times < time
        return Visits(self.users[known], self.items[known], self.times[known])

    def rows_of(self, user: int) -> slice:
        # With another dtype, numpy would convert the whole column to search it.
        bounds = np.array([user, user + 1], self.users.dtype)
        start, end = np.searchsorted(self.users, bounds)
        return slice(start, end)

    def history_before(self, user: int, time: float) -> History:
        rows = self.rows_of(user)
        is_known = self.times[rows] < time
        return History(self.items[rows][is_known], self.times[rows][is_known].astype(float))

    def followed(self, within: float) -> Array:
        """The rows whose user went on to another item within so many milliseconds."""
        is_same_user = np.diff(self.users) == 0
        is_other_item = np.diff(self.items) != 0
        is_soon = np.diff(self.times) <= within
        return np.flatnonzero(is_same_user & is_other_item & is_soon)

    def history(self, graph: Graph, user: int, posted: Sequence[tuple[int, int]] = ()) -> History:
        """The user's latest visits to the items that they still like in `graph`.

        `posted` are the items and times of their visits since the log. Likes without a time go
        first.
        """
        own = self.rows_of(user)
        later = np.array(posted, np.int64).reshape(-1, 2)
        items = np.concatenate([self.items[own], later[:, 0].astype(np.int32)])
        times = np.concatenate([self.times[own], later[:, 1]]).astype(np.float64)
        liked = graph.likes(user).target
        order = np.argsort(times, kind="stable")
        order = order[np.isin(items[order], liked)]
        untimed = liked[~np.isin(liked, items)]
        all_items = np.concatenate([untimed, items[order]])
        all_times = np.concatenate([np.full(len(untimed), np.nan), times[order]])
        return History(all_items[-VISITS_REMEMBERED:], all_times[-VISITS_REMEMBERED:])


def hour_of_day(times: Array | float) -> Array:
    return np.asarray(times) % DAY / HOUR


def weekday(times: Array | float) -> Array:
    """Monday is 0. The first day of 1970 was a Thursday."""
    return (np.asarray(times) // DAY + 3) % 7


def at_weekend(times: Array | float) -> Array:
    return weekday(times) >= SATURDAY
