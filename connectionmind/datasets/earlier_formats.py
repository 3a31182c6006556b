"""The tables of model formats 1 to 3, which stored neither their meanings nor a return's amount.

The meanings are worked out backwards, from the strengths that the rows were given.
"""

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
    """The data in the current format, with every pair still liked, seen or disliked as it was."""
    log = dataset.interactions
    unreturned = log.filter(pl.col("weight").fill_null(1) > 0)
    scale = _infer_scale(unreturned)
    inferred = Meanings(_infer_kinds(unreturned, scale), scale.min_rating, scale.unrated)
    # These formats took returns off the purchases, so any strength below zero is a dislike.
    strength = pl.when(pl.col("strength") < 0).then(DISLIKE).otherwise("strength")
    return replace(
        dataset,
        interactions=log.with_columns(strength=strength),
        meanings=inferred.over(dataset.meanings),
    )


def _infer_scale(log: pl.DataFrame) -> Scale:
    """Each rating means what most of its rows were taken for, so a few misread posts do no harm."""
    is_mostly_liked = (pl.col("strength") >= 0).mean() > 0.5
    verdicts = log.drop_nulls("rating").group_by("rating").agg(is_liked=is_mostly_liked)
    liked = verdicts.filter("is_liked")["rating"].to_numpy()
    disliked = verdicts.filter(~pl.col("is_liked"))["rating"].to_numpy()

    # A posted 0 or -1 that stood for "not rated" is among the likings, and is no part of the scale.
    on_scale = np.append(disliked, liked[liked > 0])
    liked = liked[~np.isin(liked, marks_beyond(on_scale))]
    if not len(liked):
        return Scale(None)

    # The scale's usual threshold is taken if it parts the likings from the dislikes.
    ratings = np.append(liked, disliked)
    usual = usual_min_rating(ratings)
    lowest_liking = liked.min()
    highest_dislike = disliked[disliked < lowest_liking].max(initial=-np.inf)
    min_rating = usual if highest_dislike < usual <= lowest_liking else float(lowest_liking)
    return Scale(min_rating, tuple(marks_beyond(ratings)))


def _infer_kinds(log: pl.DataFrame, scale: Scale) -> dict[str, float | None]:
    """The factor of each kind: strength = weight · factor, unless a low rating overrode that."""
    is_not_rated_low = (pl.col("rating") >= pl.lit(scale.min_rating, pl.Float64)).fill_null(True)
    rows = log.drop_nulls("kind").filter(is_not_rated_low)
    # Returns have lowered some rows' strengths, so the greatest ratio is the true one.
    greatest_ratio = (pl.col("strength") / pl.col("weight").fill_null(1)).max()
    by_kind = rows.group_by("kind").agg(greatest_ratio).sort("kind")
    factors = {plain_name(kind): factor for kind, factor in by_kind.rows()}

    # In these formats a kind that no option named counted 1. If it is a common kind, it is left
    # out here, so that further rows of it get its common meaning.
    return {
        kind: factor
        for kind, factor in factors.items()
        if kind not in RETURN_KINDS and not (factor == 1 and kind in COMMON_KINDS)
    }
