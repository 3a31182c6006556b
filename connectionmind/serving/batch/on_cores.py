"""Chunks of a batch run on several cores. The processes share the model's mapped graph."""

import multiprocessing
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from connectionmind.errors import ModelError
from connectionmind.recommender import Recommender
from connectionmind.serving.batch.job import Chunk, Job, chunk_of

USERS_PER_WORKER = 2000
"""A worker takes about as long to start as this many answers."""
MOST_WORKERS = 8
_model: Recommender
"""In a worker process, the model that it has opened."""


def usual_workers(users: int, job: Job) -> int:
    """Several only for the student, since each would load its own copy of any other network."""
    if job.route != "student" or job.viewing is not None or job.query is not None:
        return 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return max(min(cores, users // USERS_PER_WORKER, MOST_WORKERS), 1)


@dataclass(frozen=True)
class CoreScorer:
    workers: int
    """Counting this process, which works while the others start."""

    def __call__(
        self, model: Recommender, job: Job, chunks: Mapping[str, Sequence[str]]
    ) -> Iterator[tuple[str, Chunk]]:
        stored = model.model.stored
        assert stored
        version = stored.manifest["parts"]
        pool = ProcessPoolExecutor(
            max_workers=self.workers - 1,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=_open,
            initargs=(stored.folder, model.options),
        )
        waiting = list(chunks)[::-1]  # so that `pop` takes them in order
        handed_out: dict[str, Future[Chunk]] = {}
        # Idle BLAS threads spin, and would take the other processes' cores.
        limits = threadpool_limits(1, "blas")
        try:
            while waiting or handed_out:
                while len(handed_out) < self._most_handed_out(len(waiting)):
                    name = waiting.pop()
                    handed_out[name] = pool.submit(_score, version, job, chunks[name], name)
                if waiting:
                    name = waiting.pop()
                    yield name, chunk_of(job.answers(model, chunks[name]), name)
                # This process waits for a worker only once it has nothing left to do itself.
                to_collect = [
                    name for name, work in handed_out.items() if work.done() or not waiting
                ]
                for name in to_collect:
                    yield name, handed_out.pop(name).result()
        except BrokenProcessPool as error:
            raise ModelError(
                "a worker process died; run the same command again to resume"
            ) from error
        finally:
            limits.restore_original_limits()
            pool.shutdown(wait=False, cancel_futures=True)

    def _most_handed_out(self, waiting: int) -> int:
        """Two chunks for each other worker, so that none idles while this process is busy.

        Near the end, each gets only its share of those that are waiting.
        """
        for_each = min(2, waiting // self.workers)
        return for_each * (self.workers - 1)


def _open(folder: Path, options: Mapping[str, Any]) -> None:
    global _model
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _model = Recommender.load(folder, **options)
    threadpool_limits(1, "blas")


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _score(version: str, job: Job, users: Sequence[str], name: str) -> Chunk:
    if not _model.version.startswith(version):
        raise ModelError("the model was retrained while the batch ran; run the same command again")
    return chunk_of(job.answers(_model, users), name)
