"""Time explained answers against implicit's recommend-and-explain, in one process.

python scripts/speed.py MODEL
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from connectionmind import Recommender
from connectionmind.exploration.factors import like_matrix
from connectionmind.serving.batch.job import Job, in_this_process, write_answers
from connectionmind.serving.batch.on_cores import CoreScorer, usual_workers

USERS = 400
USERS_BEFORE = 1500
"""Other users are answered first, as a running service would have, so that the items' names have been worded."""
LONG_BATCH = 60_000


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def compared(ours: float, theirs: float) -> str:
    return f"{1000 * ours:.3f} ms, {ours / theirs:.2f} of implicit's {1000 * theirs:.2f} ms"


def main(folder: str) -> None:
    model = Recommender.load(folder)
    users, likes = model.users(), like_matrix(model.graph).sign()
    threadpool_limits(1, "blas")  # as implicit asks; it is faster so
    peer = AlternatingLeastSquares(128, 100, 20, random_state=0)
    peer.fit(likes, show_progress=False)

    def implicit(user: int) -> None:
        weights = None
        for item in peer.recommend(user, likes[user], 10)[0]:
            _, _, weights = peer.explain(user, likes, item, weights, N=3)

    contenders: dict[str, Callable[[int], object]] = {
        "student": lambda user: model.recommend(users[user], 10, "student"),
        "student, with its hops named": lambda user: (
            model.recommend(users[user], 10, "student")[0].paths
        ),
        "student with 8 lists": lambda user: model.recommend(users[user], 10, "student", budget=8),
        "policy": lambda user: model.recommend(users[user], 10, "policy"),
    }
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(likes.getnnz(axis=1))).tolist()
    sample = shuffled[:USERS]
    for user in shuffled[USERS : USERS + USERS_BEFORE]:
        contenders["student"](user)
    contenders["policy"](shuffled[-1])

    results = {}
    for name, work in contenders.items():
        # In turns, user by user: the machine's moods fall on both alike, and each finds the processor's caches cold.
        ours, theirs = np.median(
            [(seconds(work, user), seconds(implicit, user)) for user in sample], axis=0
        )
        results[f"{name}, in turns"] = compared(ours, theirs)
    ours, theirs = (
        np.median([seconds(work, user) for user in sample])
        for work in (contenders["student"], implicit)
    )
    results["student, in a row"] = compared(ours, theirs)

    # Repeating the users gives the rate of a large job, in which the workers' start no longer counts.
    for name, batch in {
        "batch of all users": users,
        "long batch": users * (LONG_BATCH // len(users) + 1),
    }.items():
        with tempfile.TemporaryDirectory() as scratch:
            job = Job(route="student")
            workers = usual_workers(len(batch), job)
            scorer = CoreScorer(workers) if workers > 1 else in_this_process
            taken = seconds(write_answers, model, batch, job, Path(scratch) / "all.jsonl", scorer)
        results[name] = compared(taken / len(batch), theirs)
    for name, result in results.items():
        print(f"{name:42}{result}")

    for arguments in (["--help"], ["recommend", folder, "--user", users[sample[0]]]):
        taken = seconds(
            subprocess.check_output, [sys.executable, "-m", "connectionmind", *arguments]
        )
        print(f"{'the command ' + arguments[0]:42}{taken:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
