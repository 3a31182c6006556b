"""What a column of ratings means: its scale, and the values in it that are no rating."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from connectionmind.datasets.schema import ReadOptions
from connectionmind.errors import DataError

USUAL_TOPS = (1, 5, 10, 100)
NEXT_RARE_TOP = {5: 7, 10: 20}
"""Scales that are taken only where they hold every rating."""
MISSING_CODES = (99, 999, 9999, -9, -99, -999, -9999)


@dataclass(frozen=True)
class Scale:
    min_rating: float | None
    """The lowest rating that is a liking; None where the numbers are counts, such as plays."""
    unrated: tuple[float, ...] = ()


def scale_of(ratings: pl.Series, options: ReadOptions) -> Scale:
    given = ratings.drop_nulls().to_numpy()
    if not len(given):
        return Scale(options.min_rating, tuple(options.unrated or ()))
    unrated = (
        _marks_of_unrated(given, options) if options.unrated is None else list(options.unrated)
    )
    given = given[~np.isin(given, unrated)]
    if options.unrated is None:
        unrated += [mark for mark in marks_beyond(given) if mark not in unrated]
    if options.min_rating is not None:
        return Scale(options.min_rating, tuple(unrated))
    top = _top(given)
    strays = np.unique(given[np.abs(given) > top]).tolist()
    within = given[np.abs(given) <= top]
    lowest, middle = within.min(initial=1), _middle(within, top)
    # People mostly rate what they like, while most counts are small. A handful of stars shows neither.
    telling = top > 1 and lowest >= 0 and (top > 5 or bool(strays) or len(given) >= 20)
    mostly_low = telling and 3 * (within < middle).sum() > 2 * len(within)
    if top > USUAL_TOPS[-1] or (mostly_low and given.max() > USUAL_TOPS[-1]):
        return Scale(None, tuple(unrated))
    if mostly_low:
        raise DataError(
            f"on a scale to {top:g} most ratings would be dislikes; if they are counts, give --column weight=NAME, "
            "and if they are ratings, the lowest liking with --min-rating"
        )
    return Scale(middle, tuple(dict.fromkeys([*unrated, *strays])))


def marks_beyond(ratings: np.ndarray) -> list[float]:
    """The usual marks for "not rated" that lie off these ratings' scale. A later row may have one."""
    is_of_stars = ratings.max(initial=0) > 2
    marks = (-1, 0, *MISSING_CODES) if is_of_stars else MISSING_CODES
    lowest = ratings.min(initial=1)
    highest = max(_top(ratings), ratings.max(initial=0))
    return [float(mark) for mark in marks if not lowest <= mark <= highest]


def usual_min_rating(ratings: np.ndarray) -> float:
    return _middle(ratings, _top(ratings))


def _middle(ratings: np.ndarray, top: float) -> float:
    """The scale is not the observed range: a log of only fours and fives holds no dislike."""
    lowest = ratings.min(initial=1)
    return 0.0 if lowest < 0 else float(lowest + top) / 2


def _top(given: np.ndarray) -> float:
    """The first end of a scale that holds every rating but a few strays."""
    sizes = np.abs(given)
    for top in USUAL_TOPS:
        beyond = given[sizes > top]
        allowed = max(len(given) // 100, int(top > 1 and len(given) > 5))
        few = len(beyond) <= allowed and len(np.unique(beyond)) <= 3
        coded = top < 99 and np.isin(beyond, MISSING_CODES).all() and 2 * len(beyond) < len(given)
        if few or coded:
            return top
        if sizes.max() <= NEXT_RARE_TOP.get(top, 0):
            return NEXT_RARE_TOP[top]
    return float(sizes.max())


def _marks_of_unrated(given: np.ndarray, options: ReadOptions) -> list[float]:
    """Under a scale of stars or points, -1 and 0 usually mean that the item was had and not rated."""
    top = _top(given[given != -1])
    within = given[np.abs(given) <= top]
    if within.max(initial=0) <= 2 or ((within < 0) & (within != -1)).any():
        return []  # thumbs, or a scale with a negative half
    marks = [-1.0] if (given == -1).any() else []
    if top > USUAL_TOPS[-1] or not (zeros := (given == 0).sum()):
        return marks
    if zeros >= max(2, 3 * ((given > 0) & (given <= top / 5)).sum()):
        return [*marks, 0.0]
    if options.min_rating is None:
        without = "-1" if marks else "none"
        raise DataError(
            f"the rating 0 ({zeros:,} of {len(given):,} rows) may be the lowest one or mean that there is none; "
            f"say which with --unrated={without} or --unrated={'-1,' * len(marks)}0"
        )
    return marks
