"""What a reason could say of each item, as numbers: one clause for each shape of path that matters, strongest first."""

import numpy as np

from connectionmind.graphs.privacy import FEWEST_PEOPLE
from connectionmind.graphs.schema import PRIVATE, Kind, Relation
from connectionmind.graphs.snapshot import INTERACTED, Snapshot, degree_of, list_of, part_of, read
from connectionmind.support.arrays import NONE, i64, slot_of, table_of
from connectionmind.support.compiled import Array, compiled, inner

MATTERS = 0.1
"""A clause is said only if its paths add this share of what the strongest clause's paths add."""
POPULAR_RANKS, BEST_KNOWN_RANKS = 100, 5
OWN_LIKES_COMPARED = i64(128)
LIKES_COMPARED = i64(2000)
USER = Kind.USER.value
FRIEND = Relation.FRIEND.value

# A clause's row. Its nodes are NONE where it has none, or one that may not be named.
ITEM, SHAPE, PATH, OTHER_PATH, FIRST, SECOND, LAST, OTHER_FIRST, COLUMNS = range(9)
"""Through similar users, the paths are two witnesses', and FIRST and OTHER_FIRST are items that they share with the
user. Otherwise the other path differs in its first node."""
# How an item stands to popularity.
OBSCURE, POPULAR, BEST_KNOWN = range(3)

RELATION_BITS, RELATION_OFFSET = 12, 4
"""A shape is a path's relations as the digits of one number, the first lowest. A request's own are below zero."""


def shape_of(*relations: int) -> int:
    return sum((int(relation) + RELATION_OFFSET) << (RELATION_BITS * place) for place, relation in enumerate(relations))


def relations_in(shape: int) -> list[int]:
    digits = range(0, shape.bit_length(), RELATION_BITS)
    return [((shape >> digit) & (2**RELATION_BITS - 1)) - RELATION_OFFSET for digit in digits]


BY_SIMILAR_USER = shape_of(Relation.SIMILAR_USER, Relation.INTERACTED)
OWN_RECORD = shape_of(Relation.INTERACTED)


@compiled
def clauses_of(
    graph: Snapshot, user: np.int32, items: Array, hops: Array, lengths: Array, shares: Array, shareable: Array
) -> tuple[Array, Array]:
    """[clauses, COLUMNS] by item, and [items] how each stands to popularity. Unmeasured paths all matter, in order."""
    own, telling = _telling_items(graph, user)
    own_places = table_of(own)
    most = hops.shape[1]
    clauses = np.empty((len(items) * most, COLUMNS), np.int64)
    fame = np.empty(len(items), np.int64)
    shapes = np.empty(most, np.int64)
    weights = np.empty(most)
    groups = np.empty(most, np.int64)  # for each path, the first with its shape that is as shareable
    totals = np.empty(most)
    count = 0
    for item in range(len(items)):
        paths = 0
        while paths < most and lengths[item, paths]:
            paths += 1
        fame[item] = fame_of(graph, items[item])
        if paths and hops[item, 0, 0].relation < 0:  # the request itself is the reason, however popular the item is
            fame[item] = min(fame[item], POPULAR)

        is_measured = paths > 0 and shares[item, 0] > 0
        for path in range(paths):
            shapes[path] = 0
            for place in range(lengths[item, path]):
                shapes[path] += (hops[item, path, place].relation + RELATION_OFFSET) << (RELATION_BITS * place)
            weights[path] = shares[item, path] if is_measured else 0.25**path
            group = 0
            while shapes[group] != shapes[path] or shareable[item, group] != shareable[item, path]:
                group += 1
            groups[path] = group
            totals[path] = 0
            totals[group] += weights[path]

        least = 0.0
        for group in range(paths):
            least = max(least, MATTERS * totals[group] * is_measured)
            if groups[group] != group or not shareable[item, group]:
                totals[group] = -1
        for _ in range(paths):
            group = 0
            for other in range(paths):
                group = other if totals[other] > totals[group] else group
            if totals[group] < least:
                break
            totals[group] = -1
            clause = clauses[count]
            count += 1
            for column in range(COLUMNS):
                clause[column] = NONE
            clause[ITEM] = item
            clause[SHAPE] = shapes[group]
            clause[PATH] = group
            if shapes[group] == BY_SIMILAR_USER:
                _add_shared_items(clause, graph, hops[item], groups[:paths], weights, own, own_places, telling)
            else:
                _add_stops(clause, graph, hops[item, group], lengths[item, group])
                _add_other_path(clause, hops[item], groups[:paths], weights, MATTERS * weights[group] * is_measured)
    return clauses[:count], fame


@compiled
def fame_of(graph: Snapshot, item: np.int32) -> int:
    popular = graph.popular
    for rank in range(min(POPULAR_RANKS, len(popular) // 2 + 1, len(popular))):
        if popular[rank] == item and degree_of(graph, item) > 1:
            return BEST_KNOWN if rank < BEST_KNOWN_RANKS else POPULAR
    return OBSCURE


@inner
def _add_stops(clause: Array, graph: Snapshot, path: Array, length: int) -> None:
    """The nodes before the item. No user may be named but a friend whom the path starts with."""
    for place in range(length - 1):
        node = path[place].target
        if graph.kinds[node] == USER and (place > 0 or path[0].relation != FRIEND):
            node = NONE
        clause[LAST] = node
        if place < 2:
            clause[FIRST + place] = node


@inner
def _add_other_path(clause: Array, paths: Array, groups: Array, weights: Array, least: float) -> None:
    first = clause[PATH]
    for other in range(first + 1, len(groups)):
        if groups[other] == first and weights[other] >= least and paths[other, 0].target != paths[first, 0].target:
            clause[OTHER_PATH] = other
            clause[OTHER_FIRST] = NONE if clause[FIRST] == NONE else paths[other, 0].target
            return


@inner
def _telling_items(graph: Snapshot, user: np.int32) -> tuple[Array, Array]:
    """The user's strongest items but for private ones, and each one's weight in the likeness of two users."""
    likes = list_of(graph, user, INTERACTED)
    part = part_of(graph, likes.part)
    targets, strengths, flags = part.target, part.strength, graph.flags
    items = np.empty(OWN_LIKES_COMPARED, np.int32)
    telling = np.empty(OWN_LIKES_COMPARED)
    count = 0
    for edge in read(graph, user, likes, OWN_LIKES_COMPARED, np.empty(OWN_LIKES_COMPARED, np.uint64)):
        items[count] = targets[edge]
        telling[count] = strengths[edge] / np.sqrt(np.sqrt(degree_of(graph, targets[edge]) + 1.0))
        count += flags[targets[edge]] & PRIVATE == 0
    return items[:count], telling[:count]


@inner
def _add_shared_items(
    clause: Array,
    graph: Snapshot,
    paths: Array,
    groups: Array,
    weights: Array,
    own: Array,
    own_places: Array,
    telling: Array,
) -> None:
    """The most telling of the user's items that two of these similar users both like, those two, and one more item."""
    group = clause[PATH]
    likes = np.zeros((len(groups), len(own)), np.bool_)
    fans = np.zeros(len(own), np.int64)
    amounts = np.zeros(len(own))
    found = np.empty(LIKES_COMPARED, np.uint64)
    for path in range(group, len(groups)):
        if groups[path] != group:
            continue
        if path > group and clause[OTHER_PATH] == NONE:
            clause[OTHER_PATH] = path
        entry = list_of(graph, paths[path, 0].target, INTERACTED)
        targets = part_of(graph, entry.part).target
        for edge in read(graph, paths[path, 0].target, entry, LIKES_COMPARED, found):
            place = own_places[slot_of(own_places, targets[edge]), 1]
            if place != NONE:
                likes[path, place] = True
                fans[place] += 1
                amounts[place] += telling[place] * weights[path]

    best = NONE
    for place in range(len(own)):
        if fans[place] >= FEWEST_PEOPLE and (best == NONE or amounts[place] > amounts[best]):
            best = place
    if best == NONE:
        return
    first = group
    while not likes[first, best]:
        first += 1
    second = first + 1
    while not likes[second, best]:
        second += 1
    clause[PATH] = first
    clause[OTHER_PATH] = second
    clause[FIRST] = own[best]

    also = NONE
    for place in range(len(own)):
        is_shared = place != best and likes[first, place] and likes[second, place]
        if is_shared and (also == NONE or amounts[place] > amounts[also]):
            also = place
            clause[OTHER_FIRST] = own[place]
