"""What a column of ratings means: its scale, and the values in it that are no rating."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from connectionmind.datasets.schema import ReadOptions
from connectionmind.errors import DataError

USUAL_TOPS = (1, 5, 10, 100)
"""The highest rating of each usual scale."""
HIGHEST_TOP = USUAL_TOPS[-1]
NEXT_RARE_TOP = {5: 7, 10: 20}
"""A rarer scale just above a usual one. It is taken only if it holds every rating."""
MISSING_CODES = (99, 999, 9999, -9, -99, -999, -9999)


@dataclass(frozen=True)
class Scale:
    min_rating: float | None
    """The lowest rating that is a liking; None where the numbers are counts, such as plays."""
    unrated: tuple[float, ...] = ()
    """The marks that stand for "not rated"."""


def scale_of(ratings: pl.Series, options: ReadOptions) -> Scale:
    given = ratings.drop_nulls().to_numpy()
    if not len(given):
        return Scale(options.min_rating, tuple(options.unrated or ()))

    if options.unrated is None:
        unrated = _marks_of_unrated(given, options)
        rated = given[~np.isin(given, unrated)]
        unrated += [mark for mark in marks_beyond(rated) if mark not in unrated]
    else:
        unrated = list(options.unrated)
        rated = given[~np.isin(given, unrated)]

    if options.min_rating is not None:
        return Scale(options.min_rating, tuple(unrated))
    return _infer_scale(rated, unrated)


def _infer_scale(ratings: np.ndarray, unrated: list[float]) -> Scale:
    top = _top_of_scale(ratings)
    strays = np.unique(ratings[np.abs(ratings) > top]).tolist()
    on_scale = ratings[np.abs(ratings) <= top]
    middle = _middle(on_scale, top)

    # People mostly rate what they like, while most counts are small. That test does not apply to
    # thumbs, to a scale with a negative half, or to a handful of stars.
    could_be_counts = top > 1 and on_scale.min(initial=1) >= 0
    is_enough_to_tell = top > 5 or bool(strays) or len(ratings) >= 20
    are_two_thirds_low = 3 * (on_scale < middle).sum() > 2 * len(on_scale)
    look_like_counts = could_be_counts and is_enough_to_tell and are_two_thirds_low

    if top > HIGHEST_TOP or (look_like_counts and ratings.max() > HIGHEST_TOP):
        return Scale(None, tuple(unrated))
    if look_like_counts:
        raise DataError(
            f"on a scale to {top:g} most ratings would be dislikes; "
            "if they are counts, give --column weight=NAME, "
            "and if they are ratings, the lowest liking with --min-rating"
        )
    return Scale(middle, tuple(dict.fromkeys([*unrated, *strays])))


def marks_beyond(ratings: np.ndarray) -> list[float]:
    """The usual marks for "not rated" that lie off this scale. A later row may have one of them."""
    are_stars_or_points = ratings.max(initial=0) > 2
    marks = (-1, 0, *MISSING_CODES) if are_stars_or_points else MISSING_CODES
    lowest = ratings.min(initial=1)
    highest = max(_top_of_scale(ratings), ratings.max(initial=0))
    return [float(mark) for mark in marks if not lowest <= mark <= highest]


def usual_min_rating(ratings: np.ndarray) -> float:
    return _middle(ratings, _top_of_scale(ratings))


def _middle(ratings: np.ndarray, top: float) -> float:
    """The scale is not the observed range: a log of only fours and fives holds no dislike."""
    lowest = ratings.min(initial=1)
    return 0.0 if lowest < 0 else float(lowest + top) / 2


def _top_of_scale(ratings: np.ndarray) -> float:
    """The top of the smallest scale that holds every rating but a few strays."""
    magnitudes = np.abs(ratings)
    for top in USUAL_TOPS:
        if _are_strays(ratings[magnitudes > top], top, len(ratings)):
            return top
        if magnitudes.max() <= NEXT_RARE_TOP.get(top, 0):
            return NEXT_RARE_TOP[top]
    return float(magnitudes.max())


def _are_strays(beyond: np.ndarray, top: float, total: int) -> bool:
    """Whether the ratings `beyond` a scale are slips or codes, in a column of `total` ratings."""
    allowed = total // 100
    if top > 1 and total > 5:
        allowed = max(allowed, 1)
    if len(beyond) <= allowed and len(np.unique(beyond)) <= 3:
        return True
    return bool(top < 99 and np.isin(beyond, MISSING_CODES).all() and 2 * len(beyond) < total)


def _marks_of_unrated(given: np.ndarray, options: ReadOptions) -> list[float]:
    """Below a scale of stars or points, -1 and 0 usually mean that the user gave no rating."""
    top = _top_of_scale(given[given != -1])
    on_scale = given[np.abs(given) <= top]
    are_thumbs = on_scale.max(initial=0) <= 2
    has_negative_half = ((on_scale < 0) & (on_scale != -1)).any()
    if are_thumbs or has_negative_half:
        return []

    marks = [-1.0] if (given == -1).any() else []
    zeros = (given == 0).sum()
    if top > HIGHEST_TOP or not zeros:
        return marks
    # As the lowest rating, 0 would be about as rare as the ratings just above it.
    in_lowest_fifth = ((given > 0) & (given <= top / 5)).sum()
    if zeros >= max(2, 3 * in_lowest_fifth):
        return [*marks, 0.0]
    if options.min_rating is None:
        without_zero = "-1" if marks else "none"
        with_zero = "-1,0" if marks else "0"
        raise DataError(
            f"the rating 0 ({zeros:,} of {len(given):,} rows) may be the lowest one "
            "or mean that there is none; "
            f"say which with --unrated={without_zero} or --unrated={with_zero}"
        )
    return marks
