"""How amounts and times become the strengths of edges and the statistics of nodes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from connectionmind.datasets.meanings import DISLIKE
from connectionmind.datasets.values import FIRST_DATE
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.schema import NO_TIME, Stat
from connectionmind.support.compiled import Array

# A record's weight falls to 1/e over these shares of the log's time span.
RECENT = 0.25
LATEST = 0.05
POSITION_STEP = 1000
"""In a log without dates, times are positions. They are read as seconds, so they lie 1000 apart."""


@dataclass(frozen=True)
class Clock:
    """Ages are measured from the log's last record, in units of the log's span."""

    now: int
    span: float

    @classmethod
    def of(cls, times: Array) -> Clock:
        # A few rows dated 1970 or 2099 would make every other row equally old.
        early, late = np.quantile(times, [0.1, 0.9])
        middle = (early + late) / 2
        usual = times[np.abs(times - middle) <= 2 * (late - early)]
        start, end = np.quantile(usual, [0.01, 0.999], method="nearest")
        return cls(int(end), max(float(end - start), 1.0))

    def fade(self, times: Array, share: float) -> Array:
        """exp(-age / share). A record without a time counts as being as old as the log."""
        ages = np.maximum(self.now - times.astype(np.float64), 0) / self.span
        ages = np.where(times == NO_TIME, 1.0, ages)
        return np.exp(-ages / share)


def next_position(latest: int, time: int | None) -> int:
    """The position of a post in a log without dates: its own if it names one, or else the next."""
    if time is None or abs(time) >= FIRST_DATE:  # a date is no position
        return latest + POSITION_STEP
    return time


def within_range(weights: Array) -> Array:
    """Clips the weights that float32 would turn into zero or infinity. A dislike stays infinite."""
    held = np.sign(weights) * np.clip(np.abs(weights), 1e-30, 1e30)
    return np.where(weights == DISLIKE, DISLIKE, held)


def like_strengths(users: Array, weights: Array, steps_back: Array | int) -> Array:
    """weight^0.4 / (1 + steps back in the user's history)^¼, relative to the user's mean.

    Damped, because a thousand plays are not a thousand likings.
    """
    damped = weights.astype(np.float64) ** 0.4 / (1 + steps_back) ** 0.25
    likes_per_user = np.bincount(users)
    total_per_user = np.bincount(users, damped)
    return (damped * likes_per_user[users] / total_per_user[users]).astype(np.float32)


def node_stats(likes: Edges, first_times: Array, clock: Clock | None, node_count: int) -> Array:
    """[nodes, Stat] of the users and items in `likes`."""
    stats = np.zeros((node_count, len(Stat)))
    recent = clock.fade(first_times, RECENT) if clock else None
    # What each like adds to the statistics of both its ends. None adds 1.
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
    means = [Stat.MEAN_WEIGHT, Stat.MEAN_STRENGTH]
    stats[:, means] /= np.maximum(stats[:, [Stat.DEGREE]], 1)
    return stats.astype(np.float32)
