"""The edges that a walk has read into its candidates, as a ranker takes them."""

from typing import NamedTuple

import numpy as np

from connectionmind.compiled import Array, compiled
from connectionmind.exploration.frontier import LINE_FEATURES, Frontier
from connectionmind.graphs.schema import Relation

LIST_FEATURES = (*LINE_FEATURES, "fit", "ridge_of_users", "ridge")
"""The last three are known only once a list has been read. `ridge_of_users` weighs the `interacted` lists alone."""
FIT = LIST_FEATURES.index("fit")
RIDGE_PENALTY, RIDGE_ITERATIONS = 0.4, 6


class Evidence(NamedTuple):
    """A bipartite graph from lists to candidates."""

    lists: Frontier
    """With LIST_FEATURES."""
    source: Array
    """[edges] the list, in rising order."""
    target: Array
    """[edges] the candidate."""
    strength: Array
    """[edges] divided by the best of its list."""
    features: Array
    """[candidates, item features]"""


def with_fit(lists: Frontier, source: Array, target: Array, is_liked: Array) -> Frontier:
    """The lists, with how well each one's items account for what the user already likes."""
    starts = np.searchsorted(source, np.arange(lists.size + 1))
    lengths = np.diff(starts)
    fit = np.sqrt(np.bincount(source, is_liked[target], lists.size) / (lengths + 3))
    ridges = []
    for chosen in (lists.relation == Relation.INTERACTED.value, lengths > 0):
        penalty = RIDGE_PENALTY * lengths[chosen].sum() / max(chosen.sum(), 1) + 1
        # The constants only bring the weights into the range of the other features.
        ridges.append(0.5 + np.arcsinh(40 * ridge(starts, target, is_liked, chosen, penalty)) / 6)
    return lists._replace(features=np.column_stack([lists.features, fit, *ridges]).astype(np.float32))


@compiled
def ridge(starts: Array, items: Array, wanted: Array, chosen: Array, penalty: float) -> Array:
    """Weights w on the chosen lists that minimise |wanted - Xᵀw|² + penalty·|w|², by conjugate gradients.

    This is EASE confined to one walk: lists that repeat each other share their weight. List n holds
    items[starts[n] : starts[n + 1]]. Compiled, because X is too sparse for a dense solve to be quick.
    """
    residual = _sums(starts, items, wanted.astype(np.float32), chosen)
    weights, direction, error = np.zeros_like(residual), residual.copy(), (residual * residual).sum()
    for _ in range(RIDGE_ITERATIONS):
        if error < 1e-9:
            break
        spread = np.zeros(len(wanted), np.float32)
        for row in np.flatnonzero(chosen):
            for item in items[starts[row] : starts[row + 1]]:
                spread[np.uint32(item)] += np.float32(direction[row])
        product = _sums(starts, items, spread, chosen) + penalty * direction
        step = error / (direction * product).sum()
        weights += step * direction
        residual -= step * product
        error, last_error = (residual * residual).sum(), error
        direction = residual + error / last_error * direction
    return weights


@compiled
def _sums(starts: Array, items: Array, values: Array, chosen: Array) -> Array:
    sums = np.zeros(len(chosen))
    for row in np.flatnonzero(chosen):
        total = np.float32(0)
        for item in items[starts[row] : starts[row + 1]]:
            total += values[np.uint32(item)]
        sums[row] = total
    return sums
