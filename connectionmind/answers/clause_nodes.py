"""A clause as a row of numbers, and the nodes that it may name.

A clause is one sentence of a reason. It speaks of one or two paths that have the same shape, which
is their sequence of relations.
"""

import numpy as np

from connectionmind.graphs.privacy import FEWEST_PEOPLE
from connectionmind.graphs.schema import PRIVATE, Kind, Relation
from connectionmind.graphs.snapshot import INTERACTED, Snapshot, degree_of, list_of, part_of, read
from connectionmind.support.arrays import NONE, i64, slot_of, table_of
from connectionmind.support.compiled import Array, inner

# So many of the user's likes are compared with so many of another person's.
OWN_LIKES_COMPARED = i64(128)
LIKES_COMPARED = i64(2000)
TAGS_TRIED = i64(8)
STALENESS = 0.3
"""What a node's worth as a name is multiplied by, each time that the list has named it."""
USER = Kind.USER.value
ITEM = Kind.ITEM.value
FRIEND = Relation.FRIEND.value
TAGGED = np.int16(Relation.TAGGED)
USES_TAG = np.int16(Relation.USES_TAG)
IN_CATEGORY = np.int16(Relation.IN_CATEGORY)

# The columns of a clause. A node is NONE if there is none, or if it may not be named.
SHAPE = 0
PATH = 1
"""The number of its path, among the item's."""
OTHER_PATH = 2
"""A second path, through another similar user or another first node."""
FIRST_NODE = 3
"""The node after the first hop. Through similar users, an item that both share with the user."""
SECOND_NODE = 4
LAST_NODE = 5
"""The node before the item."""
OTHER_FIRST_NODE = 6
"""The first node of OTHER_PATH. Through similar users, a second item that they share."""
STAND_IN = 7
"""If FIRST_NODE is an item without a name: its category, or one of the user's tags that it has."""
FOLLOWS_ON = 8
"""1 if the clause goes on from the FIRST_NODE of the clause before it."""
CLAUSE_COLUMNS = 9

# A clause's precision, which is how much of it can be named.
NOTHING, SOMETHING, EVERYTHING = range(3)

# A shape holds a path's relations as the digits of one number, with the first as the lowest.
RELATION_BITS = 12
RELATION_OFFSET = 4
"""It makes every digit positive. A request's own relations, such as viewing, are below zero."""


def shape_of(*relations: int) -> int:
    shape = 0
    for place, relation in enumerate(relations):
        shape += (int(relation) + RELATION_OFFSET) << (RELATION_BITS * place)
    return shape


def relations_in(shape: int) -> list[int]:
    shifts = range(0, shape.bit_length(), RELATION_BITS)
    one_digit = 2**RELATION_BITS - 1
    return [((shape >> shift) & one_digit) - RELATION_OFFSET for shift in shifts]


BY_SIMILAR_USER = shape_of(Relation.SIMILAR_USER, Relation.INTERACTED)
OWN_RECORD = shape_of(Relation.INTERACTED)
BY_INTEREST = shape_of(Relation.USES_TAG)
"""For a path of which only one of the user's own tags is named."""


@inner
def code_of(graph: Snapshot, node: int) -> np.int32:
    """A code of the node's name, which namesakes share. It is 0 if there is no name."""
    return np.int32(0) if node == NONE else graph.name_codes[node]


@inner
def novelty_of(namings: Array, node: np.int32) -> float:
    """STALENESS ** (the times that the list has named the node).

    `namings` is a hash table of those counts less one, since a free slot holds -1.
    """
    return STALENESS ** (namings[slot_of(namings, node), 1] + 1)


@inner
def count_naming(namings: Array, clause: Array) -> None:
    for column in (FIRST_NODE, OTHER_FIRST_NODE):
        if clause[column] != NONE and clause[FOLLOWS_ON] == NONE:
            slot = slot_of(namings, np.int32(clause[column]))
            namings[slot, 0] = clause[column]
            namings[slot, 1] += 1


@inner
def drop_nameless(clause: Array, graph: Snapshot) -> None:
    for column in range(FIRST_NODE, OTHER_FIRST_NODE + 1):
        has_stand_in = column == FIRST_NODE and clause[STAND_IN] != NONE
        if not code_of(graph, clause[column]) and not has_stand_in:
            clause[column] = NONE


@inner
def precision_of(clause: Array, graph: Snapshot, item: np.int32) -> int:
    """How many of its nodes can be named. A namesake of the item cannot: it would only confuse."""
    nodes = 0
    named = 0
    for column in (FIRST_NODE, SECOND_NODE, LAST_NODE):
        code = code_of(graph, clause[column])
        is_described = clause[column] == clause[FIRST_NODE] and clause[STAND_IN] != NONE
        if clause[column] != NONE:
            nodes += 1
        if is_described or (code != 0 and code != code_of(graph, i64(item))):
            named += 1
    if named == 0:
        # The user's own record of the item has no node that needs a name.
        return EVERYTHING if clause[SHAPE] == OWN_RECORD else NOTHING
    return EVERYTHING if named == nodes else SOMETHING


@inner
def fill_stops(
    clause: Array, graph: Snapshot, user: np.int32, paths: Array, lengths: Array
) -> None:
    """Sets the nodes before the item. The only user who may be named is a friend at the start."""
    path = paths[clause[PATH]]
    length = lengths[clause[PATH]]
    other = clause[OTHER_PATH]
    for place in range(length - 1):
        node = path[place].target
        if graph.kinds[node] == USER and (place > 0 or path[0].relation != FRIEND):
            node = NONE
        clause[LAST_NODE] = node
        if place < 2:
            clause[FIRST_NODE + place] = node
    # Only a path of two hops has a sentence for two first nodes.
    if length > 2:
        clause[OTHER_PATH] = NONE
    elif (
        other != NONE
        and code_of(graph, clause[FIRST_NODE])
        and code_of(graph, i64(paths[other, 0].target))
    ):
        clause[OTHER_FIRST_NODE] = paths[other, 0].target
    elif path[0].relation != FRIEND:  # "several of your friends" needs no names
        clause[OTHER_PATH] = NONE
    _add_stand_in(clause, graph, user)


@inner
def fill_by_similar_users(
    clause: Array,
    graph: Snapshot,
    user: np.int32,
    paths: Array,
    groups: Array,
    weights: Array,
    namings: Array,
) -> None:
    """Names up to two of the user's items that two of these similar users both like.

    The paths of those two users become the clause's. An item is worth

        Σ its telling weight · the path's weight · its novelty

    over the paths whose similar user likes it.
    """
    own, telling = telling_items(graph, user)
    own_places = table_of(own)
    group = clause[PATH]
    likes = np.zeros((len(groups), len(own)), np.bool_)  # [paths, own items]
    fans = np.zeros(len(own), np.int64)
    worth = np.zeros(len(own))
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
                worth[place] += telling[place] * weights[path] * novelty_of(namings, own[place])

    # The best item that enough of them like, and the first two who do.
    best = NONE
    for place in range(len(own)):
        if fans[place] >= FEWEST_PEOPLE and (best == NONE or worth[place] > worth[best]):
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
    clause[FIRST_NODE] = own[best]
    _add_stand_in(clause, graph, user)

    # If that item has a name, the best one with another name that the same two like.
    code = code_of(graph, clause[FIRST_NODE])
    if code == 0:
        return
    also = NONE
    for place in range(len(own)):
        other_code = code_of(graph, i64(own[place]))
        has_other_name = other_code != code and other_code != 0
        is_shared = has_other_name and likes[first, place] and likes[second, place]
        if is_shared and (also == NONE or worth[place] > worth[also]):
            also = place
            clause[OTHER_FIRST_NODE] = own[place]


@inner
def telling_items(graph: Snapshot, user: np.int32) -> tuple[Array, Array]:
    """The user's strongest items but for private ones, and how much sharing each one tells.

    telling = strength / (1 + the item's users)^0.25
    """
    likes = list_of(graph, user, INTERACTED)
    part = part_of(graph, likes.part)
    targets = part.target
    strengths = part.strength
    flags = graph.flags
    items = np.empty(OWN_LIKES_COMPARED, np.int32)
    telling = np.empty(OWN_LIKES_COMPARED)
    found = np.empty(OWN_LIKES_COMPARED, np.uint64)
    count = 0
    for edge in read(graph, user, likes, OWN_LIKES_COMPARED, found):
        item = targets[edge]
        if flags[item] & PRIVATE == 0:
            items[count] = item
            telling[count] = strengths[edge] / np.sqrt(np.sqrt(degree_of(graph, item) + 1.0))
            count += 1
    return items[:count], telling[:count]


@inner
def _add_stand_in(clause: Array, graph: Snapshot, user: np.int32) -> None:
    """If the first node is an item without a name, finds a category or tag to call it by."""
    node = clause[FIRST_NODE]
    if node == NONE or code_of(graph, node) or graph.kinds[node] != ITEM:
        return
    item = np.int32(node)
    found = np.empty(TAGS_TRIED, np.uint64)
    for relation, width in ((IN_CATEGORY, i64(1)), (TAGGED, TAGS_TRIED)):
        entry = list_of(graph, item, relation)
        labels = part_of(graph, entry.part).target
        for edge in read(graph, item, entry, width, found):
            label = labels[edge]
            if not code_of(graph, i64(label)):
                continue
            if relation == IN_CATEGORY or _uses(graph, user, label):
                clause[STAND_IN] = label
                return


@inner
def _uses(graph: Snapshot, user: np.int32, tag: np.int32) -> bool:
    entry = list_of(graph, user, USES_TAG)
    tags = part_of(graph, entry.part).target
    is_used = False
    for edge in range(entry.start, entry.start + entry.length):
        is_used |= tags[edge] == tag
    return is_used
