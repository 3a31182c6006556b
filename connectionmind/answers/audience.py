"""The users who are worth asking about an item."""

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Kind, Relation, fan_out
from connectionmind.support.arrays import among, relabel, strongest
from connectionmind.support.compiled import Array

R = Relation
KIN = fan_out({Kind.ITEM: {R.CO_ITEM: 32, R.PREVIOUS: 16, R.SEMANTIC: 16, R.NEARBY: 8, R.OTHER: 8}})
LABELS = fan_out({Kind.ITEM: {R.IN_CATEGORY: 2, R.TAGGED: 4, R.OTHER: 4}})
LABELLED = fan_out(
    {
        kind: dict.fromkeys([R.IN_CATEGORY, R.TAGGED, R.OTHER], 8)
        for kind in Kind
        if kind > Kind.ITEM
    }
)
USERS_READ = 300


def likely_users(graph: Graph, item: int, count: int) -> Array:
    """Those who like most of the item's kin for the length of their history, and those whose friends like it."""
    origin = np.array([item])
    kin, labels = graph.stored_edges(origin, KIN), graph.stored_edges(origin, LABELS).target
    by_label = graph.stored_edges(labels[graph.kinds[labels] > Kind.ITEM], LABELLED).target
    items = np.concatenate([kin.target, by_label])
    items = items[graph.kinds[items] == Kind.ITEM]
    owner, users = graph.neighbours(items, R.INTERACTED, USERS_READ)
    friends = graph.neighbours(
        graph.neighbours(origin, R.INTERACTED, USERS_READ)[1], R.FRIEND, USERS_READ
    )[1]
    pulls = np.append((graph.degrees(items) + 1)[owner] ** -0.25, np.full(len(friends), 0.5))
    distinct, places = relabel(np.concatenate([users, friends]))
    votes = np.bincount(places, pulls, len(distinct)) / np.sqrt(graph.degrees(distinct) + 1)
    is_open = ~among(distinct, graph.neighbours(origin, R.INTERACTED, len(graph.kinds))[1])
    is_private = len(distinct) and off_limits(graph, int(distinct[0]), origin)[0]
    return distinct[:0] if is_private else distinct[is_open][strongest(votes[is_open], count)]
