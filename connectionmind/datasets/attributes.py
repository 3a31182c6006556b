"""The further columns of `items` and `users`, which are those that have no meaning of ours.

An item's are kept for filters. A user's may become traits: nodes that link the users who share a
value.
"""

import re

import polars as pl

from connectionmind.datasets.lists import bracketed_lists
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import without_recbole_type
from connectionmind.datasets.values import as_text

MARK = "@"
"""Starts the name of a further column, so that an item's `time` is never taken for ours."""
TRAIT = "trait"
FEWEST_SHARING = 5
"""A value that fewer users share says little, and may well be an address or a phone number."""
MOST_DISTINCT_NUMBERS = 12
"""A trait with more different numbers than this is cut into `RANGE_COUNT` ranges."""
RANGE_COUNT = 5
RANGE_PATTERN = re.compile(r"(\S+) to (\S+)")


def further_columns(raw: RawTable, used: set[str]) -> dict[str, pl.Series]:
    """The columns that are not `used`, as text, with the values of a list joined by bars."""
    if not raw.has_header:
        return {}
    columns = {}
    for given in raw.cells:
        cells = bracketed_lists(given)
        dtype = cells.dtype
        if isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested():
            cells = cells.cast(pl.List(pl.String)).list.join("|")
        if cells.name in used or cells.dtype.is_nested():
            continue
        text = as_text(cells)
        if text.count():
            name = without_recbole_type(cells.name).removeprefix(MARK)
            columns[MARK + name] = text
    return columns


def further_names(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name.startswith(MARK)]


def trait_relation(column: str) -> str:
    return f"has_{column}"


def trait_edges(users: pl.DataFrame, columns: list[str]) -> dict[str, pl.DataFrame]:
    """For each column that groups the users, their edges to nodes such as "trait:age: 25 to 34"."""
    edges = {}
    for column in columns:
        rows = users.select("user", value=pl.col(MARK + column).str.split("|"))
        rows = rows.explode("value", empty_as_null=True, keep_nulls=True).drop_nulls()
        values = _in_commonest_spelling(rows["value"].str.strip_chars())
        rows = rows.with_columns(values).unique(maintain_order=True)
        rows = rows.with_columns(_in_ranges(rows["value"]))
        rows = rows.filter(pl.len().over("value") >= FEWEST_SHARING)
        if rows.height:
            edges[column] = rows.select(
                source_type=pl.lit("user"),
                source="user",
                relation=pl.lit(trait_relation(column)),
                target_type=pl.lit(TRAIT),
                target=f"{column}: " + pl.col("value"),
            )
    return edges


def trait_of(column: str, value: str, known: list[str]) -> str:
    """The id of the trait for a posted value, given the ids of the column's `known` traits.

    A number gets the nearest known range, if there are any. Another value gets the known trait that
    differs from it only in spelling, or else a new one.
    """
    distances = _distances_to_ranges(column, value, known)
    if distances:
        return min(distances, key=distances.__getitem__)

    posted = f"{column}: {value}"
    ids = pl.lit(pl.Series([*known, posted]))
    *known_folded, posted_folded = pl.select(_case_folded(ids)).to_series()
    if posted_folded in known_folded:
        return known[known_folded.index(posted_folded)]
    return posted


def _distances_to_ranges(column: str, value: str, known: list[str]) -> dict[str, float]:
    """How far the value lies outside each known range. Empty unless all of them are numbers."""
    distances = {}
    for trait in known:
        ends = RANGE_PATTERN.fullmatch(trait.removeprefix(f"{column}: "))
        if not ends:
            continue
        try:
            low, high = map(float, ends.groups())
            number = float(value)
        except ValueError:
            return {}
        distances[trait] = max(low - number, number - high)
    return distances


def _in_commonest_spelling(values: pl.Series) -> pl.Series:
    """People type both Oslo and oslo, and mean one place."""
    value = pl.col("value")
    counts = values.value_counts().sort("count", "value", descending=[True, False])
    spellings = counts.select("value", usual=value.first().over(_case_folded(value)))
    return values.replace(spellings["value"], spellings["usual"])


def _case_folded(text: pl.Expr) -> pl.Expr:
    return text.str.normalize("NFKC").str.to_lowercase()


def _in_ranges(values: pl.Series) -> pl.Series:
    """A column of many different numbers as ranges that each hold about as many rows."""
    numbers = values.cast(pl.Float64, strict=False)
    distinct = numbers.n_unique()
    # Whole numbers that rarely repeat are ids, and a range of ids means nothing.
    are_ids = distinct > 0.9 * len(numbers) and (numbers == numbers.floor()).all()
    if numbers.null_count() or distinct <= MOST_DISTINCT_NUMBERS or are_ids:
        return values

    range_number = (pl.col("number").rank("min") - 1) * RANGE_COUNT // pl.len()
    ascending = pl.col("value").sort_by("number")
    low = ascending.first().over(range_number)
    high = ascending.last().over(range_number)
    rows = pl.DataFrame({"value": values, "number": numbers})
    return rows.select(value=pl.format("{} to {}", low, high)).to_series()
