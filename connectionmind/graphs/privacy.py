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
"""A venue is shared if it has at least this many users."""
CASUAL_VISITS = 2
"""A venue that is not shared is private if its users have more visits than this, on average."""
FEWEST_VENUES = 30
"""Only a category with so many visited venues can be private without having a private name."""
SHARED_RARELY = 0.1
"""It is then private if its share of shared venues is under this fraction of the whole log's."""
REGULAR_VISITS = 3
"""A private venue is a user's own, and may be offered to them, after so many visits."""
FEWEST_PEOPLE = 2
"""No reason rests on fewer strangers."""
BY_WITNESSES = (Relation.CO_ITEM.value, Relation.NEXT.value, Relation.PREVIOUS.value)
"""The weight of such an edge is the number of users that it rests on."""


def mark_private(graph: Graph) -> None:
    """Sets the flag PRIVATE in place, in a new graph that nobody else has yet."""
    items = graph.of_kind(Kind.ITEM)
    if graph.are_located(items).any():
        graph.flags[_private_categories(graph)] |= PRIVATE
        graph.flags[items[are_private(graph, items)]] |= PRIVATE


def are_private(graph: Graph, items: Array) -> Array:
    """A venue is private if its category is, or if just one or two people keep going there.

    A venue is an item with coordinates.
    """
    was_private = graph.flags[items] & PRIVATE > 0
    if not (graph.are_located(items) | was_private).any():
        return np.zeros(len(items), bool)
    return _is_in_private_category(graph, items) | _is_used_like_a_home(graph, items)


def _is_used_like_a_home(graph: Graph, items: Array) -> Array:
    is_unshared = graph.are_located(items) & (graph.degrees(items) < SHARED_BY)
    unshared = items[is_unshared]
    venue, visitors = graph.follow(unshared, Relation.INTERACTED)
    users = np.bincount(venue, minlength=len(unshared))
    visits = np.bincount(venue, visitors.weight, minlength=len(unshared))
    return np.isin(items, unshared[visits > CASUAL_VISITS * users])


def _is_in_private_category(graph: Graph, items: Array) -> Array:
    _, memberships = graph.follow(items, Relation.IN_CATEGORY)
    is_marked = graph.flags[memberships.target] & PRIVATE > 0
    # A posted category has no mark yet, so its name has to tell.
    categories = np.unique(memberships.target).tolist()
    named = [category for category in categories if _has_private_name(graph, category)]
    is_named = np.isin(memberships.target, named) & graph.are_located(memberships.source)
    return np.isin(items, memberships.source[is_marked | is_named])


def _private_categories(graph: Graph) -> Array:
    categories = graph.of_kind(Kind.CATEGORY)
    category, members = graph.follow(categories, Relation.IN_CATEGORY)
    is_venue = graph.are_located(members.target)
    users = graph.degrees(members.target)
    # [categories] how many venues each has: in all, with any user, and shared.
    venues = np.bincount(category, is_venue, len(categories))
    visited = np.bincount(category, is_venue & (users >= 1), len(categories))
    shared = np.bincount(category, is_venue & (users >= SHARED_BY), len(categories))

    has_name = np.array([_has_private_name(graph, node) for node in categories.tolist()], bool)
    is_named = has_name & (venues > 0)
    # shared / visited < SHARED_RARELY · Σ shared / Σ visited, without dividing by zero
    is_shared_rarely = shared * visited.sum() < SHARED_RARELY * shared.sum() * visited
    is_unshared = (visited >= FEWEST_VENUES) & is_shared_rarely
    return categories[is_named | is_unshared]


def _has_private_name(graph: Graph, category: int) -> bool:
    return bool(PRIVATE_NAME.search(graph.nodes.own_id(category)))


def off_limits(graph: Graph, user: int, nodes: Array) -> Array:
    """Which of the nodes are private venues that the user does not regularly go to."""
    return _off_limits(graph.compiled, np.int32(user), as_nodes(nodes))


def tells_of_one_stranger(graph: Graph, user: int, item: int) -> bool:
    """Whether saying what people did after this item would expose one person, or a home."""
    others = graph.degree(item)
    if item in graph.likes(user).target:
        others -= 1
    if 0 < others < FEWEST_PEOPLE:
        return True
    return bool(off_limits(graph, user, np.array([item]))[0])


@inner
def own_private_venues(graph: Snapshot, user: np.int32) -> Array:
    """The private venues that the user regularly goes to."""
    likes = list_of(graph, user, INTERACTED)
    part = part_of(graph, likes.part)
    targets = part.target
    weights = part.weight
    flags = graph.flags
    venues = np.empty(likes.length, np.int32)
    count = 0
    for edge in range(likes.start, likes.start + likes.length):
        venues[count] = targets[edge]
        is_private = flags[targets[edge]] & PRIVATE != 0
        is_own = is_private and weights[edge] >= REGULAR_VISITS
        count += is_own  # keeps it without a branch; see support/compiled.py
    return venues[:count]


@inner
def is_off_limits(node: np.int32, flags: np.uint8, own_venues: Array) -> bool:
    # A category can be private too, but only items are off limits.
    private_item = PRIVATE | IS_ITEM
    if flags & private_item != private_item:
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
    """Which of the items are available, not off limits, and new to the user.

    `with_repeats` also allows the items that the user likes.
    """
    own_venues = own_private_venues(graph, user)
    flags = graph.flags
    # The mask first marks the items that count as seen, and is then overwritten with the result.
    mask = is_among(items, seen_by(graph, user, not with_repeats))
    for number in range(len(items)):
        item = items[number]
        is_new = not mask[number]
        is_available = flags[item] & (ABSENT | UNAVAILABLE) == 0
        is_allowed = not is_off_limits(item, flags[item], own_venues)
        mask[number] = is_new & is_available & is_allowed
    return mask
