"""Fit the shortlist to a trained ranker: the weights of its clues, and the least size that loses next to nothing."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar, cast

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from connectionmind.exploration import Walk
from connectionmind.exploration.environment import SHORTLISTED_PLACES
from connectionmind.students.guided import Guided
from connectionmind.students.inference import GraphRanker
from connectionmind.students.shortlist import Shortlist, clues_of
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array

R = TypeVar("R", bound=GraphRanker | Guided)
SIZES = (64, 96, 128, 192, 256, 384, 512)
MOST_LOST = 0.0025
"""Of the DCG that the ranker expects of its own list. Real hits are too few to measure so small a share."""
DISCOUNTS = 1 / np.log2(2 + np.arange(SHORTLISTED_PLACES))


class Case(NamedTuple):
    clues: Array
    """[new candidates, clues]"""
    top: Array
    """Those that the ranker puts first, in order."""
    chances: Array

    def expected_dcg(self, among: Array) -> float:
        return np.sort(self.chances[among])[::-1][:SHORTLISTED_PLACES] @ DISCOUNTS


def with_shortlist(ranker: R, walks: Iterable[Walk], fewest: int = 0) -> R:
    """Half of the finished walks fit the weights, and the others choose the size. If none will do, it gets none."""
    cases = [
        _case(ranker, walk)
        for walk in walks
        if len(walk.profile.history) and walk.is_new.sum() > SIZES[0]
    ]
    if len(cases) < 2:
        return ranker
    weights = _fitted(cases[::2])
    guesses = [(case, np.argsort(-(case.clues @ weights))) for case in cases[1::2]]
    whole = sum(case.expected_dcg(order) for case, order in guesses)
    for size in (size for size in SIZES if size >= fewest):
        if (
            sum(case.expected_dcg(order[:size]) for case, order in guesses)
            >= (1 - MOST_LOST) * whole
        ):
            return cast(R, ranker.with_shortlist(Shortlist(weights, size)))
    return ranker


def _case(ranker: GraphRanker | Guided, walk: Walk) -> Case:
    plain = ranker.ranker if isinstance(ranker, Guided) else ranker
    assert isinstance(plain, GraphRanker)
    clues = clues_of(
        walk.graph.compiled, walk.profile.tables, plain.gates(walk), walk.messages, walk.items
    )
    if isinstance(ranker, Guided):
        clues = np.vstack([clues, ranker.lifts(walk)])
    scores = ranker.scores(walk)[walk.is_new]
    return Case(clues.T[walk.is_new], strongest(scores, SHORTLISTED_PLACES), softmax(scores))


def _fitted(cases: Sequence[Case]) -> Array:
    """By softmax cross-entropy, with the ranker's top places as the labels."""

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        loss = 0.0
        gradient = np.zeros(len(weights))
        for clues, top, _ in cases:
            log_chances = log_softmax(clues @ weights)
            loss -= log_chances[top].mean()
            gradient += np.exp(log_chances) @ clues - clues[top].mean(axis=0)
        return loss, gradient

    start = np.zeros(cases[0].clues.shape[1])
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x.astype(np.float32)
