"""Fit the shortlist to a trained ranker: the weights of its clues, and the least size that loses next to nothing."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from connectionmind.exploration import Walk
from connectionmind.exploration.environment import SHORTLISTED_PLACES
from connectionmind.students.inference import GraphRanker
from connectionmind.students.shortlist import CLUES, clues_of
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array

SIZES = (64, 96, 128, 192, 256, 384, 512)
MOST_LOST = 0.0025
"""Of the DCG that the ranker expects of its own list. Real hits are too few to measure so small a share."""
DISCOUNTS = 1 / np.log2(2 + np.arange(SHORTLISTED_PLACES))


class Case(NamedTuple):
    clues: Array
    """[new candidates, CLUES]"""
    top: Array
    """Those that the ranker puts first, in order."""
    chances: Array

    def expected_dcg(self, among: Array) -> float:
        return np.sort(self.chances[among])[::-1][:SHORTLISTED_PLACES] @ DISCOUNTS


def with_shortlist(ranker: GraphRanker, walks: Iterable[Walk], fewest: int = 0) -> GraphRanker:
    """Half of the finished walks fit the weights, and the others choose the size. If none will do, it gets none."""
    cases = [_case(ranker, walk) for walk in walks if np.count_nonzero(walk.is_new) > SIZES[0]]
    if len(cases) < 2:
        return ranker
    weights = _fitted(cases[::2])
    guesses = [(case, np.argsort(-(case.clues @ weights))) for case in cases[1::2]]
    whole = sum(case.expected_dcg(order) for case, order in guesses)
    for size in (size for size in SIZES if size >= fewest):
        if sum(case.expected_dcg(order[:size]) for case, order in guesses) >= (1 - MOST_LOST) * whole:
            return GraphRanker(
                {**ranker.weights, "shortlist.weights": weights, "shortlist.size": np.array([size], np.float32)}
            )
    return ranker


def _case(ranker: GraphRanker, walk: Walk) -> Case:
    clues = clues_of(walk.graph.compiled, walk.profile.tables, ranker.gates(walk), walk.messages, walk.items)
    scores = ranker.scores(walk)[walk.is_new]
    return Case(clues.T[walk.is_new], strongest(scores, SHORTLISTED_PLACES), softmax(scores))


def _fitted(cases: Sequence[Case]) -> Array:
    """By softmax cross-entropy, with the ranker's top places as the labels."""

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        loss = 0.0
        gradient = np.zeros(CLUES)
        for clues, top, _ in cases:
            log_chances = log_softmax(clues @ weights)
            loss -= log_chances[top].mean()
            gradient += np.exp(log_chances) @ clues - clues[top].mean(axis=0)
        return loss, gradient

    return minimize(loss_and_gradient, np.zeros(CLUES), jac=True, method="L-BFGS-B").x.astype(np.float32)
