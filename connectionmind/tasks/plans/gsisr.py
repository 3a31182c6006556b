"""Amap's GSISR rows as short contexts. A row written out whole is some 1,200 tokens, most of them one-off ids."""

import re
from bisect import bisect
from collections.abc import Mapping
from pathlib import Path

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

PROFILE = tuple(f"profile_feat_{number}" for number in (1, 3, 4, 10, 11))
"""Those with a handful of values."""
TIMES = ("currenttime", "trigger_5", "trigger_6", "trigger_7")
COLUMNS = (
    "id", "raw_labels", "short_term_behavior_seq", "holidayflag", "weekendflag", "profile_feat_5", *PROFILE, *TIMES,
    "current_poi_name", "current_tag", "current_city", "current_district",
    "trigger_1", "trigger_2", "trigger_3", "trigger_4",
)  # fmt: skip
HOURS_APART = (-24, -6, -1, 0, 3, 12, 36)
PLAN = TypeAdapter(Calls)


def read_gsisr(path: Path) -> list[PlanExample]:
    table, options = Table("gsisr", COLUMNS, ()), ReadOptions()
    raw = read_table_file(path, table, options)
    found = table.match(raw.cells.columns, options)
    if missing := [column for column in COLUMNS if column not in found]:
        raise DataError(
            f"{path}: not in GSISR's layout, as it has no {missing[0]} column; give your own as JSON Lines"
        )
    cells = pl.DataFrame(
        {column: _typed(raw, column, raw.cells[found[column]]) for column in COLUMNS}
    )
    examples = []
    for number, row in enumerate(cells.iter_rows(named=True)):
        if any(value is not None for value in row.values()):
            try:
                plan = PLAN.validate_json(row["raw_labels"] or "")
            except ValidationError as error:
                raise raw.error_at(number, f"raw_labels: {first_cause(error)}") from error
            examples.append(
                PlanExample(
                    context=_context(row), plan=plan, group=row["trigger_1"] or "", id=row["id"]
                )
            )
    return examples


def _typed(raw: RawTable, column: str, cells: pl.Series) -> pl.Series:
    if column == "id":
        return as_numbers(cells, raw).cast(pl.Int64)
    return as_times(cells, raw, None) if column in TIMES else as_text(cells)


def _context(row: Mapping) -> Context:
    now = row["currenttime"]

    def apart(column: str) -> str | None:
        if row[column] is None or now is None:
            return None
        place = bisect(HOURS_APART, (row[column] - now) / HOUR)
        return f"from {HOURS_APART[place - 1]:+} h" if place else f"before {HOURS_APART[0]} h"

    levels = (
        ("current_poi_name", "trigger_4"),
        ("current_district", "trigger_3"),
        ("current_city", "trigger_2"),
    )
    shared = (
        name
        for name, (here, there) in zip(("place", "district", "city"), levels, strict=True)
        if row[here] == row[there]
    )
    latest = (row["short_term_behavior_seq"] or "").rpartition(",")[2]
    return {
        **{column: row[column] for column in PROFILE},
        "holiday": row["holidayflag"],
        "weekend": row["weekendflag"],
        "in home city": str(row["current_city"] == row["profile_feat_5"]).lower(),
        "last looked at order": str(
            bool(row["trigger_4"] and re.search(rf"{re.escape(row['trigger_4'])}\b", latest))
        ).lower(),
        "place": row["current_tag"],
        "hour": None if now is None else f"from {int(hour_of_day(now)) // 3 * 3}",
        "order placed": apart("trigger_5"),
        "order starts": apart("trigger_6"),
        "order ends": apart("trigger_7"),
        "order": row["trigger_1"],
        "distance to order": next((f"same {name}" for name in shared), "other city"),
    }
