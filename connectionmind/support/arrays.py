"""The few operations on arrays that every part of a walk needs. Python and compiled code can both call them."""

from typing import Any

import numpy as np

from connectionmind.support.compiled import Array, compiled, inner

f32: Any = np.float32
"""A bare 0.5 is a float64, and would turn the arithmetic around it into float64 too."""
i64: Any = np.int64
"""For a Python constant, numba would compile the function that it is passed to once more."""
NONE = -1
"""In place of an index."""
FEW = 256


@inner
def new_table(entries: int) -> Array:
    """A hash table for so many nodes. Each slot has a node and its place, or NONE twice."""
    size = 16
    while size < 2 * entries:
        size *= 2
    table = np.empty((size, 2), np.int32)
    for slot in range(size):
        table[slot, 0] = NONE
        table[slot, 1] = NONE
    return table


@inner
def slot_of(table: Array, node: np.int32) -> np.uint32:
    """The slot that holds the node, or else the free one that is meant for it."""
    last = np.uint32(len(table) - 1)
    scattered = np.uint32(np.uint32(node) * np.uint32(0x9E3779B1))
    slot = np.uint32((np.uint64(scattered) * np.uint64(len(table))) >> np.uint64(32))
    while (table[slot, 0] != node) & (table[slot, 0] != NONE):
        slot = np.uint32((slot + np.uint32(1)) & last)
    return slot


@inner
def place_in(table: Array, distinct: Array, count: int, node: np.int32) -> int:
    """The node's place among the first `count` of `distinct`. A new node is put at `count`, which is returned."""
    slot = slot_of(table, node)
    place = count if table[slot, 1] == NONE else table[slot, 1]
    table[slot, 0] = node
    table[slot, 1] = place
    distinct[np.uint32(place)] = node
    return place


@inner
def table_of(nodes: Array) -> Array:
    """With each node's place. It is roomy, so that looking for a node that it lacks mostly takes one step."""
    return table_with(nodes, 4 * len(nodes))


@inner
def table_with(nodes: Array, entries: int) -> Array:
    table = new_table(entries)
    for place in range(len(nodes)):
        slot = slot_of(table, nodes[place])
        table[slot, 0] = nodes[place]
        table[slot, 1] = place
    return table


@compiled
def relabel(nodes: Array) -> tuple[Array, Array]:
    """The distinct int32 nodes in order of first appearance, and each entry's place among them."""
    table = new_table(len(nodes))
    distinct = np.empty(len(nodes), np.int32)
    places = np.empty(len(nodes), np.int32)
    count = 0
    for number in range(len(nodes)):
        places[number] = place_in(table, distinct, count, nodes[number])
        count += places[number] == count
    return distinct[:count], places


@compiled
def is_among(nodes: Array, others: Array) -> Array:
    """`among`, for contiguous int32 arrays."""
    table = table_of(others)
    found = np.empty(len(nodes), np.bool_)
    for number in range(len(nodes)):
        found[number] = table[slot_of(table, nodes[number]), 0] != NONE
    return found


def among(nodes: Array, others: Array) -> Array:
    """np.isin for nodes, at a fraction of its cost on a walk's few thousand."""
    return is_among(as_nodes(nodes), as_nodes(others))


def as_nodes(nodes: object) -> Array:
    """The one type of array that compiled code takes nodes in. Any other would have it compiled again."""
    nodes = np.ascontiguousarray(nodes, np.int32)
    return nodes if nodes.flags.writeable else nodes.copy()


def strongest(values: Array, count: int) -> Array:
    """Indices of the `count` largest values, largest first; the earlier one wins a tie."""
    if count > FEW:
        return np.argsort(-values, kind="stable")[:count]
    return strongest_few(values.astype(np.float64), int(count))


@compiled
def strongest_few(values: Array, count: int) -> Array:
    """`strongest` for float64 values and a small count: a bucket sort that leaves out the buckets it does not need."""
    count = min(count, len(values))
    best = np.empty(count, np.int64)
    highest = -np.inf
    lowest = np.inf
    for value in values:
        if abs(value) < np.inf:
            highest = max(highest, value)
            lowest = min(lowest, value)
    last = len(values)
    scale = last / (highest - lowest + 1e-300) if highest > lowest else 1.0

    buckets = np.empty(len(values), np.uint32)
    firsts = np.zeros(last + 2, np.uint32)
    for index in range(len(values)):
        depth = (highest - values[index]) * scale
        buckets[index] = max(depth, 0.0) if depth < last else last
        firsts[buckets[index] + np.uint32(1)] += 1
    last_needed = 0
    while last_needed < last and firsts[last_needed + 1] < count:
        last_needed += 1
        firsts[last_needed + 1] += firsts[last_needed]

    sizes = np.zeros(last_needed + 1, np.uint32)
    for index in range(len(values)):
        bucket = buckets[index]
        if bucket <= last_needed:
            place = min(i64(firsts[bucket] + sizes[bucket]), count)
            sizes[bucket] += 1
            while place > firsts[bucket] and values[best[place - 1]] < values[index]:
                if place < count:
                    best[place] = best[place - 1]
                place -= 1
            if place < count:
                best[place] = index
    return best


def sum_by_key(items: Array, keys: Array, amounts: Array) -> Array:
    """The sum of the amounts whose key is each of the distinct `items`."""
    places = relabel(as_nodes(np.concatenate([items, keys])))[1][len(items) :]
    return np.bincount(places, amounts, len(items))[: len(items)]


@inner
def log(value: np.float32) -> np.float32:
    """Of a positive number. np.log is a call to the C library, which keeps the loop around it from using vectors."""
    bits = f32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(f32)  # from √½ to √2
    # log m = 2·artanh((m - 1) / (m + 1)), by its series.
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    square = ratio * ratio
    series = f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7)))
    return f32(exponent) * f32(0.69314718) + ratio * series


@inner
def arcsinh(value: np.float32) -> np.float32:
    size = log(abs(value) + np.sqrt(value * value + f32(1)))
    return size if value >= 0 else -size
