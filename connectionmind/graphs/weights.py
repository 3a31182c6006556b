"""How amounts and times become the strengths of edges and the statistics of nodes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.schema import NO_TIME, Stat

# Shares of the log's time span over which a record's pull falls to 1/e.
RECENT, LATEST = 0.25, 0.06


@dataclass(frozen=True)
class Clock:
    """Ages are measured from the log's last record, in units of the log's span."""

    now: int
    span: float

    @classmethod
    def of(cls, times: Array) -> Clock:
        # Quantiles, because one row dated 1970 or 2099 would make every other row equally old.
        start, end = np.quantile(times, [0.01, 0.999], method="nearest")
        return cls(int(end), max(float(end - start), 1.0))

    def fade(self, times: Array, share: float) -> Array:
        age = np.maximum(self.now - times.astype(np.float64), 0) / self.span
        return np.exp(-np.where(times == NO_TIME, 1.0, age) / share)


def within_range(weights: Array) -> Array:
    """Positive weights that float32 would turn into zero or infinity are moved to the nearest that it can hold."""
    return np.where(weights > 0, np.clip(weights, 1e-30, 1e30), weights)


def like_strengths(users: Array, weights: Array, times: Array, clock: Clock | None) -> Array:
    """Relative to each user's own habits, and damped: a thousand plays are not a thousand likings."""
    damped = weights.astype(np.float64) ** 0.4
    strengths = damped * np.bincount(users)[users] / np.bincount(users, damped)[users]
    if clock:
        strengths *= 0.5 + clock.fade(times, RECENT)
    return strengths.astype(np.float32)


def node_stats(likes: Edges, first_times: Array, clock: Clock | None, node_count: int) -> Array:
    """[nodes, Stat] of the users and items in `likes`."""
    stats = np.zeros((node_count, len(Stat)))
    recent = clock.fade(first_times, RECENT) if clock else None
    summed = {
        Stat.DEGREE: None,
        Stat.RECENT: recent,
        Stat.LATEST: clock.fade(first_times, LATEST) if clock else None,
        Stat.MEAN_WEIGHT: np.log1p(likes.weight),
        Stat.MEAN_STRENGTH: likes.strength,
    }
    for ends in (likes.source, likes.target):
        for stat, values in summed.items():
            stats[:, stat] += np.bincount(ends, values, node_count)
        if clock and recent is not None:
            np.maximum.at(stats[:, Stat.LAST_USE], ends, clock.fade(likes.time, RECENT))
            stats[ends, Stat.FIRST_USE] = 1
            np.minimum.at(stats[:, Stat.FIRST_USE], ends, recent)
    stats[:, [Stat.MEAN_WEIGHT, Stat.MEAN_STRENGTH]] /= np.maximum(stats[:, [Stat.DEGREE]], 1)
    return stats.astype(np.float32)
