"""The tables of model formats 1 to 3, which stored neither their meanings nor a return's amount."""

from dataclasses import replace

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.kinds import COMMON_KINDS, RETURN_KINDS
from connectionmind.datasets.meanings import DISLIKE, Meanings
from connectionmind.datasets.ratings import Scale, marks_beyond, usual_min_rating
from connectionmind.datasets.schema import plain_name

FIRST_FORMAT_WITH_MEANINGS = 4


def migrated(dataset: Dataset) -> Dataset:
    """Every pair stays liked, seen or disliked as it was. Returns had been taken off the purchases already."""
    log = dataset.interactions
    unreturned = log.filter(pl.col("weight").fill_null(1) > 0)
    scale = _scale_behind(unreturned)
    shown = Meanings(_kinds_behind(unreturned, scale), scale.min_rating, scale.unrated)
    strength = pl.when(pl.col("strength") < 0).then(DISLIKE).otherwise("strength")
    return replace(
        dataset,
        interactions=log.with_columns(strength=strength),
        meanings=shown.over(dataset.meanings),
    )


def _scale_behind(log: pl.DataFrame) -> Scale:
    """By what most rows of each rating were taken for, so that a few misread posts move nothing."""
    verdicts = (
        log.drop_nulls("rating")
        .group_by("rating")
        .agg(is_liked=(pl.col("strength") >= 0).mean() > 0.5)
    )
    liked = verdicts.filter("is_liked")["rating"].to_numpy()
    disliked = verdicts.filter(~pl.col("is_liked"))["rating"].to_numpy()
    # A posted 0 or -1 that stood for "not rated" is among the likings, and is no part of the scale.
    liked = liked[~np.isin(liked, marks_beyond(np.append(disliked, liked[liked > 0])))]
    if not len(liked):
        return Scale(None)
    ratings = np.append(liked, disliked)
    usual = usual_min_rating(ratings)
    highest_dislike = disliked[disliked < liked.min()].max(initial=-np.inf)
    min_rating = usual if highest_dislike < usual <= liked.min() else float(liked.min())
    return Scale(min_rating, tuple(marks_beyond(ratings)))


def _kinds_behind(log: pl.DataFrame, scale: Scale) -> dict[str, float | None]:
    is_not_rated_low = (pl.col("rating") >= pl.lit(scale.min_rating, pl.Float64)).fill_null(True)
    factor = pl.col("strength") / pl.col("weight").fill_null(1)
    # The greatest, because returns have been taken off some.
    factors = (
        log.drop_nulls("kind")
        .filter(is_not_rated_low)
        .group_by("kind")
        .agg(factor.max())
        .sort("kind")
    )
    kinds = {plain_name(kind): factor for kind, factor in factors.rows()}
    # Any kind that no option named counted 1. From now on a common one means what it commonly does.
    return {
        kind: factor
        for kind, factor in kinds.items()
        if kind not in RETURN_KINDS and not (factor == 1 and kind in COMMON_KINDS)
    }
