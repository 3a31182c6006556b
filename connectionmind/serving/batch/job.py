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
    """What is asked for every user. All but `end_user` are arguments of `recommend_many`."""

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
        """The answers of those users who have not been deleted since the run began.

        They have no ids, which are random, so that two runs give the same file.
        """
        for answer in model.recommend_many(users, **self.options):
            if answer.unknown and f"user:{answer.user}" in model.removed:
                continue
            answer = replace(answer, id=None)
            yield answer.for_end_user() if self.end_user else answer


class Chunk(NamedTuple):
    file: bytes
    named: list[str]
    """Every node that it mentions, so that it can be done again if one of them is removed."""


Scorer = Callable[[Recommender, Job, Mapping[str, Sequence[str]]], Iterator[tuple[str, Chunk]]]
"""Takes the users of each named chunk, and gives each name with its chunk, in any order."""


def chunk_of(answers: Iterable[Answer], name: str) -> Chunk:
    """Encodes one answer at a time.

    If all were kept until the end, the garbage collector would take a quarter of the time.
    """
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
    for name, users in chunks.items():
        yield name, chunk_of(job.answers(model, users), name)


def check_output(out: Path) -> None:
    if out.suffix not in SUFFIXES:
        raise OptionError(f"{out}: the name must end in one of {', '.join(SUFFIXES)}")
    if out.is_dir() or not out.parent.is_dir():
        raise OptionError(f"{out}: not a file in an existing folder")


def write_answers(
    model: Recommender, users: Sequence[str], job: Job, out: Path, scorer: Scorer = in_this_process
) -> int:
    """Write `out`, which appears only when it is whole, and return how many users it holds.

    It names no user who was deleted, and no item that was withdrawn, while the batch ran.
    """
    check_output(out)
    model_version, _, last_entry = model.version.partition("+")
    options = [model.options.get(name) for name in ("policy_share", "backend_model", "wording")]
    work = out.with_name(f".{out.name}.chunks")
    folder = work / fingerprint(model_version, *options, astuple(job), USERS_PER_CHUNK)
    for of_another_job in set(work.glob("*")) - {folder}:
        shutil.rmtree(of_another_job)
    cache = Cache(folder)
    first_run = cache.json("users", lambda: {"users": list(users), "posted": int(last_entry)})
    chunks = _in_chunks(users, first_run["users"], out.suffix)

    # A finished chunk is done again if one of its users has posted since the first run.
    active = model.users_active_since(first_run["posted"])
    undone = _undone(folder, chunks, model.removed)
    undone |= {name: members for name, members in chunks.items() if active.intersection(members)}
    _score_and_keep(model, job, undone, scorer, cache)

    # Nodes may be removed while chunks are scored, so this repeats until no more have been.
    checked = Removals()
    while (removed := model.removed) != checked:
        _score_and_keep(model, job, _undone(folder, chunks, removed), in_this_process, cache)
        checked = removed

    whole = f"whole{out.suffix}"
    cache.keep(whole, partial(join_chunks, [folder / name for name in chunks]))
    (folder / whole).replace(out)
    shutil.rmtree(work)
    return sum(f"user:{user}" not in checked for user in users)


def _in_chunks(users: Sequence[str], first_users: list[str], suffix: str) -> dict[str, list[str]]:
    """The users of each chunk, by the name of its file.

    Posts add and remove users between runs. So that a rerun can use the first run's chunks, each
    user keeps the place that they had in `first_users`, and newcomers follow.
    """
    asked = set(users)
    known = set(first_users)
    listed = first_users + [user for user in users if user not in known]
    chunks = {}
    for start in range(0, max(len(listed), 1), USERS_PER_CHUNK):
        members = listed[start : start + USERS_PER_CHUNK]
        chunks[f"{start}{suffix}"] = [user for user in members if user in asked]
    return chunks


def _undone(
    folder: Path, chunks: Mapping[str, list[str]], removed: Removals
) -> dict[str, list[str]]:
    return {
        name: members
        for name, members in chunks.items()
        if not _is_done(folder / f"{name}.named", members, removed)
    }


def _is_done(record_file: Path, members: list[str], removed: Removals) -> bool:
    """Whether the chunk was finished, for just these users, and names nothing that is removed."""
    if not record_file.exists():
        return False
    record = json.loads(record_file.read_text())
    if record["users"] != members:
        return False
    return not removed or not any(node in removed for node in record["named"])


def _score_and_keep(
    model: Recommender, job: Job, chunks: Mapping[str, list[str]], scorer: Scorer, cache: Cache
) -> None:
    # A scorer may start processes, so it is not called for nothing.
    scored = scorer(model, job, chunks) if chunks else ()
    for name, chunk in track(scored, f"chunks of {USERS_PER_CHUNK} users", len(chunks)):
        record = json.dumps({"users": chunks[name], "named": chunk.named})
        cache.keep(name, partial(Path.write_bytes, data=chunk.file))
        # The record marks the chunk as done, so it is written last.
        cache.keep(f"{name}.named", partial(Path.write_text, data=record))
