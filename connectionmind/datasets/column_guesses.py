"""Which columns could be the time, the rating or the kind, to judge by their names and cells."""

import re
from collections.abc import Callable

import polars as pl

from connectionmind.datasets.kinds import DISLIKES
from connectionmind.datasets.meanings import VERDICT_WORDS
from connectionmind.datasets.schema import (
    COLUMN_ALIASES,
    ReadOptions,
    plain_name,
    without_recbole_type,
)
from connectionmind.datasets.values import FIRST_DATE, as_values, readable_times

SAMPLE_ROWS = 500
DAY = 86_400_000
MOST_KINDS = 20

WORD_IN_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
DATE_WORDS = {"date", "datetime", "timestamp"}
TIME_WORDS = DATE_WORDS | {
    "time", "ts", "dt", "dat", "at", "day", "when", "epoch", "unix", "unixtime", "utc",
}  # fmt: skip
UNRELATED_DATE_NAME = re.compile(
    r"birth|^dob$|sign[_ -]?up|regist|joined|since|release|publi(sh|cat)|launch|expir", re.I
)
"""The date of a person or an item, and not of the event."""
LATER_DATE_NAME = re.compile(
    r"updat|modif|edited|ship|deliver|fulfil|cancel|refund|return|export|load|sync", re.I
)
"""The date of something that happened to the order or the record afterwards."""
RATING_WORDS = {
    "rating", "ratings", "star", "stars", "score", "overall", "grade", "label", "verdict",
    "feedback", "sentiment", "like", "liked", "click", "clicked", "vote", "voted", "thumbs",
    "recommend", "recommended", "target",
}  # fmt: skip
OTHER_NUMBER_WORDS = {
    "id", "no", "number", "code", "key", "phone",
    "count", "num", "total", "avg", "average", "mean", "predicted", "helpful",
}  # fmt: skip
"""With one of these in its name, a number is neither the time nor one person's rating."""
LIKELY_EPOCHS = (788_918_400_000, 2_051_222_400_000)  # 1995 to 2035, in milliseconds

MAY_BE_DATE = r"\d{4}|\d[/.-]\w+[/.-]\d"
YEAR_OR_DATE = r"\D(19|20)\d\d|(19|20)\d\d\D|\d[/.-]\d+[/.-]\d"
NUMBER = r"^-?\d+([.,]\d+)?$"

Guesser = Callable[[list[pl.Series], ReadOptions], list[str]]
"""Given the columns that have no meaning yet, it names those that could have a certain one."""


def sample_of(cells: pl.Series) -> pl.Series:
    """The text of some filled cells from all over the column."""
    return as_values(_evenly_spaced(cells.drop_nulls())).drop_nulls()


def _evenly_spaced(cells: pl.Series) -> pl.Series:
    return cells.gather_every(len(cells) // SAMPLE_ROWS + 1)


def mostly(marked: pl.Series) -> bool:
    """Half is enough. Bad cells must not hide what a column is; they are refused on reading it."""
    return marked.any() and 2 * marked.sum() >= len(marked)


def _words_in(name: str) -> list[str]:
    """Both `createdAt` and `created_at` are "created" and "at"."""
    return [word.lower() for word in WORD_IN_NAME.findall(without_recbole_type(name))]


def _time_columns(columns: list[pl.Series], options: ReadOptions) -> list[str]:
    known = []
    for alias in ("time", *COLUMN_ALIASES["time"]):
        known += [cells.name for cells in columns if plain_name(cells.name) == alias]
    possible = [cells for cells in columns if not UNRELATED_DATE_NAME.search(cells.name)]
    dated = [cells for cells in possible if _holds_dates(cells, options)]

    if len(dated) > 1:
        return _choose_among_dates(dated, known, options)
    if dated:
        return [dated[0].name]
    if known:
        return known[:1]
    return [cells.name for cells in possible if _is_named_as_date(cells)]


def _choose_among_dates(
    dated: list[pl.Series], known: list[str], options: ReadOptions
) -> list[str]:
    """`known` are the columns that have a usual name for the time, the best name first."""
    dated_names = [cells.name for cells in dated]
    known = [name for name in known if name in dated_names]
    if known and plain_name(known[0]) == "time":
        return known[:1]
    if known:
        dated = [cells for cells in dated if not LATER_DATE_NAME.search(cells.name)]

    samples = {}
    for cells in dated:
        samples[cells.name], _ = readable_times(_evenly_spaced(cells), options.time_format)
    names = list(samples)
    times = pl.DataFrame(samples)
    gap_in_row = pl.max_horizontal(pl.all()) - pl.min_horizontal(pl.all())
    widest_gap = times.select(gap_in_row.max()).item() or 0
    if widest_gap >= 1.5 * DAY:
        # These are different events. Even a column named `Date` may be only the day of the entry.
        return names

    # One moment may be written twice, as a day and with its time of day.
    with_clock = [name for name in names if (times[name] % DAY != 0).any()]
    if len(with_clock) == 1:
        return with_clock
    if known:
        return known
    if widest_gap:
        return names
    fullest = max(names, key=lambda name: times[name].count())
    return [fullest]


def _holds_dates(cells: pl.Series, options: ReadOptions) -> bool:
    words = set(_words_in(cells.name))
    sample = sample_of(cells)
    if not mostly(sample.str.contains(MAY_BE_DATE)) or words & OTHER_NUMBER_WORDS:
        return False
    times, _ = readable_times(sample, options.time_format)
    are_numbers = sample.cast(pl.Float64, strict=False).count() >= len(sample) / 2
    if options.time_format or not are_numbers:
        return mostly(times.is_not_null())

    # Five digits may be a spreadsheet's day or a duration, and ten an epoch or an order's number.
    # So for plain numbers the column's name has a say too.
    is_long = sample.str.len_chars() >= 8
    if words & DATE_WORDS:
        return mostly(times >= FIRST_DATE)
    if words & TIME_WORDS:
        return mostly((times >= FIRST_DATE) & is_long)
    is_named_as_id = cells.name.lower().endswith("id")
    return mostly(is_long) and not is_named_as_id and times.is_between(*LIKELY_EPOCHS).all()


def _is_named_as_date(cells: pl.Series) -> bool:
    """Finds dates in an unknown form, so that the error can name the option that reads them."""
    words = set(_words_in(cells.name))
    if "timestamp" in words:
        return not words & OTHER_NUMBER_WORDS
    return bool(words & TIME_WORDS) and mostly(sample_of(cells).str.contains(YEAR_OR_DATE))


def _rating_columns(columns: list[pl.Series], _: ReadOptions) -> list[str]:
    named = [cells for cells in columns if _is_named_as_rating(cells.name)]
    # In a file without a header, a column's name is its place.
    unnamed = [cells.name for cells in columns if cells.name.isdecimal() and _holds_stars(cells)]
    return [cells.name for cells in named if _holds_ratings(cells)] or unnamed


def _is_named_as_rating(name: str) -> bool:
    """`review_score` and `stars_out_of_5` are ratings, and `click_position` is not."""
    words = [word for word in _words_in(name) if word not in ("value", "flag", "up")]
    if not words or not OTHER_NUMBER_WORDS.isdisjoint(words):
        return False
    return words[-1] in RATING_WORDS or words[0] in ("rating", "stars")


def _holds_ratings(cells: pl.Series) -> bool:
    text = sample_of(cells).str.to_lowercase()
    return mostly(text.str.contains(NUMBER) | text.is_in(list(VERDICT_WORDS)))


def _holds_stars(cells: pl.Series) -> bool:
    """Stars go up to five in halves and are mostly high, which counts and codes are not."""
    stars = sample_of(cells).cast(pl.Float64, strict=False).to_numpy()
    are_varied = len(set(stars)) > 1
    are_on_scale = set(2 * stars) <= set(range(1, 11))
    return bool(are_varied and are_on_scale and stars.mean() > 3.25)


def _kind_columns(columns: list[pl.Series], _: ReadOptions) -> list[str]:
    """The columns of a few words, of which one says that an item was disliked."""
    names = []
    for cells in columns:
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            continue
        words = cells.unique()
        if len(words) <= MOST_KINDS and as_values(words).str.to_lowercase().is_in(DISLIKES).any():
            names.append(cells.name)
    return names


GUESSERS: dict[str, Guesser] = {
    "time": _time_columns,
    "rating": _rating_columns,
    "kind": _kind_columns,
}
