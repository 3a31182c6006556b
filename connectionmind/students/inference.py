"""The trained student as plain arrays.

Answers come from here and not from the PyG network that was trained: importing PyG brings in torch and
transformers, seconds of start-up, and its layers cost more in overhead than in arithmetic on one scene.
A test holds the two to the same numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numba
import numpy as np

from connectionmind.evidence.fields import FIELDS, level_ramps
from connectionmind.evidence.scene import Role, Scene
from connectionmind.graphs.adjacency import strongest
from connectionmind.graphs.paths import Path
from connectionmind.graphs.schema import Array, Kind

ITEM, KINDS = int(Role.ITEM), len(Kind)


@dataclass(frozen=True)
class Verdict:
    """The student's view of one scene."""

    scene: Scene
    probabilities: Array
    """[rows] that the teacher would keep a step, or say yes to an item."""

    def ranked_items(self) -> Array:
        rows = self.scene.rows(Role.ITEM)
        return rows[strongest(self.probabilities[rows], len(rows))]

    def paths(self, items: Array, limit: int) -> list[list[tuple[Path, float]]]:
        """The paths whose last edges have most weight in the network's second round."""
        edges = self.scene.edges
        return self.scene.paths(items, edges.strength * self.probabilities[edges.source], limit)


class Student:
    def __init__(self, weights: Mapping[str, Array]) -> None:
        """`weights` are a StudentNetwork's, by their names in its state dict."""
        self.weights = dict(weights)
        tables = []
        for part in ("steps", "items"):
            knots = weights[f"embed_levels.{part}.weight"].T.reshape(FIELDS, -1, len(weights["gate.weight"][0]))
            tables.append(level_ramps() @ knots + weights[f"embed_levels.{part}.bias"] / FIELDS)

        def dense(*names: str) -> tuple[Array, Array]:
            stacked = np.concatenate([weights[f"{name}.weight"] for name in names], axis=1)
            return stacked, np.array(weights[f"{names[0]}.bias"])

        self._arrays = (
            np.stack(tables),
            np.array(weights["embed_kind.weight"]),
            dense("spread.lin_rel", "spread.lin_root"),
            dense("gate"),
            dense("gather.lin_rel", "gather.lin_root"),
            dense("head.1"),
            dense("head.3"),
        )

    def judge(self, scene: Scene) -> Verdict:
        edges = scene.edges
        rows = scene.levels, scene.roles, scene.kinds
        return Verdict(scene, _probabilities(*rows, edges.source, edges.target, edges.strength, *self._arrays))


Dense = tuple[Array, Array]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _probabilities(
    levels: Array, roles: Array, kinds: Array, source: Array, target: Array, share: Array,
    tables: Array, embed_kind: Array, spread: Dense, gate: Dense, gather: Dense, hidden: Dense, output: Dense,
) -> Array:  # fmt: skip
    rows = embed_kind[roles * KINDS + kinds]
    for row in range(len(rows)):
        for field in range(levels.shape[1]):
            vector = tables[int(roles[row] == ITEM), field, levels[row, field]]
            for column in range(len(vector)):
                rows[row, column] += vector[column]
    rows += np.maximum(_convolve(rows, source, target, share, spread), np.float32(0))
    probabilities = 1 / (1 + np.exp(-_dense(rows, gate)[:, 0].astype(np.float64)))
    rows += _convolve(rows, source, target, (share * probabilities[source]).astype(np.float32), gather)
    items = np.flatnonzero(roles == ITEM)
    logits = _dense(_silu(_dense(_silu(rows[items]), hidden)), output)[:, 0]
    probabilities[items] = 1 / (1 + np.exp(-logits.astype(np.float64)))
    return probabilities


@numba.njit(cache=True, nogil=True, fastmath=True)
def _convolve(rows: Array, source: Array, target: Array, weight: Array, layer: Dense) -> Array:
    """GraphConv: one dense layer over each row's weighted sum of messages, beside the row itself."""
    width = rows.shape[1]
    both = np.zeros((len(rows), 2 * width), np.float32)
    both[:, width:] = rows
    for edge in range(len(source)):
        origin, end = np.uint32(source[edge]), np.uint32(target[edge])
        for column in range(width):
            both[end, column] += weight[edge] * rows[origin, column]
    return _dense(both, layer)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _dense(rows: Array, layer: Dense) -> Array:
    # Not `@`: BLAS would wake its threads for these small products. Weights are [outputs, inputs].
    weights, bias = layer
    result = np.empty((len(rows), len(bias)), np.float32)
    for row in range(len(rows)):
        for output in range(len(bias)):
            total = bias[output]
            for column in range(rows.shape[1]):
                total += rows[row, column] * weights[output, column]
            result[row, output] = total
    return result


@numba.njit(cache=True, nogil=True, fastmath=True)
def _silu(values: Array) -> Array:
    return values / (np.float32(1) + np.exp(np.minimum(-values, np.float32(80))))
