"""The further columns of `items` and `users`: an item's are kept for filters, and a user's may become relations."""

import re

import polars as pl

from connectionmind.datasets.lists import bracketed_lists
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import RECBOLE_TYPE
from connectionmind.datasets.values import as_text

MARK = "@"
"""Opens the name of such a column, so that an item's `time` or `user` is never taken for one of ours."""
TRAIT = "trait"
FEWEST_SHARING = 5
"""A value that fewer users share says nothing of taste, and may well be an address or a phone number."""
MOST_NUMBERS, RANGES = 12, 5
RANGE = re.compile(r"(\S+) to (\S+)")


def further_columns(raw: RawTable, used: set[str]) -> dict[str, pl.Series]:
    """As text, with a list's values joined by bars."""
    columns = {}
    for cells in raw.cells if raw.has_header else ():
        cells = bracketed_lists(cells)
        if isinstance(dtype := cells.dtype, pl.List | pl.Array) and not dtype.inner.is_nested():
            cells = cells.cast(pl.List(pl.String)).list.join("|")
        if (
            cells.name not in used
            and not cells.dtype.is_nested()
            and (text := as_text(cells)).count()
        ):
            columns[MARK + RECBOLE_TYPE.sub("", cells.name).removeprefix(MARK)] = text
    return columns


def further_names(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name.startswith(MARK)]


def trait_relation(column: str) -> str:
    return f"has_{column}"


def trait_edges(users: pl.DataFrame, columns: list[str]) -> dict[str, pl.DataFrame]:
    """For each of these columns that groups the users, an edge from each to a node such as "trait:age: 25 to 34"."""
    edges = {}
    for column in columns:
        rows = users.select("user", value=pl.col(MARK + column).str.split("|"))
        rows = rows.explode("value", empty_as_null=True, keep_nulls=True).drop_nulls()
        rows = rows.with_columns(_spelled_alike(rows["value"].str.strip_chars())).unique(
            maintain_order=True
        )
        rows = rows.with_columns(_in_ranges(rows["value"]))
        if (rows := rows.filter(pl.len().over("value") >= FEWEST_SHARING)).height:
            edges[column] = rows.select(
                source_type=pl.lit("user"),
                source="user",
                relation=pl.lit(trait_relation(column)),
                target_type=pl.lit(TRAIT),
                target=f"{column}: " + pl.col("value"),
            )
    return edges


def trait_of(column: str, value: str, known: list[str]) -> str:
    """The id of the trait that holds a posted value: the nearest of the `known` ranges, if the column has those."""
    ranges = {own_id: RANGE.fullmatch(own_id.removeprefix(f"{column}: ")) for own_id in known}
    try:
        gaps = {
            own_id: max(float(m[1]) - float(value), float(value) - float(m[2]))
            for own_id, m in ranges.items()
            if m
        }
    except ValueError:
        gaps = {}
    posted = f"{column}: {value}"
    *known_plain, posted_plain = pl.select(_plain(pl.lit(pl.Series([*known, posted])))).to_series()
    spelled = known[known_plain.index(posted_plain)] if posted_plain in known_plain else posted
    return min(gaps, key=gaps.__getitem__, default=spelled)


def _spelled_alike(values: pl.Series) -> pl.Series:
    """People type Oslo and oslo. Both take the commoner spelling."""
    counts = values.value_counts().sort("count", "value", descending=[True, False])
    usual = counts.select("value", usual=pl.col("value").first().over(_plain(pl.col("value"))))
    return values.replace(usual["value"], usual["usual"])


def _plain(text: pl.Expr) -> pl.Expr:
    return text.str.normalize("NFKC").str.to_lowercase()


def _in_ranges(values: pl.Series) -> pl.Series:
    """Many different numbers are cut into ranges of equal count, unless, like ids, they are whole and rarely repeat."""
    numbers = values.cast(pl.Float64, strict=False)
    are_ids = numbers.n_unique() > 0.9 * len(numbers) and (numbers == numbers.floor()).all()
    if numbers.null_count() or numbers.n_unique() <= MOST_NUMBERS or are_ids:
        return values
    part = (pl.col("number").rank("min") - 1) * RANGES // pl.len()
    ends = (
        pl.col("value").sort_by("number").first().over(part),
        pl.col("value").sort_by("number").last().over(part),
    )
    return (
        pl.DataFrame({"value": values, "number": numbers})
        .select(value=pl.format("{} to {}", *ends))
        .to_series()
    )
