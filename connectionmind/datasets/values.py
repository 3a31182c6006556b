"""Raw cells as ids, numbers and times."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from numbers import Real
from uuid import UUID

import polars as pl

from connectionmind.datasets.dates import ZONE, in_any_spelling, in_format, in_iso, milliseconds
from connectionmind.datasets.raw import RawTable
from connectionmind.errors import DataError, OptionError

COMPACT_DATE = r"^(19|20)\d\d(0\d|1[0-2])([0-2]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?$"
LARGEST_EPOCH_SECONDS = 1e11
# A spreadsheet counts days from 1900; this range is the years 1990 to 2064.
SPREADSHEET_DAYS, SPREADSHEET_1970 = (32_874, 60_000), 25_569
FIRST_DATE = 10**11
"""Times under these milliseconds are positions in a sequence."""
ZERO_DATE = r"^000[01][-/.]|(^\d\d?[-/.]\d\d?[-/.]| )000[01]\b"
# Programs write an unset time as their first or last: the year 1, 1601, 1753, 1899, 1900 or 9999.
SET_TIMES = (milliseconds(datetime(1900, 1, 2)), milliseconds(datetime(9999, 1, 1)))
LARGEST_OFFSET = 14 * 3_600_000
DATABASE_NULLS = ("", "NULL", "\\N")
# These are names too, such as Namibia's code, so they stand for a gap only among numbers and times.
NULL_WORDS = (
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "undefined",
    "invalid date",
)
GAP_WORDS = r"null|nil|none|nan|n/?a|undefined|unknown|missing|blank|empty|deleted|(not?|un)[ _-]?(set|available)"
PLACEHOLDER = (
    r"^([(<\[]\s*((?i:"
    + GAP_WORDS
    + r"|other)|(?i:not? [a-z ]+))\s*[)>\]]"  # (not set), <NA>, [deleted]
    r"|(?i:null|undefined|n/a)|\[object Object\]|#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)|0{8}(-0{4}){3}-0{12})$"
)
# Each may be a film's title too, so it is a placeholder only among ids with digits. NA is a code as well.
PLACEHOLDER_AMONG_CODES = r"(?i)^(" + GAP_WORDS + r"|guest|anonymous|[-\u2013\u2014?.]+)$"


def as_ids(ids: Iterable[object]) -> list[str]:
    """Ids as a table's are read: 104.0 is "104". Missing ones are left out."""
    return [
        text for given in ids if (text := given.strip() if type(given) is str else as_id(given))
    ]


def as_id(given: object) -> str | None:
    if given is None or type(given).__name__ in (
        "NAType",
        "NaTType",
    ):  # pandas' own, without importing it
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
    return _by_distinct(cells.cast(pl.String), _trimmed)


def as_names(cells: pl.Series) -> pl.Series:
    """Ids or categories. A placeholder is missing, or all that lacks a name would be one and the same thing."""
    return _by_distinct(cells, lambda distinct: _without_placeholders(as_text(distinct)))


def _by_distinct(cells: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """A log repeats its ids and ratings, and a clean one needs none of them changed."""
    if cells.dtype != pl.String:
        return read(cells)
    distinct = cells.drop_nulls().unique()
    if (values := read(distinct)).equals(distinct, check_dtypes=True):
        return cells
    return cells.replace_strict(distinct, values, default=None, return_dtype=values.dtype)


def _without_placeholders(text: pl.Series) -> pl.Series:
    text = text.set(text.str.contains(PLACEHOLDER), None)
    is_word = text.str.contains(PLACEHOLDER_AMONG_CODES)
    others = text.filter(~is_word).str.contains(r"\d")
    return text.set(is_word & (text != "NA"), None) if others.any() and others.all() else text


def _trimmed(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    if text.str.starts_with('="').any():  # which keeps a spreadsheet from taking an id for a number
        text = text.str.replace(r'^="([^"]*)"$', "$1")
    text = text.set(text.is_in(DATABASE_NULLS), None)
    if (whole := text.str.contains(r"^-?(0|[1-9]\d*)(\.0)?$")).any() and _without_null_words(
        text.filter(~whole)
    ).count() == 0:
        text = text.set(~whole, None)
    return text.str.strip_suffix(".0") if text.str.contains(r"^-?\d+\.0$").all() else text


def as_values(cells: pl.Series) -> pl.Series:
    """The text of a column that should hold numbers or times."""
    text = cells.cast(pl.String) if cells.dtype.is_integer() else cells
    # One pass shows that a clean column, whose cells all start and end as numbers and dates do, needs no more.
    if text.dtype == pl.String and text.str.contains(r"^[1-9]([^.]*[\dZ])?$").all():
        return text
    return _without_null_words(as_text(cells))


def _without_null_words(text: pl.Series) -> pl.Series:
    return text.set(
        text.str.contains(f"(?i)^({'|'.join(NULL_WORDS)})$") | text.str.contains(PLACEHOLDER), None
    )


def as_numbers(cells: pl.Series, raw: RawTable, is_amount: bool = False) -> pl.Series:
    text = as_values(cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells)
    if (whole := text.cast(pl.Int64, strict=False)).null_count() == text.null_count():
        return whole.cast(pl.Float64)
    unspaced = text.str.replace_all(r"(\d)\s(\d{3})", "$1$2").str.replace("\u2212", "-")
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
        return (
            text.str.replace_all(".", "", literal=True)
            .zip_with(grouped, text)
            .str.replace(",", ".", literal=True)
        )
    if not telling.str.contains(r"\.|(,\d{3}){2}").any():
        # Semicolons come from places where a point groups thousands. Coordinates have no thousands.
        marks = "[.,]" if raw.separator == ";" and is_amount else ","
        cause = (
            f"{text.name} {{}} may hold a decimal mark or a thousands separator; save plain numbers"
        )
        raw.refuse(unclear & text.str.contains(marks), text, cause)
    return text.str.replace_all(r",(\d{3})\b", "$1")


def as_times(cells: pl.Series, raw: RawTable, time_format: str | None) -> pl.Series:
    """Milliseconds since 1970. A time without a zone is taken as UTC."""
    times, unclear = readable_times(cells, time_format)
    if unclear.any() or times.null_count() > cells.null_count():
        text = _time_text(cells)
        cause = "the time {} may be day first or month first; say which with --time-format, such as %d/%m/%Y"
        raw.refuse(unclear, text, cause)
        cause = "cannot read the time {}; write a whole date with any zone as an offset, or give --time-format"
        raw.refuse(text.is_not_null() & times.is_null(), text, cause)
    return _without_unset(times)


def _without_unset(times: pl.Series) -> pl.Series:
    times = times.set(~times.is_between(*SET_TIMES), None)
    # The first of January 1970 is a zero, in whatever zone it was printed. But positions are written so too.
    is_zero = times.abs() <= LARGEST_OFFSET
    is_date = times.filter(~is_zero).abs() >= FIRST_DATE
    return (
        times.set(is_zero & (times % 900_000 == 0), None)
        if is_date.any() and is_date.all()
        else times
    )


def readable_times(cells: pl.Series, time_format: str | None) -> tuple[pl.Series, pl.Series]:
    """The times, null where a cell holds none, and which of them may have day and month swapped."""
    unclear = pl.repeat(False, len(cells), eager=True)
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("ms"), unclear
    text = _time_text(cells)
    if time_format:
        return in_format(text, time_format), unclear
    is_number = text.cast(pl.Float64, strict=False).is_not_null()
    worded = text.set(is_number, None)
    times = in_iso(worded)
    if times.null_count() > worded.null_count():
        rest, unclear = in_any_spelling(worded.set(times.is_not_null(), None))
        times = times.fill_null(rest)
    return times.fill_null(_numeric(text)) if is_number.any() else times, unclear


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
    text = text.set(text.str.contains(ZERO_DATE), None)
    if (blank := text.is_in(["0", "-1", "0.0", "00000000"])).any():
        others = text.filter(~blank)
        if len(others) and not (others.cast(pl.Float64, strict=False) < SPREADSHEET_DAYS[0]).any():
            return text.set(blank, None)
    return text


def read_time(time: datetime | str | float) -> int:
    """One time, in milliseconds, read as a cell of a table is."""
    if isinstance(time, datetime):
        return milliseconds(time)
    if (read := read_time_if_set(time)) is None:
        raise _unreadable(time)
    return read


def read_time_if_set(time: datetime | str | float) -> int | None:
    """None for a time that a table would count as missing, such as 0001-01-01T00:00:00Z."""
    if isinstance(time, str) and time[4:5] == "-":
        with suppress(ValueError):
            time = datetime.fromisoformat(time)  # a thousand times as quick as a table of one cell
    if isinstance(time, datetime):
        read = milliseconds(time)
        return read if SET_TIMES[0] <= read <= SET_TIMES[1] else None
    cells = pl.Series([str(time).encode(errors="replace").decode()])
    try:
        return as_times(cells, RawTable(cells.to_frame(), "time"), None)[0]
    except DataError as error:
        raise _unreadable(time) from error


def _unreadable(time: object) -> OptionError:
    return OptionError(f"cannot read the time {time!r}; write it like 2024-05-17 18:30")


def _numeric(text: pl.Series) -> pl.Series:
    numbers = text.cast(pl.Float64, strict=False)
    # 20240131, with as much of the clock as is given. As epoch seconds, 2014111808 would lie in the 2030s.
    compact = text.str.contains(COMPACT_DATE)
    if compact.any() and 2 * compact.sum() >= numbers.count():
        return in_format(text.set(~compact, None).str.pad_end(14, "0"), "%Y%m%d%H%M%S")
    if numbers.is_between(*SPREADSHEET_DAYS).all():
        return (((numbers - SPREADSHEET_1970) * 86_400).round() * 1000).cast(pl.Int64)
    times = numbers * 1000
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        too_large = (times.abs() > LARGEST_EPOCH_SECONDS * 1000).fill_null(False)
        times = (times / 1000).zip_with(too_large, times)
    return times.round().cast(pl.Int64, strict=False)
