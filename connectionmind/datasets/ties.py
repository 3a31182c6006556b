"""Rows of one user that share a time, and the columns that could put them in order."""

import polars as pl

from connectionmind.datasets.values import as_values, readable_times

MANY, SAMPLE_ROWS = 0.2, 20_000


def note_on_ties(log: pl.DataFrame, unused: pl.DataFrame) -> str | None:
    """`unused` holds the same rows' other columns."""
    if not log["time"].count():
        return None
    moments = log.select("user", "time").hash_rows()
    is_tied = moments.is_duplicated() & log["time"].is_not_null()
    if (share := is_tied.sum() / log.height) < MANY:
        return None
    note = f"{share:.0%} of the rows share their time with another of the same user's, and keep the file's order"
    in_sample = is_tied & (moments % (int(is_tied.sum()) // SAMPLE_ROWS + 1) == 0)
    tied = pl.DataFrame({"moment": moments, "item": log["item"]}).filter(in_sample)
    names = [cells.name for cells in unused.filter(in_sample) if _could_order(tied, cells)]
    if not names:
        return note
    return f"{note}; {' or '.join(map(repr, names))} could order them, as in --order '{names[0]}'"


def places(cells: pl.Series) -> pl.Series:
    """Numbers, clock times or dates as something to sort by; null for any other cell."""
    text = as_values(cells)
    if (numbers := text.cast(pl.Float64, strict=False)).count():
        return text.cast(pl.Int64, strict=False) if text.str.contains(r"^\d+$").all() else numbers
    if not text.str.contains(r"\d[-/.:]\d|\d{4}").all():
        return numbers
    return readable_times(text.str.replace(r"^(\d\d?:\d\d)", "2000-01-01 $1"), None)[0]


def _could_order(tied: pl.DataFrame, cells: pl.Series) -> bool:
    """It tells most tied rows apart, and is not, as a price is, the same wherever an item recurs."""
    if cells.dtype.is_nested():
        return False
    rows = tied.with_columns(place=places(cells)).drop_nulls("place")
    items = rows.n_unique("item")
    is_of_the_item = rows.n_unique(["item", "place"]) == items < rows.height
    return rows.n_unique(["moment", "place"]) >= 0.9 * tied.height and not is_of_the_item
