"""The language model's body as compiled functions, for a history's last position.

The overhead of transformers' own forward pass takes longer than a whole answer. A test holds the
two to the same numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from connectionmind.exploration.vectors import VectorTables, vectors_of
from connectionmind.students.fading import normalised
from connectionmind.support.arrays import f32
from connectionmind.support.compiled import Array, compiled, inner
from connectionmind.support.structs import struct


class Body(NamedTuple):
    """The fields of a struct. Matrices are [layers, inputs, outputs].

    The scale of the norm before a matrix is folded into it, and so is the queries' 1 / √head width.
    """

    heads: int
    cosines: Array
    """[window, head width / 2] of the angles by which each position is rotated."""
    sines: Array
    query: Array
    key: Array
    value: Array
    output: Array
    gate: Array
    up: Array
    down: Array
    last_norm: Array
    """[width] the scale of the norm after the last layer."""


@dataclass(frozen=True, eq=False)
class LlamaReader:
    """The `Reader` of the default policy."""

    config: Mapping[str, Any]
    weights: Mapping[str, Array]
    """By their names in the model's state dict."""

    @property
    def width(self) -> int:
        return self.config["hidden_size"]

    def __call__(self, vectors: VectorTables, history: Array) -> Array:
        return _state(self._body, vectors, history)

    @cached_property
    def _body(self) -> Body:
        head_width = self.config["head_dim"]
        # Rotary positions: angle = position · base^(-2i / head width), for the i-th pair of units.
        base = self.config["rope_parameters"]["rope_theta"]
        exponents = np.arange(0, head_width, 2) / head_width
        positions = np.arange(self.config["max_position_embeddings"])
        angles = np.outer(positions, base**-exponents).astype(np.float32)

        query = self._matrices("self_attn.q_proj", "input_layernorm")
        fields = Body(
            heads=self.config["num_attention_heads"],
            cosines=np.cos(angles),
            sines=np.sin(angles),
            query=query / np.float32(np.sqrt(head_width)),
            key=self._matrices("self_attn.k_proj", "input_layernorm"),
            value=self._matrices("self_attn.v_proj", "input_layernorm"),
            output=self._matrices("self_attn.o_proj"),
            gate=self._matrices("mlp.gate_proj", "post_attention_layernorm"),
            up=self._matrices("mlp.up_proj", "post_attention_layernorm"),
            down=self._matrices("mlp.down_proj"),
            last_norm=self.weights["model.norm.weight"],
        )
        return struct(fields)

    def _matrices(self, name: str, norm: str | None = None) -> Array:
        """[layers, inputs, outputs], with the scale of the named norm folded in."""
        matrices = []
        for layer in range(self.config["num_hidden_layers"]):
            scale = self.weights[f"model.layers.{layer}.{norm}.weight"] if norm else 1
            matrix = self.weights[f"model.layers.{layer}.{name}.weight"]  # [outputs, inputs]
            matrices.append((matrix * scale).T)
        return np.ascontiguousarray(np.stack(matrices))


@compiled
def _state(body: Body, vectors: VectorTables, history: Array) -> Array:
    """[width]. The history is newest first, and the model reads it oldest first."""
    length = min(len(history), len(body.cosines))
    sentence = np.empty(length, np.int32)
    for position in range(length):
        sentence[position] = history[length - 1 - position]
    states = normalised(vectors_of(vectors, sentence))  # [positions, width]

    layers = len(body.query)
    for layer in range(layers):
        # Of the last layer, only the last position's output is needed.
        first = length - 1 if layer == layers - 1 else 0

        # states += output(attention(x)), where x = normalised(states)
        inputs = normalised(states)
        keys = _rotated(body, np.dot(inputs, body.key[layer]), length)  # [positions, width]
        queries = _rotated(body, np.dot(inputs[first:], body.query[layer]), length)
        values = np.dot(inputs, body.value[layer])  # [positions, width]
        attended = _attention(queries, keys, values, body.heads)  # [positions from first, width]
        states = _added(np.dot(attended, body.output[layer]), states[first:])

        # states += down(relu(gate(x)) · up(x))
        inputs = normalised(states)
        gates = np.dot(inputs, body.gate[layer])  # [positions from first, 2 · width]
        hidden = np.dot(inputs, body.up[layer])
        for position in range(len(hidden)):
            for unit in range(hidden.shape[1]):
                hidden[position, unit] *= max(gates[position, unit], f32(0))
        states = _added(np.dot(hidden, body.down[layer]), states)

    state = normalised(states)[0]
    for unit in range(len(state)):
        state[unit] *= body.last_norm[unit]
    return state


@inner
def _added(sums: Array, others: Array) -> Array:
    """sums += others"""
    for position in range(len(sums)):
        for unit in range(sums.shape[1]):
            sums[position, unit] += others[position, unit]
    return sums


@inner
def _rotated(body: Body, rows: Array, length: int) -> Array:
    """Rotary positions, in place. The rows are the last positions of a sentence of this length.

    Each unit is paired with the one half a head further on, and the pair turns by its angle.
    """
    half = body.cosines.shape[1]
    for row in range(len(rows)):
        position = length - len(rows) + row
        cosines = body.cosines[position]
        sines = body.sines[position]
        for start in range(0, rows.shape[1], 2 * half):
            head = rows[row, start : start + 2 * half]
            for unit in range(half):
                near = head[unit]
                far = head[half + unit]
                head[unit] = near * cosines[unit] - far * sines[unit]
                head[half + unit] = far * cosines[unit] + near * sines[unit]
    return rows


@inner
def _attention(queries: Array, keys: Array, values: Array, heads: int) -> Array:
    """[queries, width] for each head: softmax(query · the keys up to its position) · values

    The queries are those of the last positions.
    """
    head_width = queries.shape[1] // heads
    attended = np.zeros(queries.shape, f32)
    weights = np.empty(len(keys), f32)
    for row in range(len(queries)):
        visible = len(keys) - len(queries) + row + 1
        for start in range(0, queries.shape[1], head_width):
            query = queries[row, start : start + head_width]
            highest = f32(-np.inf)
            for position in range(visible):
                key = keys[position, start : start + head_width]
                logit = f32(0)
                for unit in range(head_width):
                    logit += query[unit] * key[unit]
                weights[position] = logit
                highest = max(highest, logit)

            total = f32(0)
            for position in range(visible):
                weights[position] = np.exp(weights[position] - highest)
                total += weights[position]

            mean = attended[row, start : start + head_width]
            for position in range(visible):
                value = values[position, start : start + head_width]
                share = weights[position] / total
                for unit in range(head_width):
                    mean[unit] += share * value[unit]
    return attended
