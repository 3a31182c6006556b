"""The compiled forward passes of the ranker and the head, which `network.py` defines.

States are [examples, units], and matrices are [inputs, outputs]. The named tuples are the fields of
structs, which `inference.py` fills from the trained weights.
"""

from typing import NamedTuple

import numpy as np

from connectionmind.support.arrays import NONE, f32, log
from connectionmind.support.compiled import Array, compiled, inner

POWERS = np.array([0, 0, 0.5, 0.5, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4], f32)
"""The exponent of an edge's strength on each channel. A higher one mutes the tail of a list."""
CHANNELS = len(POWERS)
HAS_POWER = (np.array([[0], [0.5], [1], [2], [4]]) == POWERS).astype(f32)
"""[5, CHANNELS] a row for each of those exponents, with 1 for the channels that have it."""
SUM_FLOOR = 0.1
"""Added to a sum of messages, so that a candidate without any has a finite logarithm."""
LARGEST_LOG_GATE = 10.0


class EncoderWeights(NamedTuple):
    """Of an `ActionEncoder`."""

    features: Array
    """[features, ACTION_WIDTH]"""
    bias: Array
    relation: Array
    """[relations, ACTION_WIDTH]"""
    arrival: Array
    """[relations, ACTION_WIDTH]"""
    kind: Array
    """[node types, ACTION_WIDTH]"""
    mix: Array
    """[ACTION_WIDTH, ACTION_WIDTH]"""
    mix_bias: Array


class ScorerWeights(NamedTuple):
    """Of a `RankerNetwork`, without its encoder."""

    gate: Array
    """[ACTION_WIDTH, CHANNELS]"""
    gate_bias: Array
    from_messages: Array
    """[CHANNELS, ITEM_WIDTH]"""
    from_features: Array
    """[item features, ITEM_WIDTH]"""
    mixed_bias: Array
    hidden: Array
    """[ITEM_WIDTH, ITEM_WIDTH / 2]"""
    hidden_bias: Array
    output: Array
    """[ITEM_WIDTH / 2]"""
    output_bias: float


class HeadWeights(NamedTuple):
    """Of an `ExpansionNetwork`, without its encoder."""

    own: Array
    """[ACTION_WIDTH, ACTION_WIDTH]"""
    context: Array
    """[ACTION_WIDTH, ACTION_WIDTH]"""
    bias: Array
    """[ACTION_WIDTH] of those two layers together."""
    output: Array
    """[ACTION_WIDTH]"""
    output_bias: float


class Networks(NamedTuple):
    """All of a student."""

    list_encoder: EncoderWeights
    scorer: ScorerWeights
    shortlist_weights: Array
    shortlist_size: int
    action_encoder: EncoderWeights
    head: HeadWeights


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
    """[examples] states · weights + bias"""
    outputs = np.empty(len(states), f32)
    for example in range(states.shape[0]):
        total = f32(0)
        for unit in range(states.shape[1]):
            total += states[example, unit] * weights[unit]
        outputs[example] = total + f32(bias)
    return outputs


@inner
def _encoded(encoder: EncoderWeights, actions: Array, features: Array) -> Array:
    """[actions, units] h = relu(W₂ relu(W₁ features + E[relation] + E[arrival] + E[kind]))"""
    states = _times(features, encoder.features)
    of_relation = encoder.relation
    of_arrival = encoder.arrival
    of_kind = encoder.kind
    for number in range(len(actions)):
        relation = np.uint32(actions[number].relation)
        arrival = np.uint32(actions[number].arrival)
        kind = np.uint32(actions[number].kind)
        for unit in range(states.shape[1]):
            states[number, unit] += (
                of_relation[relation, unit] + of_arrival[arrival, unit] + of_kind[kind, unit]
            )
    hidden = _rectified(states, encoder.bias)
    return _rectified(_times(hidden, encoder.mix), encoder.mix_bias)


@compiled
def head_logits(
    encoder: EncoderWeights, head: HeadWeights, actions: Array, features: Array
) -> Array:
    """[actions] logit = the rule's + output(relu(own(h) + context(the frontier's mean h)))"""
    states = _encoded(encoder, actions, features)  # [actions, ACTION_WIDTH]

    mean = np.zeros((1, states.shape[1]), f32)
    share = f32(1 / max(len(actions), 1))
    for number in range(len(actions)):
        for unit in range(states.shape[1]):
            mean[0, unit] += share * states[number, unit]
    context = _times(mean, head.context)[0]  # [ACTION_WIDTH]
    for unit in range(len(context)):
        context[unit] += head.bias[unit]

    hidden = _rectified(_times(states, head.own), context)  # [actions, ACTION_WIDTH]
    logits = _outputs(hidden, head.output, head.output_bias)
    for number in range(len(actions)):
        logits[number] += actions[number].prior
    return logits


@compiled
def gates_of(
    encoder: EncoderWeights, scorer: ScorerWeights, lists: Array, features: Array
) -> Array:
    """[lists, CHANNELS] gate = exp(W h(list))"""
    states = _encoded(encoder, lists, features)  # [lists, ACTION_WIDTH]
    gates = _times(states, scorer.gate)
    bias = scorer.gate_bias
    for number in range(len(gates)):
        for channel in range(CHANNELS):
            log_gate = min(gates[number, channel] + bias[channel], f32(LARGEST_LOG_GATE))
            gates[number, channel] = np.exp(log_gate)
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
    """sums[row] += sign · gates[source] · strength^POWERS"""
    root = np.sqrt(strength)
    square = strength * strength
    for channel in range(CHANNELS):
        # A branch for each power would keep this loop from using vector instructions.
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
        # The next message overwrites one that is not wanted, which saves a branch.
        numbers[count] = number
        is_wanted = rows[messages[number].target] != NONE
        count += np.uint64(is_wanted)
    return numbers[:count]


@compiled
def message_sums(gates: Array, messages: Array, places: Array, candidates: int) -> Array:
    """[places, CHANNELS] Σ messages into each of the candidates at these places."""
    rows = _rows_of(places, candidates)
    sums = np.zeros((len(places), CHANNELS), f32)
    for number in messages_into(messages, places, candidates):
        message = messages[np.uint64(number)]
        row = np.uint32(rows[message.target])
        _add_message(sums, row, gates, message.source, message.strength, f32(1))
    return sums


@compiled
def scores_of(scorer: ScorerWeights, sums: Array, features: Array) -> Array:
    """[candidates] score = MLP(log(SUM_FLOOR + Σ messages), item features)"""
    logs = np.empty((len(sums), CHANNELS), f32)
    for number in range(len(sums)):
        for channel in range(CHANNELS):
            # Rounding can leave a sum just below zero once a message is taken out of it.
            total = max(sums[number, channel], f32(0))
            logs[number, channel] = log(f32(SUM_FLOOR) + total)

    mixed = _times(logs, scorer.from_messages)  # [candidates, ITEM_WIDTH]
    from_features = _times(features, scorer.from_features)
    for number in range(len(mixed)):
        for unit in range(mixed.shape[1]):
            mixed[number, unit] += from_features[number, unit]
    activations = _rectified(mixed, scorer.mixed_bias)
    hidden = _rectified(_times(activations, scorer.hidden), scorer.hidden_bias)
    return _outputs(hidden, scorer.output, scorer.output_bias)


@compiled
def support_of(
    scorer: ScorerWeights,
    gates: Array,
    messages: Array,
    candidates: int,
    places: Array,
    sums: Array,
    features: Array,
    scores: Array,
) -> tuple[Array, bool]:
    """[messages] gain = its candidate's score - that candidate's score without this message.

    `sums`, `features` and `scores` are of the candidates at `places`. If a message goes to another
    candidate, the second result is False and the gains mean nothing.
    """
    rows = _rows_of(places, candidates)
    gains = np.empty(len(messages), f32)
    other_sums = np.empty((len(messages), CHANNELS), f32)
    their_features = np.empty((len(messages), features.shape[1]), f32)
    for number in range(len(messages)):
        message = messages[number]
        if rows[message.target] == NONE:
            return gains, False
        row = np.uint32(rows[message.target])
        gains[number] = scores[row]
        for channel in range(CHANNELS):
            other_sums[number, channel] = sums[row, channel]
        for column in range(features.shape[1]):
            their_features[number, column] = features[row, column]
        _add_message(
            other_sums, np.uint32(number), gates, message.source, message.strength, f32(-1)
        )

    scores_without = scores_of(scorer, other_sums, their_features)
    for number in range(len(messages)):
        gains[number] -= scores_without[number]
    return gains, True
