"""Edges in compressed rows, and the loops that read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from connectionmind.graphs.schema import NO_TIME, Array, Relation


class Edges(NamedTuple):
    """Directed edges as parallel arrays."""

    source: Array
    relation: Array
    target: Array
    weight: Array
    """The recorded amount: plays, visits, times tagged, shared users, or kilometres for `nearby`."""
    strength: Array
    """Weight and recency on a scale around 1. A cap keeps the strongest edges."""
    time: Array
    """The latest record, in milliseconds; NO_TIME if there is none."""

    @classmethod
    def of(
        cls,
        source: Array,
        relation: int | Array,
        target: Array,
        weight: float | Array = 1,
        strength: float | Array = 1,
        time: int | Array = NO_TIME,
    ) -> Edges:
        values = (source, relation, target, weight, strength, time)
        dtypes = (np.int32, np.int16, np.int32, np.float32, np.float32, np.int64)
        return cls(*(np.full(len(target), value, dtype) for value, dtype in zip(values, dtypes, strict=True)))

    @classmethod
    def join(cls, parts: Sequence[Edges]) -> Edges:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: Array) -> Edges:
        rows = np.flatnonzero(which) if which.dtype == bool else which
        return Edges(*(column.take(rows) for column in self))

    def reversed(self) -> Edges:
        return self._replace(source=self.target, target=self.source)

    def both_ways(self) -> Edges:
        return Edges.join([self, self.reversed()])


class Adjacency(NamedTuple):
    """Each node's edges, sorted by relation and then strongest first."""

    row_starts: Array
    relation: Array
    target: Array
    weight: Array
    strength: Array
    time: Array

    @classmethod
    def from_edges(cls, edges: Edges, node_count: int) -> Adjacency:
        # Ties go by a hash of both ends, so that caps do not favour the same nodes in every row.
        mixed = edges.source.astype(np.uint32) * np.uint32(0x85EBCA6B) ^ edges.target.astype(np.uint32)
        row = edges.source.astype(np.int64) << 16 | edges.relation
        order = np.lexsort((mixed * np.uint32(0x9E3779B1), -edges.strength, row))
        row_starts = np.concatenate([[0], np.cumsum(np.bincount(edges.source, minlength=node_count))])
        return cls(row_starts, *edges.take(order)[1:])

    def expand(self, nodes: Array, kinds: Array, caps: Array) -> Edges:
        """The strongest edges out of `nodes`, at most caps[kind, relation] for each node and relation."""
        return read_rows(self[1:], nodes, self.row_starts[nodes], self.row_starts[nodes + 1], kinds, caps)


def read_rows(columns: Sequence[Array], nodes: Array, starts: Array, ends: Array, kinds: Array, caps: Array) -> Edges:
    """`Adjacency.expand` for rows that lie anywhere in the columns (relation to time)."""
    return Edges(*_read_rows(*columns, nodes.astype(np.int32, copy=False), starts, ends, kinds, caps))


OTHER_RELATION = int(Relation.OTHER)


@numba.njit(cache=True, nogil=True)
def _read_rows(
    relation: Array,
    target: Array,
    weight: Array,
    strength: Array,
    time: Array,
    nodes: Array,
    starts: Array,
    ends: Array,
    kinds: Array,
    caps: Array,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    spans = []
    total = 0
    for number, node in enumerate(nodes):
        start, row_end = starts[number], ends[number]
        while start < row_end:
            # Binary search for the end of this relation, so that a hub costs no more than its cap.
            end, beyond = start + 1, row_end
            while end < beyond:
                middle = (end + beyond) // 2
                if relation[middle] == relation[start]:
                    end = middle + 1
                else:
                    beyond = middle
            count = min(end - start, caps[kinds[number], min(relation[start], OTHER_RELATION)])
            if count > 0:
                spans.append((node, start, count))
                total += count
            start = end
    sources, places = np.empty(total, np.int32), np.empty(total, np.uint64)
    filled = 0
    for node, start, count in spans:
        for offset in range(count):
            sources[filled], places[filled] = node, start + offset
            filled += 1
    return sources, relation[places], target[places], weight[places], strength[places], time[places]


@numba.njit(cache=True, nogil=True)
def relabel(nodes: Array) -> tuple[Array, Array]:
    """The distinct nodes in order of first appearance, and each entry's place among them.

    A hash table in place of `np.unique`, whose sort would be most of the cost of an answer.
    """
    bits = 4
    while 1 << bits < 2 * len(nodes):
        bits += 1
    table = np.full(1 << bits, -1, np.int32)
    distinct, places = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int32)
    count = 0
    for number, node in enumerate(nodes):
        slot = (np.int64(node) * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - bits)
        while table[slot] >= 0 and distinct[table[slot]] != node:
            slot = (slot + 1) & ((1 << bits) - 1)
        if table[slot] < 0:
            table[slot], distinct[count] = count, node
            count += 1
        places[number] = table[slot]
    return distinct[:count], places


def strongest(values: Array, count: int) -> Array:
    """Indices of the `count` largest values, largest first; the earlier one wins a tie."""
    contenders = np.arange(len(values))
    if 0 < count < len(values) // 4:
        contenders = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return contenders[np.argsort(-values[contenders], kind="stable")[:count]]
