"""A batch run. Finished chunks wait beside the output file, so an interrupted run resumes."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from connectionmind.cache import Cache, fingerprint
from connectionmind.errors import OptionError
from connectionmind.graphs.removals import Removals
from connectionmind.progress import track
from connectionmind.recommender import Recommender
from connectionmind.results import Answer
from connectionmind.router import Route
from connectionmind.serving.batch.writers import SUFFIXES, join_chunks, write_chunk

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
    budget: int | None = None
    related: bool = False
    where: Sequence[str] = ()
    cap: Sequence[str] = ()

    @property
    def options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Job) if field.name != "end_user"}

    def answers(self, model: Recommender, users: Sequence[str]) -> list[Answer]:
        """Of those who have not been deleted since the run began."""
        answers = list(model.recommend_many(users, **self.options))
        removed = model.removed
        answers = [answer for answer in answers if f"user:{answer.user}" not in removed]
        return [answer.for_end_user() if self.end_user else answer for answer in answers]


class Chunk(NamedTuple):
    file: bytes
    named: list[str]
    """Every node that it mentions, so that it can be done again if one of them is removed."""


Scorer = Callable[[Recommender, Job, Mapping[str, Sequence[str]]], Iterator[tuple[str, Chunk]]]
"""Takes the users of each named chunk, and gives each name with its chunk, in any order."""


def chunk_of(answers: Sequence[Answer], name: str) -> Chunk:
    entries = [entry for answer in answers for entry in answer]
    named = {f"user:{answer.user}" for answer in answers} | {f"item:{entry.item}" for entry in entries}
    named.update(name for entry in entries for name in entry.named)
    named.update(hop.target for entry in entries for path in entry.paths for hop in path)
    with tempfile.TemporaryDirectory() as scratch:
        write_chunk(answers, Path(scratch) / name)
        return Chunk((Path(scratch) / name).read_bytes(), sorted(named))


def in_this_process(model: Recommender, job: Job, chunks: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, Chunk]]:
    return ((name, chunk_of(job.answers(model, users), name)) for name, users in chunks.items())


def check_output(out: Path) -> None:
    if out.suffix not in SUFFIXES:
        raise OptionError(f"{out}: the name must end in one of {', '.join(SUFFIXES)}")
    if out.is_dir() or not out.parent.is_dir():
        raise OptionError(f"{out}: not a file in an existing folder")


def write_answers(
    model: Recommender, users: Sequence[str], job: Job, out: Path, scorer: Scorer = in_this_process
) -> int:
    """`out` appears only when it is whole. Returns how many users it holds: none who was deleted meanwhile."""
    check_output(out)
    waiting = out.with_name(f".{out.name}.chunks")
    trained, _, posted = model.version.partition("+")
    folder = waiting / fingerprint(
        trained, model.router.policy_share, model.backend_model, model.options["wording"], astuple(job), USERS_PER_CHUNK
    )
    for other in set(waiting.glob("*")) - {folder}:
        shutil.rmtree(other)
    cache = Cache(folder)
    # Posts add and remove users. A rerun keeps the first run's chunks, and puts newcomers after them.
    first = cache.json("users", lambda: {"users": list(users), "posted": int(posted)})
    asked, known = set(users), set(first["users"])
    listed = first["users"] + [user for user in users if user not in known]
    starts = range(0, max(len(listed), 1), USERS_PER_CHUNK)
    chunks = {
        f"{start}{out.suffix}": [u for u in listed[start : start + USERS_PER_CHUNK] if u in asked] for start in starts
    }

    def to_do(removed: Removals) -> dict[str, list[str]]:
        undone = {}
        for name, members in chunks.items():
            record = json.loads(path.read_text()) if (path := folder / f"{name}.named").exists() else None
            if not record or record["users"] != members or any(node in removed for node in record["named"]):
                undone[name] = members
        return undone

    def do(undone: Mapping[str, Sequence[str]], by: Scorer) -> None:
        for name, chunk in track(
            by(model, job, undone) if undone else (), f"chunks of {USERS_PER_CHUNK} users", len(undone)
        ):
            record = json.dumps({"users": chunks[name], "named": chunk.named})
            cache.keep(name, partial(Path.write_bytes, data=chunk.file))
            cache.keep(f"{name}.named", partial(Path.write_text, data=record))

    active = model.users_active_since(first["posted"])
    do(
        to_do(model.removed) | {name: members for name, members in chunks.items() if active.intersection(members)},
        scorer,
    )
    checked = Removals()
    while checked != (removed := model.removed):
        do(to_do(checked := removed), in_this_process)
    cache.keep(f"whole{out.suffix}", lambda path: join_chunks([folder / name for name in chunks], path))
    (folder / f"whole{out.suffix}").replace(out)
    shutil.rmtree(waiting)
    return sum(f"user:{user}" not in checked for user in users)
