"""Hide some interactions, so that finding them again can be scored."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset, unmet
from connectionmind.datasets.schema import Predict
from connectionmind.datasets.values import read_time
from connectionmind.errors import DataError, OptionError

Protocol = Literal["cutoff", "leave-one-out", "per-user", "random"]
PREDICTED: dict[str, Predict] = {
    "cutoff": "later",
    "leave-one-out": "next",
    "per-user": "rest",
    "random": "any",
}
"""The labels that ask each protocol's question."""
TEST_SHARE = 0.2
LEAST_DATE = 10**11
"""Smaller numbers in a time column are positions in a user's history, and not dates in 1970."""


@dataclass(frozen=True)
class Split:
    train: Dataset
    test: pl.DataFrame
    """Hidden (user, item) pairs that the user likes and had not met in `train`."""


def has_dates(dataset: Dataset) -> bool:
    """Whether the log's times are on a clock that all users share."""
    times = dataset.interactions["time"].drop_nulls()
    return dataset.has_times and 2 * (times.abs() >= LEAST_DATE).sum() > len(times)


def split_dataset(
    dataset: Dataset,
    test_share: float | None = None,
    seed: int = 0,
    *,
    protocol: Protocol | None = None,
    cutoff: datetime | str | None = None,
    core: int | None = None,
) -> Split:
    """By default: with dates, one cutoff for all; with positions, the end of each history; else a seeded share of each.

    A fifth is held out unless `test_share` or `cutoff` says otherwise. `core` applies `k_core` first.
    """
    protocol = protocol or (
        "cutoff" if cutoff or has_dates(dataset) else "per-user" if dataset.has_times else "random"
    )
    _check(dataset, protocol, test_share, cutoff)
    dataset, share = k_core(dataset, core) if core else dataset, test_share or TEST_SHARE
    if protocol == "cutoff":
        split = (
            split_at(dataset, read_time(cutoff)) if cutoff else split_by_time(dataset, 1 - share)
        )
    elif protocol == "per-user":
        split = split_last(dataset, (share * pl.len().over("user")).round().clip(1))
    elif protocol == "random":
        split = split_per_user(dataset, 0, share, seed)
    else:
        split = split_last(dataset) if dataset.has_times else _one_at_random(dataset, seed)
    if split.train.interactions.is_empty():
        raise OptionError(f"nothing in the log precedes the cutoff {cutoff}")
    return replace(
        split,
        train=replace(split.train, predict=PREDICTED[protocol] if split.train.has_times else None),
    )


def _check(dataset: Dataset, protocol: str, test_share: float | None, cutoff: object) -> None:
    if protocol not in PREDICTED:
        raise OptionError(f"the protocol must be one of {', '.join(PREDICTED)}, not {protocol!r}")
    if test_share is not None and not 0 < test_share < 1:
        raise OptionError(f"the test share must lie between 0 and 1, not {test_share}")
    if test_share and (cutoff or protocol == "leave-one-out"):
        raise OptionError("a test share goes with neither a given cutoff nor leave-one-out")
    if cutoff and protocol != "cutoff":
        raise OptionError(f"a cutoff does not go with the {protocol} protocol")
    if protocol == "cutoff" and not has_dates(dataset):
        raise OptionError("a cutoff needs a time column of dates")
    if protocol == "per-user" and not dataset.has_times:
        raise OptionError(
            "a split in time order needs a time column; without one, use the random protocol"
        )


def k_core(dataset: Dataset, k: int) -> Dataset:
    """Users with under `k` liked items and items with under `k` users are dropped, again and again until none is."""
    pairs, before = dataset.liked_pairs(), None
    while pairs.height != before:
        before, pairs = (
            pairs.height,
            pairs.filter(pl.len().over("user") >= k, pl.len().over("item") >= k),
        )
    if pairs.is_empty():
        raise DataError(f"the log has no {k}-core: too few users and items have {k} likings each")
    gone = {name: set(dataset.ids(name)) - set(pairs[name].unique()) for name in ("user", "item")}
    return dataset.without_nodes(gone["user"], gone["item"])


def split_at(dataset: Dataset, cutoff: int, horizon: int | None = None) -> Split:
    """Hide everything from the instant `cutoff` on, and test on what precedes `horizon`."""
    train, later = dataset.as_of(cutoff), dataset.interactions.filter(pl.col("time") >= cutoff)
    later = later if horizon is None else later.filter(pl.col("time") < horizon)
    return Split(
        train, replace(dataset, interactions=unmet(later, train.interactions)).liked_pairs()
    )


def split_by_time(dataset: Dataset, start: float, end: float = 1.0) -> Split:
    """Hide everything from the `start` quantile of time on, and test on what precedes `end`."""
    times = np.sort(dataset.interactions["time"].drop_nulls().to_numpy())
    # A cutoff at the very first time would leave nothing to train on.
    cutoff = max(int(times[int(start * len(times))]), int(times[0]) + 1)
    return split_at(dataset, cutoff, int(times[int(end * len(times))]) + 1 if end < 1 else None)


def _one_at_random(dataset: Dataset, seed: int) -> Split:
    pairs = dataset.liked_pairs().sort("user", "item").filter(pl.len().over("user") > 1)
    test = (
        pairs[np.random.default_rng(seed).permutation(pairs.height)]
        .unique("user", keep="first")
        .sort("user")
    )
    return Split(dataset.without(test), test)


def split_per_user(dataset: Dataset, start: float, end: float, seed: int) -> Split:
    """Shuffle each user's liked items and hide those from share `start` to share `end`.

    Ranges that do not overlap give disjoint folds under one seed. A user's only item stays.
    """
    pairs = dataset.liked_pairs().sort("user", "item")
    random = np.random.default_rng(seed)
    draws = pl.DataFrame(
        {"order": random.random(pairs.height), "offset": random.random(pairs.height)}
    )
    count = pl.len().over("user")
    # The random offset gives a user with three items the right chance of a place in a 20% fold.
    place = (
        pl.col("order").rank("ordinal").over("user") - pl.col("offset").first().over("user")
    ) / count
    hidden = pairs.hstack(draws).filter((place > start) & (place <= end) & (count > 1))
    all_hidden = (
        hidden.group_by("user").len().join(pairs.group_by("user").len(), on=["user", "len"])
    )
    hidden = hidden.filter(
        ~(pl.col("user").is_in(all_hidden["user"].implode()) & pl.col("user").is_first_distinct())
    )
    test = hidden.select("user", "item")
    return Split(dataset.without(test), test)


def split_last(dataset: Dataset, count: pl.Expr | int = 1, skipped: int = 0) -> Split:
    """Hide each user's last `count` new items, after dropping the last `skipped`. A user's first item stays.

    Whatever that user did from the first hidden row on is hidden too.
    """
    log = (
        dataset.interactions.with_row_index("row")
        .sort("time", maintain_order=True)
        .with_row_index("turn")
    )
    firsts = log.drop_nulls("time").unique(["user", "item"], keep="first", maintain_order=True)
    firsts = firsts.join(
        dataset.liked_pairs(), on=["user", "item"], how="semi", maintain_order="left"
    )
    place = pl.int_range(pl.len()).over("user")
    from_end = pl.len().over("user") - 1 - place
    hidden = firsts.with_columns(from_end=from_end).filter(
        (from_end < skipped + count) & (place > 0)
    )
    ends = hidden.group_by("user").agg(last_turn=pl.col("turn").min(), end=pl.col("time").min())
    known = log.join(ends, on="user", how="left").filter(
        (pl.col("turn") < pl.col("last_turn")).fill_null(True)
    )

    def before_end(table: pl.DataFrame, *users: pl.Expr) -> pl.DataFrame:
        for user in users:
            end = user.replace_strict(
                ends["user"], ends["end"], default=None, return_dtype=pl.Int64
            )
            table = table.filter((pl.col("time") < end).fill_null(True))
        return table

    user, linked = (
        pl.col("user"),
        [pl.when(pl.col(f"{end}_type") == "user").then(end) for end in ("source", "target")],
    )
    earlier = replace(
        dataset,
        interactions=known.sort("row").select(dataset.interactions.columns),
        friends=before_end(dataset.friends, user, pl.col("friend")),
        tags=before_end(dataset.tags, user),
        edges=before_end(dataset.edges, *linked),
        queries=before_end(dataset.queries, user),
    )
    later_pairs = unmet(
        log.join(ends, on="user").filter(pl.col("turn") >= pl.col("last_turn")), known
    )
    return Split(
        earlier.without_traces(later_pairs, among=pl.col("time").is_null()),
        hidden.filter(pl.col("from_end") >= skipped).select("user", "item"),
    )
