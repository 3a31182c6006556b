"""Which venues are private, and who may still be offered them. Every route asks here."""

import re

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import ABSENT, IS_ITEM, PRIVATE, UNAVAILABLE, Kind, Relation
from connectionmind.graphs.snapshot import INTERACTED, Snapshot, list_of, part_of, seen_by
from connectionmind.support.arrays import as_nodes, is_among
from connectionmind.support.compiled import Array, compiled, inner

PRIVATE_NAME = re.compile(
    r"\b(private|residen(ces?|tial)|apartments?|housing|dormitor(y|ies))\b|^(homes?|houses?)$", re.I
)
SHARED_BY = 3
CASUAL_VISITS = 2
"""A venue with under three users is private if they have been there more than twice each, on average."""
FEWEST_VENUES, SHARED_RARELY = 30, 0.1
"""Whatever its name, a category of 30 visited venues is private if they are shared under a tenth as often as the log's
venues are."""
REGULAR_VISITS = 3
FEWEST_PEOPLE = 2
"""No reason rests on fewer strangers."""
BY_WITNESSES = (Relation.CO_ITEM.value, Relation.NEXT.value, Relation.PREVIOUS.value)
"""The weight of such an edge is the number of users that it rests on."""


def mark_private(graph: Graph) -> None:
    """Set the flag PRIVATE throughout a graph that was just built or read, and that nobody else has yet."""
    items = graph.of_kind(Kind.ITEM)
    if _is_venue(graph, items).any():
        graph.flags[_private_categories(graph)] |= PRIVATE
        graph.flags[items[are_private(graph, items)]] |= PRIVATE


def are_private(graph: Graph, items: Array) -> Array:
    """A venue is private if its category is, or if only one or two people go there and they keep coming back."""
    if not (_is_venue(graph, items) | (graph.flags[items] & PRIVATE > 0)).any():
        return np.zeros(len(items), bool)
    return _is_in_private_category(graph, items) | _is_used_like_a_home(graph, items)


def _is_venue(graph: Graph, items: Array) -> Array:
    """A venue is an item with coordinates."""
    return ~np.isnan(graph.places[items, 0])


def _is_used_like_a_home(graph: Graph, items: Array) -> Array:
    is_unshared = _is_venue(graph, items) & (graph.degrees(items) < SHARED_BY)
    unshared = items[is_unshared]
    venue, visitors = graph.follow(unshared, Relation.INTERACTED)
    users = np.bincount(venue, minlength=len(unshared))
    visits = np.bincount(venue, visitors.weight, minlength=len(unshared))
    return np.isin(items, unshared[visits > CASUAL_VISITS * users])


def _is_in_private_category(graph: Graph, items: Array) -> Array:
    memberships = graph.follow(items, Relation.IN_CATEGORY)[1]
    is_marked = graph.flags[memberships.target] & PRIVATE > 0
    # A posted category has no mark yet, so its name has to tell.
    named = [
        category
        for category in np.unique(memberships.target).tolist()
        if _has_private_name(graph, category)
    ]
    is_named = np.isin(memberships.target, named) & _is_venue(graph, memberships.source)
    return np.isin(items, memberships.source[is_marked | is_named])


def _private_categories(graph: Graph) -> Array:
    categories = graph.of_kind(Kind.CATEGORY)
    category, members = graph.follow(categories, Relation.IN_CATEGORY)
    is_venue = _is_venue(graph, members.target)
    users = graph.degrees(members.target)
    venues, visited, shared = (
        np.bincount(category, is_venue & (users >= least), len(categories))
        for least in (0, 1, SHARED_BY)
    )
    is_named = np.array([_has_private_name(graph, node) for node in categories.tolist()], bool) & (
        venues > 0
    )
    is_unshared = (visited >= FEWEST_VENUES) & (
        shared * visited.sum() < SHARED_RARELY * shared.sum() * visited
    )
    return categories[is_named | is_unshared]


def _has_private_name(graph: Graph, category: int) -> bool:
    return bool(PRIVATE_NAME.search(graph.nodes.own_id(category)))


def off_limits(graph: Graph, user: int, nodes: Array) -> Array:
    """Which of the nodes are private venues that the user does not regularly go to."""
    return _off_limits(graph.compiled, np.int32(user), as_nodes(nodes))


def tells_of_one_stranger(graph: Graph, user: int, item: int) -> bool:
    """Whether what people did after this item would be one other person's doings, or those of somebody's home."""
    others = graph.degree(item) - (item in graph.likes(user).target)
    return 0 < others < FEWEST_PEOPLE or bool(off_limits(graph, user, np.array([item]))[0])


@inner
def own_private_venues(graph: Snapshot, user: np.int32) -> Array:
    """Those that the user regularly goes to."""
    likes = list_of(graph, user, INTERACTED)
    part = part_of(graph, likes.part)
    targets, weights, flags = part.target, part.weight, graph.flags
    venues = np.empty(likes.length, np.int32)
    count = 0
    for edge in range(likes.start, likes.start + likes.length):
        venues[count] = targets[edge]
        count += (flags[targets[edge]] & PRIVATE != 0) and weights[edge] >= REGULAR_VISITS
    return venues[:count]


@inner
def is_off_limits(node: np.int32, flags: np.uint8, own_venues: Array) -> bool:
    if flags & (PRIVATE | IS_ITEM) != PRIVATE | IS_ITEM:
        return False
    is_own = False
    for place in range(len(own_venues)):
        is_own |= own_venues[place] == node
    return not is_own


@compiled
def _off_limits(graph: Snapshot, user: np.int32, nodes: Array) -> Array:
    own_venues = own_private_venues(graph, user)
    flags = graph.flags
    found = np.empty(len(nodes), np.bool_)
    for number in range(len(nodes)):
        found[number] = is_off_limits(nodes[number], flags[nodes[number]], own_venues)
    return found


@compiled
def offered_to(graph: Snapshot, user: np.int32, items: Array, with_repeats: bool) -> Array:
    """Which of the items are available, not off limits, and new to the user; or, `with_repeats`, liked by them."""
    own_venues = own_private_venues(graph, user)
    flags = graph.flags
    offered = is_among(items, seen_by(graph, user, not with_repeats))
    for number in range(len(items)):
        item = items[number]
        is_there = flags[item] & (ABSENT | UNAVAILABLE) == 0
        offered[number] = (
            (not offered[number]) & is_there & (not is_off_limits(item, flags[item], own_venues))
        )
    return offered
