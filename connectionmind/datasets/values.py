"""Raw cells as ids, numbers and times."""

import polars as pl

from connectionmind.datasets.files import RawTable

UNAMBIGUOUS_TIMES = (
    "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z",
    "%Y/%m/%d %H:%M:%S%.f", "%Y/%m/%d %H:%M", "%Y/%m/%d",
    "%a %b %d %H:%M:%S %z %Y",
)  # fmt: skip
CLOCKS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
LARGEST_EPOCH_SECONDS = 1e11


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        # pandas turns whole-number ids into floats as soon as one is missing.
        if (cells == cells.floor()).all():
            cells = cells.cast(pl.Int64)
    return cells.cast(pl.String).str.strip_chars().replace("", None)


def as_numbers(cells: pl.Series, raw: RawTable) -> pl.Series:
    text = as_text(cells) if not cells.dtype.is_float() else cells.fill_nan(None).cast(pl.String)
    grouped = text.str.contains(r"^-?[1-9]\d{0,2},\d{3}$")
    has_decimal_commas = (text.str.contains(r"^-?\d+,\d+$") & ~grouped).any()
    if not has_decimal_commas:
        cause = f"{cells.name} {{}} may hold a decimal comma or a thousands separator; save plain numbers"
        raw.refuse(grouped, text, cause)
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    bad = text.is_not_null() & ~numbers.is_finite().fill_null(False)
    raw.refuse(bad, text, f"{cells.name} {{}} is not a number")
    return numbers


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


def _parse(text: pl.Series, formats: tuple[str, ...] | list[str]) -> pl.Series:
    times = pl.Series(values=[None] * len(text), dtype=pl.Int64)
    for pattern in formats:
        if times.null_count() > text.null_count():
            parsed = text.str.to_datetime(pattern, time_unit="ms", strict=False)
            # %Y also takes a short year, which would turn 03/04/24 into the year 3.
            times = times.fill_null(parsed.dt.epoch("ms").set(parsed.dt.year() < 1000, None))
    return times


def _numeric(text: pl.Series) -> pl.Series:
    if text.str.contains(r"^(19|20)\d\d[01]\d[0-3]\d$").all():
        return _parse(text, ["%Y%m%d"])
    numbers = text.cast(pl.Float64, strict=False)
    typical = float(numbers.abs().fill_nan(None).to_frame().median().item() or 0)
    to_milliseconds = 1000.0
    while typical * to_milliseconds > LARGEST_EPOCH_SECONDS * 1000:
        to_milliseconds /= 1000
    return (numbers * to_milliseconds).round().cast(pl.Int64, strict=False)


def _day_and_month(text: pl.Series, raw: RawTable) -> pl.Series:
    """Dates such as 03/04/2024, which are read only if some row shows which number is the day."""
    slashed = text.str.replace(r"^(\d\d?)[.-](\d\d?)[.-]", "$1/$2/")
    day_first = _parse(slashed, ["%d/%m/%Y" + clock for clock in CLOCKS])
    month_first = _parse(slashed, ["%m/%d/%Y" + clock for clock in CLOCKS])
    if day_first.null_count() == month_first.null_count():
        cause = "the time {} may be day first or month first; say which with --time-format, such as %d/%m/%Y"
        raw.refuse(day_first != month_first, text, cause)
    return min(day_first, month_first, key=pl.Series.null_count)
