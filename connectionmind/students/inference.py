"""The trained student as plain arrays.

Answers come from here and not from the PyG network that was trained: importing PyG brings in torch and
transformers, seconds of start-up, and its layers cost more in overhead than in arithmetic on one scene.
A test holds the two to the same numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array, compiled, strongest
from connectionmind.evidence.fields import FIELDS, level_ramps
from connectionmind.evidence.scene import Role, Scene
from connectionmind.graphs.paths import Path
from connectionmind.graphs.schema import Kind

KINDS = len(Kind)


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

        self._layers = (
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
        links = edges.source, edges.target, edges.strength
        return Verdict(scene, _probabilities(scene.levels, scene.roles, scene.kinds, links, self._layers))


Dense = tuple[Array, Array]


@compiled
def _probabilities(levels: Array, roles: Array, kinds: Array, links: tuple, layers: tuple) -> Array:
    source, target, share = links
    tables, embed_kind, spread, gate, gather, hidden, output = layers
    width = embed_kind.shape[1]
    rows = np.empty((len(roles), width), np.float32)
    for row in range(len(rows)):
        is_item = np.uint8(roles[row] == Role.ITEM.value)
        for column in range(width):
            rows[row, column] = embed_kind[roles[row] * KINDS + kinds[row], column]
        for field in range(levels.shape[1]):
            level = levels[row, field]
            for column in range(width):
                rows[row, column] += tables[is_item, field, level, column]
    rows += np.maximum(_dense(_with_messages(rows, source, target, share), spread), np.float32(0))

    probabilities, first_item = np.empty(len(rows)), np.count_nonzero(roles != Role.ITEM.value)
    probabilities[:first_item] = _sigmoid(_dense(rows[:first_item], gate))
    both = _with_messages(rows, source, target, (share * probabilities[source]).astype(np.float32))
    items = rows[first_item:] + _dense(both[first_item:], gather)
    probabilities[first_item:] = _sigmoid(_dense(_silu(_dense(_silu(items), hidden)), output))
    return probabilities


@compiled
def _with_messages(rows: Array, source: Array, target: Array, weight: Array) -> Array:
    """Each row's weighted sum of messages beside the row itself; a dense layer over that is GraphConv."""
    width = rows.shape[1]
    both = np.zeros((len(rows), 2 * width), np.float32)
    for row in range(len(rows)):
        for column in range(width):
            both[row, width + column] = rows[row, column]
    for edge in range(len(source)):
        origin, end, times = np.uint32(source[edge]), np.uint32(target[edge]), weight[edge]
        for column in range(width):
            both[end, column] += times * rows[origin, column]
    return both


@compiled
def _dense(rows: Array, layer: Dense) -> Array:
    """Weights are [outputs, inputs]. Not `@`, because BLAS would wake its threads for these small products."""
    weights, bias = layer
    result, last = np.empty((len(rows), len(bias)), np.float32), len(rows) - 1
    for a in range(0, len(rows), 4):  # four rows share each load of a weight
        b, c, d = np.uint64(min(a + 1, last)), np.uint64(min(a + 2, last)), np.uint64(min(a + 3, last))
        for output in range(len(bias)):
            for_a = for_b = for_c = for_d = bias[output]
            for column in range(rows.shape[1]):
                weight = weights[output, column]
                for_a += rows[np.uint64(a), column] * weight
                for_b += rows[b, column] * weight
                for_c += rows[c, column] * weight
                for_d += rows[d, column] * weight
            result[a, output], result[b, output], result[c, output], result[d, output] = for_a, for_b, for_c, for_d
    return result


@compiled
def _silu(values: Array) -> Array:
    return values / (np.float32(1) + np.exp(-values))


@compiled
def _sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits[:, 0].astype(np.float64)))
