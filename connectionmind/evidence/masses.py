"""How much each kind of path carries from a user to every node of their subgraph."""

from dataclasses import dataclass
from enum import IntEnum

import numba
import numpy as np

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Array, Kind, Relation, Stat, fan_out
from connectionmind.graphs.subgraph import Subgraph, k_hop_subgraph

R = Relation
FAN_OUT = (
    fan_out({Kind.USER: {R.INTERACTED: 100, R.SIMILAR_USER: 150, R.FRIEND: 48, R.USES_TAG: 24, R.OTHER: 16}}),
    fan_out({
        Kind.USER: {R.INTERACTED: 100, R.FRIEND: 8, R.OTHER: 4},
        Kind.ITEM: {R.CO_ITEM: 48, R.NEXT: 16, R.NEARBY: 10, R.SEMANTIC: 10, R.TAGGED: 8, R.IN_CATEGORY: 2, R.OTHER: 4},
        Kind.TAG: {R.TAGGED: 24},
        Kind.CATEGORY: {R.IN_CATEGORY: 24},
        Kind.OTHER: {R.OTHER: 24},
    }),
    fan_out({
        Kind.USER: {R.INTERACTED: 32},
        Kind.TAG: {R.TAGGED: 24},
        Kind.CATEGORY: {R.IN_CATEGORY: 24},
        Kind.OTHER: {R.OTHER: 24},
    }),
)  # fmt: skip
LAST_HOP_WIDTH = 32
# Multiples of the neighbours' mean degree. Both are evidence, so the models find the mix that suits.
SOFT_RIDGE, FIRM_RIDGE = 0.4, 3.0
RIDGE_ITERATIONS = 6


class Channel(IntEnum):
    """Families of paths. Each sums, over the edges into an item, a weight of the edge's source."""

    SOFT_RIDGE = 0
    FIRM_RIDGE = 1
    SIMILAR_USERS = 2
    WALK = 3
    FRIENDS = 4
    CLOSE_FRIENDS = 5
    DISTANT_USERS = 6
    CO_ITEMS = 7
    CO_WALK = 8
    NEXT = 9
    NEARBY = 10
    ATTRIBUTES = 11


# The channels that a last hop feeds. Most weigh an edge by its strength; these only count it.
COUNTING = (Channel.SOFT_RIDGE, Channel.WALK, Channel.FRIENDS, Channel.DISTANT_USERS)
FED_BY = {
    R.INTERACTED: (Channel.SOFT_RIDGE, Channel.DISTANT_USERS),
    R.CO_ITEM: (Channel.CO_ITEMS, Channel.CO_WALK),
    R.NEXT: (Channel.NEXT, Channel.NEXT),
    R.NEARBY: (Channel.NEARBY, Channel.NEARBY),
    **dict.fromkeys([R.TAGGED, R.IN_CATEGORY, R.SEMANTIC, R.OTHER], (Channel.ATTRIBUTES, Channel.ATTRIBUTES)),
}
"""The first and last of a run of channels."""
CHANNEL_RUNS = np.array([FED_BY.get(relation, (0, -1)) for relation in R], np.int64)
IS_COUNTING = np.isin(np.arange(len(Channel)), COUNTING)
OTHER_RELATION = int(R.OTHER)


@dataclass(frozen=True)
class Masses:
    """Arrays are indexed like the subgraph's nodes."""

    subgraph: Subgraph
    edges: Edges
    """All hops together."""
    kinds: Array
    degree: Array
    direct: Array
    """[Relation, nodes] the strength of the user's own edge to each node."""
    affinity: Array
    """How strongly the user, their items and their friends point at each tag, entity or other user."""
    sent: Array
    """[nodes, Channel] what a node passes along each of its edges."""
    received: Array
    """[nodes, Channel]"""

    def edge_masses(self, edges: Edges, channel_weights: Array) -> Array:
        """What these edges add to a weighted sum of the channels."""
        return _edge_masses(edges.source, edges.relation, edges.strength, self.sent, channel_weights)


def path_masses(graph: Graph, user: int) -> Masses:
    subgraph = k_hop_subgraph(graph, user, FAN_OUT, LAST_HOP_WIDTH)
    first, second, _ = subgraph.hops
    count = len(subgraph.nodes)
    kinds = graph.kinds[subgraph.nodes]
    degree = np.maximum(graph.stats[subgraph.nodes, Stat.DEGREE], 1)
    direct = np.zeros((len(R), count), np.float32)
    direct[np.minimum(first.relation, OTHER_RELATION), first.target] = first.strength
    history, similarity, friend = direct[R.INTERACTED], direct[R.SIMILAR_USER], direct[R.FRIEND]
    linked = direct[R.OTHER]

    onward = (history + friend + linked + similarity)[second.source] * second.strength
    affinity = direct[R.USES_TAG] + linked + np.bincount(second.target, onward, count)
    affinity[0] = 0

    liking = second.relation == R.INTERACTED
    likers, liked = second.source[liking], second.target[liking]
    in_history = (history > 0).astype(np.float32)
    starts = np.append(np.flatnonzero(np.diff(likers, prepend=-1)), len(likers))
    neighbours, liked = likers[starts[:-1]], liked.astype(np.uint32)
    typical_degree = len(likers) / max(len(neighbours), 1)
    sent = np.zeros((count, len(Channel)), np.float32)
    sent[neighbours, Channel.SOFT_RIDGE] = _ridge(starts, liked, in_history, SOFT_RIDGE * typical_degree + 1)
    sent[neighbours, Channel.FIRM_RIDGE] = _ridge(starts, liked, history, FIRM_RIDGE * typical_degree + 1)
    sent[:, Channel.SIMILAR_USERS] = similarity**2
    sent[:, Channel.WALK] = np.bincount(likers, (in_history / degree)[liked], count) / degree
    sent[:, Channel.FRIENDS] = friend
    sent[:, Channel.CLOSE_FRIENDS] = friend * (similarity + 0.01)
    sent[:, Channel.DISTANT_USERS] = affinity / np.sqrt(degree)
    sent[:, Channel.CO_ITEMS] = sent[:, Channel.NEARBY] = history
    sent[:, Channel.CO_WALK] = sent[:, Channel.NEXT] = history / np.sqrt(degree)
    sent[:, Channel.ATTRIBUTES] = np.where(kinds > Kind.ITEM, affinity / np.sqrt(degree), history + linked)
    sent[0] = 0
    sent[0, Channel.ATTRIBUTES] = 1  # the user's own relations may lead straight to an item

    edges = Edges.join(subgraph.hops)
    received = _receive(edges.source, edges.relation, edges.target, edges.strength, sent)
    return Masses(subgraph, edges, kinds, degree, direct, affinity, sent, received)


@numba.njit(cache=True, nogil=True)
def _ridge(starts: Array, items: Array, wanted: Array, penalty: float) -> Array:
    """Weights w on the neighbours that minimise |wanted - Xᵀw|² + penalty·|w|², by conjugate gradients.

    This is EASE confined to one subgraph: neighbours who repeat each other share their weight.
    Neighbour n likes items[starts[n] : starts[n + 1]].
    """
    residual = _row_sums(starts, items, wanted)
    weights, direction, error = np.zeros_like(residual), residual.copy(), (residual * residual).sum()
    for _ in range(RIDGE_ITERATIONS):
        if error < 1e-9:
            break
        spread = np.zeros_like(wanted)
        for row, value in enumerate(direction):
            for item in items[starts[row] : starts[row + 1]]:
                spread[item] += value
        product = _row_sums(starts, items, spread) + penalty * direction
        step = error / (direction * product).sum()
        weights += step * direction
        residual -= step * product
        error, last_error = (residual * residual).sum(), error
        direction = residual + error / last_error * direction
    return weights


@numba.njit(cache=True, nogil=True)
def _row_sums(starts: Array, items: Array, values: Array) -> Array:
    sums = np.empty(len(starts) - 1)
    for row in range(len(sums)):
        total = np.float32(0)
        for edge in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += values[items[edge]]
        sums[row] = total
    return sums


@numba.njit(cache=True, nogil=True)
def _receive(source: Array, relation: Array, target: Array, strength: Array, sent: Array) -> Array:
    received = np.zeros_like(sent)
    for edge in range(len(source)):
        run = min(relation[edge], OTHER_RELATION)
        origin, end, one = np.uint32(source[edge]), np.uint32(target[edge]), np.float32(1)
        for channel in range(np.uint64(CHANNEL_RUNS[run, 0]), np.uint64(CHANNEL_RUNS[run, 1] + 1)):
            received[end, channel] += sent[origin, channel] * (one if IS_COUNTING[channel] else strength[edge])
    return received


@numba.njit(cache=True, nogil=True)
def _edge_masses(source: Array, relation: Array, strength: Array, sent: Array, weights: Array) -> Array:
    masses = np.zeros(len(source))
    for edge in range(len(source)):
        run = min(relation[edge], OTHER_RELATION)
        for channel in range(CHANNEL_RUNS[run, 0], CHANNEL_RUNS[run, 1] + 1):
            carried = sent[source[edge], channel] * (1 if IS_COUNTING[channel] else strength[edge])
            masses[edge] += max(carried, 0) * weights[channel]
    return masses
