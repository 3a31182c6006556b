"""What sending a share of users to the policy buys and costs."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from connectionmind.benchmark.rankings import Task
from connectionmind.compiled import Array
from connectionmind.progress import track
from connectionmind.recommender import Recommender
from connectionmind.router import Route

SHARES = (0, 0.05, 0.1, 0.25, 1)
ROUTES: tuple[Route, ...] = ("policy", "student")


def measure_costs(model: Recommender, task: Task) -> dict[str, list[float]]:
    """Each test user's seconds on either route, one request at a time, and the tokens that the policy reads."""
    surveyor, walker = model.model.surveyor, model.load_policy()
    costs: dict[str, list[float]] = {"policy": [], "student": [], "tokens": []}
    model.recommend(next(iter(task.relevant)), route="policy")  # the first call compiles and loads
    for user, node in track(zip(task.relevant, task.nodes, strict=True), "timed users", len(task.nodes)):
        for route in ROUTES:
            started = time.perf_counter()
            model.recommend(user, 10, route)
            costs[route].append(time.perf_counter() - started)
        (transcript,) = walker.walk([(surveyor.graph, surveyor.scene(surveyor.pool(node)))])
        costs["tokens"].append(len(transcript.tokens))
    return costs


def mixes(costs: Mapping[str, list[float]], ndcg: Mapping[str, Array], activity: Array) -> list[dict[str, Any]]:
    """Shares are of the test users, so that both ways of routing send equally many."""
    count = len(activity)
    orders = {"activity": activity.argsort().argsort(), "random": np.random.default_rng(0).permutation(count)}
    rows = []
    for routing, place in orders.items():
        for share in SHARES:
            heavy = place < round(share * count)
            seconds = np.where(heavy, costs["policy"], costs["student"])
            rows.append(
                {
                    "routing": routing,
                    "share": share,
                    "ndcg@10": float(np.where(heavy, ndcg["policy"], ndcg["student"]).mean()),
                    "p50_ms": 1000 * float(np.quantile(seconds, 0.5)),
                    "p99_ms": 1000 * float(np.quantile(seconds, 0.99)),
                    "users_per_second": float(1 / seconds.mean()),
                    "tokens_per_user": float(np.where(heavy, costs["tokens"], 0).mean()),
                }
            )
    return rows
