"""Whether the policy is worth its cost, and for whom, by how it validates against the student."""

import time
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from connectionmind.graphs.activity import HEAVY_SHARE, activity_ranks
from connectionmind.policies import AnyPolicy
from connectionmind.policies.examples import Example
from connectionmind.support.compiled import Array
from connectionmind.training.examples import scores_of

POLICY_SHARES = (0, 0.05, HEAVY_SHARE, 0.25, 0.5, 1)
"""The shares of the users, heaviest first, for which the report gives the gain and the cost."""
STANDARD_ERRORS = 2
"""A gain must be this many. The policy was itself chosen on these examples, which flatters it."""
FEWEST_COMPARED = 30
"""On fewer validation examples no difference counts, since chance alone would often make one."""


class Trial(NamedTuple):
    """One route's NDCG@10 and time on each example."""

    scores: Array
    seconds: Array


def routing(
    policy: AnyPolicy, student: AnyPolicy, examples: Sequence[Example], others: Mapping[str, Array]
) -> dict[str, Any]:
    """The report's `policy_share`, `routing` and `compared`.

    The examples' environments rank as the student does. `others` are the baselines' scores on the
    same examples.
    """
    rank_of_user = activity_ranks(examples[0].environment.graph)  # [users], near 0 for the heaviest
    users = np.array([example.user for example in examples])
    # A visitor's number lies beyond the users', so it is clipped to the rank of 1, the lightest.
    ranks = np.append(rank_of_user, 1).take(users, mode="clip")
    # One user's examples from several folds are much alike, and count as one cluster. Each
    # visitor is a cluster of their own.
    is_visitor = users >= len(rank_of_user)
    clusters = np.where(is_visitor, -1 - np.arange(len(users)), users)

    of_policy = _trial(policy, examples, ranks)
    of_student = _trial(student, examples, ranks)
    rows = [
        _outcome(share, ranks <= share, clusters, of_policy, of_student) for share in POLICY_SHARES
    ]

    heavy = rows[POLICY_SHARES.index(HEAVY_SHARE)]
    everyone = rows[-1]
    heavy_users_gain = (heavy["their_gain"] or 0) > 0
    # The heavy users' examples are seldom enough to be sure, so a clear gain over all counts too.
    is_better = heavy_users_gain and (_is_clear(heavy) or _is_clear(everyone))

    by_example = {**others, "the student": of_student.scores, "the policy": of_policy.scores}
    compared = {
        name: [float(scores.mean()), _standard_error(scores, clusters)]
        for name, scores in by_example.items()
    }
    return {
        "policy_share": HEAVY_SHARE if is_better else 0.0,
        "routing": rows,
        "compared": compared,
    }


def _is_clear(row: dict[str, Any]) -> bool:
    if row["routed_examples"] < FEWEST_COMPARED:
        return False
    return row["their_gain"] > STANDARD_ERRORS * row["standard_error"]


def _trial(route: AnyPolicy, examples: Sequence[Example], ranks: Array) -> Trial:
    """Walks are taken side by side, so each slice of users is timed as a whole."""
    scores_of(route, examples[:1])  # The first walk may compile something, and is not timed.
    trial = Trial(np.zeros(len(examples)), np.zeros(len(examples)))
    for start, end in pairwise(POLICY_SHARES):
        places = np.flatnonzero((start < ranks) & (ranks <= end))
        if not len(places):
            continue
        in_slice = [examples[place] for place in places.tolist()]
        started = time.perf_counter()
        trial.scores[places] = scores_of(route, in_slice)
        trial.seconds[places] = (time.perf_counter() - started) / len(places)
    return trial


def _outcome(
    share: float, is_routed: Array, clusters: Array, of_policy: Trial, of_student: Trial
) -> dict[str, Any]:
    """What it gains and costs to send these examples to the policy, and the rest to the student."""
    scores = np.where(is_routed, of_policy.scores, of_student.scores)
    seconds = np.where(is_routed, of_policy.seconds, of_student.seconds)
    gains = (of_policy.scores - of_student.scores)[is_routed]
    return {
        "share": share,
        "ndcg@10": float(scores.mean()),
        "time": round(float(seconds.sum() / of_student.seconds.sum()), 2),
        "routed_examples": len(gains),
        "their_gain": float(gains.mean()) if len(gains) else None,
        "standard_error": _standard_error(gains, clusters[is_routed]) if len(gains) > 1 else None,
    }


def _standard_error(values: Array, clusters: Array) -> float:
    """The clustered standard error of the mean: √(Σ_clusters (Σ_members (x - mean))²) / n."""
    _, cluster_numbers = np.unique(clusters, return_inverse=True)
    deviations = np.bincount(cluster_numbers, values - values.mean())  # [clusters]
    return float(np.linalg.norm(deviations) / len(values))
