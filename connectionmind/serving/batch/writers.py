"""Answers as JSONL (a line for each user), or as CSV, Parquet or a TREC run (a row for each item)."""

import json
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

import polars as pl

from connectionmind.datasets.dataset import without_formulas
from connectionmind.results import Answer

SUFFIXES = (".jsonl", ".csv", ".parquet", ".trec")
COLUMNS = {
    "user": pl.String, "rank": pl.Int32, "item": pl.String, "title": pl.String, "score": pl.Float64,
    "route": pl.String, "fallback": pl.String, "reason": pl.String, "paths": pl.String,
    "model_version": pl.String, "model_trained": pl.String,
}  # fmt: skip


def write_chunk(answers: Iterable[Answer], path: Path) -> None:
    if path.suffix == ".jsonl":
        with path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(answer.to_dict()) + "\n" for answer in answers)
        return
    if path.suffix == ".trec":
        # TREC's tools sort by score and break ties by id, so the score is minus the rank.
        lines = (
            f"{_word(a.user)} Q0 {_word(e.item)} {n} {-n} {a.model_version}\n"
            for a in answers
            for n, e in enumerate(a, 1)
        )
        path.write_text("".join(lines), encoding="utf-8")
        return
    rows = [
        (
            a.user,
            rank,
            e.item,
            e.title,
            e.score,
            a.route,
            a.fallback,
            e.reason,
            json.dumps(e.to_dict()["paths"]),
            a.model_version,
            a.model_trained,
        )
        for a in answers
        for rank, e in enumerate(a.items, 1)
    ]
    table = pl.DataFrame(rows, schema=COLUMNS, orient="row")
    if path.suffix == ".csv":
        without_formulas(table).write_csv(path, include_header=False)
    else:
        table.write_parquet(path)


def _word(own_id: str | None) -> str:
    """TREC's columns are split at white space."""
    return re.sub(r"[\s%]", lambda match: quote(match[0]), str(own_id))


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
