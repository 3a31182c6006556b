"""Edges in compressed rows, and the loops that read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.compiled import Array, compiled
from connectionmind.graphs.schema import NO_TIME, Relation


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
        keys = pl.DataFrame({"row": row, "weakness": -edges.strength, "hash": mixed * np.uint32(0x9E3779B1)})
        order = keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series().to_numpy()
        row_starts = np.concatenate([[0], np.cumsum(np.bincount(edges.source, minlength=node_count))])
        return cls(row_starts, *(column.take(order) for column in edges[1:]))

    def expand(self, nodes: Array, kinds: Array, caps: Array) -> Edges:
        """The strongest edges out of `nodes`, at most caps[kind, relation] for each node and relation."""
        return Edges(*_expand(self[1:], self.row_starts, nodes.astype(np.int32, copy=False), kinds, caps))

    def ends(self, nodes: Array, kinds: Array, caps: Array) -> tuple[Array, Array]:
        """Only the sources and targets of `expand`, in a third of the time."""
        return _ends(self.relation, self.target, self.row_starts, nodes.astype(np.int32, copy=False), kinds, caps)


def read_rows(columns: Sequence[Array], nodes: Array, starts: Array, ends: Array, kinds: Array, caps: Array) -> Edges:
    """`Adjacency.expand` for rows that lie anywhere in the columns (relation to time). `kinds` are the rows' own."""
    return Edges(*_read_rows(tuple(columns), nodes.astype(np.int32, copy=False), starts, ends, kinds, caps))


@compiled
def _expand(columns: tuple, row_starts: Array, nodes: Array, kinds: Array, caps: Array) -> tuple:
    return _read_rows(columns, nodes, row_starts[nodes], row_starts[nodes + 1], kinds[nodes], caps)


@compiled
def _ends(relation: Array, target: Array, row_starts: Array, nodes: Array, kinds: Array, caps: Array) -> tuple:
    spans, sources = _spans(relation, nodes, row_starts[nodes], row_starts[nodes + 1], kinds[nodes], caps)
    targets, place = np.empty_like(sources), np.uint64(0)
    for _, start, count in spans:
        for edge in range(np.uint64(start), np.uint64(start + count)):
            targets[place] = target[edge]
            place += np.uint64(1)
    return sources, targets


@compiled
def _read_rows(columns: tuple, nodes: Array, starts: Array, ends: Array, kinds: Array, caps: Array) -> tuple:
    spans, sources = _spans(columns[0], nodes, starts, ends, kinds, caps)
    relation, target, weight, strength, time = columns
    relations, targets = np.empty(len(sources), relation.dtype), np.empty(len(sources), target.dtype)
    weights, strengths = np.empty(len(sources), weight.dtype), np.empty(len(sources), strength.dtype)
    times, place = np.empty(len(sources), time.dtype), np.uint64(0)
    for _, start, count in spans:
        for edge in range(np.uint64(start), np.uint64(start + count)):
            relations[place], targets[place], weights[place] = relation[edge], target[edge], weight[edge]
            strengths[place], times[place] = strength[edge], time[edge]
            place += np.uint64(1)
    return sources, relations, targets, weights, strengths, times


@compiled
def _spans(relation: Array, nodes: Array, starts: Array, ends: Array, kinds: Array, caps: Array) -> tuple:
    """The node, start and length of each run of edges to read, and the source of each edge."""
    spans, total = [], 0
    for number, node in enumerate(nodes):
        start, row_end, allowed = starts[number], ends[number], caps[kinds[number]]
        last_wanted = len(allowed) - 1
        while last_wanted >= 0 and not allowed[last_wanted]:
            last_wanted -= 1
        while start < row_end and min(relation[start], Relation.OTHER.value) <= last_wanted:
            # Binary search for the end of this relation, so that a hub costs no more than its cap.
            end, beyond = start + 1, row_end
            while end < beyond:
                middle = (end + beyond) >> 1
                same = relation[np.uint64(middle)] == relation[np.uint64(start)]
                end, beyond = (middle + 1, beyond) if same else (end, middle)
            count = min(end - start, allowed[min(relation[start], Relation.OTHER.value)])
            if count > 0:
                spans.append((node, start, count))
                total += count
            start = end
    sources, filled = np.empty(total, np.int32), np.uint64(0)
    for node, _, count in spans:
        for offset in range(np.uint64(count)):
            sources[filled + offset] = node
        filled += np.uint64(count)
    return spans, sources
