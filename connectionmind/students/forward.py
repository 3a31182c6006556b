"""The forward passes of the student's two networks, which `network.py` defines. States are [examples, units]."""

from typing import NamedTuple

import numpy as np

from connectionmind.support.arrays import NONE, f32, log
from connectionmind.support.compiled import Array, compiled, inner

POWERS = np.array([0, 0, 0.5, 0.5, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4], f32)
"""A channel with a higher power hears less from the tail of a list."""
CHANNELS = len(POWERS)
HAS_POWER = (np.array([[0], [0.5], [1], [2], [4]]) == POWERS).astype(f32)
FLOOR = 0.1
LARGEST_GATE = 10.0


class Encoder(NamedTuple):
    """The fields of a struct, as are the next three. Matrices are [inputs, outputs]."""

    features: Array
    bias: Array
    relation: Array
    arrival: Array
    kind: Array
    mix: Array
    mix_bias: Array


class Scorer(NamedTuple):
    gate: Array
    gate_bias: Array
    from_messages: Array
    from_features: Array
    mixed_bias: Array
    hidden: Array
    hidden_bias: Array
    output: Array
    output_bias: float


class Head(NamedTuple):
    own: Array
    context: Array
    bias: Array
    output: Array
    output_bias: float


class Networks(NamedTuple):
    """All of a student."""

    list_encoder: Encoder
    scorer: Scorer
    shortlist_weights: Array
    shortlist_size: int
    action_encoder: Encoder
    head: Head


@inner
def _times(states: Array, matrix: Array) -> Array:
    return np.dot(states, matrix)


@inner
def _rectified(states: Array, bias: Array) -> Array:
    """relu(states + bias), in place."""
    for example in range(states.shape[0]):
        for unit in range(states.shape[1]):
            states[example, unit] = max(states[example, unit] + bias[unit], f32(0))
    return states


@inner
def _outputs(states: Array, weights: Array, bias: float) -> Array:
    outputs = np.empty(len(states), f32)
    for example in range(states.shape[0]):
        total = f32(0)
        for unit in range(states.shape[1]):
            total += states[example, unit] * weights[unit]
        outputs[example] = total + f32(bias)
    return outputs


@inner
def _encoded(encoder: Encoder, actions: Array, features: Array) -> Array:
    """h = relu(W₂ relu(W₁ features + E[relation] + E[arrival] + E[kind]))"""
    states = _times(features, encoder.features)
    of_relation, of_arrival, of_kind = encoder.relation, encoder.arrival, encoder.kind
    for number in range(len(actions)):
        relation = np.uint32(actions[number].relation)
        arrival = np.uint32(actions[number].arrival)
        kind = np.uint32(actions[number].kind)
        for unit in range(states.shape[1]):
            states[number, unit] += (
                of_relation[relation, unit] + of_arrival[arrival, unit] + of_kind[kind, unit]
            )
    return _rectified(_times(_rectified(states, encoder.bias), encoder.mix), encoder.mix_bias)


@compiled
def head_logits(encoder: Encoder, head: Head, actions: Array, features: Array) -> Array:
    """logit = the rule's + output(relu(W [h, the mean h of the frontier]))"""
    states = _encoded(encoder, actions, features)
    mean = np.zeros((1, states.shape[1]), f32)
    share = f32(1 / max(len(actions), 1))
    for number in range(len(actions)):
        for unit in range(states.shape[1]):
            mean[0, unit] += share * states[number, unit]
    context = _times(mean, head.context)[0]
    for unit in range(len(context)):
        context[unit] += head.bias[unit]
    logits = _outputs(_rectified(_times(states, head.own), context), head.output, head.output_bias)
    for number in range(len(actions)):
        logits[number] += actions[number].prior
    return logits


@compiled
def gates_of(encoder: Encoder, scorer: Scorer, lists: Array, features: Array) -> Array:
    """[lists, channels] = exp(gate(h))"""
    gates = _times(_encoded(encoder, lists, features), scorer.gate)
    bias = scorer.gate_bias
    for number in range(len(gates)):
        for channel in range(CHANNELS):
            gates[number, channel] = np.exp(
                min(gates[number, channel] + bias[channel], f32(LARGEST_GATE))
            )
    return gates


@inner
def _add_message(
    sums: Array,
    row: np.uint32,
    gates: Array,
    source: np.uint32,
    strength: np.float32,
    sign: np.float32,
) -> None:
    """sums[row] ± gate · strength^POWERS"""
    root = np.sqrt(strength)
    square = strength * strength
    for channel in range(CHANNELS):
        # Picking the power by multiplying lets all channels go into one vector.
        raised = (
            HAS_POWER[0, channel] + HAS_POWER[1, channel] * root + HAS_POWER[2, channel] * strength
        )
        raised += (HAS_POWER[3, channel] + HAS_POWER[4, channel] * square) * square
        sums[row, channel] += sign * gates[source, channel] * raised


@inner
def _rows_of(places: Array, candidates: int) -> Array:
    """[candidates] each one's row among `places`, or NONE."""
    rows = np.empty(candidates, np.int32)
    for place in range(candidates):
        rows[place] = NONE
    for row in range(len(places)):
        rows[places[row]] = row
    return rows


@compiled
def messages_into(messages: Array, places: Array, candidates: int) -> Array:
    """The numbers of the messages into the candidates at these places."""
    rows = _rows_of(places, candidates)
    numbers = np.empty(len(messages), np.int64)
    count = np.uint64(0)
    for number in range(len(messages)):
        numbers[count] = number
        count += np.uint64(
            rows[messages[number].target] != NONE
        )  # keeps it only then, without a branch
    return numbers[:count]


@compiled
def message_sums(gates: Array, messages: Array, places: Array, candidates: int) -> Array:
    """[places, channels]"""
    rows = _rows_of(places, candidates)
    sums = np.zeros((len(places), CHANNELS), f32)
    for number in messages_into(messages, places, candidates):
        message = messages[np.uint64(number)]
        _add_message(
            sums, np.uint32(rows[message.target]), gates, message.source, message.strength, f32(1)
        )
    return sums


@compiled
def scores_of(scorer: Scorer, sums: Array, features: Array) -> Array:
    """score = head(log(FLOOR + Σ messages), item features)"""
    logs = np.empty((len(sums), CHANNELS), f32)
    for number in range(len(sums)):
        for channel in range(CHANNELS):
            logs[number, channel] = log(f32(FLOOR) + max(sums[number, channel], f32(0)))
    mixed = _times(logs, scorer.from_messages)
    from_features = _times(features, scorer.from_features)
    for number in range(len(mixed)):
        for unit in range(mixed.shape[1]):
            mixed[number, unit] += from_features[number, unit]
    hidden = _rectified(
        _times(_rectified(mixed, scorer.mixed_bias), scorer.hidden), scorer.hidden_bias
    )
    return _outputs(hidden, scorer.output, scorer.output_bias)


@compiled
def support_of(
    scorer: Scorer,
    gates: Array,
    messages: Array,
    candidates: int,
    places: Array,
    sums: Array,
    features: Array,
    scores: Array,
) -> tuple[Array, bool]:
    """How far each message's candidate would fall without it; and whether all of those are among `places`."""
    rows = _rows_of(places, candidates)
    gains = np.empty(len(messages), f32)
    others = np.empty((len(messages), CHANNELS), f32)
    their_features = np.empty((len(messages), features.shape[1]), f32)
    for number in range(len(messages)):
        message = messages[number]
        if rows[message.target] == NONE:
            return gains, False
        row = np.uint32(rows[message.target])
        gains[number] = scores[row]
        for channel in range(CHANNELS):
            others[number, channel] = sums[row, channel]
        for column in range(features.shape[1]):
            their_features[number, column] = features[row, column]
        _add_message(others, np.uint32(number), gates, message.source, message.strength, f32(-1))
    without = scores_of(scorer, others, their_features)
    for number in range(len(messages)):
        gains[number] -= without[number]
    return gains, True
