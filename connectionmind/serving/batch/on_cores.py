"""Chunks of a batch run on this machine's cores. The processes share the model's mapped graph."""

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

USERS_PER_WORKER, MOST_WORKERS = 2000, 8
"""A worker takes about as long to start as this many answers."""
_model: Recommender


def usual_workers(users: int, job: Job) -> int:
    """Only the student is worth it by default: each worker would load its own copy of any other network."""
    if job.route != "student" or job.viewing is not None or job.query is not None:
        return 1
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(min(cores, users // USERS_PER_WORKER, MOST_WORKERS), 1)


@dataclass(frozen=True)
class CoreScorer:
    workers: int
    """Counting this process, which works while the others start."""

    def __call__(
        self, model: Recommender, job: Job, chunks: Mapping[str, Sequence[str]]
    ) -> Iterator[tuple[str, Chunk]]:
        assert model.model.stored
        spawn, opening = (
            multiprocessing.get_context("spawn"),
            (model.model.stored.folder, model.options),
        )
        pool, waiting = (
            ProcessPoolExecutor(self.workers - 1, spawn, _open, opening),
            list(chunks)[::-1],
        )
        handed_out: dict[str, Future[Chunk]] = {}
        parts = model.model.stored.manifest["parts"]
        limits = threadpool_limits(
            1, "blas"
        )  # idle threads spin, and would take the other processes' cores
        try:
            while waiting or handed_out:
                # Two for each worker, so that none idles while this process is busy; near the end, only its share.
                while len(handed_out) < min(2, len(waiting) // self.workers) * (self.workers - 1):
                    name = waiting.pop()
                    handed_out[name] = pool.submit(_score, parts, job, chunks[name], name)
                if waiting:
                    name = waiting.pop()
                    yield name, chunk_of(job.answers(model, chunks[name]), name)
                for name in [
                    name for name, work in handed_out.items() if work.done() or not waiting
                ]:
                    yield name, handed_out.pop(name).result()
        except BrokenProcessPool as error:
            raise ModelError(
                "a worker process died; run the same command again to resume"
            ) from error
        finally:
            limits.restore_original_limits()
            pool.shutdown(wait=False, cancel_futures=True)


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


def _score(parts: str, job: Job, users: Sequence[str], name: str) -> Chunk:
    if not _model.version.startswith(parts):
        raise ModelError("the model was retrained while the batch ran; run the same command again")
    return chunk_of(job.answers(_model, users), name)
