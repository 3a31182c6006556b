"""The student's reader, which stands in for the language model.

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

RMS_EPSILON = 1e-6


class ReaderWeights(NamedTuple):
    """The fields of a struct. Matrices are [outputs, inputs]."""

    fades: Array
    """[means, window] the weight of an item by its steps back."""
    mix: Array
    """[width, means · width]"""
    up: Array
    """[2 · width, width]"""
    down: Array
    """[width, 2 · width]"""


@dataclass(frozen=True, eq=False)
class FadingReader:
    weights: Mapping[str, Array]
    """By their names in the network's state dict."""

    @property
    def width(self) -> int:
        return len(self.weights["mix.weight"])

    def __call__(self, vectors: VectorTables, history: Array) -> Array:
        return _state(self._compiled_weights, vectors, history)

    @cached_property
    def _compiled_weights(self) -> ReaderWeights:
        fields = ReaderWeights(
            fades=np.exp(self.weights["log_fades"]),
            mix=self.weights["mix.weight"],
            up=self.weights["up.weight"],
            down=self.weights["down.weight"],
        )
        return struct(fields)


@inner
def normalised(rows: Array) -> Array:
    """RMS normalisation of each row: x / √(mean(x²) + ε)"""
    scaled = np.empty(rows.shape, f32)
    for row in range(len(rows)):
        squares = f32(0)
        for unit in range(rows.shape[1]):
            squares += rows[row, unit] * rows[row, unit]
        factor = f32(1 / np.sqrt(squares / rows.shape[1] + RMS_EPSILON))
        for unit in range(rows.shape[1]):
            scaled[row, unit] = factor * rows[row, unit]
    return scaled


@inner
def _times(matrix: Array, vector: Array) -> Array:
    """[outputs, inputs] · [inputs]"""
    product = np.empty(len(matrix), f32)
    for output in range(len(matrix)):
        total = f32(0)
        for unit in range(len(vector)):
            total += matrix[output, unit] * vector[unit]
        product[output] = total
    return product


@compiled
def _state(weights: ReaderWeights, vectors: VectorTables, history: Array) -> Array:
    """[width] state = h + down(relu(up(h))), where h = mix(the means).

    The history is newest first, so an item's place in it is its steps back.
    """
    fades = weights.fades
    window = fades.shape[1]
    item_vectors = normalised(vectors_of(vectors, history[:window]))  # [items, width]
    width = item_vectors.shape[1]

    # mean = Σ fade · vector / Σ fade
    means = np.zeros(len(fades) * width, f32)  # side by side
    for number in range(len(fades)):
        total = f32(0)
        for back in range(len(item_vectors)):
            total += fades[number, back]
        mean = means[number * width : (number + 1) * width]
        for back in range(len(item_vectors)):
            share = fades[number, back] / total
            for unit in range(width):
                mean[unit] += share * item_vectors[back, unit]

    state = _times(weights.mix, means)
    hidden = _times(weights.up, state)
    for unit in range(len(hidden)):
        hidden[unit] = max(hidden[unit], f32(0))
    change = _times(weights.down, hidden)
    for unit in range(width):
        state[unit] += change[unit]
    return state
