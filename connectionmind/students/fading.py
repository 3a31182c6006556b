"""The student's stand-in for the language model: fading means of a history's vectors, in place of attention.

This is the compiled copy of `network.FadingMeans`, for a history's last position.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from connectionmind.exploration.vectors import VectorTables, vectors_of
from connectionmind.support.arrays import f32
from connectionmind.support.compiled import Array, compiled, inner
from connectionmind.support.structs import struct

EPSILON = 1e-6


class Layers(NamedTuple):
    """The fields of a struct. Matrices are [outputs, inputs]."""

    fades: Array
    """[means, window] the weight of an item by its steps back."""
    mix: Array
    up: Array
    down: Array


@dataclass(frozen=True, eq=False)
class FadingReader:
    weights: Mapping[str, Array]
    """By their names in the network's state dict."""

    @property
    def width(self) -> int:
        return len(self.weights["mix.weight"])

    def __call__(self, vectors: VectorTables, history: Array) -> Array:
        return _state(self._layers, vectors, history)

    @cached_property
    def _layers(self) -> Layers:
        matrices = (self.weights[f"{name}.weight"] for name in ("mix", "up", "down"))
        return struct(Layers(np.exp(self.weights["log_fades"]), *matrices))


@inner
def normalised(rows: Array) -> Array:
    """Each row over its root mean square."""
    scaled = np.empty(rows.shape, f32)
    for row in range(len(rows)):
        squares = f32(0)
        for unit in range(rows.shape[1]):
            squares += rows[row, unit] * rows[row, unit]
        factor = f32(1 / np.sqrt(squares / rows.shape[1] + EPSILON))
        for unit in range(rows.shape[1]):
            scaled[row, unit] = factor * rows[row, unit]
    return scaled


@inner
def _times(matrix: Array, vector: Array) -> Array:
    product = np.empty(len(matrix), f32)
    for output in range(len(matrix)):
        total = f32(0)
        for unit in range(len(vector)):
            total += matrix[output, unit] * vector[unit]
        product[output] = total
    return product


@compiled
def _state(layers: Layers, vectors: VectorTables, history: Array) -> Array:
    """state = h + down(relu(up(h))), where h = mix(the means). The history is newest first."""
    fades = layers.fades
    words = normalised(vectors_of(vectors, history[: fades.shape[1]]))
    width = words.shape[1]
    means = np.zeros(len(fades) * width, f32)
    for number in range(len(fades)):
        total = f32(0)
        for back in range(len(words)):
            total += fades[number, back]
        mean = means[number * width : (number + 1) * width]
        for back in range(len(words)):
            share = fades[number, back] / total
            for unit in range(width):
                mean[unit] += share * words[back, unit]

    state = _times(layers.mix, means)
    hidden = _times(layers.up, state)
    for unit in range(len(hidden)):
        hidden[unit] = max(hidden[unit], f32(0))
    change = _times(layers.down, hidden)
    for unit in range(width):
        state[unit] += change[unit]
    return state
