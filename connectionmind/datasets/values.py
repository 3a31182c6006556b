"""Raw cells as ids, numbers and times. Every time is in milliseconds since 1970."""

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

# Missing values
DATABASE_NULLS = ("", "NULL", "\\N")
NULL_WORD = "(?i)^(na|n/a|#n/a|<na>|nan|nat|null|none|undefined|invalid date)$"
"""These may be names, as NA is Namibia's code, so they are missing only among numbers and times."""
GAP_WORDS = (
    r"null|nil|none|nan|n/?a|undefined|unknown|missing|blank|empty|deleted"
    r"|(not?|un)[ _-]?(set|available)"
)
PLACEHOLDER = (
    # (not set), <NA>, [deleted]
    rf"^([(<\[]\s*((?i:{GAP_WORDS}|other)|(?i:not? [a-z ]+))\s*[)>\]]"
    # what programs print
    r"|(?i:null|undefined|n/a)|\[object Object\]"
    # a spreadsheet's errors
    r"|#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)"
    # the UUID of all zeros
    r"|0{8}(-0{4}){3}-0{12})$"
)
PLACEHOLDER_AMONG_CODES = rf"(?i)^({GAP_WORDS}|guest|anonymous|[-\u2013\u2014?.]+)$"
"""Each of these may be a film's title too, so it is a placeholder only among ids with digits."""

# Numbers
WHOLE_NUMBER = r"^-?(0|[1-9]\d*)(\.0)?$"
CLEAN_VALUE = r"^[1-9]([^.]*[\dZ])?$"
"""A whole number or a date that has nothing to be trimmed, and cannot stand for a missing one."""
UNCLEAR_NUMBER = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
SHOWS_DECIMAL_COMMA = r"^-?[\d.]*,\d+$|^-?\d+(\.\d{3}){2,}$"  # 1,5 or 1.234.567
SHOWS_DECIMAL_POINT = r"\.|(,\d{3}){2}"  # 1.5 or 1,234,567
GROUPED_BY_POINTS = r"^-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$"

# Times
FIRST_DATE = 10**11
"""Times under this are positions in a sequence, and not dates in 1970."""
COMPACT_DATE = r"^(19|20)\d\d(0\d|1[0-2])([0-2]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?$"
"""20240131, with as much of the clock as is given."""
EPOCH = r"^\d{9,}(\.\d+)?$"
LARGEST_EPOCH_SECONDS = 1e11
# A spreadsheet counts days from 1900. These are its days for 1970, 1990 and 2064.
SPREADSHEET_1970 = 25_569
FIRST_SPREADSHEET_DAY = 32_874
LAST_SPREADSHEET_DAY = 60_000
# Programs write an unset time as their first or last: the year 0, 1, 1601, 1753, 1900 or 9999.
ZERO_DATE = r"^000[01][-/.]|(^\d\d?[-/.]\d\d?[-/.]| )000[01]\b"
FIRST_SET_TIME = milliseconds(datetime(1900, 1, 2))
LAST_SET_TIME = milliseconds(datetime(9999, 1, 1))
# A zone's offset from UTC is a whole number of quarter hours, and at most 14 hours.
QUARTER_HOUR = 900_000
LARGEST_OFFSET = 14 * 3_600_000


def as_ids(ids: Iterable[object]) -> list[str]:
    """Ids as a table's are read: 104.0 is "104". Missing ones are left out."""
    texts = []
    for given in ids:
        # Nearly all ids are text already, and this saves them a call.
        text = given.strip() if type(given) is str else as_id(given)
        if text:
            texts.append(text)
    return texts


def as_id(given: object) -> str | None:
    # pandas's missing values are told by name, so that it need not be imported.
    if given is None or type(given).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(given, bytes):
        is_uuid = len(given) == 16 and not (given.isascii() and given.decode().isprintable())
        return str(UUID(bytes=given)) if is_uuid else given.decode(errors="backslashreplace")
    if isinstance(given, Real | Decimal) and not isinstance(given, bool):
        if given != given:  # NaN
            return None
        with suppress(OverflowError):  # infinity
            whole = int(given)  # type: ignore[arg-type]
            if given == whole:
                return str(whole)
    return str(given).strip()


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        # pandas turns whole-number ids into floats as soon as one is missing, and saves them so.
        is_whole = (cells == cells.floor()) & (cells.abs() < 2.0**63)
        if is_whole.all():
            cells = cells.cast(pl.Int64)
    elif cells.dtype in (pl.Object, pl.Binary, pl.Decimal, pl.Duration):
        cells = pl.Series(cells.name, map(as_id, cells), pl.String)
    return _read_distinct(cells.cast(pl.String), _trimmed)


def as_names(cells: pl.Series) -> pl.Series:
    """Ids or categories. A placeholder is missing, or all that lacks a name would be one node."""
    return _read_distinct(cells, lambda distinct: _without_placeholders(as_text(distinct)))


def _read_distinct(cells: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """The same as `read(cells)`, but quicker, because a log repeats its ids and ratings."""
    if cells.dtype != pl.String:
        return read(cells)
    distinct = cells.drop_nulls().unique()
    values = read(distinct)
    if values.equals(distinct, check_dtypes=True):
        return cells
    return cells.replace_strict(distinct, values, default=None, return_dtype=values.dtype)


def _without_placeholders(text: pl.Series) -> pl.Series:
    text = text.set(text.str.contains(PLACEHOLDER), None)
    may_be_placeholder = text.str.contains(PLACEHOLDER_AMONG_CODES)
    are_codes = text.filter(~may_be_placeholder).str.contains(r"\d")
    if are_codes.any() and are_codes.all():
        # NA could be a code itself, so it stays.
        return text.set(may_be_placeholder & (text != "NA"), None)
    return text


def _trimmed(text: pl.Series) -> pl.Series:
    """The text without the spaces, wrappings and words for "missing" that exports add."""
    text = text.str.strip_chars()
    # Exports write ="007" to keep a spreadsheet from taking an id for a number.
    if text.str.starts_with('="').any():
        text = text.str.replace(r'^="([^"]*)"$', "$1")
    text = text.set(text.is_in(DATABASE_NULLS), None)

    # Among nothing but whole numbers, a word such as NaN is a missing value.
    is_whole = text.str.contains(WHOLE_NUMBER)
    if is_whole.any() and _without_null_words(text.filter(~is_whole)).count() == 0:
        text = text.set(~is_whole, None)
    if text.str.contains(r"^-?\d+\.0$").all():
        return text.str.strip_suffix(".0")
    return text


def as_values(cells: pl.Series) -> pl.Series:
    """The text of a column that should hold numbers or times."""
    text = cells.cast(pl.String) if cells.dtype.is_integer() else cells
    # Most columns are clean, and one pass shows that they need no more work.
    if text.dtype == pl.String and text.str.contains(CLEAN_VALUE).all():
        return text
    return _without_null_words(as_text(cells))


def _without_null_words(text: pl.Series) -> pl.Series:
    is_missing = text.str.contains(NULL_WORD) | text.str.contains(PLACEHOLDER)
    return text.set(is_missing, None)


def as_numbers(cells: pl.Series, raw: RawTable, is_amount: bool = False) -> pl.Series:
    """`is_amount` says that the numbers may run into thousands, unlike ratings or coordinates."""
    if cells.dtype == pl.Boolean:
        cells = cells.cast(pl.Int8)
    text = as_values(cells)
    whole = text.cast(pl.Int64, strict=False)
    if whole.null_count() == text.null_count():
        return whole.cast(pl.Float64)

    # Typesetting puts spaces between the thousands, and has a minus sign of its own.
    plain = text.str.replace_all(r"(\d)\s(\d{3})", "$1$2").str.replace("\u2212", "-")
    numbers = _with_decimal_points(plain, raw, is_amount).cast(pl.Float64, strict=False)
    is_unreadable = text.is_not_null() & ~numbers.is_finite().fill_null(False)
    raw.refuse(is_unreadable, text, f"{cells.name} {{}} is not a number")
    return numbers


def _with_decimal_points(text: pl.Series, raw: RawTable, is_amount: bool) -> pl.Series:
    """In 1,234 or 1.234 the mark may be decimal or group thousands. The other rows say which."""
    is_unclear = text.str.contains(UNCLEAR_NUMBER)
    clear = text.filter(~is_unclear)
    if clear.str.contains(SHOWS_DECIMAL_COMMA).any():
        is_grouped = text.str.contains(GROUPED_BY_POINTS).fill_null(False)
        ungrouped = text.str.replace_all(".", "", literal=True).zip_with(is_grouped, text)
        return ungrouped.str.replace(",", ".", literal=True)

    if not clear.str.contains(SHOWS_DECIMAL_POINT).any():
        # No row says which, so a comma is refused. So is a point in an amount, if the file has
        # semicolons, because those come from countries where a point groups thousands.
        refused_marks = "[.,]" if raw.separator == ";" and is_amount else ","
        cause = (
            f"{text.name} {{}} may hold a decimal mark or a thousands separator; save plain numbers"
        )
        raw.refuse(is_unclear & text.str.contains(refused_marks), text, cause)
    return text.str.replace_all(r",(\d{3})\b", "$1")


def as_times(cells: pl.Series, raw: RawTable, time_format: str | None) -> pl.Series:
    """A time without a zone is taken as UTC. One that is unclear or unreadable is refused."""
    times, is_unclear = readable_times(cells, time_format)
    if is_unclear.any() or times.null_count() > cells.null_count():
        text = _time_text(cells)
        raw.refuse(
            is_unclear,
            text,
            "the time {} may be day first or month first; "
            "say which with --time-format, such as %d/%m/%Y",
        )
        raw.refuse(
            text.is_not_null() & times.is_null(),
            text,
            "cannot read the time {}; "
            "write a whole date with any zone as an offset, or give --time-format",
        )
    return _without_unset(times)


def _without_unset(times: pl.Series) -> pl.Series:
    times = times.set(~times.is_between(FIRST_SET_TIME, LAST_SET_TIME), None)
    # The start of 1970, in whatever zone it was printed, is an unset time too. But positions look
    # the same, so it is taken for one only if all the other times are dates.
    is_near_zero = times.abs() <= LARGEST_OFFSET
    are_dates = times.filter(~is_near_zero).abs() >= FIRST_DATE
    if are_dates.any() and are_dates.all():
        return times.set(is_near_zero & (times % QUARTER_HOUR == 0), None)
    return times


def readable_times(cells: pl.Series, time_format: str | None) -> tuple[pl.Series, pl.Series]:
    """The times, null where a cell holds none, and which of them may have day and month swapped."""
    is_unclear = pl.repeat(False, len(cells), eager=True)
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("ms"), is_unclear
    text = _time_text(cells)
    if time_format:
        return in_format(text, time_format), is_unclear

    is_number = text.cast(pl.Float64, strict=False).is_not_null()
    dates = text.set(is_number, None)
    times = in_iso(dates)
    if times.null_count() > dates.null_count():
        unread = dates.set(times.is_not_null(), None)
        other_times, is_unclear = in_any_spelling(unread)
        times = times.fill_null(other_times)
    if is_number.any():
        times = times.fill_null(_times_of_numbers(text))
    return times, is_unclear


def _times_of_numbers(text: pl.Series) -> pl.Series:
    """Plain numbers are compact dates, a spreadsheet's days, or epochs in some unit."""
    numbers = text.cast(pl.Float64, strict=False)
    # Compact dates go first, because as epoch seconds 2014111808 would be a date in the 2030s.
    is_compact = text.str.contains(COMPACT_DATE)
    if is_compact.any() and 2 * is_compact.sum() >= numbers.count():
        padded = text.set(~is_compact, None).str.pad_end(14, "0")
        return in_format(padded, "%Y%m%d%H%M%S")

    if numbers.is_between(FIRST_SPREADSHEET_DAY, LAST_SPREADSHEET_DAY).all():
        seconds = ((numbers - SPREADSHEET_1970) * 86_400).round()
        return (seconds * 1000).cast(pl.Int64)

    # A number is taken for seconds, and then for each smaller unit for as long as it is too large.
    times = numbers * 1000
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        is_too_large = (times.abs() > LARGEST_EPOCH_SECONDS * 1000).fill_null(False)
        times = (times / 1000).zip_with(is_too_large, times)
    return times.round().cast(pl.Int64, strict=False)


def are_utc(cells: pl.Series) -> bool:
    """Whether the times have a zone or are epochs. If not, they are what a local clock showed."""
    if isinstance(cells.dtype, pl.Datetime):
        return cells.dtype.time_zone is not None
    sample = _time_text(cells.drop_nulls().head(100)).drop_nulls()
    is_epoch = sample.str.contains(EPOCH) & ~sample.str.contains(COMPACT_DATE)
    return bool((is_epoch | sample.str.contains(ZONE)).any())


def _time_text(cells: pl.Series) -> pl.Series:
    """The text of a column of times, null where a cell stands for a missing one."""
    text = as_values(cells)
    text = text.set(text.str.contains(ZERO_DATE), None)

    # Among dates, 0 and -1 stand for a missing one. Among positions they are positions.
    may_be_missing = text.is_in(["0", "-1", "0.0", "00000000"])
    if not may_be_missing.any():
        return text
    others = text.filter(~may_be_missing)
    has_positions = (others.cast(pl.Float64, strict=False) < FIRST_SPREADSHEET_DAY).any()
    if len(others) and not has_positions:
        return text.set(may_be_missing, None)
    return text


def read_time(time: datetime | str | float) -> int:
    """One time, read as a cell of a table is."""
    if isinstance(time, datetime):
        return milliseconds(time)
    read = read_time_if_set(time)
    if read is None:
        raise _unreadable(time)
    return read


def read_time_if_set(time: datetime | str | float) -> int | None:
    """None for a time that a table would count as missing, such as 0001-01-01T00:00:00Z."""
    if isinstance(time, str) and time[4:5] == "-":
        with suppress(ValueError):
            time = datetime.fromisoformat(time)  # a thousand times as quick as a table of one cell
    if isinstance(time, datetime):
        read = milliseconds(time)
        return read if FIRST_SET_TIME <= read <= LAST_SET_TIME else None
    # Polars takes only valid Unicode, so a lone surrogate is replaced.
    cells = pl.Series([str(time).encode(errors="replace").decode()])
    try:
        return as_times(cells, RawTable(cells.to_frame(), "time"), None)[0]
    except DataError as error:
        raise _unreadable(time) from error


def _unreadable(time: object) -> OptionError:
    return OptionError(f"cannot read the time {time!r}; write it like 2024-05-17 18:30")
