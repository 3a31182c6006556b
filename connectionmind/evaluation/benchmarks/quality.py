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
"""Where the users are cut by activity, as shares of them all, heaviest first."""


def paired_difference(ours: Array, theirs: Array) -> dict[str, float]:
    """The mean difference over the same users, with its 95% bootstrap interval."""
    differences = ours - theirs
    random = np.random.default_rng(0)
    means = [random.choice(differences, len(differences)).mean() for _ in range(RESAMPLES)]
    low, high = np.quantile(means, [0.025, 0.975])
    return {"mean": float(differences.mean()), "low": float(low), "high": float(high)}


def compare(
    held_out: HeldOut,
    methods: Mapping[str, Sequence[Rankings]],
    baselines: Sequence[str],
    activity: Array,
) -> dict[str, Any]:
    """`methods` has one set of rankings for each seed. `activity` is each user's activity rank."""
    ndcg = {}  # For each method, [seeds, users].
    for name, by_seed in methods.items():
        ndcg[name] = np.array([held_out.ndcg(rankings) for rankings in by_seed])
    per_user = {name: scores.mean(axis=0) for name, scores in ndcg.items()}
    best_baseline = max(baselines, key=lambda name: ndcg[name].mean())
    slices = _slices(activity)
    catalogue_size = len(held_out.graph.of_kind(Kind.ITEM))

    rows = {}
    for name, by_seed in methods.items():
        metrics = [of_user for rankings in by_seed for of_user in held_out.metrics(rankings)]
        coverages = [_items_in_top_tens(rankings) / catalogue_size for rankings in by_seed]
        rows[name] = {
            **mean_metrics(metrics),
            "ndcg@10_by_seed": ndcg[name].mean(axis=1).tolist(),
            "coverage@10": float(np.mean(coverages)),
            "against_best_baseline": paired_difference(per_user[name], per_user[best_baseline]),
            "ndcg@10_by_activity": {
                label: float(per_user[name][members].mean()) for label, members in slices.items()
            },
        }

    is_heavy = activity <= SLICE_EDGES[1]
    on_heaviest = None
    if is_heavy.any():
        on_heaviest = paired_difference(per_user["Policy"][is_heavy], per_user["Student"][is_heavy])
    return {
        "policy_on_heaviest": on_heaviest,
        "best_baseline": best_baseline,
        "slice_users": {label: int(members.sum()) for label, members in slices.items()},
        "methods": rows,
    }


def _slices(activity: Array) -> dict[str, Array]:
    """For each slice that is not empty, which users are in it."""
    slices = {}
    for start, end in pairwise(SLICE_EDGES):
        members = (start < activity) & (activity <= end)
        if members.any():
            slices[f"{start:.0%} to {end:.0%}"] = members
    return slices


def _items_in_top_tens(rankings: Rankings) -> int:
    return len({item for ranking in rankings for item in ranking[:10]})
