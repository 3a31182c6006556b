"""Answers as JSONL (a line for each user), or as CSV, Parquet or a TREC run (a row for each item)."""

import io
import re
import shutil
from collections.abc import Iterable, Sequence
from itertools import starmap
from pathlib import Path
from urllib.parse import quote

import polars as pl
from pydantic_core import to_json

from connectionmind.answers.results import Answer, Recommendation
from connectionmind.datasets.dataset import without_formulas

SUFFIXES = (".jsonl", ".csv", ".parquet", ".trec")
COLUMNS = {
    "user": pl.String, "rank": pl.Int32, "item": pl.String, "title": pl.String, "score": pl.Float64,
    "route": pl.String, "fallback": pl.String, "reason": pl.String, "paths": pl.String,
    "model_version": pl.String, "model_trained": pl.String,
}  # fmt: skip


def encoded(answers: Iterable[Answer], suffix: str) -> bytes:
    """A chunk of a file of this kind."""
    if suffix == ".jsonl":
        # In ASCII, because some readers would take a title's U+2028 for the end of a line.
        return b"".join(
            [to_json(answer.to_dict(), ensure_ascii=True) + b"\n" for answer in answers]
        )
    ranked = ((answer, rank, entry) for answer in answers for rank, entry in enumerate(answer, 1))
    if suffix == ".trec":
        return "".join(starmap(_trec_line, ranked)).encode()
    table = pl.DataFrame(list(starmap(_row, ranked)), schema=COLUMNS, orient="row")
    file = io.BytesIO()
    if suffix == ".csv":
        without_formulas(table).write_csv(file, include_header=False)
    else:
        table.write_parquet(file)
    return file.getvalue()


def _row(answer: Answer, rank: int, entry: Recommendation) -> tuple:
    paths = to_json(entry.to_dict()["paths"], ensure_ascii=True).decode()
    of_item = entry.item, entry.title, entry.score
    of_model = answer.model_version, answer.model_trained
    return (
        answer.user,
        rank,
        *of_item,
        answer.route,
        answer.fallback,
        entry.reason,
        paths,
        *of_model,
    )


def _trec_line(answer: Answer, rank: int, entry: Recommendation) -> str:
    """TREC's tools sort by score and break ties by id, so the score is minus the rank."""
    return f"{_word(answer.user)} Q0 {_word(entry.item)} {rank} {-rank} {answer.model_version}\n"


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
