"""The graph that everything else reads."""

import threading
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from connectionmind.compiled import Array, relabel, strongest
from connectionmind.errors import UnknownIdError
from connectionmind.graphs.adjacency import Adjacency, Edges, Lists
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.schema import REQUEST_RELATIONS, UNCAPPED, Kind, Relation, Stat, fan_out
from connectionmind.graphs.weights import Clock

ALL_LIKES = fan_out({Kind.USER: {Relation.INTERACTED: UNCAPPED}})
SHARED_ITEMS_SEARCHED, SHARING_USERS_SEARCHED = 128, 300
POPULAR_RANKS = 100


@dataclass(eq=False)
class Graph:
    """Typed nodes with timed, weighted edges. Every recorded edge is also stored from its other end.

    `lists`, `read` and `has` are what an edited graph or a view overrides; the rest is built on them.
    """

    nodes: Nodes
    types: list[str]
    """The name of each Kind, the user's own included."""
    relations: list[str]
    """The name of each Relation, the user's own included."""
    kinds: Array
    """[nodes]"""
    stats: Array
    """[nodes, Stat]"""
    places: Array
    """[nodes, 3] kilometres from the centre of the Earth; NaN without coordinates."""
    adjacency: Adjacency
    is_ordered: bool
    """Whether the log says in which order each user chose their items."""
    clock: Clock | None
    """None unless the log has dates."""
    lock: threading.RLock = field(default_factory=threading.RLock)
    """Hold it to keep the graph from being edited."""

    def lists(self, nodes: Array) -> Lists:
        """Every list of these nodes."""
        return self.adjacency.lists(nodes)

    def read(self, nodes: Array, relations: Array, widths: Array) -> tuple[Array, Edges]:
        """The head of each (node, relation) list, and for each edge the list that it is of."""
        return self.adjacency.read(nodes, relations, widths)

    def has(self, nodes: Array) -> Array:
        """Which of the nodes are still there."""
        return np.ones(len(nodes), bool)

    def offers(self, items: Array) -> Array:
        """Which of the items are there, and are not switched off."""
        return self.has(items)

    def described_by(self, items: Array) -> Array:
        """The items whose statistics stand for these. They differ only for an item that came after training."""
        return items

    def follow(self, nodes: Array, relation: Relation, width: int = UNCAPPED) -> tuple[Array, Edges]:
        """`read`, for one relation."""
        return self.read(nodes, np.full(len(nodes), relation.value), np.full(len(nodes), width))

    def neighbours(self, nodes: Array, relation: Relation, width: int) -> tuple[Array, Array]:
        """`follow`, for the targets alone."""
        owner, edges = self.follow(nodes, relation, width)
        return owner, edges.target

    def stored_edges(self, nodes: Array, caps: Array) -> Edges:
        """The strongest edges out of `nodes`, at most caps[kind, relation] for each node and relation."""
        lists = self.lists(nodes)
        owners = nodes.take(lists.owner)
        kinds, relations = self.kinds.take(owners), lists.relation
        widths = caps[np.minimum(kinds, Kind.OTHER.value), np.minimum(relations, Relation.OTHER.value)]
        return self.read(owners, relations, widths)[1]

    def expand(self, nodes: Array, caps: Array) -> Edges:
        """`stored_edges`, and the similar users that `caps` allows."""
        edges = self.stored_edges(nodes, caps)
        if cap := caps[Kind.USER, Relation.SIMILAR_USER]:
            users = nodes[self.kinds.take(nodes) == Kind.USER]
            return Edges.join([edges, *(self.similar_users(user, cap) for user in users)])
        return edges

    def likes(self, user: int, most: int = UNCAPPED) -> Edges:
        return self.follow(np.array([user]), Relation.INTERACTED, most)[1]

    def met_items(self, user: int, only_disliked: bool = False) -> Array:
        """Every item that the user has a record with, liked or not."""
        relations = np.array([Relation.SEEN.value, Relation.INTERACTED.value])
        return self.read(np.full(2, user), relations, np.array([UNCAPPED, 0 if only_disliked else UNCAPPED]))[1].target

    def similar_users(self, user: int, cap: int, likes: Edges | None = None) -> Edges:
        """Users who share a liked item, by Σ strength / degree(item)^¼ over those items, as a cosine.

        Derived on demand: stored, these would outnumber all other edges, and go stale with each new row.
        `likes` may weigh the user's items in another way than their stored strengths.
        """
        likes = self.likes(user, SHARED_ITEMS_SEARCHED) if likes is None else likes
        item, sharing = self.neighbours(likes.target, Relation.INTERACTED, SHARING_USERS_SEARCHED)
        others, places = relabel(sharing)
        degree = self.stats[:, Stat.DEGREE.value]
        pull = likes.strength / (degree[likes.target] + 1) ** 0.25 / (np.linalg.norm(likes.strength) + 1e-9)
        cosines = np.bincount(places, pull.take(item), len(others)) / np.sqrt(np.maximum(degree[others], 1))
        best = strongest(cosines, cap + 1)
        best = best[others[best] != user][:cap]
        shared = np.bincount(places, minlength=len(others))
        return Edges.of(np.array(user), Relation.SIMILAR_USER, others[best], shared[best], cosines[best])

    def semantic_edges(self) -> Edges:
        """They rest on no interaction, so a graph of part of the same log can take them as they are."""
        return self.follow(self.of_kind(Kind.ITEM), Relation.SEMANTIC)[1]

    def kilometres(self, origin: int, nodes: Array) -> Array:
        """NaN where either has no coordinates."""
        return np.linalg.norm(self.places[nodes] - self.places[origin], axis=1)

    @cached_property
    def hop_names(self) -> dict[int, str]:
        """Of the graph's relations, and of those that a request supplies."""
        return dict(enumerate(self.relations)) | REQUEST_RELATIONS

    def relation_codes(self, name: str) -> list[int]:
        """As recorded, and then reversed if the relation is directed."""
        if name not in self.relations:
            raise UnknownIdError(f"unknown relation {name!r}: the graph has {', '.join(dict.fromkeys(self.relations))}")
        return [code for code, each in enumerate(self.relations) if each == name]

    @cached_property
    def relations_in_use(self) -> list[str]:
        used = np.zeros(len(self.relations), bool)
        used[self.adjacency.relation] = True
        used[Relation.SIMILAR_USER], used[Relation.SEEN] = True, False
        return list(dict.fromkeys(name for name, is_used in zip(self.relations, used, strict=True) if is_used))

    def of_kind(self, kind: Kind) -> Array:
        return np.flatnonzero(self.kinds == kind).astype(np.int32)

    @cached_property
    def has_private_venues(self) -> bool:
        return bool(self.stats[:, Stat.PRIVATE].any())

    @cached_property
    def first_item(self) -> int:
        """A built graph numbers its items in one run from here."""
        return int(np.argmax(self.kinds == Kind.ITEM))

    @cached_property
    def popular(self) -> Array:
        """The items that somebody likes, most popular of late first."""
        items = self.of_kind(Kind.ITEM)
        items = items[self.stats[items, Stat.DEGREE] > 0]
        trends = self.stats[items][:, [Stat.RECENT, Stat.LATEST]]
        return items[np.argsort(-(trends / trends.max(axis=0, initial=1e-9)).sum(axis=1), kind="stable")]

    @cached_property
    def best_known(self) -> list[int]:
        """The items that a reason may call popular, in order."""
        return self.popular[: min(POPULAR_RANKS, len(self.popular) // 2 + 1)].tolist()
