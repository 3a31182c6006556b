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
from connectionmind.training.routing import POLICY_SHARES

BUDGET_MULTIPLES = (1 / 8, 1 / 2, 1, 2)
"""The budgets that are timed, as multiples of the trained one."""
MOST_USERS = 8000
ROUTES: tuple[Route, ...] = ("policy", "student")
Costs = Mapping[str, Mapping[str, list[float]]]
"""For each route: each user's ndcg@10, seconds, edges and tokens."""


def sampled_users(held_out: HeldOut) -> Array:
    return np.sort(np.random.default_rng(0).permutation(len(held_out.nodes))[:MOST_USERS])


def budgets_around(trained: int) -> list[int]:
    budgets = {round(multiple * trained) for multiple in BUDGET_MULTIPLES}
    return sorted({min(max(budget, 1), MOST_EXPANSIONS) for budget in budgets})


def measure_costs(model: Recommender, held_out: HeldOut, budget: int) -> Costs:
    """One request at a time, on either route in turn."""
    policies = {"policy": model.load_policy(), "student": model.model.student}
    environment = model.environment.with_budget(budget)
    users = list(held_out.relevant)
    sample = [users[place] for place in sampled_users(held_out)]
    model.recommend(users[0], route="policy")  # The first call compiles and loads.

    costs: dict[str, dict[str, list[float]]] = {route: {} for route in ROUTES}
    for user in track(sample, "timed users", len(sample)):
        wanted = held_out.relevant[user]
        for route in ROUTES:
            started = time.perf_counter()
            answer = model.recommend(user, 10, route, budget=budget)
            seconds = time.perf_counter() - started
            # The same walk is taken again, untimed, to count what it reads.
            (walk,) = play(policies[route], [environment.reset(user)])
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
    """What language models read: an LLM its prompts, and the graph model the latest items."""
    tokens = sum(len(turn.draws.prompt) for turn in walk.turns if turn.draws)
    ranker = walk.environment.ranker
    if isinstance(ranker, GraphPolicy):
        window = ranker.reader.config["max_position_embeddings"]
        tokens += min(len(walk.profile.history), window)
    return tokens


def mixes(costs: Costs, activity: Array) -> list[dict[str, Any]]:
    """Quality and cost for each share of users sent to the policy, by activity or at random.

    Shares are of the timed users, so that both ways of routing send equally many.
    """
    count = len(activity)
    places_in_line = {
        "activity": activity.argsort().argsort(),
        "random": np.random.default_rng(0).permutation(count),
    }
    rows = []
    for routing, places in places_in_line.items():
        for share in POLICY_SHARES:
            is_routed = places < round(share * count)
            rows.append({"routing": routing, "share": share, **_mixed(costs, is_routed)})
    return rows


def _mixed(costs: Costs, is_routed: Array) -> dict[str, float]:
    by_user = {
        name: np.where(is_routed, costs["policy"][name], costs["student"][name])
        for name in costs["policy"]
    }
    return {
        "ndcg@10": float(by_user["ndcg@10"].mean()),
        "edges": float(by_user["edges"].mean()),
        "tokens": float(by_user["tokens"].mean()),
        "mean_ms": 1000 * float(by_user["seconds"].mean()),
        "p99_ms": 1000 * float(np.quantile(by_user["seconds"], 0.99)),
    }
