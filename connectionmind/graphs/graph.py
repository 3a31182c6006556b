"""The graph that every stage reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from connectionmind.compiled import Array, compiled, relabel, strongest_few
from connectionmind.errors import UnknownIdError
from connectionmind.graphs.adjacency import Adjacency, Edges
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.schema import NO_TIME, REQUEST_RELATIONS, UNCAPPED, Kind, Relation, Stat, fan_out
from connectionmind.graphs.weights import Clock

SHARED_ITEMS_SEARCHED = fan_out({Kind.USER: {Relation.INTERACTED: 200}})
SHARING_USERS_SEARCHED = fan_out({Kind.ITEM: {Relation.INTERACTED: 400}})
NOT_LIKED = fan_out({Kind.USER: {Relation.SEEN: UNCAPPED}})
ALL_LIKES = fan_out({Kind.USER: {Relation.INTERACTED: UNCAPPED}})
EVERYTHING_MET = ALL_LIKES + NOT_LIKED
POPULAR_RANKS = 100


@dataclass(eq=False)
class Graph:
    """Typed nodes with timed, weighted edges. Recorded edges are stored in both directions."""

    nodes: Nodes
    relations: list[str]
    kinds: Array
    """[nodes] the Kind of each."""
    stats: Array
    """[nodes, Stat]"""
    places: Array
    """[nodes, 3] kilometres from the centre of the Earth; NaN without coordinates."""
    adjacency: Adjacency
    clock: Clock | None
    """None where the interactions have no times."""

    def stored_edges(self, nodes: Array, caps: Array) -> Edges:
        return self.adjacency.expand(nodes, self.kinds, caps)

    def stored_ends(self, nodes: Array, caps: Array) -> tuple[Array, Array]:
        """The sources and targets of `stored_edges`."""
        edges = self.stored_edges(nodes, caps)
        return edges.source, edges.target

    def expand(self, nodes: Array, caps: Array) -> Edges:
        """The strongest edges out of `nodes`, at most caps[kind, relation] for each node and relation."""
        edges = self.stored_edges(nodes, caps)
        if cap := caps[Kind.USER.value, Relation.SIMILAR_USER.value]:
            users = nodes[self.kinds.take(nodes) == Kind.USER.value]
            return Edges.join([edges, *(self.similar_users(user, cap) for user in users)])
        return edges

    def similar_users(self, user: int, cap: int) -> Edges:
        """Users who share a liked item, by a cosine in which rare items count more.

        Derived on demand: stored, these would outnumber all other edges, and go stale with each new row.
        """
        items = self.stored_ends(np.array([user]), SHARED_ITEMS_SEARCHED)[1]
        sharing = self.stored_ends(items, SHARING_USERS_SEARCHED)
        return Edges(*_closest_users(int(user), len(items), *sharing, self.stats, int(cap)))

    def met_items(self, user: int, only_disliked: bool = False) -> Array:
        """Every item that the user has a record with, liked or not."""
        return self.stored_ends(np.array([user]), NOT_LIKED if only_disliked else EVERYTHING_MET)[1]

    def has(self, nodes: Array) -> Array:
        """Which of the nodes are still there; an edited graph or a view may lack some."""
        return np.ones(len(nodes), bool)

    def kilometres(self, origin: int, nodes: Array) -> Array:
        """NaN where either has no coordinates."""
        return np.linalg.norm(self.places[nodes] - self.places[origin], axis=1)

    @cached_property
    def hop_names(self) -> dict[int, str]:
        """Of the graph's relations, and of those that a request supplies."""
        return dict(enumerate(self.relations)) | REQUEST_RELATIONS

    def relation_number(self, name: str) -> int:
        if name not in self.relations:
            raise UnknownIdError(f"unknown relation {name!r}: the graph has {', '.join(self.relations)}")
        return self.relations.index(name)

    def relations_in_use(self) -> list[str]:
        used = np.zeros(len(self.relations), bool)
        used[self.adjacency.relation] = True
        used[Relation.SIMILAR_USER], used[Relation.SEEN] = True, False
        return [name for name, is_used in zip(self.relations, used, strict=True) if is_used]

    def of_kind(self, kind: Kind) -> Array:
        return np.flatnonzero(self.kinds == kind).astype(np.int32)

    @cached_property
    def popular(self) -> Array:
        """The items that somebody likes, most popular of late first."""
        items = self.of_kind(Kind.ITEM)
        items = items[self.stats[items, Stat.DEGREE] > 0]
        return items[np.argsort(-self.stats[items, Stat.RECENT], kind="stable")]

    @cached_property
    def best_known(self) -> list[int]:
        """The items that a reason may call popular, in order."""
        return self.popular[: min(POPULAR_RANKS, len(self.popular) // 2 + 1)].tolist()


@compiled
def _closest_users(user: int, item_count: int, items: Array, users: Array, stats: Array, cap: int) -> tuple:
    """From the edges between the user's items and their users: the columns of the edges to the closest."""
    others, places = relabel(users)
    shared, cosine, rarity = np.zeros(len(others)), np.zeros(len(others)), 0.0
    for edge, place in enumerate(places):
        if edge == 0 or items[edge] != items[edge - 1]:
            rarity = 1 / np.log2(2 + stats[items[edge], Stat.DEGREE.value])
        shared[place] += 1
        cosine[place] += rarity
    candidates = len(others)
    for place, other in enumerate(others):
        cosine[place] /= np.sqrt(max(stats[other, Stat.DEGREE.value], 1) * item_count)
        if other == user:
            cosine[place], candidates = -1, candidates - 1
    best = strongest_few(cosine, min(cap, candidates))
    source, relation = np.full(len(best), user, np.int32), np.full(len(best), Relation.SIMILAR_USER.value, np.int16)
    weight, strength = shared[best].astype(np.float32), cosine[best].astype(np.float32)
    return source, relation, others[best], weight, strength, np.full(len(best), NO_TIME, np.int64)
