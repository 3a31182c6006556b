"""Answers as JSONL (a line for each user), or as CSV or Parquet (a row for each item)."""

import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from connectionmind.answers.types import Answer

SUFFIXES = (".jsonl", ".csv", ".parquet")
COLUMNS = {
    "user": pl.String, "rank": pl.Int32, "item": pl.String, "title": pl.String, "score": pl.Float64,
    "route": pl.String, "fallback": pl.String, "reason": pl.String, "paths": pl.String,
}  # fmt: skip
# What a spreadsheet would run as a formula. A plain negative number is none, and may well be an id.
FORMULA = r"^([=@\t\r]|[+-].*[^\d.])"


def write_chunk(answers: Iterable[Answer], path: Path) -> None:
    if path.suffix == ".jsonl":
        with path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(answer.to_dict()) + "\n" for answer in answers)
        return
    rows = [
        (a.user, rank, e.item, e.title, e.score, a.route, a.fallback, e.reason, json.dumps(e.to_dict()["paths"]))
        for a in answers
        for rank, e in enumerate(a.items, 1)
    ]
    table = pl.DataFrame(rows, schema=COLUMNS, orient="row")
    if path.suffix == ".csv":
        table.with_columns(pl.col(pl.String).str.replace(FORMULA, "'$1")).write_csv(path, include_header=False)
    else:
        table.write_parquet(path)


def join_chunks(chunks: Sequence[Path], path: Path) -> None:
    if path.suffix == ".parquet":
        pl.scan_parquet(list(chunks), glob=False).sink_parquet(path)
        return
    with path.open("wb") as joined:
        if path.suffix == ".csv":
            joined.write((",".join(COLUMNS) + "\n").encode())
        for chunk in chunks:
            with chunk.open("rb") as part:
                shutil.copyfileobj(part, joined)
