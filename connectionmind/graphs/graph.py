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

WhatIfPart = str | tuple[str, str, str]
"""A node's name, a relation's name, or one edge as (source, relation, target)."""
SHARED_ITEMS_SEARCHED = 128
"""`Graph.similar_users` compares users by so many of the user's strongest likes."""
NOTHING_POSTED = Adjacency(np.empty(0, NODE), np.empty(0, LIST), *NO_EDGES[2:])


@dataclass(frozen=True, eq=False)
class Graph:
    """Typed nodes with timed, weighted edges, as they stood at one moment.

    `build_graph` and `Recommender.graph` give one. Nodes are numbered from 0, and `nodes` turns
    names into numbers and back. A node's edges of one relation are a *list*, strongest first. Every
    recorded edge, except for `seen`, is also stored from its other end.

    A graph never changes. A post, a visitor or a what-if gives another, which shares its arrays.
    A method that reads edges or statistics raises `IndexError` for a number that no node has.
    """

    nodes: Nodes
    """The nodes' names and titles."""
    types: list[str]
    """The name of each node type, your own included."""
    relations: list[str]
    """The name of each relation. A directed one stands twice: as recorded, and then reversed."""
    kinds: Array
    """Each node's type, as an index into `types`."""
    flags: Array
    """Each node's bits `IS_ITEM`, `ABSENT`, `UNAVAILABLE` and `PRIVATE`."""
    places: Array
    """Each node's x, y and z in kilometres from the Earth's centre, or NaN without coordinates."""
    name_codes: Array
    """For each node a number that its namesakes share, or 0 if it has no name fit to show."""
    stored: Adjacency
    """The edges that the graph was built with."""
    is_ordered: bool
    """Whether the log says in which order each user chose their items."""
    clock: Clock | None
    """The log's end and span, from which ages are measured. It is `None` unless there are dates."""
    popular: Array
    """The stored items that somebody likes, most popular of late first."""
    first_item: int
    """The stored items are numbered in one run from here."""
    visiting: Adjacency
    """The edges of the anonymous visitor, if there is one."""
    posted: Adjacency = NOTHING_POSTED
    """New versions of the nodes and lists that posts have changed."""
    latest: Array = field(default_factory=lambda: np.empty(0, np.int32))
    """Each node's newest version in `posted`, or -1. It is empty until something is posted."""
    versions: int = 0
    """How many of the versions in `posted` this snapshot sees."""
    relations_off: tuple[int, ...] = ()
    """The relations that a what-if has switched off."""
    links_off: tuple[tuple[int, int, int], ...] = ()
    """The source, relation and target of each edge that a what-if has switched off."""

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
        """Assembles a graph from built or stored arrays. No venue is marked as private yet."""
        is_item = kinds == Kind.ITEM
        flags = np.where(is_item, IS_ITEM, np.uint8(0))
        flags[nodes.visitor] = ABSENT
        user_count = int(np.count_nonzero(kinds[: nodes.visitor] == Kind.USER))
        visitors_name_code = np.int32(0)
        return cls(
            nodes=nodes,
            types=types,
            relations=relations,
            kinds=kinds,
            flags=flags,
            places=places,
            name_codes=np.append(name_codes(nodes.table), visitors_name_code),
            stored=stored,
            is_ordered=is_ordered,
            clock=clock,
            popular=_popular_items(is_item, stored.nodes["stats"]),
            first_item=user_count,
            visiting=_visiting(nodes.visitor, NO_EDGES, kinds),
        )

    @cached_property
    def compiled(self) -> Snapshot:
        """The graph in the form that only compiled code can read."""
        relations_off = np.zeros(len(self.relations), bool)
        relations_off[list(self.relations_off)] = True
        # The visitor is a user, and so may any posted node be.
        later_nodes = len(self.kinds) - self.nodes.visitor
        fields = Snapshot(
            stored=struct(self.stored),
            posted=struct(self.posted),
            visiting=struct(self.visiting),
            latest=self.latest,
            versions=self.versions,
            visitor=self.nodes.visitor,
            most_users=self.first_item + later_nodes,
            kinds=self.kinds,
            flags=self.flags,
            places=self.places,
            name_codes=self.name_codes,
            popular=self.popular,
            relations_off=relations_off,
            links_off=np.array(self.links_off, np.int32).reshape(-1, 3),
            is_ordered=self.is_ordered,
            span=float(self.clock.span) if self.clock else 0.0,
        )
        return struct(fields)

    def with_visitor(self, items: Sequence[int]) -> Graph:
        """Gives an anonymous visitor a history. Nobody else's walk can reach the visitor.

        Args:
            items: The graph numbers of the items that they like, oldest first.

        Returns:
            A graph in which the node `nodes.visitor` likes those items.
        """
        counts = Counter(reversed(items))
        liked = np.array(list(counts), np.int32)
        weights = np.array(list(counts.values()))
        one_user = np.zeros(len(liked), int)
        steps_back = np.arange(len(liked))
        strengths = like_strengths(one_user, weights, steps_back)
        # The list stays newest first, since that order is all that is known of the times.
        likes = Edges.of(self.nodes.visitor, Relation.INTERACTED, liked, weights, strengths)
        return replace(self, visiting=_visiting(self.nodes.visitor, likes, self.kinds))

    def without(self, parts: Collection[WhatIfPart]) -> Graph:
        """Switches some parts off, for asking "what if?".

        Args:
            parts: Each is a node such as `"item:52"`, a relation such as `"friend"`, or one edge
                such as `("user:8", "friend", "user:9")`.

        Returns:
            A graph without those parts. Edges vanish in both directions, but the nodes' statistics
                stay as they were.

        Raises:
            UnknownIdError: If the graph has no such node or relation.
        """
        flags = self.flags.copy()
        relations = list(self.relations_off)
        links = list(self.links_off)
        for part in parts:
            if not isinstance(part, str):
                source = self.nodes.number(part[0])
                target = self.nodes.number(part[2])
                for code in self.relation_codes(part[1]):
                    links.append((source, code, target))
                    links.append((target, code, source))
            elif part in self.relations or ":" not in part:
                relations += self.relation_codes(part)
            else:
                flags[self.nodes.number(part)] |= ABSENT
        return replace(self, flags=flags, relations_off=tuple(relations), links_off=tuple(links))

    def lists(self, nodes: Array) -> tuple[Array, Array]:
        """Finds which lists some nodes have, without reading them.

        Args:
            nodes: The nodes' numbers.

        Returns:
            For each list the index of its node in `nodes`; and the lists' `LIST` records.
        """
        return snapshot.all_lists(self.compiled, self.checked(nodes))

    def read(self, nodes: Array, relations: Array, widths: Array) -> tuple[Array, Edges]:
        """Reads the heads of some lists. An edge to a node that is gone is left out.

        Args:
            nodes: Each list's node.
            relations: Each list's relation, as an index into `graph.relations`.
            widths: The most edges to read of each list.

        Returns:
            For each edge the index of its list in the arguments; and the edges.
        """
        nodes = self.checked(nodes)
        relations = np.array(relations, np.int16)
        widths = np.array(widths, np.int64)
        owners, *columns = snapshot.read_all(self.compiled, nodes, relations, widths)
        return owners, Edges(nodes.take(owners), relations.take(owners), *columns)

    def follow(self, nodes: Array, relation: int, width: int = UNCAPPED) -> tuple[Array, Edges]:
        """Reads some nodes' edges of one relation.

        Args:
            nodes: The nodes' numbers.
            relation: An index into `graph.relations`.
            width: The most edges to read for each node. By default all are read.

        Returns:
            For each edge the index of its source in `nodes`; and the edges.
        """
        return self.read(nodes, np.full(len(nodes), int(relation)), np.full(len(nodes), width))

    def neighbours(self, nodes: Array, relation: int, width: int = UNCAPPED) -> tuple[Array, Array]:
        """Does what `follow` does, but gives the edges' targets in place of the edges."""
        owners, edges = self.follow(nodes, relation, width)
        return owners, edges.target

    def capped_edges(self, nodes: Array, caps: Array) -> Edges:
        """Reads some nodes' strongest edges of every relation but `similar_user`.

        Args:
            nodes: The nodes' numbers.
            caps: The most edges to read of a list, by node type and relation, as `fan_out` in
                `graphs.schema` gives them.

        Returns:
            The edges, posted ones included.
        """
        owners, lists = self.lists(nodes)
        sources = nodes.take(owners)
        # The user's own types and relations all share the caps of OTHER.
        rows = np.minimum(self.kinds.take(sources), Kind.OTHER.value)
        columns = np.minimum(lists["relation"], Relation.OTHER.value)
        _, edges = self.read(sources, lists["relation"], caps[rows, columns])
        return edges

    def expand(self, nodes: Array, caps: Array) -> Edges:
        """Does what `capped_edges` does, and adds the `similar_user` edges that `caps` allows."""
        edges = self.capped_edges(nodes, caps)
        most_similar = caps[Kind.USER, Relation.SIMILAR_USER]
        if not most_similar:
            return edges
        users = nodes[self.kinds.take(nodes) == Kind.USER]
        similar = [self.similar_users(user, most_similar) for user in users]
        return Edges.join([edges, *similar])

    def likes(self, user: int, most: int = UNCAPPED) -> Edges:
        """Reads the edges to the items that a user likes.

        Args:
            user: The user's number.
            most: The most edges to read. By default all are read.

        Returns:
            The edges, strongest first.
        """
        return self.follow(np.array([user]), Relation.INTERACTED, most)[1]

    def seen_items(self, user: int, with_liked: bool = True) -> Array:
        """Finds the items that a user has interacted with. No what-if changes them.

        Args:
            user: The user's number.
            with_liked: Whether to include the items that they like.

        Returns:
            The items' numbers.
        """
        return snapshot.seen_by(self.compiled, self.checked([user])[0], with_liked)

    def similar_users(self, user: int, cap: int) -> Edges:
        """Finds the users who share most with a user's 128 strongest likes.

        Args:
            user: The user's number.
            cap: The most users to find.

        Returns:
            Edges to them, closest first. A weight is the number of shared items that were found.

        Raises:
            IndexError: If no user has that number.
        """
        # Stored, these edges would outnumber all others, and go stale with each new interaction.
        likes = self.likes(user, SHARED_ITEMS_SEARCHED)
        others, shared, cosines = snapshot.similar_users(
            self.compiled, self.checked_user(user), likes.target, likes.strength, int(cap)
        )
        return Edges.of(user, Relation.SIMILAR_USER, others, shared, cosines)

    def semantic_edges(self) -> Edges:
        """Reads all `semantic` edges.

        They rest on no interaction, so a graph of a part of the same log can take them as they are.
        """
        return self.follow(self.of_kind(Kind.ITEM), Relation.SEMANTIC)[1]

    def records(self, nodes: Array | Sequence[int]) -> Array:
        """Gives a copy of each node's `NODE` record."""
        return snapshot.records_of(self.compiled, self.checked(nodes))

    def stats(self, nodes: Array | Sequence[int]) -> Array:
        """Gives a row of statistics for each node, with the columns that `Stat` names."""
        return self.records(nodes)["stats"]

    def degrees(self, nodes: Array | Sequence[int]) -> Array:
        """Counts each user's liked items, each item's users, and any other node's edges."""
        return self.stats(nodes)[:, Stat.DEGREE.value]

    def degree(self, node: int) -> int:
        """Does what `degrees` does, for one node."""
        return int(self.degrees([node])[0])

    def has(self, nodes: Array) -> Array:
        """Gives a mask of those of the nodes that are still there."""
        return self.flags[nodes] & ABSENT == 0

    def offers(self, items: Array) -> Array:
        """Gives a mask of those of the items that are still there, and are not switched off."""
        return self.flags[items] & (ABSENT | UNAVAILABLE) == 0

    def are_located(self, nodes: Array) -> Array:
        """Says which of the nodes have coordinates."""
        return ~np.isnan(self.places[nodes, 0])

    def kilometres(self, origin: int, nodes: Array) -> Array:
        """Measures how far each node lies from `origin`: NaN where either has no coordinates."""
        return np.linalg.norm(self.places[nodes] - self.places[origin], axis=1)

    def of_kind(self, kind: Kind) -> Array:
        """Gives the numbers of a type's nodes, even those that are gone, but not the visitor's."""
        nodes = np.flatnonzero(self.kinds == kind).astype(np.int32)
        return nodes[nodes != self.nodes.visitor]

    @cached_property
    def hop_names(self) -> dict[int, str]:
        """The name of each code that a hop may have: the graph's relations, and a request's."""
        return dict(enumerate(self.relations)) | REQUEST_RELATIONS

    def relation_codes(self, name: str) -> list[int]:
        """Looks a relation up by its name.

        Args:
            name: A name such as `"friend"`.

        Returns:
            Its index in `relations`, followed by that of its reverse if it is directed.

        Raises:
            UnknownIdError: If there is no such relation.
        """
        if name not in self.relations:
            close = [Suggestion(each) for each in get_close_matches(name, self.relations_in_use, 1)]
            raise UnknownIdError(
                f"unknown relation {name!r}: the graph has {', '.join(self.relations_in_use)}",
                lambda: close,
            )
        return [code for code, each in enumerate(self.relations) if each == name]

    @cached_property
    def relations_in_use(self) -> list[str]:
        """The names of the relations that have stored edges, with `similar_user` but not `seen`."""
        used = np.zeros(len(self.relations), bool)
        used[self.stored.lists["relation"]] = True
        used[Relation.SIMILAR_USER] = True
        used[Relation.SEEN] = False
        names = [name for name, is_used in zip(self.relations, used, strict=True) if is_used]
        return list(dict.fromkeys(names))

    def checked_user(self, user: int) -> np.int32:
        """Gives a user's number as compiled code takes it, or raises `IndexError`."""
        # From any other node, the search for similar users could overrun its arrays.
        if not 0 <= user < len(self.kinds) or self.kinds.item(user) != Kind.USER:
            raise IndexError(f"the graph has no user with the number {user}")
        return np.int32(user)

    def checked(self, nodes: Array | Sequence[int]) -> Array:
        """Gives nodes' numbers as compiled code takes them, or raises `IndexError`."""
        nodes = as_nodes(nodes)
        # Compiled code checks no index. Seen as unsigned, a negative number is too large as well.
        if len(nodes) and nodes.view(np.uint32).max() >= len(self.kinds):
            raise IndexError(f"the graph's nodes are numbered from 0 to {len(self.kinds) - 1}")
        return nodes


def _popular_items(is_item: Array, stats: Array) -> Array:
    """The items that somebody likes, by the sum of their two counts of recent users.

    Each count is taken as a share of the highest.
    """
    liked = np.flatnonzero(is_item & (stats[:, Stat.DEGREE] > 0)).astype(np.int32)
    counts = stats[liked][:, [Stat.RECENT, Stat.LATEST]]  # [liked, 2]
    popularity = (counts / counts.max(axis=0, initial=1e-9)).sum(axis=1)
    return liked[np.argsort(-popularity, kind="stable")]


def _visiting(visitor: int, likes: Edges, kinds: Array) -> Adjacency:
    """The part that holds the visitor.

    Its last list is empty, and stands for any list that any node lacks.
    """
    _, own_lists = lists_in(likes, kinds, 0)
    lists = np.concatenate([own_lists, np.zeros(1, LIST)], dtype=LIST)
    lists["part"] = VISITING
    nodes = node_records(np.zeros((1, len(Stat))), np.array([len(own_lists)]))
    nodes["part"] = VISITING
    nodes["stand_in"] = visitor
    return Adjacency(nodes, lists, *likes[2:])
