"""The fixed rule and the baselines on validation, and the tests by which one score beats another.

Every score here is NDCG@10. An array of them has one for each validation example.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.exploration import Budget
from connectionmind.policies import Rule
from connectionmind.policies.baselines import BASELINES
from connectionmind.policies.examples import Example
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import share_of
from connectionmind.support.hardware import agreed
from connectionmind.training.examples import changed, scores_of
from connectionmind.training.phases import PerturbedRule
from connectionmind.training.routing import FEWEST_COMPARED

LEAST_GAIN = 0.005
"""A part that slows an answer is kept only if it raises the score by this share."""
BASELINE_EXPANSIONS = 64
"""A baseline reads at least this many lists, however small the model's budget is."""
RULE = "rule"
"""The name of the fixed rule's score."""


class Comparison(NamedTuple):
    budget: Budget
    """The one that was given, with the depth that was chosen."""
    scores: dict[str, Array]
    """Each baseline's and the rule's, on as many of the examples as there was time for."""


def compare_rule_and_baselines(
    validation: Sequence[Example], budget: Budget, chooses_depth: bool, seed: int, deadline: float
) -> Comparison:
    """With `chooses_depth`, the budget's second round is dropped unless it pays."""
    rule_scores = scores_of(Rule(), validation, share_of(deadline, 0.4))
    validation = validation[: len(rule_scores)]

    if chooses_depth:
        shallow = budget._replace(depth=1)
        in_one_round = scores_of(Rule(), changed(validation, budget=shallow))
        pays = _second_round_pays(rule_scores, in_one_round)
        if not pays:
            # The rule puts detours last, and a learned policy might gain by taking them.
            with_detours = PerturbedRule(np.random.default_rng(seed), detour_share=1)
            pays = _second_round_pays(scores_of(with_detours, validation), in_one_round)
        if not pays:
            budget = shallow
            rule_scores = in_one_round

    expansions = max(budget.expansions, BASELINE_EXPANSIONS)
    baseline_budget = budget._replace(depth=1, expansions=expansions)
    scores = {}
    for name, baseline in BASELINES.items():
        examples = changed(validation, ranker=baseline, budget=baseline_budget)
        scores[name] = scores_of(baseline, examples)
    scores[RULE] = rule_scores
    return Comparison(budget, scores)


def better_baseline(
    by_example: Mapping[str, Array], means: Mapping[str, float], student: str
) -> str | None:
    """The best baseline, if it beats the student, and also beats the rule by more than chance."""
    best = max(BASELINES, key=lambda name: by_example[name].mean())
    if means[best] > means[student] and _clearly_beats(by_example[best], by_example[RULE]):
        return best
    return None


def gains(score: float, other: float) -> bool:
    """Whether `score` is higher by enough to be worth a slower answer."""
    return score > (1 + LEAST_GAIN) * other


def _second_round_pays(in_two_rounds: Array, in_one_round: Array) -> bool:
    """It must add LEAST_GAIN, and more than chance would if there are enough examples to tell."""
    gains_enough = in_two_rounds.mean() >= (1 + LEAST_GAIN) * in_one_round.mean()
    if not gains_enough:
        return False
    return len(in_one_round) < FEWEST_COMPARED or _clearly_beats(in_two_rounds, in_one_round)


def _clearly_beats(ours: Array, theirs: Array) -> bool:
    """Whether the mean paired difference is above its standard error, std / √n."""
    differences = ours - theirs
    is_clear = False
    if len(differences) >= FEWEST_COMPARED:
        standard_error = differences.std() / math.sqrt(len(differences))
        is_clear = differences.mean() > standard_error
    return bool(agreed(float(is_clear)))
