"""The graph that everything else reads: one snapshot, which never changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from connectionmind.errors import Suggestion, UnknownIdError
from connectionmind.graphs import snapshot
from connectionmind.graphs.adjacency import NO_EDGES, Adjacency, Edges, lists_in, node_records
from connectionmind.graphs.name_codes import name_codes
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.schema import (
    ABSENT,
    IS_ITEM,
    LIST,
    NODE,
    REQUEST_RELATIONS,
    UNAVAILABLE,
    UNCAPPED,
    VISITING,
    Kind,
    Relation,
    Stat,
)
from connectionmind.graphs.snapshot import Snapshot
from connectionmind.graphs.weights import Clock, like_strengths
from connectionmind.support.arrays import as_nodes
from connectionmind.support.compiled import Array
from connectionmind.support.structs import struct

Part = str | tuple[str, str, str]
"""A node's name, a relation's name, or one edge as (source, relation, target)."""
SHARED_ITEMS_SEARCHED = 128
NOTHING_POSTED = Adjacency(np.empty(0, NODE), np.empty(0, LIST), *NO_EDGES[2:])


@dataclass(frozen=True, eq=False)
class Graph:
    """Typed nodes with timed, weighted edges. Every recorded edge is also stored from its other end.

    A post, a visitor or a what-if gives another Graph, which shares this one's arrays.
    """

    nodes: Nodes
    types: list[str]
    """The name of each Kind, the user's own included."""
    relations: list[str]
    """The name of each Relation, the user's own included."""
    kinds: Array
    """[nodes]"""
    flags: Array
    """[nodes] IS_ITEM, ABSENT, UNAVAILABLE and PRIVATE."""
    places: Array
    """[nodes, 3] kilometres from the centre of the Earth; NaN without coordinates."""
    name_codes: Array
    """[nodes] 0 for one without a name; namesakes share a number."""
    stored: Adjacency
    is_ordered: bool
    """Whether the log says in which order each user chose their items."""
    clock: Clock | None
    """None unless the log has dates."""
    popular: Array
    """The stored items that somebody likes, most popular of late first."""
    first_item: int
    """The stored items are numbered in one run from here."""
    visiting: Adjacency
    posted: Adjacency = NOTHING_POSTED
    latest: Array = field(default_factory=lambda: np.empty(0, np.int32))
    versions: int = 0
    relations_off: tuple[int, ...] = ()
    links_off: tuple[tuple[int, int, int], ...] = ()

    @classmethod
    def of(
        cls,
        nodes: Nodes,
        types: list[str],
        relations: list[str],
        kinds: Array,
        places: Array,
        stored: Adjacency,
        is_ordered: bool,
        clock: Clock | None,
    ) -> Graph:
        """As it was built or stored. No venue is marked as private yet."""
        is_item = kinds == Kind.ITEM
        flags = (IS_ITEM * is_item).astype(np.uint8)
        flags[nodes.visitor] = ABSENT
        stats = stored.nodes["stats"]
        liked = np.flatnonzero(is_item & (stats[:, Stat.DEGREE] > 0)).astype(np.int32)
        trends = stats[liked][:, [Stat.RECENT, Stat.LATEST]]
        popular = liked[
            np.argsort(-(trends / trends.max(axis=0, initial=1e-9)).sum(axis=1), kind="stable")
        ]
        first_item = int(np.count_nonzero(kinds[: nodes.visitor] == Kind.USER))
        visiting = _visiting(nodes.visitor, NO_EDGES, kinds)
        codes = np.append(name_codes(nodes.table), np.int32(0))
        return cls(
            nodes,
            types,
            relations,
            kinds,
            flags,
            places,
            codes,
            stored,
            is_ordered,
            clock,
            popular,
            first_item,
            visiting,
        )

    @cached_property
    def compiled(self) -> Snapshot:
        relations_off = np.zeros(len(self.relations), bool)
        relations_off[list(self.relations_off)] = True
        fields = Snapshot(
            struct(self.stored),
            struct(self.posted),
            struct(self.visiting),
            self.latest,
            self.versions,
            self.nodes.visitor,
            self.first_item + len(self.kinds) - self.nodes.visitor,
            self.kinds,
            self.flags,
            self.places,
            self.name_codes,
            self.popular,
            relations_off,
            np.array(self.links_off, np.int32).reshape(-1, 3),
            self.is_ordered,
            float(self.clock.span) if self.clock else 0.0,
        )
        return struct(fields)

    def with_visitor(self, items: Sequence[int]) -> Graph:
        """The node `nodes.visitor` likes these items, given oldest first. Nobody else's walk can reach them."""
        counts = Counter(reversed(items))
        liked = np.array(list(counts), np.int32)
        weights = np.array(list(counts.values()))
        strengths = like_strengths(np.zeros(len(liked), int), weights, np.arange(len(liked)))
        # Left in the order given, which is all that is known of their times.
        likes = Edges.of(self.nodes.visitor, Relation.INTERACTED, liked, weights, strengths)
        return replace(self, visiting=_visiting(self.nodes.visitor, likes, self.kinds))

    def without(self, parts: Collection[Part]) -> Graph:
        """With some parts switched off, for asking "what if?". Edges vanish in both directions; statistics stay."""
        flags = self.flags.copy()
        relations = list(self.relations_off)
        links = list(self.links_off)
        for part in parts:
            if not isinstance(part, str):
                ends = self.nodes.number(part[0]), self.nodes.number(part[2])
                links += [
                    (a, code, b)
                    for code in self.relation_codes(part[1])
                    for a, b in (ends, ends[::-1])
                ]
            elif part in self.relations or ":" not in part:
                relations += self.relation_codes(part)
            else:
                flags[self.nodes.number(part)] |= ABSENT
        return replace(self, flags=flags, relations_off=tuple(relations), links_off=tuple(links))

    def lists(self, nodes: Array) -> tuple[Array, Array]:
        """The LIST records of these nodes, after the place of each one's node among them."""
        return snapshot.all_lists(self.compiled, self.checked(nodes))

    def read(self, nodes: Array, relations: Array, widths: Array) -> tuple[Array, Edges]:
        """The head of each (node, relation) list, and for each edge the list that it is of."""
        nodes = self.checked(nodes)
        relations = np.array(relations, np.int16)
        owners, *columns = snapshot.read_all(
            self.compiled, nodes, relations, np.array(widths, np.int64)
        )
        return owners, Edges(nodes.take(owners), relations.take(owners), *columns)

    def follow(self, nodes: Array, relation: int, width: int = UNCAPPED) -> tuple[Array, Edges]:
        """`read`, for one relation."""
        return self.read(nodes, np.full(len(nodes), int(relation)), np.full(len(nodes), width))

    def neighbours(self, nodes: Array, relation: int, width: int = UNCAPPED) -> tuple[Array, Array]:
        """`follow`, for the targets alone."""
        owners, edges = self.follow(nodes, relation, width)
        return owners, edges.target

    def stored_edges(self, nodes: Array, caps: Array) -> Edges:
        """The strongest edges out of `nodes`, at most caps[kind, relation] for each node and relation."""
        owners, lists = self.lists(nodes)
        sources = nodes.take(owners)
        kinds = np.minimum(self.kinds.take(sources), Kind.OTHER.value)
        widths = caps[kinds, np.minimum(lists["relation"], Relation.OTHER.value)]
        return self.read(sources, lists["relation"], widths)[1]

    def expand(self, nodes: Array, caps: Array) -> Edges:
        """`stored_edges`, and the similar users that `caps` allows."""
        edges = self.stored_edges(nodes, caps)
        if cap := caps[Kind.USER, Relation.SIMILAR_USER]:
            users = nodes[self.kinds.take(nodes) == Kind.USER]
            return Edges.join([edges, *(self.similar_users(user, cap) for user in users)])
        return edges

    def likes(self, user: int, most: int = UNCAPPED) -> Edges:
        return self.follow(np.array([user]), Relation.INTERACTED, most)[1]

    def seen_items(self, user: int, with_liked: bool = True) -> Array:
        """Every item that the user has a record with."""
        return snapshot.seen_by(self.compiled, self.checked([user])[0], with_liked)

    def similar_users(self, user: int, cap: int) -> Edges:
        """Derived on demand: stored, these would outnumber all other edges, and go stale with each new row."""
        likes = self.likes(user, SHARED_ITEMS_SEARCHED)
        found = snapshot.similar_users(
            self.compiled, self.checked_user(user), likes.target, likes.strength, int(cap)
        )
        return Edges.of(user, Relation.SIMILAR_USER, *found)

    def semantic_edges(self) -> Edges:
        """They rest on no interaction, so a graph of part of the same log can take them as they are."""
        return self.follow(self.of_kind(Kind.ITEM), Relation.SEMANTIC)[1]

    def records(self, nodes: Array | Sequence[int]) -> Array:
        """Their NODE records."""
        return snapshot.records_of(self.compiled, self.checked(nodes))

    def stats(self, nodes: Array | Sequence[int]) -> Array:
        """[nodes, Stat]"""
        return self.records(nodes)["stats"]

    def degrees(self, nodes: Array | Sequence[int]) -> Array:
        return self.stats(nodes)[:, Stat.DEGREE.value]

    def degree(self, node: int) -> int:
        return int(self.degrees([node])[0])

    def has(self, nodes: Array) -> Array:
        """Which of the nodes are still there."""
        return self.flags[nodes] & ABSENT == 0

    def offers(self, items: Array) -> Array:
        """Which of the items are there, and are not switched off."""
        return self.flags[items] & (ABSENT | UNAVAILABLE) == 0

    def kilometres(self, origin: int, nodes: Array) -> Array:
        """NaN where either has no coordinates."""
        return np.linalg.norm(self.places[nodes] - self.places[origin], axis=1)

    def of_kind(self, kind: Kind) -> Array:
        """Those that are gone included."""
        nodes = np.flatnonzero(self.kinds == kind).astype(np.int32)
        return nodes[nodes != self.nodes.visitor]

    @cached_property
    def hop_names(self) -> dict[int, str]:
        """Of the graph's relations, and of those that a request supplies."""
        return dict(enumerate(self.relations)) | REQUEST_RELATIONS

    def relation_codes(self, name: str) -> list[int]:
        """As recorded, and then reversed if the relation is directed."""
        if name not in self.relations:
            close = [Suggestion(each) for each in get_close_matches(name, self.relations_in_use, 1)]
            raise UnknownIdError(
                f"unknown relation {name!r}: the graph has {', '.join(self.relations_in_use)}",
                lambda: close,
            )
        return [code for code, each in enumerate(self.relations) if each == name]

    @cached_property
    def relations_in_use(self) -> list[str]:
        used = np.zeros(len(self.relations), bool)
        used[self.stored.lists["relation"]] = True
        used[Relation.SIMILAR_USER] = True
        used[Relation.SEEN] = False
        return list(
            dict.fromkeys(
                name for name, is_used in zip(self.relations, used, strict=True) if is_used
            )
        )

    def checked_user(self, user: int) -> np.int32:
        """Compiled code makes room for no more similar users than the graph has users."""
        if not 0 <= user < len(self.kinds) or self.kinds.item(user) != Kind.USER:
            raise IndexError(f"the graph has no user with the number {user}")
        return np.int32(user)

    def checked(self, nodes: Array | Sequence[int]) -> Array:
        """Compiled code checks no index."""
        nodes = as_nodes(nodes)
        if len(nodes) and nodes.view(np.uint32).max() >= len(self.kinds):
            raise IndexError(f"the graph's nodes are numbered from 0 to {len(self.kinds) - 1}")
        return nodes


def _visiting(visitor: int, likes: Edges, kinds: Array) -> Adjacency:
    """The part that holds the visitor. Its last list is empty, and stands for any list that a node lacks."""
    lists = np.concatenate([lists_in(likes, kinds, 0)[1], np.zeros(1, LIST)], dtype=LIST)
    lists["part"] = VISITING
    nodes = node_records(np.zeros((1, len(Stat))), np.array([len(lists) - 1]))
    nodes["part"] = VISITING
    nodes["stand_in"] = visitor
    return Adjacency(nodes, lists, *likes[2:])
