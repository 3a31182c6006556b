"""Edges in compressed rows: for each node and relation, one list of neighbours, strongest first."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.compiled import Array, compiled
from connectionmind.graphs.schema import NO_TIME, inverse

SORTED_AT_ONCE = 1_000_000


class Edges(NamedTuple):
    """Directed edges as parallel arrays."""

    source: Array
    relation: Array
    target: Array
    weight: Array
    """The recorded amount: plays, visits, times tagged, shared users, or kilometres for `nearby`."""
    strength: Array
    """What orders a list. It compares only within one relation."""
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
        return Edges(*[column.take(rows) for column in self])

    def reversed(self) -> Edges:
        return self._replace(source=self.target, relation=inverse(self.relation), target=self.source)

    def both_ways(self) -> Edges:
        return Edges.join([self, self.reversed()])


NO_EDGES = Edges.of(np.empty(0), 0, np.empty(0))


class Lists(NamedTuple):
    """What is known of some nodes' lists without reading them."""

    owner: Array
    """The place of each list's node among those that were asked about."""
    relation: Array
    length: Array
    first: Array
    """Where its first edge leads."""
    best: Array
    """That edge's strength."""


class Adjacency(NamedTuple):
    """Node n's edges lie from starts[n] to ends[n], sorted by relation and then strongest first."""

    starts: Array
    ends: Array
    relation: Array
    target: Array
    weight: Array
    strength: Array
    time: Array

    @classmethod
    def from_edges(cls, parts: Sequence[Edges], node_count: int) -> Adjacency:
        """Sorted for some nodes at a time: joining and sorting all at once takes four times the result's memory."""
        counts = np.sum([np.bincount(part.source, minlength=node_count) for part in parts], axis=0)
        ends, total = counts.cumsum(), int(counts.sum())
        built = cls(ends - counts, ends, *(np.empty(total, column.dtype) for column in NO_EDGES[1:]))
        firsts = np.unique(ends.searchsorted(np.arange(0, total, max(SORTED_AT_ONCE, total // 64)), "right")).tolist()
        for first, last in pairwise([*firsts, node_count]):
            edges = Edges.join([part.take((first <= part.source) & (part.source < last)) for part in parts])
            order = _list_order(edges)
            for column, values in zip(built[2:], edges[1:], strict=True):
                column[built.starts[first] : ends[last - 1]] = values.take(order)
        return built

    def lists(self, nodes: Array) -> Lists:
        owner, firsts, lengths = _runs(self.relation, self.starts.take(nodes), self.ends.take(nodes))
        return Lists(owner, self.relation.take(firsts), lengths, self.target.take(firsts), self.strength.take(firsts))

    def heads(self, nodes: Array, relations: Array, widths: Array) -> tuple[Array, Array]:
        """The first `widths` edges of each (node, relation) list: which list each is of, and where it lies."""
        rows = self.starts.take(nodes), self.ends.take(nodes)
        return _heads(self.relation, *rows, relations.astype(np.int64), widths.astype(np.int64))

    def read(self, nodes: Array, relations: Array, widths: Array) -> tuple[Array, Edges]:
        owner, places = self.heads(nodes, relations, widths)
        return owner, Edges(nodes.astype(np.int32).take(owner), *[column.take(places) for column in self[2:]])


def _list_order(edges: Edges) -> Array:
    # Ties go by a hash of both ends, so that the same nodes do not lead every list.
    mixed = edges.source.astype(np.uint32) * np.uint32(0x85EBCA6B) ^ edges.target.astype(np.uint32)
    row = edges.source.astype(np.int64) << 16 | edges.relation
    keys = pl.DataFrame({"row": row, "weakness": -edges.strength, "hash": mixed * np.uint32(0x9E3779B1)})
    return keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series().to_numpy()


# Both loops search by halving, so that a hub costs no more than any other node. numpy cannot do that for many
# rows in one call.


@compiled
def _runs(relation: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """The row, start and length of each run of equal values in relation[start:end]."""
    rows, firsts, lengths = [0][:0], [0][:0], [0][:0]
    for row, start in enumerate(starts):
        while start < ends[row]:
            length = np.searchsorted(relation[start : ends[row]], relation[start], "right")
            rows.append(row)
            firsts.append(start)
            lengths.append(length)
            start += length
    return np.array(rows), np.array(firsts), np.array(lengths)


@compiled
def _heads(relation: Array, starts: Array, ends: Array, wanted: Array, widths: Array) -> tuple[Array, Array]:
    """For each row, the first `width` places in start:end at which relation == wanted."""
    firsts, counts = np.empty_like(widths), np.empty_like(widths)
    for row, start in enumerate(starts):
        first = start + np.searchsorted(relation[start : ends[row]], wanted[row])
        head = relation[first : min(ends[row], first + widths[row])]
        firsts[row], counts[row] = first, np.searchsorted(head, wanted[row], "right")
    rows, places, filled = np.empty(counts.sum(), np.int64), np.empty(counts.sum(), np.int64), 0
    for row, first in enumerate(firsts):
        for place in range(first, first + counts[row]):
            rows[filled], places[filled] = row, place
            filled += 1
    return rows, places
