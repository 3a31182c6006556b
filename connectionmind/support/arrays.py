"""Small operations on arrays that every part of a walk needs.

A *table* is a hash table from nodes to their places in some array. It is an int32 array
[slots, 2], whose column 0 has a node and column 1 that node's place. A free slot has NONE in both.
"""

from typing import Any

import numpy as np

from connectionmind.support.compiled import Array, compiled, inner

f32: Any = np.float32
"""For constants: a bare 0.5 is a float64, and would turn the arithmetic around it into float64."""
i64: Any = np.int64
"""For constants: numba compiles a function anew for each bare integer that is passed to it."""
NONE = -1
"""In place of an index."""
MOST_BUCKET_SORTED = 256
"""For more of the largest values than this, `strongest` sorts them all."""


@inner
def new_table(entries: int) -> Array:
    """An empty table that so many nodes leave at least half free. Its length is a power of two."""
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
    last_slot = np.uint32(len(table) - 1)
    # Fibonacci hashing: multiply by 2³² / the golden ratio, and keep the highest bits.
    scattered = np.uint32(np.uint32(node) * np.uint32(0x9E3779B1))
    slot = np.uint32((np.uint64(scattered) * np.uint64(len(table))) >> np.uint64(32))
    # After a collision, try the next slot. The mask wraps around from the last to the first.
    while (table[slot, 0] != node) & (table[slot, 0] != NONE):
        slot = np.uint32((slot + np.uint32(1)) & last_slot)
    return slot


@inner
def place_in(table: Array, distinct: Array, count: int, node: np.int32) -> int:
    """The node's place among the first `count` of `distinct`, which the table indexes.

    A new node is added to both, at the place `count`. The caller must then raise its count.
    """
    slot = slot_of(table, node)
    place = count if table[slot, 1] == NONE else table[slot, 1]
    table[slot, 0] = node
    table[slot, 1] = place
    distinct[np.uint32(place)] = node
    return place


@inner
def table_of(nodes: Array) -> Array:
    """A table of these nodes. It is roomy, so a search for any other mostly takes one step."""
    return table_with(nodes, 4 * len(nodes))


@inner
def table_with(nodes: Array, entries: int) -> Array:
    """A table of these nodes, with room for `entries` in all."""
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
        is_new = places[number] == count
        count += is_new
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
    """As a contiguous, writeable int32 array. Any other would make numba compile a loop again."""
    nodes = np.ascontiguousarray(nodes, np.int32)
    return nodes if nodes.flags.writeable else nodes.copy()


def strongest(values: Array, count: int) -> Array:
    """Indices of the `count` largest values, largest first; the earlier one wins a tie."""
    if count > MOST_BUCKET_SORTED:
        return np.argsort(-values, kind="stable")[:count]
    return strongest_few(values.astype(np.float64), int(count))


@compiled
def strongest_few(values: Array, count: int) -> Array:
    """`strongest` for float64 values and a small count.

    It is a bucket sort that leaves out the buckets that it does not need.
    """
    count = min(count, len(values))
    best = np.empty(count, np.int64)

    # The buckets divide the range of the finite values evenly. Bucket 0 has the highest.
    highest = -np.inf
    lowest = np.inf
    for value in values:
        if abs(value) < np.inf:
            highest = max(highest, value)
            lowest = min(lowest, value)
    last_bucket = len(values)
    scale = last_bucket / (highest - lowest + 1e-300) if highest > lowest else 1.0

    # starts[bucket + 1] first counts the values of a bucket.
    buckets = np.empty(len(values), np.uint32)
    starts = np.zeros(last_bucket + 2, np.uint32)
    for index in range(len(values)):
        depth = (highest - values[index]) * scale
        buckets[index] = max(depth, 0.0) if depth < last_bucket else last_bucket
        starts[buckets[index] + np.uint32(1)] += 1
    # Summed, they say where each bucket starts in `best`. Stop at the bucket that fills it.
    last_needed = 0
    while last_needed < last_bucket and starts[last_needed + 1] < count:
        last_needed += 1
        starts[last_needed + 1] += starts[last_needed]

    # An insertion sort within each bucket. What is pushed past the end of `best` is dropped.
    sizes = np.zeros(last_needed + 1, np.uint32)
    for index in range(len(values)):
        bucket = buckets[index]
        if bucket <= last_needed:
            place = min(i64(starts[bucket] + sizes[bucket]), count)
            sizes[bucket] += 1
            while place > starts[bucket] and values[best[place - 1]] < values[index]:
                if place < count:
                    best[place] = best[place - 1]
                place -= 1
            if place < count:
                best[place] = index
    return best


def sum_by_key(items: Array, keys: Array, amounts: Array) -> Array:
    """The sum of the amounts whose key is each of the distinct `items`."""
    # The items come first, so they keep their places. Any other key lands after them.
    _, places = relabel(as_nodes(np.concatenate([items, keys])))
    sums = np.bincount(places[len(items) :], amounts, len(items))
    return sums[: len(items)]


@inner
def log(value: np.float32) -> np.float32:
    """The natural logarithm of a positive number.

    np.log calls the C library, which keeps the loop around it from using vector instructions.
    """
    # value = mantissa · 2^exponent. 0x3F3504F3 is √½ in float32, which has 23 bits of mantissa.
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
