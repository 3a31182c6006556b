"""A graph that can be edited while its stored arrays stay as they are, shared and read-only."""

import numpy as np

from connectionmind.compiled import Array
from connectionmind.graphs.adjacency import NO_EDGES, Adjacency, Edges, Lists
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation


class EditableGraph(Graph):
    """An edited node's row is written anew in a side store, and read from there. Hold `lock` to edit."""

    def __init__(self, base: Graph) -> None:
        super().__init__(
            base.nodes.copy(),
            base.types,
            base.relations,
            base.kinds,
            base.stats,
            base.places,
            base.adjacency,
            base.is_ordered,
            base.clock,
        )
        self.popular = base.popular
        self.stand_ins: dict[int, int] = {}
        """For an item that came after training, the trained item that it is most like."""
        self._edited = False
        self._present = self._available = self._rewritten = np.empty(0, bool)
        self._side, self._side_used = Adjacency(np.empty(0, np.int64), np.empty(0, np.int64), *NO_EDGES[1:]), 0

    def lists(self, nodes: Array) -> Lists:
        if not self._edited:
            return super().lists(nodes)
        parts = [(which, store.lists(nodes[which])) for which, store in self._stores(nodes)]
        columns = zip(*(lists._replace(owner=which[lists.owner]) for which, lists in parts), strict=True)
        return Lists(*map(np.concatenate, columns))

    def read(self, nodes: Array, relations: Array, widths: Array) -> tuple[Array, Edges]:
        if not self._edited:
            return super().read(nodes, relations, widths)
        owners, parts = [], []
        for which, store in self._stores(nodes):
            owner, edges = store.read(nodes[which], relations[which], widths[which])
            owners.append(which[owner])
            parts.append(edges)
        owner, edges = np.concatenate(owners), Edges.join(parts)
        order = np.argsort(owner, kind="stable")
        order = order[self._present[edges.target[order]]]
        return owner[order], edges.take(order)

    def neighbours(self, nodes: Array, relation: Relation, width: int) -> tuple[Array, Array]:
        if self._edited:
            return super().neighbours(nodes, relation, width)
        owner, places = self.adjacency.heads(nodes, np.full(len(nodes), relation.value), np.full(len(nodes), width))
        return owner, self.adjacency.target.take(places)

    def has(self, nodes: Array) -> Array:
        return self._present[nodes] if self._edited else super().has(nodes)

    def offers(self, items: Array) -> Array:
        return self._present[items] & self._available[items] if self._edited else super().offers(items)

    def set_available(self, item: int, available: bool) -> None:
        self.make_writable()
        self._available[item] = available

    def described_by(self, items: Array) -> Array:
        if not self.stand_ins:
            return items
        posted, described = np.flatnonzero(items >= len(self.adjacency.starts)), items.copy()
        described[posted] = [self.stand_ins.get(item, item) for item in items[posted].tolist()]
        return described

    def make_writable(self) -> None:
        self._make_room(len(self.nodes))

    def row(self, node: int) -> Edges:
        """All of the node's edges."""
        self.make_writable()
        store = self._side if self._rewritten[node] else self.adjacency
        span = slice(store.starts[node], store.ends[node])
        edges = Edges(np.full(span.stop - span.start, node, np.int32), *(column[span] for column in store[2:]))
        return edges.take(self._present[edges.target])

    def set_row(self, node: int, edges: Edges) -> None:
        self.make_writable()
        count = len(edges.target)
        if self._side_used + count > len(self._side.target):
            self._compact_side(spare=count)
        start, self._side_used = self._side_used, self._side_used + count
        ordered = edges.take(np.lexsort((-edges.strength, edges.relation)))
        for column, values in zip(self._side[2:], ordered[1:], strict=True):
            column[start : self._side_used] = values
        self._side.starts[node], self._side.ends[node], self._rewritten[node] = start, self._side_used, True

    def add_node(self, name: str, kind: Kind, findable: bool = True) -> int:
        """A node that is not `findable` cannot be looked up or reached; it can only start a walk."""
        self._make_room(len(self.nodes) + 1)
        node = self.nodes.append(name, findable)
        self.kinds[node], self._present[node] = kind, findable
        return node

    def remove_node(self, node: int) -> None:
        self.set_row(node, NO_EDGES)
        self._present[node] = False
        self.nodes.forget(node)

    def _stores(self, nodes: Array) -> list[tuple[Array, Adjacency]]:
        """Each store, with the places of the nodes whose rows it holds."""
        rewritten = self._rewritten[nodes]
        return [(np.flatnonzero(~rewritten), self.adjacency), (np.flatnonzero(rewritten), self._side)]

    def _make_room(self, node_count: int) -> None:
        """Take private copies of the node arrays, with spare rows for nodes to come."""
        if self._edited and node_count <= len(self.kinds):
            return
        known, room = len(self.kinds), node_count + node_count // 8 + 16
        if not self._edited:
            self._present, self._available = np.ones((2, known), bool)
            self._rewritten = np.zeros(known, bool)

        def grown(array: Array, filler: float) -> Array:
            return np.concatenate([array, np.full((room - len(array), *array.shape[1:]), filler, array.dtype)])

        self.kinds, self.stats = grown(self.kinds, Kind.OTHER), grown(self.stats, 0)
        self.places, self._available = grown(self.places, np.nan), grown(self._available, True)
        self._present, self._rewritten = grown(self._present, False), grown(self._rewritten, True)
        self._side = self._side._replace(starts=grown(self._side.starts, 0), ends=grown(self._side.ends, 0))
        self._edited = True

    def _compact_side(self, spare: int) -> None:
        """Drop the rows that were written over, and leave at least as much room again."""
        lengths = self._side.ends - self._side.starts
        ends, self._side_used = lengths.cumsum(), int(lengths.sum())
        kept = np.repeat(self._side.ends - ends, lengths) + np.arange(self._side_used)
        room = self._side_used + spare + 65_536
        self._side = Adjacency(ends - lengths, ends, *(np.pad(column[kept], (0, room)) for column in self._side[2:]))
