"""Means, intervals and slices of the methods' rankings."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from connectionmind.evaluation.benchmarks.rankings import HeldOut, Rankings
from connectionmind.graphs.schema import Kind
from connectionmind.support.compiled import Array
from connectionmind.support.metrics import mean_metrics

RESAMPLES = 2000
SLICE_EDGES = (0, 0.1, 0.25, 0.5, 1)


def paired_difference(ours: Array, theirs: Array) -> dict[str, float]:
    """The mean difference over the same users, with its 95% bootstrap interval."""
    differences, random = ours - theirs, np.random.default_rng(0)
    means = [random.choice(differences, len(differences)).mean() for _ in range(RESAMPLES)]
    low, high = np.quantile(means, [0.025, 0.975])
    return {"mean": float(differences.mean()), "low": float(low), "high": float(high)}


def compare(
    held_out: HeldOut,
    methods: Mapping[str, Sequence[Rankings]],
    baselines: Sequence[str],
    activity: Array,
) -> dict[str, Any]:
    """`methods` has one set of rankings for each seed. `activity` is each user's rank, as the router has it."""
    ndcg = {
        name: np.array([held_out.ndcg(rankings) for rankings in seeds])
        for name, seeds in methods.items()
    }
    best_baseline = max(baselines, key=lambda name: ndcg[name].mean())
    slices = {
        f"{start:.0%} to {end:.0%}": (start < activity) & (activity <= end)
        for start, end in pairwise(SLICE_EDGES)
    }
    slices = {name: members for name, members in slices.items() if members.any()}
    catalogue = len(held_out.graph.of_kind(Kind.ITEM))
    rows = {}
    for name, seeds in methods.items():
        per_user = ndcg[name].mean(axis=0)
        rows[name] = {
            **mean_metrics(
                [metrics for rankings in seeds for metrics in held_out.metrics(rankings)]
            ),
            "ndcg@10_by_seed": ndcg[name].mean(axis=1).tolist(),
            "coverage@10": float(
                np.mean(
                    [len({i for top in ranked for i in top[:10]}) / catalogue for ranked in seeds]
                )
            ),
            "against_best_baseline": paired_difference(per_user, ndcg[best_baseline].mean(axis=0)),
            "ndcg@10_by_activity": {
                label: float(per_user[members].mean()) for label, members in slices.items()
            },
        }
    heaviest = activity <= SLICE_EDGES[1]
    of_policy, of_student = (ndcg[name].mean(axis=0)[heaviest] for name in ("Policy", "Student"))
    return {
        "policy_on_heaviest": paired_difference(of_policy, of_student) if heaviest.any() else None,
        "best_baseline": best_baseline,
        "slice_users": {label: int(m.sum()) for label, m in slices.items()},
        "methods": rows,
    }
