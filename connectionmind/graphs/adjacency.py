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
        return read_rows(self[1:], nodes, self.row_starts.take(nodes), self.row_starts[1:].take(nodes), kinds, caps)


def read_rows(columns: Sequence[Array], nodes: Array, starts: Array, ends: Array, kinds: Array, caps: Array) -> Edges:
    """`Adjacency.expand` for rows that lie anywhere in the columns (relation to time)."""
    return Edges(*_read_rows(tuple(columns), nodes.astype(np.int32, copy=False), starts, ends, kinds, caps))


@compiled
def _read_rows(columns: tuple, nodes: Array, starts: Array, ends: Array, kinds: Array, caps: Array) -> tuple:
    relation = columns[0]
    spans, total = [], 0
    for number, node in enumerate(nodes):
        start, row_end = starts[number], ends[number]
        while start < row_end:
            # Binary search for the end of this relation, so that a hub costs no more than its cap.
            end, beyond = start + 1, row_end
            while end < beyond:
                middle = (end + beyond) >> 1
                same = relation[np.uint64(middle)] == relation[np.uint64(start)]
                end, beyond = (middle + 1, beyond) if same else (end, middle)
            count = min(end - start, caps[kinds[number], min(relation[start], Relation.OTHER.value)])
            if count > 0:
                spans.append((node, start, count))
                total += count
            start = end
    sources, filled = np.empty(total, np.int32), 0
    for node, _, count in spans:
        sources[filled : filled + count] = node
        filled += count
    return (
        sources,
        _gather(columns[0], spans, total),
        _gather(columns[1], spans, total),
        _gather(columns[2], spans, total),
        _gather(columns[3], spans, total),
        _gather(columns[4], spans, total),
    )


@compiled
def _gather(column: Array, spans: list[tuple[int, int, int]], total: int) -> Array:
    gathered, filled = np.empty(total, column.dtype), np.uint64(0)
    for _, start, count in spans:
        for offset in range(np.uint64(count)):
            gathered[filled + offset] = column[np.uint64(start) + offset]
        filled += np.uint64(count)
    return gathered
