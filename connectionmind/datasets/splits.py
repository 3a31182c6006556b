"""Hide some interactions, so that finding them again can be scored."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset, unseen_in
from connectionmind.datasets.schema import Predict
from connectionmind.datasets.values import FIRST_DATE, read_time
from connectionmind.errors import DataError, OptionError

SplitProtocol = Literal["cutoff", "leave-one-out", "per-user", "random"]
"""The ways in which `split_dataset` can choose what to hide."""
PREDICT_BY_PROTOCOL: dict[str, Predict] = {
    "cutoff": "later",
    "leave-one-out": "next",
    "per-user": "rest",
    "random": "any",
}
"""What training should hide as labels, to learn the task that each protocol tests."""
DEFAULT_TEST_SHARE = 0.2


@dataclass(frozen=True)
class Split:
    """Data to train on, and the likings that were hidden from it to test on."""

    train: Dataset
    """The data without the hidden interactions, and without the rows that would give them away."""
    test: pl.DataFrame
    """The columns `user` and `item`, with a row for each hidden item that its user likes."""


def has_dates(dataset: Dataset) -> bool:
    """Whether the log's times are on a clock that all users share."""
    times = dataset.interactions["time"].drop_nulls()
    return dataset.has_times and 2 * (times.abs() >= FIRST_DATE).sum() > len(times)


def split_dataset(
    dataset: Dataset,
    test_share: float | None = None,
    seed: int = 0,
    *,
    protocol: SplitProtocol | None = None,
    cutoff: datetime | str | None = None,
    core: int | None = None,
) -> Split:
    """Hide some interactions, so that a model can be tested on finding them again.

    | Protocol | What it hides | The default for |
    |---|---|---|
    | `"cutoff"` | Everything from one instant on | Dates, or a given `cutoff` |
    | `"per-user"` | The end of each user's history | Times that are only positions |
    | `"random"` | A random share of each user's liked items | Data without times |
    | `"leave-one-out"` | Each user's last new liked item; without times, a random one | |

    Except under `"cutoff"`, no user is tested on all of their liked items.

    Args:
        dataset: The data to split.
        test_share: The share to hide, between 0 and 1. It is 0.2 by default, and cannot be given
            together with `cutoff` or `"leave-one-out"`.
        seed: The seed of the random choices.
        protocol: How to choose what is hidden.
        cutoff: The first instant to hide. A time without a zone is taken as UTC.
        core: If given, users and items with fewer likings than this are dropped first, again and
            again until all that remain have enough.

    Returns:
        The data to train on and the pairs to test on. If that data is timed, its `predict` tells
        training to learn the task that this protocol tests.

    Raises:
        OptionError: The protocol is unknown or needs times that the data lacks, `test_share` is out
            of range, the arguments do not go together, `cutoff` cannot be read, or no interaction
            precedes it.
        DataError: Nothing remains after `core` is applied.
    """
    protocol = protocol or _default_protocol(dataset, cutoff)
    _check_arguments(dataset, protocol, test_share, cutoff)
    if core:
        dataset = k_core(dataset, core)
    share = test_share or DEFAULT_TEST_SHARE

    if cutoff:
        split = split_at(dataset, read_time(cutoff))
    elif protocol == "cutoff":
        split = split_by_time(dataset, 1 - share)
    elif protocol == "per-user":
        items_to_hide = (share * pl.len().over("user")).round().clip(lower_bound=1)
        split = split_last(dataset, items_to_hide)
    elif protocol == "random":
        split = split_per_user(dataset, 0, share, seed)
    elif dataset.has_times:  # leave-one-out
        split = split_last(dataset)
    else:
        split = _split_one_at_random(dataset, seed)

    if split.train.interactions.is_empty():
        raise OptionError(f"nothing in the log precedes the cutoff {cutoff}")
    predict = PREDICT_BY_PROTOCOL[protocol] if split.train.has_times else None
    return Split(replace(split.train, predict=predict), split.test)


def _default_protocol(dataset: Dataset, cutoff: datetime | str | None) -> SplitProtocol:
    if cutoff or has_dates(dataset):
        return "cutoff"
    return "per-user" if dataset.has_times else "random"


def _check_arguments(
    dataset: Dataset, protocol: str, test_share: float | None, cutoff: datetime | str | None
) -> None:
    if protocol not in PREDICT_BY_PROTOCOL:
        protocols = ", ".join(PREDICT_BY_PROTOCOL)
        raise OptionError(f"the protocol must be one of {protocols}, not {protocol!r}")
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
    """Drops users and items with under `k` likings, again and again until none is left to drop."""
    pairs = dataset.liked_pairs()
    previous_height = None
    while pairs.height != previous_height:
        previous_height = pairs.height
        pairs = pairs.filter(pl.len().over("user") >= k, pl.len().over("item") >= k)
    if pairs.is_empty():
        raise DataError(f"the log has no {k}-core: too few users and items have {k} likings each")
    dropped_users = set(dataset.ids("user")) - set(pairs["user"].unique())
    dropped_items = set(dataset.ids("item")) - set(pairs["item"].unique())
    return dataset.without_nodes(dropped_users, dropped_items)


def split_at(dataset: Dataset, cutoff: int, horizon: int | None = None) -> Split:
    """Hide everything from the instant `cutoff` on, and test on what precedes `horizon`."""
    train = dataset.as_of(cutoff)
    later = dataset.interactions.filter(pl.col("time") >= cutoff)
    if horizon is not None:
        later = later.filter(pl.col("time") < horizon)
    new = unseen_in(later, train.interactions)
    test = replace(dataset, interactions=new).liked_pairs()
    return Split(train, test)


def split_by_time(dataset: Dataset, start: float, end: float = 1.0) -> Split:
    """Hide everything from the `start` quantile of time on, and test on what precedes `end`."""
    times = np.sort(dataset.interactions["time"].drop_nulls().to_numpy())

    def quantile(share: float) -> int:
        return int(times[int(share * len(times))])

    # A cutoff at the very first time would leave nothing to train on.
    cutoff = max(quantile(start), int(times[0]) + 1)
    horizon = quantile(end) + 1 if end < 1 else None
    return split_at(dataset, cutoff, horizon)


def _split_one_at_random(dataset: Dataset, seed: int) -> Split:
    """Hide one liked item of each user who has several."""
    pairs = dataset.liked_pairs().sort("user", "item").filter(pl.len().over("user") > 1)
    shuffled = pairs[np.random.default_rng(seed).permutation(pairs.height)]
    test = shuffled.unique("user", keep="first").sort("user")
    return Split(dataset.without(test), test)


def split_per_user(dataset: Dataset, start: float, end: float, seed: int) -> Split:
    """Shuffle each user's liked items and hide those from share `start` to share `end`.

    Ranges that do not overlap give disjoint folds under one seed. Every user keeps an item.
    """
    pairs = dataset.liked_pairs().sort("user", "item")
    random = np.random.default_rng(seed)
    orders = random.random(pairs.height)
    offsets = random.random(pairs.height)
    draws = pl.DataFrame({"order": orders, "offset": offsets})

    # place = (rank - offset) / count lies in (0, 1]. The user's random offset gives even a user
    # with three items the right chance of having one in a 20% fold.
    rank = pl.col("order").rank("ordinal").over("user")
    offset = pl.col("offset").first().over("user")
    count = pl.len().over("user")
    place = (rank - offset) / count
    hidden = pairs.hstack(draws).filter((place > start) & (place <= end) & (count > 1))

    # A user who would lose every item keeps the first.
    hidden_counts = hidden.group_by("user").len()
    liked_counts = pairs.group_by("user").len()
    losing_all = hidden_counts.join(liked_counts, on=["user", "len"])["user"]
    is_spared = pl.col("user").is_in(losing_all.implode()) & pl.col("user").is_first_distinct()
    test = hidden.filter(~is_spared).select("user", "item")
    return Split(dataset.without(test), test)


def split_last(dataset: Dataset, count: pl.Expr | int = 1, skipped: int = 0) -> Split:
    """Test on each user's last `count` new liked items, after dropping their last `skipped`.

    A user's first item stays. Whatever they did from their first hidden row on is hidden too.
    """
    # `row` is a row's place in the table, and `turn` is its place in time.
    log = dataset.interactions.with_row_index("row")
    log = log.sort("time", maintain_order=True).with_row_index("turn")
    pair = ["user", "item"]
    # A row without a time counts as the oldest, so its item is not new at a later row.
    first_rows = log.unique(pair, keep="first", maintain_order=True).drop_nulls("time")
    first_rows = first_rows.join(dataset.liked_pairs(), on=pair, how="semi", maintain_order="left")

    place = pl.int_range(pl.len()).over("user")
    from_end = pl.len().over("user") - 1 - place
    is_hidden = (from_end < skipped + count) & (place > 0)
    hidden = first_rows.with_columns(from_end=from_end).filter(is_hidden)
    test = hidden.filter(pl.col("from_end") >= skipped).select("user", "item")

    # Each user has a cutoff of their own, at their first hidden row.
    cutoffs = hidden.group_by("user").agg(
        cutoff_turn=pl.col("turn").min(), cutoff_time=pl.col("time").min()
    )
    is_before_cutoff = pl.col("turn") < pl.col("cutoff_turn")
    known = log.join(cutoffs, on="user", how="left").filter(is_before_cutoff.fill_null(True))
    later = log.join(cutoffs, on="user").filter(~is_before_cutoff)

    user = pl.col("user")
    source_user = pl.when(pl.col("source_type") == "user").then("source")
    target_user = pl.when(pl.col("target_type") == "user").then("target")
    earlier = replace(
        dataset,
        interactions=known.sort("row").select(dataset.interactions.columns),
        friends=_before_cutoffs(dataset.friends, cutoffs, user, pl.col("friend")),
        tags=_before_cutoffs(dataset.tags, cutoffs, user),
        edges=_before_cutoffs(dataset.edges, cutoffs, source_user, target_user),
        queries=_before_cutoffs(dataset.queries, cutoffs, user),
    )
    train = earlier.without_traces(unseen_in(later, known), among=pl.col("time").is_null())
    return Split(train, test)


def _before_cutoffs(table: pl.DataFrame, cutoffs: pl.DataFrame, *users: pl.Expr) -> pl.DataFrame:
    """The rows that precede the cutoff of every user whom they name, or that have no time."""
    for user in users:
        cutoff = user.replace_strict(
            cutoffs["user"], cutoffs["cutoff_time"], default=None, return_dtype=pl.Int64
        )
        table = table.filter((pl.col("time") < cutoff).fill_null(True))
    return table
