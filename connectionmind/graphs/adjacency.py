"""Edges in compressed rows: a list of neighbours for each node and relation, strongest first."""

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
"""Edges are sorted in batches of about this many, or of more if that would make too many."""
MOST_BATCHES = 64


class Edges(NamedTuple):
    """Directed edges, as parallel arrays with an entry for each edge."""

    source: Array
    """The graph number of the node that it leaves."""
    relation: Array
    """Its relation, as an index into `graph.relations`."""
    target: Array
    """The graph number of the node that it leads to."""
    weight: Array
    """The recorded amount: plays, visits, times tagged, shared users, or kilometres if `nearby`."""
    strength: Array
    """What orders a list. Strengths compare only within one relation."""
    time: Array
    """The time of its latest record in milliseconds, or `NO_TIME` if it has none."""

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
        """Makes an edge for each target. Any other column may be one value for all of them."""
        count = len(target)
        return cls(
            np.full(count, source, np.int32),
            np.full(count, relation, np.int16),
            np.full(count, target, np.int32),
            np.full(count, weight, np.float32),
            np.full(count, strength, np.float32),
            np.full(count, time, np.int64),
        )

    @classmethod
    def in_records(cls, records: Array) -> Edges:
        """Copies the edges out of records, such as steps, that have these fields among theirs."""
        return cls(*(records[name].copy() for name in cls._fields))

    @classmethod
    def join(cls, parts: Sequence[Edges]) -> Edges:
        """Concatenates one or more sets of edges."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: Array) -> Edges:
        """Selects edges by a mask or by their indices."""
        rows = np.flatnonzero(which) if which.dtype == bool else which
        return Edges(*[column.take(rows) for column in self])

    def pairs(self) -> Array:
        """Packs each edge's source and target into one number, for comparing pairs of nodes."""
        return self.source.astype(np.int64) << 32 | self.target

    def reversed(self) -> Edges:
        """Gives the same edges, walked from their other ends."""
        return self._replace(
            source=self.target, relation=inverse(self.relation), target=self.source
        )

    def both_ways(self) -> Edges:
        """Gives these edges, followed by their reverses."""
        return Edges.join([self, self.reversed()])


NO_EDGES = Edges.of(0, 0, np.empty(0))


class Adjacency(NamedTuple):
    """A node's record says where its lists lie, and a list's where its edges do."""

    nodes: Array
    """NODE records."""
    lists: Array
    """LIST records. Those of one node lie together, sorted by relation."""
    # The last four columns of Edges. An edge's source and relation are those of its list.
    target: Array
    weight: Array
    strength: Array
    time: Array

    @classmethod
    def from_edges(cls, parts: Sequence[Edges], kinds: Array, stats: Array) -> Adjacency:
        """Sorts some nodes' edges at a time. All at once would take four times the memory."""
        node_count = len(kinds)
        edge_counts = np.zeros(node_count, np.int64)
        for part in parts:
            edge_counts += np.bincount(part.source, minlength=node_count)
        ends = edge_counts.cumsum()  # [nodes] where each one's edges will end
        total = int(ends[-1])
        batch_size = max(SORTED_AT_ONCE, total // MOST_BATCHES)
        first_edges = np.arange(0, total, batch_size)
        first_nodes = np.unique(ends.searchsorted(first_edges, "right")).tolist()

        columns = [np.empty(total, column.dtype) for column in NO_EDGES[2:]]
        lists = [np.empty(0, LIST)]
        list_counts = np.zeros(node_count, np.int64)
        for first, end in pairwise([*first_nodes, node_count]):
            edges = Edges.join([_leaving(part, first, end) for part in parts])
            edges = edges.take(_list_order(edges))
            start = int(ends[end - 1]) - len(edges.target)
            for column, values in zip(columns, edges[2:], strict=True):
                column[start : start + len(values)] = values
            owners, new_lists = lists_in(edges, kinds, start)
            lists.append(new_lists)
            list_counts += np.bincount(owners, minlength=node_count)
        nodes = node_records(stats, list_counts)
        return cls(nodes, np.concatenate(lists, dtype=LIST), *columns)


def list_keys(nodes: Array, relations: Array) -> Array:
    """One number for each (node, relation) list. They sort by node, and then by relation."""
    return nodes.astype(np.int64) << 16 | relations


def lists_in(edges: Edges, kinds: Array, start: int) -> tuple[Array, Array]:
    """The node and the LIST record of each list of these edges, which will lie from `start` on.

    The edges must be sorted into their lists already.
    """
    has_new_source = edges.source[1:] != edges.source[:-1]
    has_new_relation = edges.relation[1:] != edges.relation[:-1]
    is_first = np.ones(len(edges.target), bool)
    is_first[1:] = has_new_source | has_new_relation
    firsts = np.flatnonzero(is_first)
    ends = np.append(firsts, len(edges.target))[1:]
    lists = np.zeros(len(firsts), LIST)
    lists["start"] = start + firsts
    lists["length"] = ends - firsts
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


def _leaving(edges: Edges, first: int, end: int) -> Edges:
    """Those whose source is in range(first, end)."""
    return edges.take((first <= edges.source) & (edges.source < end))


def _list_order(edges: Edges) -> Array:
    """The order by source, then by relation, and then strongest first."""
    # Ties go by a hash of both ends, so that the same nodes do not lead every list.
    mixed = edges.source.astype(np.uint32) * np.uint32(0x85EBCA6B) ^ edges.target.astype(np.uint32)
    keys = pl.DataFrame(
        {
            "list": list_keys(edges.source, edges.relation),
            "weakness": -edges.strength,
            "hash": mixed * np.uint32(0x9E3779B1),
        }
    )
    order = keys.select(pl.arg_sort_by(keys.columns, maintain_order=True))
    return order.to_series().to_numpy()
