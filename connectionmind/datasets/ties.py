"""Rows of one user that share a time, and the columns that could put them in order."""

import polars as pl

from connectionmind.datasets.values import as_values, readable_times

SHARE_WORTH_A_NOTE = 0.2
SAMPLE_ROWS = 20_000
DATE_OR_CLOCK = r"\d[-/.:]\d|\d{4}"


def note_on_ties(log: pl.DataFrame, unused: pl.DataFrame) -> str | None:
    """A note if many of the log's rows are tied. `unused` holds the same rows' other columns."""
    if not log["time"].count():
        return None
    moments = log.select("user", "time").hash_rows()
    is_tied = moments.is_duplicated() & log["time"].is_not_null()
    share = is_tied.sum() / log.height
    if share < SHARE_WORTH_A_NOTE:
        return None
    note = (
        f"{share:.0%} of the rows share their time with another of the same user's, "
        "and keep the file's order"
    )

    # Sampling by the hash keeps the rows of one moment together.
    stride = int(is_tied.sum()) // SAMPLE_ROWS + 1
    in_sample = is_tied & (moments % stride == 0)
    tied = pl.DataFrame({"moment": moments, "item": log["item"]}).filter(in_sample)
    names = [cells.name for cells in unused.filter(in_sample) if _could_order(tied, cells)]
    if not names:
        return note
    return f"{note}; {' or '.join(map(repr, names))} could order them, as in --order '{names[0]}'"


def sort_keys(cells: pl.Series) -> pl.Series:
    """Numbers, clock times or dates as something to sort by; null for any other cell."""
    text = as_values(cells)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.count():
        # A float would lose the last digits of a long whole number.
        are_whole = text.str.contains(r"^\d+$").all()
        return text.cast(pl.Int64, strict=False) if are_whole else numbers
    if not text.str.contains(DATE_OR_CLOCK).all():
        return numbers  # all null
    # A bare time of day needs a date to be read, and any will do.
    dated = text.str.replace(r"^(\d\d?:\d\d)", "2000-01-01 $1")
    times, _ = readable_times(dated, None)
    return times


def _could_order(tied: pl.DataFrame, cells: pl.Series) -> bool:
    if cells.dtype.is_nested():
        return False
    rows = tied.with_columns(key=sort_keys(cells)).drop_nulls("key")
    tells_most_apart = rows.n_unique(["moment", "key"]) >= 0.9 * tied.height

    # A price tells rows apart too, but it is the same wherever an item recurs.
    items = rows.n_unique("item")
    items_recur = items < rows.height
    describes_the_item = items_recur and rows.n_unique(["item", "key"]) == items
    return tells_most_apart and not describes_the_item
