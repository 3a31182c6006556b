"""Edges in compressed rows: for each node and relation, one list of neighbours, strongest first."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.graphs.schema import LIST, NO_TIME, NODE, Kind, inverse
from connectionmind.support.arrays import NONE
from connectionmind.support.compiled import Array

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
        source: int | Array,
        relation: int | Array,
        target: Array,
        weight: float | Array = 1,
        strength: float | Array = 1,
        time: int | Array = NO_TIME,
    ) -> Edges:
        values = (source, relation, target, weight, strength, time)
        dtypes = (np.int32, np.int16, np.int32, np.float32, np.float32, np.int64)
        return cls(
            *(
                np.full(len(target), value, dtype)
                for value, dtype in zip(values, dtypes, strict=True)
            )
        )

    @classmethod
    def in_records(cls, records: Array) -> Edges:
        """From records that have these fields among theirs."""
        return cls(*(records[name].copy() for name in cls._fields))

    @classmethod
    def join(cls, parts: Sequence[Edges]) -> Edges:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: Array) -> Edges:
        rows = np.flatnonzero(which) if which.dtype == bool else which
        return Edges(*[column.take(rows) for column in self])

    def pairs(self) -> Array:
        """One number for each edge's source and target."""
        return self.source.astype(np.int64) << 32 | self.target

    def reversed(self) -> Edges:
        return self._replace(
            source=self.target, relation=inverse(self.relation), target=self.source
        )

    def both_ways(self) -> Edges:
        return Edges.join([self, self.reversed()])


NO_EDGES = Edges.of(0, 0, np.empty(0))


class Adjacency(NamedTuple):
    """A node's record says where its lists lie, and a list's where its edges do."""

    nodes: Array
    """Of NODE records."""
    lists: Array
    """Of LIST records. Those of one node lie together, by relation."""
    target: Array
    weight: Array
    strength: Array
    time: Array

    @classmethod
    def from_edges(cls, parts: Sequence[Edges], kinds: Array, stats: Array) -> Adjacency:
        """Sorted for some nodes at a time: joining and sorting all at once takes four times the result's memory."""
        ends = np.sum(
            [np.bincount(part.source, minlength=len(kinds)) for part in parts], axis=0
        ).cumsum()
        total = int(ends[-1])
        columns = [np.empty(total, column.dtype) for column in NO_EDGES[2:]]
        firsts = np.unique(
            ends.searchsorted(np.arange(0, total, max(SORTED_AT_ONCE, total // 64)), "right")
        ).tolist()
        lists = [np.empty(0, LIST)]
        list_counts = np.zeros(len(kinds), np.int64)
        for first, last in pairwise([*firsts, len(kinds)]):
            edges = Edges.join(
                [part.take((first <= part.source) & (part.source < last)) for part in parts]
            )
            edges = edges.take(_list_order(edges))
            start = int(ends[last - 1]) - len(edges.target)
            for column, values in zip(columns, edges[2:], strict=True):
                column[start : start + len(values)] = values
            owners, found = lists_in(edges, kinds, start)
            lists.append(found)
            list_counts += np.bincount(owners, minlength=len(kinds))
        return cls(node_records(stats, list_counts), np.concatenate(lists, dtype=LIST), *columns)


def list_keys(nodes: Array, relations: Array) -> Array:
    """One number for each (node, relation) list. They sort by node, and then by relation."""
    return nodes.astype(np.int64) << 16 | relations


def lists_in(edges: Edges, kinds: Array, start: int) -> tuple[Array, Array]:
    """The nodes and the LIST records of edges that are in the order of lists, and will lie from `start` on."""
    is_first = np.ones(len(edges.target), bool)
    is_first[1:] = (edges.source[1:] != edges.source[:-1]) | (
        edges.relation[1:] != edges.relation[:-1]
    )
    firsts = np.flatnonzero(is_first)
    lists = np.zeros(len(firsts), LIST)
    lists["start"] = start + firsts
    lists["length"] = np.append(firsts[1:], len(edges.target))[: len(firsts)] - firsts
    lists["best"] = edges.strength[firsts]
    lists["relation"] = edges.relation[firsts]
    lists["holds_items"] = kinds[edges.target[firsts]] == Kind.ITEM.value
    return edges.source[firsts], lists


def node_records(stats: Array, list_counts: Array) -> Array:
    nodes = np.zeros(len(stats), NODE)
    nodes["stats"] = stats
    nodes["first_list"] = list_counts.cumsum() - list_counts
    nodes["list_count"] = list_counts
    nodes["stand_in"] = np.arange(len(nodes))
    nodes["previous"] = NONE
    return nodes


def _list_order(edges: Edges) -> Array:
    # Ties go by a hash of both ends, so that the same nodes do not lead every list.
    mixed = edges.source.astype(np.uint32) * np.uint32(0x85EBCA6B) ^ edges.target.astype(np.uint32)
    row = list_keys(edges.source, edges.relation)
    keys = pl.DataFrame(
        {"row": row, "weakness": -edges.strength, "hash": mixed * np.uint32(0x9E3779B1)}
    )
    return keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series().to_numpy()
