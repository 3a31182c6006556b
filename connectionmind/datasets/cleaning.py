"""A raw table checked and typed, with a count of every row that is left out."""

import polars as pl

from connectionmind.datasets.files import RawTable
from connectionmind.datasets.schema import (
    BUILT_IN_RELATIONS,
    LONGEST_ID,
    MOST_OWN_RELATIONS,
    NUMBER_COLUMNS,
    ReadOptions,
    Table,
    plain_name,
)
from connectionmind.datasets.values import as_numbers, as_text, as_times
from connectionmind.errors import DataError

DEFAULT_KINDS = dict.fromkeys(["dislike", "disliked", "downvote", "thumbs_down"], -1.0)
BUILT_IN_TYPES = {name: name for name in ("user", "item", "tag", "category")}
BUILT_IN_TYPES |= {"users": "user", "items": "item", "tags": "tag", "categories": "category"}
RATING_SCALE_TOPS = (1, 5, 10, 100)


def clean_table(raw: RawTable, table: Table, options: ReadOptions) -> tuple[pl.DataFrame, dict[str, int]]:
    """The table with all of its columns, and how many rows were dropped for which reason."""
    frame = _typed_columns(raw, table, options)
    _check_values(frame, raw, table)
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    rules = {"an id is missing": pl.all_horizontal(pl.col(*table.required).is_not_null())}
    if table.name == "friends":
        rules["a user is their own friend"] = pl.col("user") != pl.col("friend")
    if table.name == "edges":
        # Taken as a type of its own, "User" would slip people's ids past everything that hides strangers.
        for types in map(pl.col, ("source_type", "target_type")):
            built_in = types.str.to_lowercase().replace_strict(BUILT_IN_TYPES, default=None)
            frame = frame.with_columns(built_in.fill_null(types))
        rules["a node is linked to itself"] = (pl.col("source") != pl.col("target")) | (
            pl.col("source_type") != pl.col("target_type")
        )
        rules["the weight is not above zero"] = pl.col("weight").fill_null(1) > 0
    dropped = {}
    for reason, keep in rules.items():
        kept = frame.filter(keep)
        if kept.height < frame.height:
            dropped[f"{table.name}: {reason}"] = frame.height - kept.height
        frame = kept
    if table.name == "interactions":
        if frame.is_empty():
            raise DataError(f"{raw.origin}: the table is empty; no row has both a user and an item")
        frame = with_strength(frame, options)
    return frame, dropped


def _typed_columns(raw: RawTable, table: Table, options: ReadOptions) -> pl.DataFrame:
    found = table.match(raw.cells.columns, options)
    asked_for = tuple(options.columns) if table.name == "interactions" else ()

    def named_as_asked(column: str) -> bool:
        return plain_name(found.get(column, "")) == plain_name(options.columns[column])

    for column in table.dtypes:
        if (column in table.required and column not in found) or (column in asked_for and not named_as_asked(column)):
            raise DataError(
                f"{raw.origin}, header: no {options.columns.get(column, column)!r} column among "
                f"{raw.cells.columns}; name yours with --column {column}=NAME"
            )
    columns = {}
    for column, dtype in table.dtypes.items():
        if column not in found:
            columns[column] = pl.repeat(None, raw.cells.height, dtype=dtype, eager=True)
        elif column == "time":
            columns[column] = as_times(raw.cells[found[column]], raw, options.time_format)
        elif column in NUMBER_COLUMNS:
            columns[column] = as_numbers(raw.cells[found[column]], raw)
        elif column == "category_path" and raw.cells[found[column]].dtype == pl.List:
            columns[column] = as_text(raw.cells[found[column]].cast(pl.List(pl.String)).list.join(">"))
        else:
            columns[column] = as_text(raw.cells[found[column]])
    return pl.DataFrame(columns)


def _check_values(frame: pl.DataFrame, raw: RawTable, table: Table) -> None:
    for column in (column for column in table.required if frame[column].dtype == pl.String):
        too_long = frame[column].str.len_chars() > LONGEST_ID
        raw.refuse(too_long, frame[column].str.head(30), f"the {column} {{}}... has over {LONGEST_ID:,} characters")
    if table.name == "items":
        for column, limit in (("latitude", 90), ("longitude", 180)):
            raw.refuse(frame[column].abs() > limit, frame[column], f"{column} {{}} is beyond {limit} degrees")
    if table.name == "edges":
        relations = frame["relation"]
        raw.refuse(relations.is_in(BUILT_IN_RELATIONS), relations, "the relation {} is built in; rename it")
        if relations.n_unique() > MOST_OWN_RELATIONS:
            raise DataError(
                f"{raw.origin}: {relations.n_unique():,} different relations, and the limit is {MOST_OWN_RELATIONS:,}"
            )
        for types in (frame["source_type"], frame["target_type"]):
            raw.refuse(types.str.contains(":"), types, "the node type {} may not contain a colon")


def with_strength(interactions: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    """Add `strength`: above zero a liking, zero merely seen, below zero a dislike."""
    kinds = DEFAULT_KINDS | {kind.lower(): float(strength) for kind, strength in options.kinds.items()}
    of_kind = pl.col("kind").str.to_lowercase().replace_strict(kinds, default=1.0).fill_null(1.0)
    weight = pl.col("weight").fill_null(1.0)
    min_rating = _middle_of_scale(interactions["rating"]) if options.min_rating is None else options.min_rating
    disliked = (pl.col("rating") < min_rating).fill_null(False) | (of_kind < 0) | (weight < 0)
    return interactions.with_columns(strength=pl.when(disliked).then(-1.0).otherwise(weight * of_kind))


def _middle_of_scale(ratings: pl.Series) -> float:
    # The scale is not the observed range: a log of only fours and fives holds no dislike.
    given = ratings.drop_nulls().to_numpy()
    lowest, highest = given.min(initial=1), given.max(initial=1)
    return float(lowest + next((top for top in RATING_SCALE_TOPS if top >= highest), highest)) / 2
