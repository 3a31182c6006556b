"""Train on a generated power-law log, and time what a user of that model would wait for.

    python scripts/scale.py INTERACTIONS FOLDER [TRAIN OPTIONS]

The log has a user for every 10 interactions and an item for every 50. It has times, friends, and a
few very large hubs.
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

COMMUNITIES = 50
"""A user's or an item's community is the remainder of its number."""
YEAR_SECONDS = 365 * 86_400
START_OF_2024 = 1_704_067_200


def generate(interactions: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    user_count = interactions // 10
    item_count = interactions // 50

    def power_law(count: int, exponent: float, size: int) -> np.ndarray:
        weights = np.arange(1, count + 1) ** -exponent
        return random.choice(count, size, p=weights / weights.sum())

    every_user = np.arange(user_count)
    user = np.concatenate([every_user, power_law(user_count, 0.6, interactions - user_count)])
    item = power_law(item_count, 0.9, interactions)
    # Most choices stay within the user's community, so that there is something to learn.
    stays = random.random(interactions) < 0.7
    item = np.where(stays, item - item % COMMUNITIES + user % COMMUNITIES, item)
    friend = (every_user + COMMUNITIES * random.integers(1, 100, user_count)) % user_count
    times = START_OF_2024 + random.integers(YEAR_SECONDS, size=interactions)

    folder.mkdir(parents=True, exist_ok=True)
    log = pl.DataFrame({"user": user, "item": item, "time": times})
    log.write_parquet(folder / "interactions.parquet")
    friends = pl.DataFrame({"user": every_user, "friend": friend})
    friends.write_parquet(folder / "friends.parquet")


def median_milliseconds(model: Recommender, users: list[str]) -> float:
    taken = []
    for user in users:
        started = time.perf_counter()
        model.recommend(user, 10, "student")
        taken.append(1000 * (time.perf_counter() - started))
    return round(statistics.median(taken), 2)


def main(interactions: str, folder: str, *options: str) -> None:
    data = Path(folder) / "data"
    model_folder = Path(folder) / "model"
    generate(int(interactions), data)
    command = [sys.executable, "-m", "connectionmind", "train", data]
    command += ["--out", model_folder, *options]
    subprocess.run(command, check=True, stdout=sys.stderr)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)

    started = time.perf_counter()
    model = Recommender.load(model_folder)
    model.graph.nodes.number("user:0")  # The first look-up finds where each type of node lies.
    open_seconds = time.perf_counter() - started

    users = model.users()
    sample = np.random.default_rng(0).choice(users, 1000).tolist()
    heaviest = int(model.model.activity_ranks.argmin())
    folder_bytes = sum(path.stat().st_size for path in model_folder.rglob("*") if path.is_file())
    result = {
        "interactions": int(interactions),
        "train_cpu_minutes": round((usage.ru_utime + usage.ru_stime) / 60, 1),
        "train_peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 1),
        "stage_seconds": model.report["seconds"],
        "folder_mb": round(folder_bytes / 1e6),
        "open_seconds": round(open_seconds, 2),
        "median_ms": median_milliseconds(model, sample),
        "heaviest_user_ms": median_milliseconds(model, [users[heaviest]] * 50),
        "heaviest_user_items": model.graph.degree(heaviest),
        "largest_hub_users": int(model.graph.degrees(model.graph.of_kind(Kind.ITEM)).max()),
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
