"""Train on a generated power-law log, and time what a user of that model would wait for.

    python scripts/scale.py INTERACTIONS FOLDER [TRAIN OPTIONS]

The log has a user for every 10 interactions and an item for every 50, times, a few very large hubs, and friends.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from connectionmind import Recommender
from connectionmind.graphs.schema import Kind

COMMUNITIES, YEAR, START = 50, 365 * 86_400, 1_704_067_200


def generate(interactions: int, folder: Path) -> None:
    random, users, items = np.random.default_rng(0), interactions // 10, interactions // 50

    def power_law(count: int, exponent: float, size: int) -> np.ndarray:
        weights = np.arange(1, count + 1) ** -exponent
        return random.choice(count, size, p=weights / weights.sum())

    user = np.concatenate([np.arange(users), power_law(users, 0.6, interactions - users)])
    item = power_law(items, 0.9, interactions)
    # Most choices stay within the user's community, so that there is something to learn.
    item = np.where(
        random.random(interactions) < 0.7, item - item % COMMUNITIES + user % COMMUNITIES, item
    )
    friend = (np.arange(users) + COMMUNITIES * random.integers(1, 100, users)) % users
    folder.mkdir(parents=True, exist_ok=True)
    log = {"user": user, "item": item, "time": START + random.integers(YEAR, size=interactions)}
    pl.DataFrame(log).write_parquet(folder / "interactions.parquet")
    pl.DataFrame({"user": np.arange(users), "friend": friend}).write_parquet(
        folder / "friends.parquet"
    )


def main(interactions: str, folder: str, *options: str) -> None:
    data, model_folder = Path(folder) / "data", Path(folder) / "model"
    generate(int(interactions), data)
    command = [
        sys.executable,
        "-m",
        "connectionmind",
        "train",
        data,
        "--out",
        model_folder,
        *options,
    ]
    subprocess.run(command, check=True, stdout=sys.stderr)
    trained, usage = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    model = Recommender.load(model_folder)
    model.graph.nodes.number("user:0")  # the first look-up finds where each type of node lies
    opened = time.perf_counter()

    def milliseconds(users: list[str]) -> float:
        taken = []
        for user in users:
            asked = time.perf_counter()
            model.recommend(user, 10, "student")
            taken.append(1000 * (time.perf_counter() - asked))
        return round(statistics.median(taken), 2)

    users, heaviest = model.users(), int(model.model.activity_ranks.argmin())
    result = {
        "interactions": int(interactions),
        "train_cpu_minutes": round((usage.ru_utime + usage.ru_stime) / 60, 1),
        "train_peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 1),
        "stage_seconds": model.report["seconds"],
        "folder_mb": round(
            sum(path.stat().st_size for path in model_folder.rglob("*") if path.is_file()) / 1e6
        ),
        "open_seconds": round(opened - trained, 2),
        "median_ms": milliseconds(np.random.default_rng(0).choice(users, 1000).tolist()),
        "heaviest_user_ms": milliseconds([users[heaviest]] * 50),
        "heaviest_user_items": model.graph.degree(heaviest),
        "largest_hub_users": int(model.graph.degrees(model.graph.of_kind(Kind.ITEM)).max()),
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
