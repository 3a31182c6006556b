"""How much each kind of path carries from a user to every node of their subgraph."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from connectionmind.compiled import Array, compiled
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, Stat, fan_out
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
C, CHANNELS, RELATIONS = Channel, len(Channel), len(Relation)


@dataclass(frozen=True)
class Masses:
    """Arrays are indexed like the subgraph's nodes."""

    subgraph: Subgraph
    kinds: Array
    direct: Array
    """[Relation, nodes] the strength of the user's own edge to each node."""
    affinity: Array
    """How strongly the user, their items and their friends point at each tag, entity or other user."""
    sent: Array
    """[nodes, Channel] what a node passes along each of its edges."""
    received: Array
    """[nodes, Channel]"""


def path_masses(graph: Graph, user: int) -> Masses:
    subgraph = k_hop_subgraph(graph, user, FAN_OUT, LAST_HOP_WIDTH)
    kinds = graph.kinds.take(subgraph.nodes)
    direct, affinity, sent = _send(subgraph.edges, subgraph.nodes, subgraph.depth, kinds, graph.stats)
    return Masses(subgraph, kinds, direct, affinity, sent, _receive(subgraph.edges, sent))


@compiled
def _send(edges: Edges, nodes: Array, depth: Array, kinds: Array, stats: Array) -> tuple[Array, Array, Array]:
    source, relation, target, strength = edges.source, edges.relation, edges.target, edges.strength
    direct = np.zeros((RELATIONS, len(nodes)), np.float32)
    history, similarity = direct[R.INTERACTED.value], direct[R.SIMILAR_USER.value]
    friend, linked = direct[R.FRIEND.value], direct[R.OTHER.value]
    affinity, in_history = np.zeros(len(nodes)), np.zeros(len(nodes), np.float32)
    rarity = np.zeros(len(nodes), np.float32)  # of the user's own items
    # What each user of the first hop likes: neighbours[n] likes liked[starts[n] : starts[n + 1]].
    neighbours, starts, liked, likes = [0][:0], [0][:0], np.empty(len(source), np.uint32), 0
    for edge in range(len(source)):
        origin, end = np.uint32(source[edge]), np.uint32(target[edge])
        if origin == 0:
            direct[min(relation[edge], R.OTHER.value), end] = strength[edge]
            if relation[edge] == R.INTERACTED.value:
                in_history[end], rarity[end] = 1, 1 / max(stats[nodes[end], Stat.DEGREE.value], 1)
        elif depth[origin] == 1:
            affinity[end] += (history[origin] + friend[origin] + linked[origin] + similarity[origin]) * strength[edge]
            if relation[edge] == R.INTERACTED.value:
                if source[edge - 1] != origin:
                    neighbours.append(source[edge])
                    starts.append(likes)
                liked[likes], likes = end, likes + 1
    starts.append(likes)

    sent = np.zeros((len(nodes), CHANNELS), np.float32)
    rows, typical_degree = np.array(starts), likes / max(len(neighbours), 1)
    soft = _ridge(rows, liked, in_history, SOFT_RIDGE * typical_degree + 1)
    firm = _ridge(rows, liked, history, FIRM_RIDGE * typical_degree + 1)
    walk = _row_sums(rows, liked, rarity)
    for number, place in enumerate(neighbours):
        sent[place, C.SOFT_RIDGE.value], sent[place, C.FIRM_RIDGE.value] = soft[number], firm[number]
        sent[place, C.WALK.value] = walk[number] / max(stats[nodes[place], Stat.DEGREE.value], 1)
    for place in range(1, len(nodes)):
        affinity[place] += direct[R.USES_TAG.value, place] + linked[place]
        if depth[place] > 1 and kinds[place] == Kind.ITEM.value:
            continue  # no path goes on from here
        damping = 1 / np.sqrt(max(stats[nodes[place], Stat.DEGREE.value], 1))
        sent[place, C.SIMILAR_USERS.value] = similarity[place] ** 2
        sent[place, C.FRIENDS.value] = friend[place]
        sent[place, C.CLOSE_FRIENDS.value] = friend[place] * (similarity[place] + 0.01)
        sent[place, C.DISTANT_USERS.value] = affinity[place] * damping
        sent[place, C.CO_ITEMS.value] = sent[place, C.NEARBY.value] = history[place]
        sent[place, C.CO_WALK.value] = sent[place, C.NEXT.value] = history[place] * damping
        is_attribute = kinds[place] > Kind.ITEM.value
        sent[place, C.ATTRIBUTES.value] = affinity[place] * damping if is_attribute else history[place] + linked[place]
    affinity[0] = 0
    sent[0, C.ATTRIBUTES.value] = 1  # the user's own relations may lead straight to an item
    return direct, affinity, sent


@compiled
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
            for edge in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                spread[items[edge]] += np.float32(value)
        product = _row_sums(starts, items, spread) + penalty * direction
        step = error / (direction * product).sum()
        weights += step * direction
        residual -= step * product
        error, last_error = (residual * residual).sum(), error
        direction = residual + error / last_error * direction
    return weights


@compiled
def _row_sums(starts: Array, items: Array, values: Array) -> Array:
    sums = np.empty(len(starts) - 1)
    for row in range(len(sums)):
        total = np.float32(0)
        for edge in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += values[items[edge]]
        sums[row] = total
    return sums


@compiled
def _receive(edges: Edges, sent: Array) -> Array:
    received = np.zeros_like(sent)
    for edge in range(len(edges.source)):
        run = min(edges.relation[edge], R.OTHER.value)
        origin, end, one = np.uint32(edges.source[edge]), np.uint32(edges.target[edge]), np.float32(1)
        for channel in range(np.uint64(CHANNEL_RUNS[run, 0]), np.uint64(CHANNEL_RUNS[run, 1] + 1)):
            received[end, channel] += sent[origin, channel] * (one if IS_COUNTING[channel] else edges.strength[edge])
    return received


@compiled
def edge_masses(edges: Edges, which: Array, sent: Array, weights: Array) -> Array:
    """What each of these edges adds to a weighted sum of the channels."""
    masses = np.empty(len(which))
    for number, edge in enumerate(which):
        run, origin, mass = min(edges.relation[edge], R.OTHER.value), np.uint32(edges.source[edge]), 0.0
        for channel in range(np.uint64(CHANNEL_RUNS[run, 0]), np.uint64(CHANNEL_RUNS[run, 1] + 1)):
            carried = sent[origin, channel] * (np.float32(1) if IS_COUNTING[channel] else edges.strength[edge])
            mass += max(carried, np.float32(0)) * weights[channel]
        masses[number] = mass
    return masses
