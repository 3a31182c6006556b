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

from connectionmind import Answer, Recommender
from connectionmind.exploration.factors import like_matrix
from connectionmind.serving.batch.job import Job, in_this_process, write_answers
from connectionmind.serving.batch.on_cores import CoreScorer, usual_workers

USERS = 400
USERS_BEFORE = 1500
"""Other users are answered first, so that items' names are worded as in a running service."""
LONG_BATCH = 60_000


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def compared(ours: float, theirs: float) -> str:
    return f"{1000 * ours:.3f} ms, {ours / theirs:.2f} of implicit's {1000 * theirs:.2f} ms"


def seconds_per_batched_user(model: Recommender, users: list[str]) -> float:
    job = Job(route="student")
    workers = usual_workers(len(users), job)
    scorer = CoreScorer(workers) if workers > 1 else in_this_process
    with tempfile.TemporaryDirectory() as scratch:
        taken = seconds(write_answers, model, users, job, Path(scratch) / "all.jsonl", scorer)
    return taken / len(users)


def main(folder: str) -> None:
    model = Recommender.load(folder)
    users = model.users()
    likes = like_matrix(model.graph).sign()
    threadpool_limits(1, "blas")  # implicit asks for this, and is faster with it.
    peer = AlternatingLeastSquares(128, 100, 20, random_state=0)
    peer.fit(likes, show_progress=False)

    def implicit(user: int) -> None:
        weights = None
        items, _ = peer.recommend(user, likes[user], 10)
        for item in items:
            _, _, weights = peer.explain(user, likes, item, weights, N=3)

    def student(user: int) -> Answer:
        return model.recommend(users[user], 10, "student")

    contenders: dict[str, Callable[[int], object]] = {
        "student": student,
        "student, with its hops named": lambda user: student(user)[0].paths,
        "student with 8 lists": lambda user: model.recommend(users[user], 10, "student", budget=8),
        "policy": lambda user: model.recommend(users[user], 10, "policy"),
    }
    with_likes = np.flatnonzero(likes.getnnz(axis=1))
    shuffled = np.random.default_rng(0).permutation(with_likes).tolist()
    sample = shuffled[:USERS]
    for user in shuffled[USERS : USERS + USERS_BEFORE]:
        student(user)
    contenders["policy"](shuffled[-1])

    results = {}
    for name, work in contenders.items():
        # Taking turns gives both the same load on the machine, and the same cold CPU caches.
        pairs = [(seconds(work, user), seconds(implicit, user)) for user in sample]
        ours, theirs = np.median(pairs, axis=0)
        results[f"{name}, in turns"] = compared(ours, theirs)
    ours = np.median([seconds(student, user) for user in sample])
    theirs = np.median([seconds(implicit, user) for user in sample])
    results["student, in a row"] = compared(ours, theirs)

    results["batch of all users"] = compared(seconds_per_batched_user(model, users), theirs)
    # Repeating the users gives the rate of a large job, where the workers' start does not count.
    repeated = users * (LONG_BATCH // len(users) + 1)
    results["long batch"] = compared(seconds_per_batched_user(model, repeated), theirs)
    for name, result in results.items():
        print(f"{name:42}{result}")

    for arguments in (["--help"], ["recommend", folder, "--user", users[sample[0]]]):
        command = [sys.executable, "-m", "connectionmind", *arguments]
        taken = seconds(subprocess.check_output, command)
        print(f"{'the command ' + arguments[0]:42}{taken:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
