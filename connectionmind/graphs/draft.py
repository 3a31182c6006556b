"""The next snapshot, while it is being written.

Whatever an earlier snapshot can see is never written over. Nodes, lists and edges are appended, and the few arrays that
have a row for each node are copied before a row that was published changes. One thread writes at a time.
"""

from dataclasses import replace

import numpy as np

from connectionmind.graphs.adjacency import NO_EDGES, Adjacency, Edges, list_keys, lists_in
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.name_codes import name_codes
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.schema import ABSENT, IS_ITEM, LIST, POSTED, UNCAPPED, Kind
from connectionmind.support.arrays import NONE
from connectionmind.support.compiled import Array

LEAST_ROOM = 4096
BLANK_ROWS = {"kinds": Kind.OTHER.value, "flags": ABSENT, "places": np.nan, "name_codes": 0}


class Draft:
    def __init__(self, stored: Graph) -> None:
        # A directory of its own, because the stored graph may be the start of several drafts.
        self._published = replace(stored, nodes=Nodes(stored.nodes.table))
        self._graph: Graph | None = self._published
        self._rows = {name: getattr(stored, name) for name in BLANK_ROWS}
        self._private_rows: set[str] = set()
        """Those of `_rows` that no snapshot shares."""
        self._node_count = len(stored.nodes)
        self._titles = self._published.nodes.titles.edited
        self._gone = self._published.nodes.gone
        self._renamed: set[int] = set()
        """The nodes that were added or given a title since the last snapshot."""
        self._posted = stored.posted
        self._latest = stored.latest
        self._versions = self._lists = self._edges = 0
        """How much of `_posted` is in use."""
        self._published_versions = 0

    @property
    def graph(self) -> Graph:
        """With everything that was written so far. It is good only until the next change."""
        if self._graph is None:
            self._graph = replace(
                self._published,
                nodes=self._published.nodes.edited(self._node_count, self._titles, self._gone),
                **{name: rows[: self._node_count] for name, rows in self._rows.items()},
                posted=self._posted,
                latest=self._latest,
                versions=self._versions,
            )
        return self._graph

    def publish(self) -> Graph:
        """A snapshot that no later change will alter."""
        if self._renamed:
            self._code_names(sorted(self._renamed))
        self._published = self.graph
        self._published_versions = self._versions
        self._private_rows.clear()
        return self._published

    def node(self, kind: Kind, own_id: str) -> int:
        """It is added if it is not there."""
        name = f"{kind.name.lower()}:{own_id}"
        directory = self._published.nodes.directory
        node = directory.find(name)
        if node is None:
            self._make_room(nodes=1, versions=1)
            node = directory.add(name)
            self._node_count += 1
            self._renamed.add(node)
            self._rows["kinds"][node] = kind
            self._rows["flags"][node] = IS_ITEM if kind == Kind.ITEM else 0
            self._posted.nodes[self._versions] = 0
            self._posted.nodes[self._versions]["stand_in"] = node
            self._append_versions(np.array([node]))
        elif node in self._gone:
            self._gone -= {node}
            self.set_flag(np.array([node]), ABSENT, False)
        return node

    def remove_node(self, node: int) -> None:
        """Edges into it stay where they are, and no read gives them."""
        self.records(np.array([node]))["list_count"][self._latest[node]] = 0
        self.set_flag(np.array([node]), ABSENT, True)
        self._gone |= {node}
        self._graph = None

    def set_flag(self, nodes: Array, flag: np.uint8, is_set: bool | Array) -> None:
        flags = self._rows["flags"][nodes]
        self._set_rows("flags", nodes, np.where(is_set, flags | flag, flags & ~flag))

    def set_place(self, item: int, place: Array) -> None:
        self._set_rows("places", np.array([item]), place[None])

    def set_title(self, node: int, title: str) -> None:
        if self._titles is self._published.nodes.titles.edited:
            self._titles = dict(self._titles)
        assert isinstance(self._titles, dict)
        self._titles[node] = title
        self._renamed.add(node)
        self._graph = None

    def set_stats(self, nodes: Array, stats: Array) -> None:
        """Of distinct nodes."""
        self.records(nodes)["stats"][self._latest[nodes]] = stats

    def set_stand_in(self, item: int, stand_in: int) -> None:
        self.records(np.array([item]))["stand_in"][self._latest[item]] = stand_in

    def records(self, nodes: Array) -> Array:
        """The posted NODE records, in which each of these distinct nodes now has a version that may be written to."""
        self._make_room(versions=len(nodes))
        shared = nodes[self._latest[nodes] < self._published_versions]
        if len(shared):
            self._posted.nodes[self._versions : self._versions + len(shared)] = self.graph.records(
                shared
            )
            self._append_versions(shared)
        return self._posted.nodes

    def change(self, put: Edges = NO_EDGES, drop: Edges = NO_EDGES) -> None:
        """Each edge of `put` takes the place of any with its source, relation and target, and those of `drop` go."""
        touched = Edges.join([put, drop])
        if not len(touched.target):
            return
        graph = self.graph
        keys, list_of_edge = np.unique(
            list_keys(touched.source, touched.relation), return_inverse=True
        )
        sources = (keys >> 16).astype(np.int32)
        list_of_old, old = graph.read(sources, keys & 0xFFFF, np.full(len(keys), UNCAPPED))
        changed = np.sort(list_of_edge << 32 | touched.target)
        old_keys = list_of_old << 32 | old.target
        is_kept = changed.take(changed.searchsorted(old_keys), mode="clip") != old_keys
        edges = Edges.join([put, old.take(is_kept)])
        edges = edges.take(np.lexsort((-edges.strength, list_keys(edges.source, edges.relation))))

        nodes = np.unique(sources)
        self._make_room(
            versions=len(nodes),
            lists=int(graph.records(nodes)["list_count"].sum()) + len(keys),
            edges=len(edges.target),
        )
        owners, lists = self.graph.lists(nodes)
        old_keys = list_keys(nodes[owners], lists["relation"])
        is_kept = keys.take(keys.searchsorted(old_keys), mode="clip") != old_keys
        new_owners, new_lists = self._append_edges(edges)
        owners = np.concatenate([nodes[owners[is_kept]], new_owners])
        lists = np.concatenate([lists[is_kept], new_lists], dtype=LIST)
        self.records(nodes)
        self._append_lists(nodes, owners, lists)

    def _code_names(self, numbers: list[int]) -> None:
        nodes = self.graph.nodes
        self._set_rows("name_codes", np.array(numbers), name_codes(nodes.texts_of(numbers)))
        self._renamed.clear()

    def _append_edges(self, edges: Edges) -> tuple[Array, Array]:
        """Takes them in the order of lists, and gives those lists' nodes and records."""
        start = self._edges
        self._edges += len(edges.target)
        for column, values in zip(self._posted[2:], edges[2:], strict=True):
            column[start : self._edges] = values
        owners, lists = lists_in(edges, self._rows["kinds"], start)
        lists["part"] = POSTED
        return owners, lists

    def _append_lists(self, nodes: Array, owners: Array, lists: Array) -> None:
        """All the lists of these nodes, which are in rising order and have versions that may be written to."""
        order = np.argsort(list_keys(owners, lists["relation"]))
        self._posted.lists[self._lists : self._lists + len(lists)] = lists[order]
        firsts = owners[order].searchsorted(nodes)
        versions = self._latest[nodes]
        self._posted.nodes["first_list"][versions] = self._lists + firsts
        self._posted.nodes["list_count"][versions] = (
            owners[order].searchsorted(nodes, "right") - firsts
        )
        self._posted.nodes["part"][versions] = POSTED
        self._lists += len(lists)

    def _append_versions(self, nodes: Array) -> None:
        """Their records are in place already. Linking back comes first, since readers follow `latest` at any time."""
        versions = np.arange(self._versions, self._versions + len(nodes))
        self._posted.nodes["previous"][versions] = self._latest[nodes]
        self._latest[nodes] = versions
        self._versions += len(nodes)
        self._graph = None

    def _set_rows(self, name: str, nodes: Array, values: Array) -> None:
        if np.array_equal(self._rows[name][nodes], values, equal_nan=True):
            return
        if name not in self._private_rows and nodes.min() < len(self._published.nodes):
            self._rows[name] = self._rows[name].copy()
            self._private_rows.add(name)
            self._graph = None
        self._rows[name][nodes] = values

    def _make_room(self, nodes: int = 0, versions: int = 0, lists: int = 0, edges: int = 0) -> None:
        if self._node_count + nodes > len(self._rows["kinds"]):
            self._grow_rows(self._node_count // 8 + LEAST_ROOM)
        if (
            len(self._latest) < len(self._rows["kinds"])
            or self._versions + versions > len(self._posted.nodes)
            or self._lists + lists > len(self._posted.lists)
            or self._edges + edges > len(self._posted.target)
        ):
            self._compact(versions, lists, edges)

    def _grow_rows(self, spare: int) -> None:
        for name, rows in self._rows.items():
            blank = np.full((spare, *rows.shape[1:]), BLANK_ROWS[name], rows.dtype)
            self._rows[name] = np.concatenate([rows, blank])
        self._private_rows = set(self._rows)
        self._graph = None

    def _compact(self, versions: int, lists: int, edges: int) -> None:
        """Move to new arrays without what was written over, with this much room and as much again as is in use."""
        old = self._posted
        nodes = np.flatnonzero(self._latest != NONE)
        records = old.nodes[self._latest[nodes]]
        records["previous"] = NONE
        has_own_lists = records["part"] == POSTED
        kept_lists, records["first_list"][has_own_lists] = _spans(
            records["first_list"][has_own_lists], records["list_count"][has_own_lists]
        )
        directory = old.lists[kept_lists]
        has_own_edges = directory["part"] == POSTED
        kept_edges, directory["start"][has_own_edges] = _spans(
            directory["start"][has_own_edges], directory["length"][has_own_edges]
        )

        def with_room(kept: Array, needed: int, least: int = LEAST_ROOM) -> Array:
            roomy = np.zeros(2 * (len(kept) + needed) + least, kept.dtype)
            roomy[: len(kept)] = kept
            return roomy

        columns = (with_room(column[kept_edges], edges, 256 * LEAST_ROOM) for column in old[2:])
        self._posted = Adjacency(
            with_room(records, versions), with_room(directory, lists, 8 * LEAST_ROOM), *columns
        )
        self._latest = np.full(len(self._rows["kinds"]), NONE, np.int32)
        self._latest[nodes] = np.arange(len(nodes))
        self._versions = len(records)
        self._lists = len(directory)
        self._edges = len(kept_edges)
        self._published_versions = 0
        self._graph = None


def _spans(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """All the places in these spans, and where each span then starts among them."""
    lengths = lengths.astype(np.int64)
    new_starts = lengths.cumsum() - lengths
    return np.repeat(starts - new_starts, lengths) + np.arange(lengths.sum()), new_starts
