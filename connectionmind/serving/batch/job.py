"""A batch run. Finished chunks wait beside the output file, so an interrupted run resumes."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from connectionmind.answers.results import Answer
from connectionmind.answers.router import Route
from connectionmind.errors import OptionError
from connectionmind.graphs.removals import Removals
from connectionmind.recommender import Recommender
from connectionmind.serving.batch.writers import SUFFIXES, encoded, join_chunks
from connectionmind.support.cache import Cache, fingerprint
from connectionmind.support.progress import track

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
    offset: int = 0
    diversity: float = 0
    new_share: float = 0
    pin: Sequence[str] = ()
    boost: Sequence[str] = ()

    @property
    def options(self) -> dict[str, Any]:
        return {
            field.name: getattr(self, field.name)
            for field in fields(Job)
            if field.name != "end_user"
        }

    def answers(self, model: Recommender, users: Sequence[str]) -> Iterator[Answer]:
        """Of those who have not been deleted since the run began. They have no ids, so that two runs give one file."""
        for answer in model.recommend_many(users, **self.options):
            if not answer.unknown or f"user:{answer.user}" not in model.removed:
                answer = replace(answer, id=None)
                yield answer.for_end_user() if self.end_user else answer


class Chunk(NamedTuple):
    file: bytes
    named: list[str]
    """Every node that it mentions, so that it can be done again if one of them is removed."""


Scorer = Callable[[Recommender, Job, Mapping[str, Sequence[str]]], Iterator[tuple[str, Chunk]]]
"""Takes the users of each named chunk, and gives each name with its chunk, in any order."""


def chunk_of(answers: Iterable[Answer], name: str) -> Chunk:
    """One answer at a time: if all were kept, the garbage collector would take a quarter of the time."""
    named = set()

    def noted(answer: Answer) -> Answer:
        named.add(f"user:{answer.user}")
        for entry in answer.items:
            named.update(
                [f"item:{entry.item}", *entry.named],
                [hop.target for path in entry.paths for hop in path],
            )
        return answer

    return Chunk(encoded(map(noted, answers), Path(name).suffix), sorted(named))


def in_this_process(
    model: Recommender, job: Job, chunks: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, Chunk]]:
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
        trained,
        *map(model.options.get, ("policy_share", "backend_model", "wording")),
        astuple(job),
        USERS_PER_CHUNK,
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
        f"{start}{out.suffix}": [u for u in listed[start : start + USERS_PER_CHUNK] if u in asked]
        for start in starts
    }

    def to_do(removed: Removals) -> dict[str, list[str]]:
        undone = {}
        for name, members in chunks.items():
            record = (
                json.loads(path.read_text())
                if (path := folder / f"{name}.named").exists()
                else None
            )
            if (
                not record
                or record["users"] != members
                or (removed and any(node in removed for node in record["named"]))
            ):
                undone[name] = members
        return undone

    def do(undone: Mapping[str, Sequence[str]], by: Scorer) -> None:
        for name, chunk in track(
            by(model, job, undone) if undone else (),
            f"chunks of {USERS_PER_CHUNK} users",
            len(undone),
        ):
            record = json.dumps({"users": chunks[name], "named": chunk.named})
            cache.keep(name, partial(Path.write_bytes, data=chunk.file))
            cache.keep(f"{name}.named", partial(Path.write_text, data=record))

    active = model.users_active_since(first["posted"])
    do(
        to_do(model.removed)
        | {name: members for name, members in chunks.items() if active.intersection(members)},
        scorer,
    )
    checked = Removals()
    while checked != (removed := model.removed):
        do(to_do(checked := removed), in_this_process)
    cache.keep(
        f"whole{out.suffix}", lambda path: join_chunks([folder / name for name in chunks], path)
    )
    (folder / f"whole{out.suffix}").replace(out)
    shutil.rmtree(waiting)
    return sum(f"user:{user}" not in checked for user in users)
