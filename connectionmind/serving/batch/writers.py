"""Answers as files.

JSONL has a line for each user. CSV, Parquet and a TREC run have a row for each item.
"""

import io
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import polars as pl
from pydantic_core import to_json

from connectionmind.answers.results import Answer
from connectionmind.datasets.dataset import without_formulas

SUFFIXES = (".jsonl", ".csv", ".parquet", ".trec")
TABLE_SCHEMA = {
    "user": pl.String,
    "rank": pl.Int32,
    "item": pl.String,
    "title": pl.String,
    "score": pl.Float64,
    "route": pl.String,
    "fallback": pl.String,
    "reason": pl.String,
    "paths": pl.String,
    "model_version": pl.String,
    "model_trained": pl.String,
}


def encoded(answers: Iterable[Answer], suffix: str) -> bytes:
    """A chunk of a file of this kind."""
    if suffix == ".jsonl":
        # In ASCII, because some readers would take a title's U+2028 for the end of a line.
        lines = [to_json(answer.to_dict(), ensure_ascii=True) + b"\n" for answer in answers]
        return b"".join(lines)
    if suffix == ".trec":
        return "".join(_trec_lines(answers)).encode()
    table = pl.DataFrame(list(_rows(answers)), schema=TABLE_SCHEMA, orient="row")
    file = io.BytesIO()
    if suffix == ".csv":
        without_formulas(table).write_csv(file, include_header=False)
    else:
        table.write_parquet(file)
    return file.getvalue()


def _rows(answers: Iterable[Answer]) -> Iterator[tuple[object, ...]]:
    for answer in answers:
        for rank, entry in enumerate(answer, 1):
            paths = to_json(entry.to_dict()["paths"], ensure_ascii=True).decode()
            yield (
                answer.user,
                rank,
                entry.item,
                entry.title,
                entry.score,
                answer.route,
                answer.fallback,
                entry.reason,
                paths,
                answer.model_version,
                answer.model_trained,
            )


def _trec_lines(answers: Iterable[Answer]) -> Iterator[str]:
    """TREC's tools sort by score and break ties by id, so the score is minus the rank."""
    for answer in answers:
        user = _word(answer.user)
        for rank, entry in enumerate(answer, 1):
            yield f"{user} Q0 {_word(entry.item)} {rank} {-rank} {answer.model_version}\n"


def _word(own_id: str | None) -> str:
    """TREC's columns are split at white space, so that is percent-encoded."""
    return re.sub(r"[\s%]", lambda match: quote(match[0]), str(own_id))


def join_chunks(chunks: Sequence[Path], path: Path) -> None:
    if path.suffix == ".parquet":
        pl.scan_parquet(list(chunks), glob=False).sink_parquet(path)
        return
    with path.open("wb") as joined:
        if path.suffix == ".csv":
            joined.write((",".join(TABLE_SCHEMA) + "\n").encode())
        for chunk in chunks:
            with chunk.open("rb") as part:
                shutil.copyfileobj(part, joined)
