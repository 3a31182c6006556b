"""A batch run. Finished chunks wait beside the output file, so an interrupted run resumes."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from connectionmind.answers.types import Answer
from connectionmind.batch.writers import SUFFIXES, join_chunks, write_chunk
from connectionmind.errors import OptionError
from connectionmind.progress import track

if TYPE_CHECKING:
    from connectionmind.recommender import Recommender
    from connectionmind.router import Route

USERS_PER_CHUNK = 128


@dataclass(frozen=True)
class Job:
    k: int = 10
    route: Route = "auto"
    repeats: bool = False
    end_user: bool = False
    viewing: str | None = None
    at: str | None = None
    query: str | None = None

    def answers(self, model: Recommender, users: Sequence[str]) -> Iterator[Answer]:
        context = {"viewing": self.viewing, "at": self.at, "query": self.query}
        for answer in model.recommend_many(users, self.k, self.route, repeats=self.repeats, **context):
            yield answer.for_end_user() if self.end_user else answer


Scorer = Callable[["Recommender", Job, Mapping[str, Sequence[str]]], Iterator[tuple[str, bytes]]]
"""Takes the users of each named chunk, and gives each chunk's name and file, in any order."""


def chunk_file(answers: Iterable[Answer], name: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        write_chunk(answers, Path(scratch) / name)
        return (Path(scratch) / name).read_bytes()


def check_output(out: Path) -> None:
    if out.suffix not in SUFFIXES:
        raise OptionError(f"{out}: the name must end in one of {', '.join(SUFFIXES)}")
    if out.is_dir() or not out.parent.is_dir():
        raise OptionError(f"{out}: not a file in an existing folder")


def write_answers(
    model: Recommender, users: Sequence[str], job: Job, out: Path, elsewhere: Scorer | None = None
) -> None:
    """`out` appears only when it is whole."""
    check_output(out)
    version = model.version
    for user in users:
        model.graph.nodes.number(f"user:{user}")  # an unknown one is reported before any work
    waiting = out.with_name(f".{out.name}.chunks")
    # Chunks are reused only by a run that would compute the same ones.
    run = json.dumps([version, model.router.policy_share, astuple(job), USERS_PER_CHUNK, users])
    folder = waiting / hashlib.sha256(run.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    starts = range(0, max(len(users), 1), USERS_PER_CHUNK)
    chunks = {f"{start}{out.suffix}": users[start : start + USERS_PER_CHUNK] for start in starts}
    missing = {name: chunk for name, chunk in chunks.items() if not (folder / name).exists()}
    unfinished, label = folder / f"unfinished{out.suffix}", f"chunks of {USERS_PER_CHUNK:,} users"
    if elsewhere and missing:
        for name, content in track(elsewhere(model, job, missing), label, len(missing)):
            unfinished.write_bytes(content)
            unfinished.replace(folder / name)
    else:
        for name, chunk in track(missing.items(), label, len(missing)):
            write_chunk(job.answers(model, chunk), unfinished)
            unfinished.replace(folder / name)
    join_chunks([folder / name for name in chunks], unfinished)
    unfinished.replace(out)
    shutil.rmtree(waiting)
