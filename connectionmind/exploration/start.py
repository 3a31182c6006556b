"""Where a walk starts: the user's own edges, similar users, the attributes of their items, and the popular items."""

from typing import NamedTuple

import numpy as np

from connectionmind.compiled import Array, relabel, strongest
from connectionmind.exploration.frontier import LINE_FEATURES, Frontier, Reached, lines_of
from connectionmind.exploration.taste import Taste
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Kind, Relation, Stat, fan_out

R = Relation
SIMILAR_USERS, SIMILAR_USERS_SEARCHED, ATTRIBUTES, ITEMS_DESCRIBED, POPULAR = 96, 200, 24, 32, 96
OWN_EDGES = fan_out({Kind.USER: {R.FRIEND: 48, R.USES_TAG: 16, R.OTHER: 24}})
LABELS = fan_out({Kind.ITEM: {R.TAGGED: 6, R.IN_CATEGORY: 3, R.OTHER: 6}})
MOST_POPULAR_SKIPPED = 1000
NO_WAY = -1


class Start(NamedTuple):
    """The same for every walk of one user, so that training can keep it."""

    taste: Taste
    edges: Edges
    ways: Array
    """For each edge, the edge by which its source was reached; NO_WAY for the user's own."""
    frontier: Frontier
    own_lists: Frontier
    """The user's own relations that lead straight to items, such as a wish list. They are read at no cost."""
    met: Array
    """The items that the user has liked, disliked or seen."""
    popular: Array


def start_of(taste: Taste) -> Start:
    graph, user, history = taste.graph, taste.user, taste.history
    similar = graph.similar_users(user, SIMILAR_USERS_SEARCHED, history._replace(strength=taste.recency))
    own = graph.stored_edges(np.array([user]), OWN_EDGES)
    own, closeness, own_positions = _closest_first(own, similar)
    # Someone who is also a friend is cited as the friend: that says more.
    strangers = np.flatnonzero((similar.target[:SIMILAR_USERS, None] != own.target).all(axis=1))
    is_open = ~off_limits(graph, user, history.target)
    attributes, their_items, affinities = _attributes(taste, is_open, own.target)

    edges = Edges.join([history, own, similar.take(strangers), attributes])
    ways = np.append(np.full(len(edges.target) - len(their_items), NO_WAY), their_items)
    positions = [np.arange(len(history.target)), own_positions, strangers, np.arange(len(their_items))]
    affinity = np.concatenate([taste.recency, closeness, similar.strength[strangers], affinities])
    reached = Reached(np.arange(len(ways)), 1 + (ways != NO_WAY), np.concatenate(positions), affinity)
    is_closed = off_limits(graph, user, edges.target)
    frontier = lines_of(taste, edges, Reached(*(column[~is_closed] for column in reached)))

    met = graph.met_items(user)
    popular = graph.popular[: POPULAR + min(len(met), MOST_POPULAR_SKIPPED)]
    popular = popular[graph.has(popular) & ~off_limits(graph, user, popular)]
    if not len(history.target):
        # The ranker never saw such a user. It ranks what friends like, and `recommendations` fills the list.
        popular = popular[:0]
    return Start(taste, edges, ways, frontier, _own_lists(taste, own), met, popular)


def _closest_first(own: Edges, similar: Edges) -> tuple[Edges, Array, Array]:
    """The edges by relation, and people by their likeness to the user; with that likeness and their positions."""
    closeness = (own.target[:, None] == similar.target) @ similar.strength
    order = np.lexsort((-closeness, own.relation))
    relations = own.relation[order]
    return own.take(order), closeness[order], np.arange(len(order)) - np.searchsorted(relations, relations)


def _attributes(taste: Taste, is_open: Array, known: Array) -> tuple[Edges, Array, Array]:
    """The tags, categories and entities that mark the user's latest items most.

    Each comes as its edge from the latest item that has it, with that item's place in the history, and its affinity.
    """
    graph, places = taste.graph, np.flatnonzero(is_open[:ITEMS_DESCRIBED])
    items = taste.history.target[places]
    labels = graph.stored_edges(items, LABELS)
    labels = labels.take((graph.kinds[labels.target] > Kind.ITEM.value) & (labels.target[:, None] != known).all(axis=1))
    item_places = places[relabel(np.concatenate([items, labels.source]))[1][len(items) :]]
    by_latest_item = np.argsort(item_places, kind="stable")
    labels, item_places = labels.take(by_latest_item), item_places[by_latest_item]
    attributes, firsts, which = np.unique(labels.target, return_index=True, return_inverse=True)
    affinities = np.bincount(which, taste.recency[item_places], len(attributes)) / (taste.recency[places].sum() + 1e-9)
    degree = graph.stats[attributes, Stat.DEGREE.value]
    best = strongest(affinities * (degree > 1) / (degree + 10) ** 0.25, ATTRIBUTES)
    return labels.take(firsts[best]), item_places[firsts[best]], affinities[best]


def _own_lists(taste: Taste, own: Edges) -> Frontier:
    relations = np.unique(own.relation[taste.graph.kinds[own.target] == Kind.ITEM.value])
    each = np.ones(len(relations), int)
    features = np.zeros((len(relations), len(LINE_FEATURES)), np.float32)
    return Frontier(each * taste.user, relations, each * Kind.USER.value, relations, each * NO_WAY, each * 0, features)
