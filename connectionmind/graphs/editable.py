"""A graph that can be edited while its stored arrays stay as they are, shared and read-only."""

import threading

import numpy as np

from connectionmind.compiled import Array
from connectionmind.graphs.adjacency import Edges, read_rows
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import UNCAPPED, Kind, Relation

WHOLE_ROW = np.full((len(Kind), len(Relation)), UNCAPPED, np.int32)
NO_EDGES = Edges.of(np.empty(0), 0, np.empty(0))


class EditableGraph(Graph):
    """An edited node's row is written anew in a side store, and read from there. Hold `lock` to edit."""

    def __init__(self, base: Graph) -> None:
        super().__init__(
            base.nodes.copy(), base.relations, base.kinds, base.stats, base.places, base.adjacency, base.clock
        )
        self.popular = base.popular
        self.lock = threading.RLock()
        self._edited = False
        self._spans = np.empty((0, 2), np.int64)
        """[nodes] where each edited row starts and ends in the side store; -1 for a row not edited."""
        self._present = np.empty(0, bool)
        self._side, self._side_used = NO_EDGES, 0

    def stored_edges(self, nodes: Array, caps: Array) -> Edges:
        with self.lock:  # a policy's prompt reads edges from a thread of its own
            if not self._edited:
                return super().stored_edges(nodes, caps)
            edges = self._rows(nodes, caps)
            present = self._present[edges.target]
        return edges if present.all() else edges.take(present)

    def stored_ends(self, nodes: Array, caps: Array) -> tuple[Array, Array]:
        if self._edited:
            return super().stored_ends(nodes, caps)
        return self.adjacency.ends(nodes, self.kinds, caps)

    def has(self, nodes: Array) -> Array:
        return self._present[nodes] if self._edited else super().has(nodes)

    def make_writable(self) -> None:
        self._make_room(len(self.nodes))

    def row(self, node: int) -> Edges:
        self.make_writable()
        return self._rows(np.array([node]), WHOLE_ROW)

    def set_row(self, node: int, edges: Edges) -> None:
        self.make_writable()
        count = len(edges.target)
        if self._side_used + count > len(self._side.target):
            self._compact_side(spare=count)
        start, self._side_used = self._side_used, self._side_used + count
        for column, values in zip(self._side, edges.take(np.lexsort((-edges.strength, edges.relation))), strict=True):
            column[start : self._side_used] = values
        self._spans[node] = start, self._side_used

    def add_node(self, name: str, kind: Kind, findable: bool = True) -> int:
        """A node that is not `findable` cannot be looked up or reached; it can only start a walk."""
        self._make_room(len(self.nodes) + 1)
        node = self.nodes.append(name, findable)
        self.kinds[node], self._present[node] = kind, findable
        self._spans[node] = 0
        return node

    def remove_node(self, node: int) -> None:
        self.set_row(node, NO_EDGES)
        self._present[node] = False
        self.nodes.forget(node)

    def _rows(self, nodes: Array, caps: Array) -> Edges:
        edited = self._spans[nodes, 0] >= 0
        stored = super().stored_edges(nodes[~edited], caps)
        if not edited.any():
            return stored
        nodes = nodes[edited]
        starts, ends = self._spans[nodes, 0], self._spans[nodes, 1]
        return Edges.join([stored, read_rows(self._side[1:], nodes, starts, ends, self.kinds[nodes], caps)])

    def _make_room(self, node_count: int) -> None:
        """Take private copies of the node arrays, with spare rows for nodes to come."""
        if not self._edited:
            self._spans, self._present = np.full((len(self.kinds), 2), -1), np.ones(len(self.kinds), bool)
        elif node_count <= len(self.kinds):
            return
        self._edited = True
        spare = node_count // 8 + 16

        def grown(array: Array, filler: float) -> Array:
            return np.concatenate([array, np.full((spare, *array.shape[1:]), filler, array.dtype)])

        self.kinds, self.stats, self.places = (
            grown(self.kinds, Kind.OTHER),
            grown(self.stats, 0),
            grown(self.places, np.nan),
        )
        self._spans, self._present = grown(self._spans, 0), grown(self._present, False)

    def _compact_side(self, spare: int) -> None:
        """Drop the rows that were written over, and leave at least as much room again."""
        nodes = np.flatnonzero(self._spans[:, 0] >= 0)
        starts, ends = self._spans[nodes, 0], self._spans[nodes, 1]
        kept = read_rows(self._side[1:], nodes, starts, ends, self.kinds[nodes], WHOLE_ROW)
        self._side_used = len(kept.target)
        room = np.zeros(self._side_used + spare + 65_536)
        self._side = Edges.join([kept, Edges.of(room, 0, room)])
        new_ends = np.cumsum(ends - starts)
        self._spans[nodes] = np.stack([new_ends - (ends - starts), new_ends], axis=1)
