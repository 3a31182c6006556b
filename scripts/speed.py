"""Time explained answers against implicit's recommend-and-explain, in one process.

python scripts/speed.py MODEL
"""

import json
import statistics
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
from connectionmind.serving.batch.job import Job, write_answers
from connectionmind.serving.batch.on_cores import CoreScorer, usual_workers

USERS = 400


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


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
        "implicit": implicit,
        "student": lambda user: model.recommend(users[user], 10, "student"),
        "student with 8 lists": lambda user: model.recommend(users[user], 10, "student", budget=8),
        "student with 1 item": lambda user: model.recommend(users[user], 1, "student"),
        "policy": lambda user: model.recommend(users[user], 10, "policy"),
    }
    sample = np.random.default_rng(0).permutation(np.flatnonzero(likes.getnnz(axis=1)))[:USERS].tolist()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    # In turns, user by user: the machine's moods fall on all alike, and none keeps the processor's caches to itself.
    for user in sample:
        for name, work in contenders.items():
            times[name].append(seconds(work, user))
    milliseconds = {name: 1000 * statistics.median(taken) for name, taken in times.items()}
    # Repeating the users gives the rate of a large job, in which the workers' start no longer counts.
    batches = {"all users": users, "all users ten times": users * 10}
    for name, batch in batches.items():
        with tempfile.TemporaryDirectory() as scratch:
            job, out = Job(route="student"), Path(scratch) / "all.jsonl"
            taken = seconds(write_answers, model, batch, job, out, CoreScorer(max(usual_workers(len(batch), job), 2)))
        milliseconds[name] = 1000 * taken / len(batch)
    milliseconds["--help"] = 1000 * seconds(subprocess.check_output, [sys.executable, "-m", "connectionmind", "--help"])
    ratios = {
        **{f"{name} / implicit": milliseconds[name] / milliseconds["implicit"] for name in [*contenders, *batches][1:]},
        "policy / student": milliseconds["policy"] / milliseconds["student"],
    }
    print(json.dumps({"milliseconds": milliseconds, "ratios": ratios}, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
