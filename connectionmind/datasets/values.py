"""Raw cells as ids, numbers and times."""

from contextlib import suppress
from datetime import UTC, datetime

import polars as pl

from connectionmind.datasets.files import RawTable
from connectionmind.errors import DataError, OptionError

UNAMBIGUOUS_TIMES = (
    "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z",
    "%Y/%m/%d %H:%M:%S%.f", "%Y/%m/%d %H:%M", "%Y/%m/%d",
    "%d %b %Y %H:%M:%S", "%d %b %Y %H:%M", "%d %b %Y", "%a %b %d %H:%M:%S %z %Y",
)  # fmt: skip
CLOCKS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
LARGEST_EPOCH_SECONDS = 1e11
# A spreadsheet counts days from 1900; this range is the years 1990 to 2064.
SPREADSHEET_DAYS, SPREADSHEET_1970 = (32_874, 60_000), 25_569


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        # pandas turns whole-number ids into floats as soon as one is missing, and writes them to files so.
        if (cells == cells.floor()).all():
            cells = cells.cast(pl.Int64)
    text = cells.cast(pl.String).str.strip_chars().replace("", None)
    return text.str.strip_suffix(".0") if text.str.contains(r"^-?\d+\.0$").all() else text


def as_numbers(cells: pl.Series, raw: RawTable) -> pl.Series:
    text = as_text(cells) if not cells.dtype.is_float() else cells.fill_nan(None).cast(pl.String)
    numbers = _with_decimal_points(text.str.replace_all(r"(\d)\s(\d{3})", "$1$2"), raw).cast(pl.Float64, strict=False)
    bad = text.is_not_null() & ~numbers.is_finite().fill_null(False)
    raw.refuse(bad, text, f"{cells.name} {{}} is not a number")
    return numbers


def _with_decimal_points(text: pl.Series, raw: RawTable) -> pl.Series:
    """In 1,234 or 1.234 the mark may be either kind; the column's other rows say which."""
    unclear = text.str.contains(r"^-?[1-9]\d{0,2}[.,]\d{3}$")
    telling = text.filter(~unclear)
    if telling.str.contains(r"^-?[\d.]*,\d+$|^-?\d+(\.\d{3}){2,}$").any():
        grouped = text.str.contains(r"^-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$").fill_null(False)
        return text.str.replace_all(".", "", literal=True).zip_with(grouped, text).str.replace(",", ".", literal=True)
    if not telling.str.contains(r"\.|(,\d{3}){2}").any():
        # Semicolons come from places where a point groups thousands. Coordinates have no thousands.
        marks = "[.,]" if raw.separator == ";" and text.name == "weight" else ","
        cause = f"{text.name} {{}} may hold a decimal mark or a thousands separator; save plain numbers"
        raw.refuse(unclear & text.str.contains(marks), text, cause)
    return text.str.replace_all(r",(\d{3})\b", "$1")


def as_times(cells: pl.Series, raw: RawTable, time_format: str | None) -> pl.Series:
    """Milliseconds since 1970. A time without a zone is taken as UTC."""
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("ms")
    text = as_text(cells)
    if time_format:
        times = _parse(text, [time_format])
    else:
        times = _parse(text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" UTC$", ""), UNAMBIGUOUS_TIMES)
        for read_the_rest in (_numeric, lambda rest: _day_and_month(rest, raw)):
            if times.null_count() > text.null_count():
                times = times.fill_null(read_the_rest(text.set(times.is_not_null(), None)))
    cause = "cannot read the time {}; use ISO 8601 or epoch seconds, or give --time-format"
    raw.refuse(text.is_not_null() & times.is_null(), text, cause)
    return times


def read_time(time: datetime | str | float) -> int:
    """One time, in milliseconds, read as a cell of a table is."""
    if isinstance(time, datetime):
        return round((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * 1000)
    cells = pl.Series([str(time).encode(errors="replace").decode()])
    with suppress(DataError):
        if (read := as_times(cells, RawTable(cells.to_frame(), "time"), None)[0]) is not None:
            return read
    raise OptionError(f"cannot read the time {time!r}; write it like 2024-05-17 18:30")


def _parse(text: pl.Series, formats: tuple[str, ...] | list[str]) -> pl.Series:
    times = pl.Series(values=[None] * len(text), dtype=pl.Int64)
    for pattern in formats:
        if times.null_count() > text.null_count():
            parsed = text.str.to_datetime(pattern, time_unit="ms", strict=False)
            # %Y also takes a short year, which would turn 03/04/24 into the year 3.
            times = times.fill_null(parsed.dt.epoch("ms").set(parsed.dt.year() < 1000, None))
    return times


def _numeric(text: pl.Series) -> pl.Series:
    for digits, pattern in ((0, "%Y%m%d"), (4, "%Y%m%d%H%M"), (6, "%Y%m%d%H%M%S")):
        if text.str.contains(rf"^(19|20)\d\d[01]\d[0-3]\d\d{{{digits}}}$").all():
            return _parse(text, [pattern])
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.is_between(*SPREADSHEET_DAYS).all():
        return (((numbers - SPREADSHEET_1970) * 86_400).round() * 1000).cast(pl.Int64)
    milliseconds = numbers * 1000
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        too_large = (milliseconds.abs() > LARGEST_EPOCH_SECONDS * 1000).fill_null(False)
        milliseconds = (milliseconds / 1000).zip_with(too_large, milliseconds)
    return milliseconds.round().cast(pl.Int64, strict=False)


def _day_and_month(text: pl.Series, raw: RawTable) -> pl.Series:
    """Dates such as 03/04/2024, which are read only if some row shows which number is the day."""
    slashed = text.str.replace(r"^(\d\d?)[.-](\d\d?)[.-]", "$1/$2/")
    day_first = _parse(slashed, ["%d/%m/%Y" + clock for clock in CLOCKS])
    month_first = _parse(slashed, ["%m/%d/%Y" + clock for clock in CLOCKS])
    if day_first.null_count() == month_first.null_count():
        cause = "the time {} may be day first or month first; say which with --time-format, such as %d/%m/%Y"
        raw.refuse(day_first != month_first, text, cause)
    return min(day_first, month_first, key=pl.Series.null_count)
