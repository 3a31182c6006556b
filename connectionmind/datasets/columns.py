"""Which of a table's columns is which: as the options say, by a known name, or because it plainly is."""

import re
from collections.abc import Callable

import polars as pl

from connectionmind.datasets.kinds import DISLIKES
from connectionmind.datasets.meanings import VERDICT_WORDS
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import (
    LISTED_ITEMS,
    OTHER_NAMES,
    RECBOLE_TYPE,
    TABLES,
    ReadOptions,
    Table,
    plain_name,
)
from connectionmind.datasets.values import FIRST_DATE, as_values, readable_times
from connectionmind.errors import DataError

SAMPLE_ROWS, DAY = 500, 86_400_000
DATE_NAMES = {"date", "datetime", "timestamp"}
TIME_NAMES = DATE_NAMES | {
    "time",
    "ts",
    "dt",
    "dat",
    "at",
    "day",
    "when",
    "epoch",
    "unix",
    "unixtime",
    "utc",
}
# The dates of a person or an item, not of the event.
OTHER_DATES = re.compile(
    r"birth|^dob$|sign[_ -]?up|regist|joined|since|release|publi(sh|cat)|launch|expir", re.I
)
# What befell the order or the record afterwards.
LATER_DATES = re.compile(
    r"updat|modif|edited|ship|deliver|fulfil|cancel|refund|return|export|load|sync", re.I
)
VERDICT_NAMES = {
    "rating", "ratings", "star", "stars", "score", "overall", "grade", "label", "verdict", "feedback", "sentiment",
    "like", "liked", "click", "clicked", "vote", "voted", "thumbs", "recommend", "recommended", "target",
}  # fmt: skip
# With one of these in its name, a number is neither the time nor one person's verdict.
OTHER_NUMBERS = {
    "id", "no", "number", "code", "key", "phone",
    "count", "num", "total", "avg", "average", "mean", "predicted", "helpful",
}  # fmt: skip
EPOCH_YEARS = (788_918_400_000, 2_051_222_400_000)  # 1995 to 2035
Finder = Callable[[list[pl.Series], ReadOptions], list[str]]
"""Of the columns that have no meaning yet, the names of those that could have a certain one."""


def choose_columns(raw: RawTable, table: Table, options: ReadOptions) -> dict[str, str]:
    """Our column names, each with the column of `raw` that stands for it."""
    asked = asked_columns(raw, table, options)
    free = [name for name in raw.cells.columns if name not in asked.values()]
    found = table.match(free, ReadOptions()) | asked
    if missing := [column for column in table.required if not found.get(column)]:
        raise missing_column(raw, table, missing[0])
    for column, find in FINDERS.items():
        # A `time` may be the seconds watched, so there even a known name has to stand against the others.
        if column not in table.dtypes or column in asked or (column in found and column != "time"):
            continue
        taken = [name for other, name in found.items() if other != column]
        rest = [
            cells for cells in raw.cells if cells.name not in taken and not cells.dtype.is_nested()
        ]
        if len(candidates := find(rest, options)) > 1:
            key = table.option_key(column)
            raise DataError(
                f"{raw.origin}: {' or '.join(map(repr, candidates))} could be the {column}; "
                f"say which with --column {key}=NAME, or that none is with --column {key}="
            )
        if candidates:
            found[column] = candidates[0]
    return {column: found[column] for column in table.dtypes if found.get(column)}


def has_required_columns(raw: RawTable, table: Table, options: ReadOptions) -> bool:
    return (
        table.match(raw.cells.columns, options) | asked_columns(raw, table, options)
    ).keys() >= set(table.required)


def asked_columns(raw: RawTable, table: Table, options: ReadOptions) -> dict[str, str]:
    """The columns that the options name and this table has; an empty name says that there is none."""
    names = raw.cells.columns
    by_name = {plain_name(name): name for name in reversed(names)} | {"": ""}
    asked = {}
    for column in table.dtypes:
        if not (key := table.option_for(column, options)):
            continue
        wanted = options.columns[key]
        if (
            (wanted.isdecimal() or not wanted)
            and table.is_side_table
            and key in TABLES["interactions"].dtypes
        ):
            continue  # a place in the log says nothing of the other files
        if plain_name(wanted) in by_name:
            asked[column] = by_name[plain_name(wanted)]
        elif wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            asked[column] = names[int(wanted) - 1]
        elif not table.is_side_table or key != column:
            raise missing_column(raw, table, column, wanted)
    return asked


def clock_column(raw: RawTable, date: str) -> str | None:
    """The time of day that goes with a column of bare dates."""
    clock = next(
        (cells for cells in raw.cells if plain_name(cells.name) == "time" and cells.name != date),
        None,
    )
    if clock is None or not _most(_sample(clock).str.contains(r"^\d\d?:\d\d")):
        return None
    return (
        clock.name
        if _sample(raw.cells[date]).str.contains(r"^[^:]*\d[-/., ][^:]*\d$").all()
        else None
    )


def missing_column(
    raw: RawTable, table: Table, column: str, wanted: str | None = None
) -> DataError:
    if raw.has_header or raw.cells.is_empty():
        return DataError(
            f"{raw.origin}, header: no {wanted or column!r} column among {raw.cells.columns}; "
            f"name yours with --column {table.option_key(column)}=NAME"
        )
    example = " ".join(
        f"--column {table.option_key(name)}={place}" for place, name in enumerate(table.required, 1)
    )
    lists = f"; for a user and then their items, give --column item={LISTED_ITEMS}" * (
        table.name == "interactions"
    )
    return DataError(
        f"{raw.origin}: no header line names the {column}, and the first row is {list(raw.cells.row(0))[:10]}; "
        f"name the columns by place, from 1 to {raw.cells.width}, such as {example}, "
        f"and likewise any of {', '.join(table.optional)}{lists}"
    )


def _words(name: str) -> list[str]:
    return [
        word.lower()
        for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", RECBOLE_TYPE.sub("", name))
    ]


def _spread(cells: pl.Series) -> pl.Series:
    return cells.gather_every(len(cells) // SAMPLE_ROWS + 1)


def _sample(cells: pl.Series) -> pl.Series:
    return as_values(_spread(cells.drop_nulls())).drop_nulls()


def _most(marked: pl.Series) -> bool:
    """A few bad cells do not hide what a column is; they are refused when it is read."""
    return marked.any() and 2 * marked.sum() >= len(marked)


def _times(rest: list[pl.Series], options: ReadOptions) -> list[str]:
    usual = ("time", *OTHER_NAMES["time"])
    known = [cells.name for name in usual for cells in rest if plain_name(cells.name) == name]
    possible = [cells for cells in rest if not OTHER_DATES.search(cells.name)]
    dated = {cells.name: _spread(cells) for cells in possible if _holds_dates(cells, options)}
    if len(dated) < 2:
        return (
            list(dated)
            or known[:1]
            or [cells.name for cells in possible if _is_named_as_date(cells)]
        )
    if (known := [name for name in known if name in dated]) and plain_name(known[0]) == "time":
        return known[:1]
    names = [name for name in dated if not (known and LATER_DATES.search(name))]
    times = pl.DataFrame(
        {name: readable_times(dated[name], options.time_format)[0] for name in names}
    )
    gap = (
        times.select((pl.max_horizontal(pl.all()) - pl.min_horizontal(pl.all())).max()).item() or 0
    )
    if gap >= 1.5 * DAY:
        return names  # a bare `Date` may be the day of the entry, and the event's stand beside it
    # One moment written twice, as a day and as an instant.
    instants = [name for name in names if (times[name] % DAY != 0).any()]
    if len(instants) == 1:
        return instants
    return known or (names if gap else [max(names, key=lambda name: times[name].count())])


def _holds_dates(cells: pl.Series, options: ReadOptions) -> bool:
    words, sample = set(_words(cells.name)), _sample(cells)
    if not _most(sample.str.contains(r"\d{4}|\d[/.-]\w+[/.-]\d")) or words & OTHER_NUMBERS:
        return False
    times = readable_times(sample, options.time_format)[0]
    if options.time_format or sample.cast(pl.Float64, strict=False).count() < len(sample) / 2:
        return _most(times.is_not_null())
    # Five digits may be a spreadsheet's day or a duration, and ten an epoch or an order's number.
    long = sample.str.len_chars() >= 8
    if words & TIME_NAMES:
        return _most((times >= FIRST_DATE) & (long | bool(words & DATE_NAMES)))
    return (
        _most(long)
        and not cells.name.lower().endswith("id")
        and bool(times.is_between(*EPOCH_YEARS).all())
    )


def _is_named_as_date(cells: pl.Series) -> bool:
    """Dates in a form that is not known, which are then refused with the option that reads them."""
    words, sample = set(_words(cells.name)), _sample(cells)
    if "timestamp" in words:
        return not words & OTHER_NUMBERS
    return bool(words & TIME_NAMES) and _most(
        sample.str.contains(r"\D(19|20)\d\d|(19|20)\d\d\D|\d[/.-]\d+[/.-]\d")
    )


def _verdicts(rest: list[pl.Series], _: ReadOptions) -> list[str]:
    def holds_verdicts(cells: pl.Series) -> bool:
        text = _sample(cells).str.to_lowercase()
        return _most(text.str.contains(r"^-?\d+([.,]\d+)?$") | text.is_in(list(VERDICT_WORDS)))

    named = [cells for cells in rest if _is_named_as_verdict(cells.name)]
    unnamed = [cells.name for cells in rest if cells.name.isdecimal() and _holds_stars(cells)]
    return [cells.name for cells in named if holds_verdicts(cells)] or unnamed


def _is_named_as_verdict(name: str) -> bool:
    """`review_score` and `stars_out_of_5` are verdicts, and `click_position` is not."""
    words = [word for word in _words(name) if word not in ("value", "flag", "up")]
    is_verdict = bool(words) and (words[-1] in VERDICT_NAMES or words[0] in ("rating", "stars"))
    return is_verdict and OTHER_NUMBERS.isdisjoint(words)


def _holds_stars(cells: pl.Series) -> bool:
    """Up to five, and mostly high, which neither counts nor codes are."""
    stars = _sample(cells).cast(pl.Float64, strict=False).to_numpy()
    return bool(len(set(stars)) > 1 and set(2 * stars) <= set(range(1, 11)) and stars.mean() > 3.25)


def _kinds(rest: list[pl.Series], _: ReadOptions) -> list[str]:
    """Columns of a few words, of which one says that an item was disliked."""
    texts = (
        cells.unique() for cells in rest if cells.dtype in (pl.String, pl.Categorical, pl.Enum)
    )
    return [
        words.name
        for words in texts
        if len(words) <= 20 and as_values(words).str.to_lowercase().is_in(DISLIKES).any()
    ]


FINDERS: dict[str, Finder] = {"time": _times, "rating": _verdicts, "kind": _kinds}
