"""A shortlist of the users who may like an item, so that only they need a walk."""

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Kind, Relation, fan_out
from connectionmind.support.arrays import among, relabel, strongest
from connectionmind.support.compiled import Array

# How many edges of each relation are read.
TO_RELATED_ITEMS = fan_out(
    {
        Kind.ITEM: {
            Relation.CO_ITEM: 32,
            Relation.PREVIOUS: 16,
            Relation.SEMANTIC: 16,
            Relation.NEARBY: 8,
            Relation.OTHER: 8,
        }
    }
)
TO_LABELS = fan_out({Kind.ITEM: {Relation.IN_CATEGORY: 2, Relation.TAGGED: 4, Relation.OTHER: 4}})
FROM_LABELS = fan_out(
    {
        kind: {Relation.IN_CATEGORY: 8, Relation.TAGGED: 8, Relation.OTHER: 8}
        for kind in Kind
        if kind > Kind.ITEM
    }
)
USERS_READ = 300
FRIEND_VOTE = 0.5


def likely_users(graph: Graph, item: int, count: int) -> Array:
    """The `count` users with the most votes, of those who do not like the item already.

    A user gets (1 + its users)^-0.25 for each related item that they like, and FRIEND_VOTE for
    each friend who likes this one. The sum is divided by √(1 + the length of their history).
    """
    origin = np.array([item])
    related = _related_items(graph, origin)
    place_in_related, users = graph.neighbours(related, Relation.INTERACTED, USERS_READ)
    _, fans = graph.neighbours(origin, Relation.INTERACTED, USERS_READ)
    _, friends = graph.neighbours(fans, Relation.FRIEND, USERS_READ)

    item_votes = (graph.degrees(related) + 1)[place_in_related] ** -0.25
    friend_votes = np.full(len(friends), FRIEND_VOTE)
    candidates, places = relabel(np.concatenate([users, friends]))
    votes = np.bincount(places, np.append(item_votes, friend_votes), len(candidates))
    scores = votes / np.sqrt(graph.degrees(candidates) + 1)  # [candidates]

    is_private = len(candidates) and off_limits(graph, int(candidates[0]), origin)[0]
    if is_private:
        return candidates[:0]
    _, all_fans = graph.neighbours(origin, Relation.INTERACTED, len(graph.kinds))
    is_new = ~among(candidates, all_fans)
    return candidates[is_new][strongest(scores[is_new], count)]


def _related_items(graph: Graph, origin: Array) -> Array:
    """Its neighbours, and the items that share a category, a tag or an entity with it."""
    neighbours = graph.capped_edges(origin, TO_RELATED_ITEMS).target
    labels = graph.capped_edges(origin, TO_LABELS).target
    labels = labels[graph.kinds[labels] > Kind.ITEM]
    labelled = graph.capped_edges(labels, FROM_LABELS).target
    nodes = np.concatenate([neighbours, labelled])
    return nodes[graph.kinds[nodes] == Kind.ITEM]
