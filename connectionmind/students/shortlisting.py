"""Fit the shortlist to a trained ranker: the weights of its clues, and then its size."""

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

SomeRanker = TypeVar("SomeRanker", bound=GraphRanker | Guided)
SHORTLIST_SIZES = (64, 96, 128, 192, 256, 384, 512)
MOST_DCG_LOST = 0.0025
"""As a share of the DCG that the ranker expects. Real hits are too few to measure so little."""
DCG_DISCOUNTS = 1 / np.log2(2 + np.arange(SHORTLISTED_PLACES))


class Case(NamedTuple):
    """The new candidates of one walk, as the guess and the full ranker see them."""

    clues: Array
    """[candidates, clues]"""
    top: Array
    """The places of those that the ranker puts first, in order."""
    probabilities: Array
    """[candidates] the softmax of the ranker's scores."""

    def expected_dcg(self, places: Array) -> float:
        """Σ probability / log₂(1 + rank), for the ranker's best list of these candidates alone."""
        highest_first = np.sort(self.probabilities[places])[::-1]
        return highest_first[:SHORTLISTED_PLACES] @ DCG_DISCOUNTS


def with_shortlist(ranker: SomeRanker, walks: Iterable[Walk], fewest: int = 0) -> SomeRanker:
    """The ranker with the smallest shortlist of at least `fewest` that loses next to nothing.

    Half of the finished walks fit the weights, and the others choose the size. If no size will do,
    the ranker comes back as it was.
    """
    cases = [
        _case_of(ranker, walk)
        for walk in walks
        if len(walk.profile.history) and walk.is_new.sum() > SHORTLIST_SIZES[0]
    ]
    if len(cases) < 2:
        return ranker
    weights = _fit_weights(cases[::2])
    size = _smallest_size(cases[1::2], weights, fewest)
    if size is None:
        return ranker
    return cast(SomeRanker, ranker.with_shortlist(Shortlist(weights, size)))


def _case_of(ranker: GraphRanker | Guided, walk: Walk) -> Case:
    plain = ranker.ranker if isinstance(ranker, Guided) else ranker
    assert isinstance(plain, GraphRanker)
    gates = plain.gates(walk)
    clues = clues_of(walk.graph.compiled, walk.profile.tables, gates, walk.messages, walk.items)
    if isinstance(ranker, Guided):
        clues = np.vstack([clues, ranker.lifts(walk)])
    scores = ranker.scores(walk)[walk.is_new]
    return Case(
        clues=clues.T[walk.is_new],
        top=strongest(scores, SHORTLISTED_PLACES),
        probabilities=softmax(scores),
    )


def _fit_weights(cases: Sequence[Case]) -> Array:
    """[clues] by softmax cross-entropy, with the ranker's top places as the labels:

    loss = -Σ over the cases of mean(log softmax(clues · weights)[top])
    """

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        loss = 0.0
        gradient = np.zeros(len(weights))
        for case in cases:
            log_probabilities = log_softmax(case.clues @ weights)  # [candidates]
            loss -= log_probabilities[case.top].mean()
            expected_clues = np.exp(log_probabilities) @ case.clues  # [clues]
            gradient += expected_clues - case.clues[case.top].mean(axis=0)
        return loss, gradient

    start = np.zeros(cases[0].clues.shape[1])
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B")
    return result.x.astype(np.float32)


def _smallest_size(cases: Sequence[Case], weights: Array, fewest: int) -> int | None:
    orders = [np.argsort(-(case.clues @ weights)) for case in cases]

    def expected_dcg(size: int | None) -> float:
        pairs = zip(cases, orders, strict=True)
        return sum(case.expected_dcg(order[:size]) for case, order in pairs)

    needed = (1 - MOST_DCG_LOST) * expected_dcg(size=None)
    for size in SHORTLIST_SIZES:
        if size >= fewest and expected_dcg(size) >= needed:
            return size
    return None
