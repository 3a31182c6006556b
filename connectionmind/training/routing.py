"""Whether the policy is worth its cost, and for whom, by its validation scores against the student's."""

import math
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from connectionmind.graphs.activity import HEAVY_SHARE, activity_ranks
from connectionmind.policies import AnyPolicy
from connectionmind.policies.examples import Example
from connectionmind.support.compiled import Array
from connectionmind.support.hardware import agreed
from connectionmind.training.examples import scores_of

SHARES = (0, 0.05, HEAVY_SHARE, 0.25, 0.5, 1)
FEWEST_COMPARED = 30
"""On fewer validation examples no difference counts, since chance alone would often make one."""


class Trial(NamedTuple):
    """One route's, by example."""

    scores: Array
    seconds: Array


def beats(ours: Array, theirs: Array) -> bool:
    """By more than the standard error of the paired difference."""
    gains = ours - theirs
    is_clear = len(gains) >= FEWEST_COMPARED and gains.mean() > standard_error(gains)
    return bool(agreed(float(is_clear)))


def standard_error(values: Array) -> float:
    return float(values.std() / math.sqrt(len(values)))


def routing(policy: AnyPolicy, student: AnyPolicy, examples: Sequence[Example]) -> dict[str, Any]:
    """The report's `policy_share` and `routing`. The examples' environments rank as the student does."""
    users = [example.user for example in examples]
    # A visitor counts as the lightest.
    ranks = np.append(activity_ranks(examples[0].environment.graph), 1).take(users, mode="clip")
    of_policy, of_student = (_trial(route, examples, ranks) for route in (policy, student))
    heavy = ranks <= HEAVY_SHARE
    # A tenth of the examples are seldom enough to be sure of a gain, so all of them may vouch for it.
    is_clear = beats(of_policy.scores[heavy], of_student.scores[heavy]) | beats(of_policy.scores, of_student.scores)
    is_better = is_clear and of_policy.scores[heavy].sum() > of_student.scores[heavy].sum()
    return {
        "policy_share": HEAVY_SHARE if is_better else 0.0,
        "routing": [_outcome(share, ranks <= share, of_policy, of_student) for share in SHARES],
    }


def _trial(route: AnyPolicy, examples: Sequence[Example], ranks: Array) -> Trial:
    """Walks are taken side by side, so each slice of users is timed as a whole."""
    scores_of(route, examples[:1])  # whatever it has to compile
    trial = Trial(np.zeros(len(examples)), np.zeros(len(examples)))
    for first, last in pairwise(SHARES):
        if len(numbers := np.flatnonzero((first < ranks) & (ranks <= last))):
            started = time.perf_counter()
            trial.scores[numbers] = scores_of(route, [examples[number] for number in numbers.tolist()])
            trial.seconds[numbers] = (time.perf_counter() - started) / len(numbers)
    return trial


def _outcome(share: float, is_routed: Array, of_policy: Trial, of_student: Trial) -> dict[str, Any]:
    gains = (of_policy.scores - of_student.scores)[is_routed]
    return {
        "share": share,
        "ndcg@10": float(np.where(is_routed, of_policy.scores, of_student.scores).mean()),
        "time": round(
            float(np.where(is_routed, of_policy.seconds, of_student.seconds).sum() / of_student.seconds.sum()), 2
        ),
        "routed_examples": len(gains),
        "their_gain": float(gains.mean()) if len(gains) else None,
        "standard_error": standard_error(gains) if len(gains) > 1 else None,
    }
