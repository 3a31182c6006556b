"""Whether the policy is worth its cost, and for whom, by its validation scores against the student's."""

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

SHARES = (0, 0.05, HEAVY_SHARE, 0.25, 0.5, 1)
ERRORS = 2
"""A gain must be so many standard errors. The policy was itself chosen on these examples, which flatters it."""
FEWEST_COMPARED = 30
"""On fewer validation examples no difference counts, since chance alone would often make one."""


class Trial(NamedTuple):
    """One route's, by example."""

    scores: Array
    seconds: Array


def routing(
    policy: AnyPolicy, student: AnyPolicy, examples: Sequence[Example], others: Mapping[str, Array]
) -> dict[str, Any]:
    """The report's `policy_share`, `routing` and `compared`.

    The examples' environments rank as the student does. `others` are the baselines' scores on the same examples.
    """
    # A visitor counts as the lightest.
    by_user = np.append(activity_ranks(examples[0].environment.graph), 1)
    users = np.array([example.user for example in examples])
    ranks = by_user.take(users, mode="clip")
    of_policy = _trial(policy, examples, ranks)
    of_student = _trial(student, examples, ranks)
    # One user's examples from several folds are much alike, and must not count as so many witnesses.
    witnesses = np.where(users < len(by_user) - 1, users, -1 - np.arange(len(users)))
    rows = [_outcome(share, ranks <= share, witnesses, of_policy, of_student) for share in SHARES]

    heavy, everyone = rows[SHARES.index(HEAVY_SHARE)], rows[-1]
    # A tenth of the examples are seldom enough to be sure of a gain, so all of them may vouch for it.
    is_better = (_is_clear(heavy) or _is_clear(everyone)) and (heavy["their_gain"] or 0) > 0
    by_example = {**others, "the student": of_student.scores, "the policy": of_policy.scores}
    compared = {
        name: [float(scores.mean()), _standard_error(scores, witnesses)]
        for name, scores in by_example.items()
    }
    return {
        "policy_share": HEAVY_SHARE if is_better else 0.0,
        "routing": rows,
        "compared": compared,
    }


def _is_clear(row: dict[str, Any]) -> bool:
    return (
        row["routed_examples"] >= FEWEST_COMPARED
        and row["their_gain"] > ERRORS * row["standard_error"]
    )


def _trial(route: AnyPolicy, examples: Sequence[Example], ranks: Array) -> Trial:
    """Walks are taken side by side, so each slice of users is timed as a whole."""
    scores_of(route, examples[:1])  # whatever it has to compile
    trial = Trial(np.zeros(len(examples)), np.zeros(len(examples)))
    for first, last in pairwise(SHARES):
        if len(numbers := np.flatnonzero((first < ranks) & (ranks <= last))):
            started = time.perf_counter()
            trial.scores[numbers] = scores_of(
                route, [examples[number] for number in numbers.tolist()]
            )
            trial.seconds[numbers] = (time.perf_counter() - started) / len(numbers)
    return trial


def _outcome(
    share: float, is_routed: Array, witnesses: Array, of_policy: Trial, of_student: Trial
) -> dict[str, Any]:
    gains = (of_policy.scores - of_student.scores)[is_routed]
    return {
        "share": share,
        "ndcg@10": float(np.where(is_routed, of_policy.scores, of_student.scores).mean()),
        "time": round(
            float(
                np.where(is_routed, of_policy.seconds, of_student.seconds).sum()
                / of_student.seconds.sum()
            ),
            2,
        ),
        "routed_examples": len(gains),
        "their_gain": float(gains.mean()) if len(gains) else None,
        "standard_error": _standard_error(gains, witnesses[is_routed]) if len(gains) > 1 else None,
    }


def _standard_error(gains: Array, witnesses: Array) -> float:
    """Of the mean, where only different witnesses are independent."""
    deviations = np.bincount(np.unique(witnesses, return_inverse=True)[1], gains - gains.mean())
    return float(np.linalg.norm(deviations) / len(gains))
