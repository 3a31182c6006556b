"""A clause as a row of numbers, and the nodes that it may name."""

import numpy as np

from connectionmind.graphs.privacy import FEWEST_PEOPLE
from connectionmind.graphs.schema import PRIVATE, Kind, Relation
from connectionmind.graphs.snapshot import INTERACTED, Snapshot, degree_of, list_of, part_of, read
from connectionmind.support.arrays import NONE, i64, slot_of, table_of
from connectionmind.support.compiled import Array, inner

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

# A clause's row. A node is NONE where it has none, or one that may not be named.
SHAPE = 0
PATH = 1
OTHER_PATH = 2
"""Through similar users, another witness's. Otherwise it differs from PATH in its first node."""
FIRST = 3
"""The node after the first hop. Through similar users, an item that both share with the user."""
SECOND = 4
LAST = 5
"""The node before the item."""
OTHER_FIRST = 6
STAND_IN = 7
"""Where FIRST is an item without a name: its category, or one of the user's tags that it has."""
FOLLOWS_ON = 8
"""1 where it goes on from the FIRST of the clause before it."""
COLUMNS = 9

RELATION_BITS = 12
RELATION_OFFSET = 4
"""A shape is a path's relations as the digits of one number, the first lowest. A request's own are below zero."""


def shape_of(*relations: int) -> int:
    return sum(
        (int(relation) + RELATION_OFFSET) << (RELATION_BITS * place)
        for place, relation in enumerate(relations)
    )


def relations_in(shape: int) -> list[int]:
    digits = range(0, shape.bit_length(), RELATION_BITS)
    return [((shape >> digit) & (2**RELATION_BITS - 1)) - RELATION_OFFSET for digit in digits]


BY_SIMILAR_USER = shape_of(Relation.SIMILAR_USER, Relation.INTERACTED)
OWN_RECORD = shape_of(Relation.INTERACTED)
BY_INTEREST = shape_of(Relation.USES_TAG)
"""For a path of which only one of the user's own tags is named."""


@inner
def code_of(graph: Snapshot, node: int) -> np.int32:
    return np.int32(0) if node == NONE else graph.name_codes[node]


@inner
def novelty_of(namings: Array, node: np.int32) -> float:
    """`namings` is a table of how often the list has named each node, less one."""
    return STALENESS ** (namings[slot_of(namings, node), 1] + 1)


@inner
def count_naming(namings: Array, clause: Array) -> None:
    for column in (FIRST, OTHER_FIRST):
        if clause[column] != NONE and clause[FOLLOWS_ON] == NONE:
            slot = slot_of(namings, np.int32(clause[column]))
            namings[slot, 0] = clause[column]
            namings[slot, 1] += 1


@inner
def drop_nameless(clause: Array, graph: Snapshot) -> None:
    for column in range(FIRST, OTHER_FIRST + 1):
        if not code_of(graph, clause[column]) and (column != FIRST or clause[STAND_IN] == NONE):
            clause[column] = NONE


@inner
def precision_of(clause: Array, graph: Snapshot, item: np.int32) -> int:
    """2 if all of its nodes can be named, 1 if some can, and 0 if none. The item's namesake would only confuse."""
    nodes = named = 0
    for column in (FIRST, SECOND, LAST):
        code = code_of(graph, clause[column])
        is_described = clause[column] == clause[FIRST] and clause[STAND_IN] != NONE
        nodes += clause[column] != NONE
        named += is_described or (code != 0 and code != code_of(graph, i64(item)))
    return 2 * (clause[SHAPE] == OWN_RECORD) if named == 0 else 1 + (named == nodes)


@inner
def fill_stops(
    clause: Array, graph: Snapshot, user: np.int32, paths: Array, lengths: Array
) -> None:
    """The nodes before the item. No user may be named but a friend whom the path starts with."""
    path = paths[clause[PATH]]
    length = lengths[clause[PATH]]
    other = clause[OTHER_PATH]
    for place in range(length - 1):
        node = path[place].target
        if graph.kinds[node] == USER and (place > 0 or path[0].relation != FRIEND):
            node = NONE
        clause[LAST] = node
        if place < 2:
            clause[FIRST + place] = node
    # Only a path of two hops has a sentence for two first nodes.
    if length > 2:
        clause[OTHER_PATH] = NONE
    elif (
        other != NONE
        and code_of(graph, clause[FIRST])
        and code_of(graph, i64(paths[other, 0].target))
    ):
        clause[OTHER_FIRST] = paths[other, 0].target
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
    """The most telling of the user's items that two of these similar users both like, those two, and one more item."""
    own, telling = telling_items(graph, user)
    own_places = table_of(own)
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
                amounts[place] += telling[place] * weights[path] * novelty_of(namings, own[place])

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
    _add_stand_in(clause, graph, user)

    also = NONE
    code = code_of(graph, clause[FIRST])
    for place in range(len(own) * (code != 0)):
        other_code = code_of(graph, i64(own[place]))
        is_shared = (
            other_code != code and other_code != 0 and likes[first, place] and likes[second, place]
        )
        if is_shared and (also == NONE or amounts[place] > amounts[also]):
            also = place
            clause[OTHER_FIRST] = own[place]


@inner
def telling_items(graph: Snapshot, user: np.int32) -> tuple[Array, Array]:
    """The user's strongest items but for private ones, and each one's weight in the likeness of two users."""
    likes = list_of(graph, user, INTERACTED)
    part = part_of(graph, likes.part)
    targets, strengths, flags = part.target, part.strength, graph.flags
    items = np.empty(OWN_LIKES_COMPARED, np.int32)
    telling = np.empty(OWN_LIKES_COMPARED)
    count = 0
    for edge in read(
        graph, user, likes, OWN_LIKES_COMPARED, np.empty(OWN_LIKES_COMPARED, np.uint64)
    ):
        item = targets[edge]
        items[count] = item
        telling[count] = strengths[edge] / np.sqrt(np.sqrt(degree_of(graph, item) + 1.0))
        count += flags[item] & PRIVATE == 0
    return items[:count], telling[:count]


@inner
def _add_stand_in(clause: Array, graph: Snapshot, user: np.int32) -> None:
    if clause[FIRST] == NONE or code_of(graph, clause[FIRST]) or graph.kinds[clause[FIRST]] != ITEM:
        return
    item = np.int32(clause[FIRST])
    found = np.empty(TAGS_TRIED, np.uint64)
    for relation, width in ((IN_CATEGORY, i64(1)), (TAGGED, TAGS_TRIED)):
        entry = list_of(graph, item, relation)
        labels = part_of(graph, entry.part).target
        for edge in read(graph, item, entry, width, found):
            label = labels[edge]
            if code_of(graph, i64(label)) and (
                relation == IN_CATEGORY or _uses(graph, user, label)
            ):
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
