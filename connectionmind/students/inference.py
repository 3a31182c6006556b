"""The trained student as plain arrays.

Answers come from here and not from the networks in `network.py`: importing PyG brings in torch and transformers,
seconds of start-up, and its layers cost more in overhead than in arithmetic on one walk. A test holds the two to the
same numbers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from connectionmind.compiled import Array, compiled
from connectionmind.exploration import Frontier, Ranker, Walk
from connectionmind.policies import Policy

POWERS = np.array([0, 0, 0.5, 0.5, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4], np.float32)
"""A channel with a higher power hears less from the tail of a list."""
FLOOR, LARGEST_GATE = 0.1, 10.0


class Student(Policy, Ranker, Protocol):
    """Chooses a light user's expansions, and ranks for everyone."""


@dataclass(frozen=True, eq=False)
class _Network:
    weights: Mapping[str, Array]
    """By their names in the network's state dict."""

    @cached_property
    def _transposed(self) -> dict[str, Array]:
        """BLAS is twice as quick with these small matrices laid out so."""
        return {name.removesuffix(".weight"): np.ascontiguousarray(each.T) for name, each in self.weights.items()}

    def _dense(self, name: str, inputs: Array) -> Array:
        outputs = inputs @ self._transposed[name]
        outputs += self.weights.get(f"{name}.bias", 0)
        return outputs

    def _encoded(self, lines: Frontier) -> Array:
        states = self._dense("lines.features", 6 * lines.features - 3)
        for name in ("relation", "arrival", "kind"):
            states += self.weights[f"lines.{name}.weight"].take(getattr(lines, name), axis=0)
        return _relu(self._dense("lines.mix", _relu(states)))


class GraphRanker(_Network):
    """RankerNetwork."""

    def scores(self, walk: Walk) -> Array:
        evidence = walk.evidence
        sums = _sum_messages(self._gates(walk), evidence.source, evidence.target, evidence.strength, len(walk.items))
        return self._head(sums, evidence.features)

    def support(self, walk: Walk, edges: Array) -> Array:
        evidence, gates = walk.evidence, self._gates(walk)
        source, target, strength = evidence.source[edges], evidence.target[edges], evidence.strength[edges]
        sums = _sum_messages(gates, source, target, strength, len(walk.items))
        others = (sums[target] - gates[source] * strength[:, None] ** POWERS).clip(0)
        return walk.scores[target] - self._head(others, evidence.features[target])

    @cached_property
    def _from_features(self) -> Array:
        return np.ascontiguousarray((self.weights["from_features.weight"] * self.weights["scale"]).T)

    def _gates(self, walk: Walk) -> Array:
        return np.exp(np.minimum(self._dense("gate", self._encoded(walk.evidence.lists)), LARGEST_GATE))

    def _head(self, sums: Array, features: Array) -> Array:
        mixed = self._dense("from_messages", np.log(FLOOR + sums))
        mixed += (features - self.weights["mean"]) @ self._from_features
        return self._dense("output", _relu(self._dense("hidden", _relu(mixed))))[:, 0]


class ExpansionHead(_Network):
    """ExpansionNetwork."""

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [self._logits(walk.frontier) for walk in walks]

    def _logits(self, frontier: Frontier) -> Array:
        states = self._encoded(frontier)
        mixed = self._dense("own", states) + self._dense("context", states.mean(axis=0))
        return frontier.prior + self._dense("output", _relu(mixed))[:, 0]


@dataclass(frozen=True)
class GraphStudent:
    ranker: GraphRanker
    head: ExpansionHead

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return self.head.logits(walks)

    def scores(self, walk: Walk) -> Array:
        return self.ranker.scores(walk)

    def support(self, walk: Walk, edges: Array) -> Array:
        return self.ranker.support(walk, edges)


def _relu(values: Array) -> Array:
    return np.maximum(values, 0, out=values)


@compiled
def _sum_messages(gates: Array, source: Array, target: Array, strength: Array, candidates: int) -> Array:
    """sums[target] += gates[source] · strength^POWERS. np.add.at takes ten times as long."""
    sums = np.zeros((candidates, len(POWERS)), np.float32)
    for edge, value in enumerate(strength):
        root, square = np.sqrt(value), value * value
        into, gate = sums[target[edge]], gates[source[edge]]
        for channel, power in enumerate(POWERS):
            raised = value if power == 1 else square if power == 2 else root if power == 0.5 else square * square
            into[channel] += gate[channel] * (raised if power else np.float32(1))
    return sums
