"""Dates as people and programs spell them. Polars reads ISO 8601, and dateutil all the rest."""

from datetime import UTC, datetime

import polars as pl

ISO_CLOCKS = ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%H:%M:%S%.f UTC", "%H:%M")
ISO_FORMATS = ("%Y-%m-%d", *(f"%Y-%m-%d{gap}{clock}" for gap in "T " for clock in ISO_CLOCKS))
ZONE = r"(?i)(:\d\d|T\d{4,6})([.,]\d+)?\s*([AP]M)?\s*(Z|[+-]\d)|\b(UTC|GMT)\b"
CLOCK = r"(?<hour>\d):(?<minutes>[0-5]\d)(?::(?<seconds>[0-5]\d(?:[.,]\d+)?))?"
DAY_AND_MONTH = r"(?:^|\s)(?<first>\d\d?)[-/. ]+(?<second>\d\d?)[-/., ]+(?<year>\d+)"
# dateutil takes what a date lacks from a default, so a whole date is one that comes out the same with two of them.
DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))


def in_format(text: pl.Series, pattern: str) -> pl.Series:
    """Milliseconds since 1970."""
    parsed = text.str.to_datetime(pattern, time_unit="ms", strict=False, cache=False)
    # %Y also takes a short year, which would turn 03-04-24 into the year 3.
    return parsed.dt.epoch("ms").set(parsed.dt.year() < 1000, None)


def in_iso(text: pl.Series) -> pl.Series:
    """The cells that are in the ISO format of the column's first."""
    first = text.drop_nulls().head(1)
    pattern = next(
        (pattern for pattern in ISO_FORMATS if in_format(first, pattern).count()), ISO_FORMATS[0]
    )
    return in_format(text, pattern)


def in_any_spelling(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Milliseconds since 1970, and the cells such as 03/04/2024 in a column where no row shows which is the day."""
    # An offset says all, so the names around it go. dateutil would refuse most, and reverse the sign of GMT+0100.
    text = text.str.replace(r"(?i)(GMT|UTC) ?([+-]\d)", "$2")
    text = text.str.replace(r"(:\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d:?\d\d)) ?[(\[A-Z+-].*", "$1")

    numbers = text.str.extract_groups(DAY_AND_MONTH).struct.unnest()
    first, second, year = (part.cast(pl.Int64, strict=False) for part in numbers)
    text = text.set(
        (year < 1000).fill_null(False), None
    )  # in 12/01/10, any of the three may be the year
    is_day_first = (first > 12).sum() > (second > 12).sum()
    month = second if is_day_first else first
    unclear = (first != second) & text.is_not_null() & (not ((first > 12) | (second > 12)).any())
    text = text.set((month > 12).fill_null(False), None)

    # dateutil takes 30 µs a call, so it is asked once for each hour, and the minutes and seconds are added.
    _, minutes, seconds = text.str.extract_groups(CLOCK).struct.unnest()
    seconds = 60 * minutes.cast(pl.Float64) + seconds.str.replace(",", ".").cast(
        pl.Float64
    ).fill_null(0)
    hours = text.str.replace(CLOCK, "${hour}:00")
    distinct = hours.drop_nulls().unique()
    swaps = distinct.str.contains(DAY_AND_MONTH) & is_day_first
    read = pl.Series(values=map(_instant, distinct, swaps), dtype=pl.Int64)
    times = hours.replace_strict(distinct, read, default=None, return_dtype=pl.Int64)
    return times + (1000 * seconds.fill_null(0) + 1e-6).cast(pl.Int64), unclear.fill_null(
        False
    ) & times.is_not_null()


def _instant(text: str, is_day_first: bool) -> int | None:
    from dateutil import parser

    try:
        one = parser.parse(text, default=DEFAULTS[0], dayfirst=is_day_first, tzinfos=_offset)
        other = parser.parse(text, default=DEFAULTS[1], dayfirst=is_day_first, tzinfos=_offset)
        return milliseconds(one) if one == other and one.year >= 1000 else None
    except (ValueError, OverflowError):
        return None


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError(f"{name} alone gives no offset: CST is Chicago's time, and China's")
    return seconds


def milliseconds(time: datetime) -> int:
    """Since 1970. A time without a zone is taken as UTC."""
    return round((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * 1000)
