"""The rows of Amap's GSISR data as examples with short contexts.

A row written out whole is some 1,200 tokens, and most of those are ids that occur only once.
"""

import re
from bisect import bisect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import TypeAdapter, ValidationError

from connectionmind.datasets.files import read_table_file
from connectionmind.datasets.raw import RawTable
from connectionmind.datasets.schema import ReadOptions, Table
from connectionmind.datasets.values import as_numbers, as_text, as_times
from connectionmind.errors import DataError
from connectionmind.graphs.visits import HOUR, hour_of_day
from connectionmind.tasks.plans.examples import Context, PlanExample
from connectionmind.tasks.plans.library import Calls, first_cause

# The trigger of a plan is the user's order, such as a hotel booking.
ORDER_KIND = "trigger_1"
ORDER_CITY = "trigger_2"
ORDER_DISTRICT = "trigger_3"
ORDER_PLACE = "trigger_4"
ORDER_PLACED = "trigger_5"
ORDER_STARTS = "trigger_6"
ORDER_ENDS = "trigger_7"
HOME_CITY = "profile_feat_5"

PROFILE_COLUMNS = tuple(f"profile_feat_{number}" for number in (1, 3, 4, 10, 11))
"""The profile's columns that have only a handful of values."""
TIME_COLUMNS = ("currenttime", ORDER_PLACED, ORDER_STARTS, ORDER_ENDS)
REQUIRED_COLUMNS = (
    "id",
    "raw_labels",
    "short_term_behavior_seq",
    "holidayflag",
    "weekendflag",
    HOME_CITY,
    *PROFILE_COLUMNS,
    *TIME_COLUMNS,
    "current_poi_name",
    "current_tag",
    "current_city",
    "current_district",
    ORDER_KIND,
    ORDER_CITY,
    ORDER_DISTRICT,
    ORDER_PLACE,
)
HOUR_BOUNDS = (-24, -6, -1, 0, 3, 12, 36)
"""An order's times are put into the ranges between these hours from now."""
PLAN_ADAPTER = TypeAdapter(Calls)

Row = Mapping[str, Any]


def read_gsisr(path: Path) -> list[PlanExample]:
    table = Table("gsisr", REQUIRED_COLUMNS, ())
    options = ReadOptions()
    raw = read_table_file(path, table, options)
    headers = table.match(raw.cells.columns, options)
    missing = [column for column in REQUIRED_COLUMNS if column not in headers]
    if missing:
        raise DataError(
            f"{path}: not in GSISR's layout, as it has no {missing[0]} column; "
            "give your own as JSON Lines"
        )
    cells = pl.DataFrame(
        {column: _typed(raw, column, raw.cells[headers[column]]) for column in REQUIRED_COLUMNS}
    )

    examples = []
    for number, row in enumerate(cells.iter_rows(named=True)):
        if all(value is None for value in row.values()):
            continue
        try:
            plan = PLAN_ADAPTER.validate_json(row["raw_labels"] or "")
        except ValidationError as error:
            raise raw.error_at(number, f"raw_labels: {first_cause(error)}") from error
        group = row[ORDER_KIND] or ""
        examples.append(PlanExample(context=_context(row), plan=plan, group=group, id=row["id"]))
    return examples


def _typed(raw: RawTable, column: str, cells: pl.Series) -> pl.Series:
    if column == "id":
        return as_numbers(cells, raw).cast(pl.Int64)
    if column in TIME_COLUMNS:
        return as_times(cells, raw, None)
    return as_text(cells)


def _context(row: Row) -> Context:
    now = row["currenttime"]
    is_in_home_city = _are_same(row["current_city"], row[HOME_CITY])
    return {
        **{column: row[column] for column in PROFILE_COLUMNS},
        "holiday": row["holidayflag"],
        "weekend": row["weekendflag"],
        "in home city": str(is_in_home_city).lower(),
        "last looked at order": str(_last_looked_at_order(row)).lower(),
        "place": row["current_tag"],
        "hour": _three_hour_range(now),
        "order placed": _range_from_now(row[ORDER_PLACED], now),
        "order starts": _range_from_now(row[ORDER_STARTS], now),
        "order ends": _range_from_now(row[ORDER_ENDS], now),
        "order": row[ORDER_KIND],
        "distance to order": _distance_to_order(row),
    }


def _last_looked_at_order(row: Row) -> bool:
    """Whether the user's latest action names the place of their order."""
    place = row[ORDER_PLACE]
    if not place:
        return False
    actions = row["short_term_behavior_seq"] or ""
    latest = actions.rpartition(",")[2]
    return re.search(rf"{re.escape(place)}\b", latest) is not None


def _three_hour_range(time: int | None) -> str | None:
    if time is None:
        return None
    return f"from {int(hour_of_day(time)) // 3 * 3}"


def _range_from_now(time: int | None, now: int | None) -> str | None:
    if time is None or now is None:
        return None
    bounds_passed = bisect(HOUR_BOUNDS, (time - now) / HOUR)
    if bounds_passed == 0:
        return f"before {HOUR_BOUNDS[0]} h"
    return f"from {HOUR_BOUNDS[bounds_passed - 1]:+} h"


def _distance_to_order(row: Row) -> str:
    if _are_same(row["current_poi_name"], row[ORDER_PLACE]):
        return "same place"
    if _are_same(row["current_district"], row[ORDER_DISTRICT]):
        return "same district"
    if _are_same(row["current_city"], row[ORDER_CITY]):
        return "same city"
    return "other city"


def _are_same(place: str | None, other: str | None) -> bool:
    """Two places that are both unknown are not the same place."""
    return place is not None and place == other
