"""Raw cells as ids, numbers and times."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Real
from uuid import UUID

import polars as pl

from connectionmind.datasets.raw import RawTable
from connectionmind.errors import DataError, OptionError

UNAMBIGUOUS_TIMES = (
    "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z",
    "%Y/%m/%d %H:%M:%S%.f", "%Y/%m/%d %H:%M", "%Y/%m/%d",
    "%d %b %Y %H:%M:%S", "%d %b %Y %H:%M", "%d %b %Y", "%a %b %d %H:%M:%S %z %Y", "%b %d, %Y",
)  # fmt: skip
CLOCKS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
COMPACT_DATE = r"^(19|20)\d\d(0\d|1[0-2])([0-2]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?$"
ZONE = r":\d\d(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d)"
LARGEST_EPOCH_SECONDS = 1e11
# A spreadsheet counts days from 1900; this range is the years 1990 to 2064.
SPREADSHEET_DAYS, SPREADSHEET_1970 = (32_874, 60_000), 25_569
FIRST_DATE = 10**11
"""Times under these milliseconds are positions in a sequence."""
DATABASE_NULLS = ("", "NULL", "\\N")
# These are names too, such as Namibia's code, so they stand for a gap only among numbers and times.
NULL_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "0000-00-00", "0000-00-00 00:00:00")


def as_ids(ids: Iterable[object]) -> list[str]:
    """Ids as a table's are read: 104.0 is "104". Missing ones are left out."""
    return [text for given in ids if (text := given.strip() if type(given) is str else as_id(given))]


def as_id(given: object) -> str | None:
    if given is None or type(given).__name__ in ("NAType", "NaTType"):  # pandas' own, without importing it
        return None
    if isinstance(given, bytes):
        is_uuid = len(given) == 16 and not (given.isascii() and given.decode().isprintable())
        return str(UUID(bytes=given)) if is_uuid else given.decode(errors="backslashreplace")
    if isinstance(given, Real | Decimal) and not isinstance(given, bool):
        if given != given:
            return None
        with suppress(OverflowError):
            if given == (whole := int(given)):  # type: ignore[arg-type]
                return str(whole)
    return str(given).strip()


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        # pandas turns whole-number ids into floats as soon as one is missing, and writes them to files so.
        if ((cells == cells.floor()) & (cells.abs() < 2.0**63)).all():
            cells = cells.cast(pl.Int64)
    elif cells.dtype in (pl.Object, pl.Binary, pl.Decimal, pl.Duration):
        cells = pl.Series(cells.name, map(as_id, cells), pl.String)
    text = cells.cast(pl.String).str.strip_chars()
    text = text.set(text.is_in(DATABASE_NULLS), None)
    if (whole := text.str.contains(r"^-?(0|[1-9]\d*)(\.0)?$")).any() and _without_null_words(
        text.filter(~whole)
    ).count() == 0:
        text = text.set(~whole, None)
    return text.str.strip_suffix(".0") if text.str.contains(r"^-?\d+\.0$").all() else text


def as_values(cells: pl.Series) -> pl.Series:
    """The text of a column that should hold numbers or times."""
    return _without_null_words(as_text(cells))


def _without_null_words(text: pl.Series) -> pl.Series:
    return text.set(text.str.to_lowercase().is_in(NULL_WORDS), None)


def as_numbers(cells: pl.Series, raw: RawTable, is_amount: bool = False) -> pl.Series:
    text = as_values(cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells)
    unspaced = text.str.replace_all(r"(\d)\s(\d{3})", "$1$2")
    numbers = _with_decimal_points(unspaced, raw, is_amount).cast(pl.Float64, strict=False)
    bad = text.is_not_null() & ~numbers.is_finite().fill_null(False)
    raw.refuse(bad, text, f"{cells.name} {{}} is not a number")
    return numbers


def _with_decimal_points(text: pl.Series, raw: RawTable, is_amount: bool) -> pl.Series:
    """In 1,234 or 1.234 the mark may be either kind; the column's other rows say which."""
    unclear = text.str.contains(r"^-?[1-9]\d{0,2}[.,]\d{3}$")
    telling = text.filter(~unclear)
    if telling.str.contains(r"^-?[\d.]*,\d+$|^-?\d+(\.\d{3}){2,}$").any():
        grouped = text.str.contains(r"^-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$").fill_null(False)
        return text.str.replace_all(".", "", literal=True).zip_with(grouped, text).str.replace(",", ".", literal=True)
    if not telling.str.contains(r"\.|(,\d{3}){2}").any():
        # Semicolons come from places where a point groups thousands. Coordinates have no thousands.
        marks = "[.,]" if raw.separator == ";" and is_amount else ","
        cause = f"{text.name} {{}} may hold a decimal mark or a thousands separator; save plain numbers"
        raw.refuse(unclear & text.str.contains(marks), text, cause)
    return text.str.replace_all(r",(\d{3})\b", "$1")


def as_times(cells: pl.Series, raw: RawTable, time_format: str | None) -> pl.Series:
    """Milliseconds since 1970. A time without a zone is taken as UTC."""
    times, unclear = readable_times(cells, time_format)
    if unclear.any() or times.null_count() > cells.null_count():
        text = _time_text(cells)
        cause = "the time {} may be day first or month first; say which with --time-format, such as %d/%m/%Y"
        raw.refuse(unclear, text, cause)
        cause = "cannot read the time {}; use ISO 8601 or epoch seconds, or give --time-format"
        raw.refuse(text.is_not_null() & times.is_null(), text, cause)
    return times


def readable_times(cells: pl.Series, time_format: str | None) -> tuple[pl.Series, pl.Series]:
    """The times, null where a cell holds none, and which of them may have day and month swapped."""
    unclear = pl.repeat(False, len(cells), eager=True)
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("ms"), unclear
    text = _time_text(cells)
    if time_format:
        return _parse(text, [time_format]), unclear
    worded = text.set(text.cast(pl.Int64, strict=False).is_not_null(), None)
    times = _parse(worded.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" UTC$", ""), UNAMBIGUOUS_TIMES)
    if times.null_count() > text.null_count():
        times = times.fill_null(_numeric(text))
    if times.null_count() > text.null_count():
        rest, unclear = _day_and_month(text.set(times.is_not_null(), None))
        times = times.fill_null(rest)
    return times, unclear


def are_utc(cells: pl.Series) -> bool:
    """Whether a column of times names instants, by a zone or as epochs, and not what a local clock showed."""
    if isinstance(cells.dtype, pl.Datetime):
        return cells.dtype.time_zone is not None
    sample = _time_text(cells.drop_nulls().head(100)).drop_nulls()
    is_epoch = sample.str.contains(r"^\d{9,}(\.\d+)?$") & ~sample.str.contains(COMPACT_DATE)
    return bool((is_epoch | sample.str.contains(ZONE)).any())


def _time_text(cells: pl.Series) -> pl.Series:
    """Among dates, 0 and -1 stand for a missing one. Among positions they are positions."""
    text = as_values(cells)
    if (blank := text.is_in(["0", "-1", "0.0", "00000000"])).any():
        others = text.filter(~blank)
        if len(others) and not (others.cast(pl.Float64, strict=False) < SPREADSHEET_DAYS[0]).any():
            return text.set(blank, None)
    return text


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
    numbers = text.cast(pl.Float64, strict=False)
    # 20240131, with as much of the clock as is given. As epoch seconds, 2014111808 would lie in the 2030s.
    compact = text.str.contains(COMPACT_DATE)
    if compact.any() and 2 * compact.sum() >= numbers.count():
        return _parse(text.set(~compact, None).str.pad_end(14, "0"), ["%Y%m%d%H%M%S"])
    if numbers.is_between(*SPREADSHEET_DAYS).all():
        return (((numbers - SPREADSHEET_1970) * 86_400).round() * 1000).cast(pl.Int64)
    milliseconds = numbers * 1000
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        too_large = (milliseconds.abs() > LARGEST_EPOCH_SECONDS * 1000).fill_null(False)
        milliseconds = (milliseconds / 1000).zip_with(too_large, milliseconds)
    return milliseconds.round().cast(pl.Int64, strict=False)


def _day_and_month(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Dates such as 03/04/2024, which are unclear unless some row shows which number is the day."""
    slashed = text.str.replace(r"^(\d\d?)[.-](\d\d?)[.-]", "$1/$2/")
    day_first = _parse(slashed, ["%d/%m/%Y" + clock for clock in CLOCKS])
    month_first = _parse(slashed, ["%m/%d/%Y" + clock for clock in CLOCKS])
    unclear = (day_first != month_first) & (day_first.null_count() == month_first.null_count())
    return min(day_first, month_first, key=pl.Series.null_count), unclear
