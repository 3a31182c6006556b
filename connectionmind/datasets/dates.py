"""Dates as people and programs spell them. Polars reads ISO 8601, and dateutil all the rest.

Every time that is returned is in milliseconds since 1970, and null where a cell cannot be read.
"""

from datetime import UTC, datetime

import polars as pl

ISO_CLOCKS = ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%H:%M:%S%.f UTC", "%H:%M")
ISO_FORMATS = (
    "%Y-%m-%d",
    *(f"%Y-%m-%dT{clock}" for clock in ISO_CLOCKS),
    *(f"%Y-%m-%d {clock}" for clock in ISO_CLOCKS),
)
ZONE = r"(?i)(:\d\d|T\d{4,6})([.,]\d+)?\s*([AP]M)?\s*(Z|[+-]\d)|\b(UTC|GMT)\b"
CLOCK = r"(?<hour>\d):(?<minutes>[0-5]\d)(?::(?<seconds>[0-5]\d(?:[.,]\d+)?))?"
DAY_AND_MONTH = r"(?:^|\s)(?<first>\d\d?)[-/. ]+(?<second>\d\d?)[-/., ]+(?<year>\d+)"
NAME_BEFORE_OFFSET = r"(?i)(GMT|UTC) ?([+-]\d)"
NAME_AFTER_OFFSET = r"(:\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d:?\d\d)) ?[(\[A-Z+-].*"


def in_format(text: pl.Series, pattern: str) -> pl.Series:
    parsed = text.str.to_datetime(pattern, time_unit="ms", strict=False, cache=False)
    # %Y also takes a short year, which would turn 03-04-24 into the year 3.
    return parsed.dt.epoch("ms").set(parsed.dt.year() < 1000, None)


def in_iso(text: pl.Series) -> pl.Series:
    """Reads the cells that have the same ISO format as the column's first."""
    first = text.drop_nulls().head(1)
    for pattern in ISO_FORMATS:
        if in_format(first, pattern).count():
            return in_format(text, pattern)
    return in_format(text, ISO_FORMATS[0])


def in_any_spelling(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The times, and which are like 03/04/2024 in a column where no row shows which is the day."""
    # An offset settles the zone, so the names around it go. dateutil would refuse most of them, and
    # reverse the sign of GMT+0100.
    text = text.str.replace(NAME_BEFORE_OFFSET, "$2")
    text = text.str.replace(NAME_AFTER_OFFSET, "$1")

    numbers = text.str.extract_groups(DAY_AND_MONTH).struct.unnest()
    first, second, year = (part.cast(pl.Int64, strict=False) for part in numbers)
    # In 12/01/10 any of the three numbers may be the year, so it is not read.
    has_short_year = (year < 1000).fill_null(False)
    text = text.set(has_short_year, None)

    # A number over 12 must be a day. The order that more rows show holds for the whole column.
    first_is_day = first > 12
    second_is_day = second > 12
    is_day_first = first_is_day.sum() > second_is_day.sum()
    is_order_unknown = not (first_is_day | second_is_day).any()
    is_unclear = (first != second) & text.is_not_null() & is_order_unknown
    month = second if is_day_first else first
    text = text.set((month > 12).fill_null(False), None)

    times = _with_dateutil(text, is_day_first)
    return times, is_unclear.fill_null(False) & times.is_not_null()


def _with_dateutil(text: pl.Series, is_day_first: bool) -> pl.Series:
    """dateutil takes 30 µs a call, so it reads each whole hour once, and the rest is added."""
    _, minutes, seconds = text.str.extract_groups(CLOCK).struct.unnest()
    seconds = seconds.str.replace(",", ".").cast(pl.Float64).fill_null(0)
    seconds_past_hour = (60 * minutes.cast(pl.Float64) + seconds).fill_null(0)
    # The cast rounds down, and the 1e-6 keeps it from losing a millisecond to floating point.
    milliseconds_past_hour = (1000 * seconds_past_hour + 1e-6).cast(pl.Int64)

    hour_texts = text.str.replace(CLOCK, "${hour}:00")
    distinct = hour_texts.drop_nulls().unique()
    starts_with_day = distinct.str.contains(DAY_AND_MONTH) & is_day_first
    instants = pl.Series(values=map(_instant, distinct, starts_with_day), dtype=pl.Int64)
    hours = hour_texts.replace_strict(distinct, instants, default=None, return_dtype=pl.Int64)
    return hours + milliseconds_past_hour


def _instant(text: str, is_day_first: bool) -> int | None:
    from dateutil import parser

    def parse(default: datetime) -> datetime:
        return parser.parse(text, default=default, dayfirst=is_day_first, tzinfos=_offset)

    # dateutil takes what a date lacks from a default. A whole date is the same with any default.
    try:
        time = parse(datetime(2000, 1, 1))
        is_whole = time == parse(datetime(2004, 3, 3))
        return milliseconds(time) if is_whole and time.year >= 1000 else None
    except (ValueError, OverflowError):
        return None


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError(f"{name} alone gives no offset: CST is Chicago's time, and China's")
    return seconds


def milliseconds(time: datetime) -> int:
    """A time without a zone is taken as UTC."""
    if not time.tzinfo:
        time = time.replace(tzinfo=UTC)
    return round(time.timestamp() * 1000)
