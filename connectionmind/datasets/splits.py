"""Hide some interactions, so that finding them again can be scored."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import OptionError


@dataclass(frozen=True)
class Split:
    train: Dataset
    test: pl.DataFrame
    """Hidden (user, item) pairs that the user likes and had not met in `train`."""


def split_dataset(dataset: Dataset, test_share: float = 0.2, seed: int = 0) -> Split:
    """One global time cutoff where there are times, else a seeded share of each user's items."""
    if not 0 < test_share < 1:
        raise OptionError(f"the test share must lie between 0 and 1, not {test_share}")
    if dataset.has_times:
        return split_by_time(dataset, 1 - test_share)
    return split_per_user(dataset, 0, test_share, seed)


def split_by_time(dataset: Dataset, start: float, end: float = 1.0) -> Split:
    """Hide everything from the `start` quantile of time on, and test on what precedes `end`."""
    times = np.sort(dataset.interactions["time"].drop_nulls().to_numpy())
    # A cutoff at the very first time would leave nothing to train on.
    train = dataset.as_of(max(int(times[int(start * len(times))]), int(times[0]) + 1))
    horizon = dataset.as_of(int(times[int(end * len(times))]) + 1) if end < 1 else dataset
    test = horizon.liked_pairs().join(train.interactions, on=["user", "item"], how="anti", maintain_order="left")
    return Split(train, test)


def split_per_user(dataset: Dataset, start: float, end: float, seed: int) -> Split:
    """Shuffle each user's liked items and hide those from share `start` to share `end`.

    Ranges that do not overlap give disjoint folds under one seed. A user's only item stays.
    """
    pairs = dataset.liked_pairs().sort("user", "item")
    random = np.random.default_rng(seed)
    draws = pl.DataFrame({"order": random.random(pairs.height), "offset": random.random(pairs.height)})
    count = pl.len().over("user")
    # The random offset gives a user with three items the right chance of a place in a 20% fold.
    place = (pl.col("order").rank("ordinal").over("user") - pl.col("offset").first().over("user")) / count
    hidden = pairs.hstack(draws).filter((place > start) & (place <= end) & (count > 1))
    all_hidden = hidden.group_by("user").len().join(pairs.group_by("user").len(), on=["user", "len"])
    hidden = hidden.filter(~(pl.col("user").is_in(all_hidden["user"].implode()) & pl.col("user").is_first_distinct()))
    test = hidden.select("user", "item")
    return Split(dataset.without(test), test)
