"""Quality against cost, for several budgets and for several shares of users sent to the policy."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from connectionmind.answers.options import MOST_EXPANSIONS
from connectionmind.answers.router import Route
from connectionmind.evaluation.benchmarks.rankings import HeldOut
from connectionmind.exploration import Walk
from connectionmind.policies import play
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.recommender import Recommender
from connectionmind.support.compiled import Array
from connectionmind.support.metrics import ndcg
from connectionmind.support.progress import track
from connectionmind.training.routing import SHARES

BUDGET_SHARES, MOST_USERS = (1 / 8, 1 / 2, 1, 2), 8000
ROUTES: tuple[Route, ...] = ("policy", "student")
Costs = Mapping[str, Mapping[str, list[float]]]
"""For each route: each user's ndcg@10, seconds, edges and tokens."""


def sampled_users(held_out: HeldOut) -> Array:
    return np.sort(np.random.default_rng(0).permutation(len(held_out.nodes))[:MOST_USERS])


def budgets_around(trained: int) -> list[int]:
    return sorted({min(max(round(share * trained), 1), MOST_EXPANSIONS) for share in BUDGET_SHARES})


def measure_costs(model: Recommender, held_out: HeldOut, budget: int) -> Costs:
    """One request at a time, on either route in turn."""
    policies = {"policy": model.load_policy(), "student": model.model.student}
    environment, users = model.environment.with_budget(budget), list(held_out.relevant)
    costs: dict[str, dict[str, list[float]]] = {route: {} for route in ROUTES}
    model.recommend(users[0], route="policy")  # the first call compiles and loads
    sample = sampled_users(held_out)
    for user in track((users[number] for number in sample), "timed users", len(sample)):
        for route in ROUTES:
            started = time.perf_counter()
            answer = model.recommend(user, 10, route, budget=budget)
            seconds, wanted, policy = (
                time.perf_counter() - started,
                held_out.relevant[user],
                policies[route],
            )
            (walk,) = play(policy, [environment.reset(user)])
            measured = {
                "ndcg@10": float(ndcg([entry.item in wanted for entry in answer], len(wanted))),
                "seconds": seconds,
                "edges": len(walk.edges.target),
                "tokens": _tokens(walk),
            }
            for name, value in measured.items():
                costs[route].setdefault(name, []).append(value)
    return costs


def _tokens(walk: Walk) -> int:
    """Those that language models read: an LLM its prompts, and the graph model one for each of the latest items."""
    tokens = sum(len(turn.draws.prompt) for turn in walk.turns if turn.draws)
    if isinstance(ranker := walk.environment.ranker, GraphPolicy):
        tokens += min(len(walk.profile.history), ranker.reader.config["max_position_embeddings"])
    return tokens


def mixes(costs: Costs, activity: Array) -> list[dict[str, Any]]:
    """Shares are of the timed users, so that both ways of routing send equally many."""
    count = len(activity)
    orders = {
        "activity": activity.argsort().argsort(),
        "random": np.random.default_rng(0).permutation(count),
    }
    rows = []
    for routing, place in orders.items():
        for share in SHARES:
            heavy = place < round(share * count)
            mixed = {
                name: np.where(heavy, costs["policy"][name], costs["student"][name])
                for name in costs["policy"]
            }
            rows.append(
                {
                    "routing": routing,
                    "share": share,
                    "ndcg@10": float(mixed["ndcg@10"].mean()),
                    "edges": float(mixed["edges"].mean()),
                    "tokens": float(mixed["tokens"].mean()),
                    "mean_ms": 1000 * float(mixed["seconds"].mean()),
                    "p99_ms": 1000 * float(np.quantile(mixed["seconds"], 0.99)),
                }
            )
    return rows
