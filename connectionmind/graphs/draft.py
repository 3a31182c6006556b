"""The next snapshot, while it is being written.

Whatever an earlier snapshot can see is never written over. Nodes, lists and edges are appended.
The few arrays that have a row for each node are copied before a published row changes.
One thread writes at a time.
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
"""Arrays that grow get room for at least so many more nodes."""
BLANK_ROWS = {"kinds": Kind.OTHER.value, "flags": ABSENT, "places": np.nan, "name_codes": 0}
"""The Graph's arrays that have a row for each node, and what each holds in a spare row."""


class Draft:
    def __init__(self, stored: Graph) -> None:
        # A directory of its own, because the stored graph may be the start of several drafts.
        self._published = replace(stored, nodes=Nodes(stored.nodes.table))
        self._graph: Graph | None = self._published
        """What the property `graph` last gave, or None once a change has made that stale."""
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
        # How many of the NODE records, LIST records and edges of `_posted` are in use.
        self._version_count = 0
        self._list_count = 0
        self._edge_count = 0
        self._published_version_count = 0
        """A snapshot can see the versions before this one, so they may not be written to."""

    @property
    def graph(self) -> Graph:
        """With everything that was written so far. It is good only until the next change."""
        if self._graph is None:
            nodes = self._published.nodes.edited(self._node_count, self._titles, self._gone)
            rows_in_use = {name: rows[: self._node_count] for name, rows in self._rows.items()}
            self._graph = replace(
                self._published,
                nodes=nodes,
                **rows_in_use,
                posted=self._posted,
                latest=self._latest,
                versions=self._version_count,
            )
        return self._graph

    def publish(self) -> Graph:
        """A snapshot that no later change will alter."""
        if self._renamed:
            self._code_names(sorted(self._renamed))
        self._published = self.graph
        self._published_version_count = self._version_count
        self._private_rows.clear()
        return self._published

    def node(self, kind: Kind, own_id: str) -> int:
        """The number of a node, which is added if it is not there."""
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
            self._posted.nodes[self._version_count] = 0
            self._posted.nodes[self._version_count]["stand_in"] = node
            self._append_versions(np.array([node]))
        elif node in self._gone:
            self._gone -= {node}
            self.set_flag(np.array([node]), ABSENT, False)
        return node

    def remove_node(self, node: int) -> None:
        """Edges into it stay where they are, and no read gives them."""
        records = self._writable_records(np.array([node]))
        records["list_count"][self._latest[node]] = 0
        self.set_flag(np.array([node]), ABSENT, True)
        self._gone |= {node}
        self._graph = None

    def set_flag(self, nodes: Array, flag: np.uint8, is_set: bool | Array) -> None:
        flags = self._rows["flags"][nodes]
        self._set_rows("flags", nodes, np.where(is_set, flags | flag, flags & ~flag))

    def set_place(self, item: int, place: Array) -> None:
        self._set_rows("places", np.array([item]), place[None])

    def set_title(self, node: int, title: str) -> None:
        # Copy the titles before the first change, since the last snapshot shares them.
        if self._titles is self._published.nodes.titles.edited:
            self._titles = dict(self._titles)
        assert isinstance(self._titles, dict)
        self._titles[node] = title
        self._renamed.add(node)
        self._graph = None

    def set_stats(self, nodes: Array, stats: Array) -> None:
        """The nodes must be distinct."""
        records = self._writable_records(nodes)
        records["stats"][self._latest[nodes]] = stats

    def set_stand_in(self, item: int, stand_in: int) -> None:
        records = self._writable_records(np.array([item]))
        records["stand_in"][self._latest[item]] = stand_in

    def change(self, put: Edges = NO_EDGES, drop: Edges = NO_EDGES) -> None:
        """Removes the edges of `drop`, and adds those of `put`.

        An edge that is put replaces any with the same source, relation and target. Every list that
        is touched is written anew, whole.
        """
        touched = Edges.join([put, drop])
        if not len(touched.target):
            return
        graph = self.graph
        key_of_edge = list_keys(touched.source, touched.relation)
        keys, list_of_edge = np.unique(key_of_edge, return_inverse=True)
        sources = (keys >> 16).astype(np.int32)
        relations = keys & 0xFFFF

        # The new edges of the touched lists. An edge is known by its list and its target.
        list_of_old, old = graph.read(sources, relations, np.full(len(keys), UNCAPPED))
        touched_ids = np.sort(list_of_edge << 32 | touched.target)
        old_ids = list_of_old << 32 | old.target
        edges = Edges.join([put, old.take(_is_missing_from(touched_ids, old_ids))])
        list_order = np.lexsort((-edges.strength, list_keys(edges.source, edges.relation)))
        edges = edges.take(list_order)

        nodes = np.unique(sources)
        most_lists = int(graph.records(nodes)["list_count"].sum()) + len(keys)
        self._make_room(versions=len(nodes), lists=most_lists, edges=len(edges.target))

        # A node's LIST records lie together, so those of its untouched lists are written again too.
        # Making room may have moved them, so they are read from the draft as it is now.
        old_owners, old_lists = self.graph.lists(nodes)
        old_owners = nodes[old_owners]
        is_kept = _is_missing_from(keys, list_keys(old_owners, old_lists["relation"]))
        new_owners, new_lists = self._append_edges(edges)
        owners = np.concatenate([old_owners[is_kept], new_owners])
        lists = np.concatenate([old_lists[is_kept], new_lists], dtype=LIST)
        self._writable_records(nodes)
        self._append_lists(nodes, owners, lists)

    def _writable_records(self, nodes: Array) -> Array:
        """Gives each of these distinct nodes a version that no snapshot sees.

        Returns all the posted NODE records, in which `_latest` then points at those versions.
        """
        self._make_room(versions=len(nodes))
        shared = nodes[self._latest[nodes] < self._published_version_count]
        if len(shared):
            start = self._version_count
            self._posted.nodes[start : start + len(shared)] = self.graph.records(shared)
            self._append_versions(shared)
        return self._posted.nodes

    def _code_names(self, numbers: list[int]) -> None:
        nodes = self.graph.nodes
        self._set_rows("name_codes", np.array(numbers), name_codes(nodes.texts_of(numbers)))
        self._renamed.clear()

    def _append_edges(self, edges: Edges) -> tuple[Array, Array]:
        """Takes them sorted into lists, and gives those lists' nodes and LIST records."""
        start = self._edge_count
        self._edge_count += len(edges.target)
        for column, values in zip(self._posted[2:], edges[2:], strict=True):
            column[start : self._edge_count] = values
        owners, lists = lists_in(edges, self._rows["kinds"], start)
        lists["part"] = POSTED
        return owners, lists

    def _append_lists(self, nodes: Array, owners: Array, lists: Array) -> None:
        """Takes all the lists of these nodes, which must be sorted and have writable versions."""
        start = self._list_count
        self._list_count += len(lists)
        order = np.argsort(list_keys(owners, lists["relation"]))
        self._posted.lists[start : self._list_count] = lists[order]

        sorted_owners = owners[order]
        firsts = sorted_owners.searchsorted(nodes)
        ends = sorted_owners.searchsorted(nodes, "right")
        versions = self._latest[nodes]
        self._posted.nodes["first_list"][versions] = start + firsts
        self._posted.nodes["list_count"][versions] = ends - firsts
        self._posted.nodes["part"][versions] = POSTED

    def _append_versions(self, nodes: Array) -> None:
        """Makes the records that were just written after the last version these nodes' latest."""
        versions = np.arange(self._version_count, self._version_count + len(nodes))
        # Link back first, since a reader may follow `latest` at any time.
        self._posted.nodes["previous"][versions] = self._latest[nodes]
        self._latest[nodes] = versions
        self._version_count += len(nodes)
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
            or self._version_count + versions > len(self._posted.nodes)
            or self._list_count + lists > len(self._posted.lists)
            or self._edge_count + edges > len(self._posted.target)
        ):
            self._compact(versions, lists, edges)

    def _grow_rows(self, spare: int) -> None:
        for name, rows in self._rows.items():
            blank = np.full((spare, *rows.shape[1:]), BLANK_ROWS[name], rows.dtype)
            self._rows[name] = np.concatenate([rows, blank])
        self._private_rows = set(self._rows)
        self._graph = None

    def _compact(self, versions: int, lists: int, edges: int) -> None:
        """Moves to new arrays, leaving behind all that was replaced.

        They have room for twice what is in use and what is asked for.
        """
        old = self._posted
        nodes = np.flatnonzero(self._latest != NONE)
        records = old.nodes[self._latest[nodes]]
        records["previous"] = NONE

        # A posted node may still point at stored lists, and a posted list at stored edges.
        has_posted_lists = records["part"] == POSTED
        kept_lists, first_lists = _spans(
            records["first_list"][has_posted_lists], records["list_count"][has_posted_lists]
        )
        records["first_list"][has_posted_lists] = first_lists
        list_records = old.lists[kept_lists]
        has_posted_edges = list_records["part"] == POSTED
        kept_edges, first_edges = _spans(
            list_records["start"][has_posted_edges], list_records["length"][has_posted_edges]
        )
        list_records["start"][has_posted_edges] = first_edges

        self._posted = Adjacency(
            _with_room(records, versions, LEAST_ROOM),
            _with_room(list_records, lists, 8 * LEAST_ROOM),
            *(_with_room(column[kept_edges], edges, 256 * LEAST_ROOM) for column in old[2:]),
        )
        self._latest = np.full(len(self._rows["kinds"]), NONE, np.int32)
        self._latest[nodes] = np.arange(len(nodes))
        self._version_count = len(records)
        self._list_count = len(list_records)
        self._edge_count = len(kept_edges)
        self._published_version_count = 0
        self._graph = None


def _is_missing_from(sorted_keys: Array, keys: Array) -> Array:
    """~np.isin(keys, sorted_keys), by binary search."""
    return sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") != keys


def _with_room(kept: Array, needed: int, spare: int) -> Array:
    roomy = np.zeros(2 * (len(kept) + needed) + spare, kept.dtype)
    roomy[: len(kept)] = kept
    return roomy


def _spans(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """All the places in these spans, and where each span then starts among them."""
    lengths = lengths.astype(np.int64)
    new_starts = lengths.cumsum() - lengths
    places = np.repeat(starts - new_starts, lengths) + np.arange(lengths.sum())
    return places, new_starts
