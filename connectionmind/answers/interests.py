"""Naming one of the user's own tags, for an item on whose paths nothing else can be named.

The tag lies on the user's side of such a path, so it tells them only of their own records. It
marks several of their items and is common, so it points to nobody.
"""

import numpy as np

from connectionmind.answers.clause_nodes import (
    ITEM,
    LIKES_COMPARED,
    TAGGED,
    TAGS_TRIED,
    USER,
    USES_TAG,
    telling_items,
)
from connectionmind.graphs.schema import PRIVATE
from connectionmind.graphs.snapshot import INTERACTED, Snapshot, list_of, part_of, read
from connectionmind.support.arrays import NONE, i64, new_table, slot_of, table_of
from connectionmind.support.compiled import Array, inner

OWN_TAGS_READ = i64(512)
FEWEST_GIVINGS = 3
"""The user must have given the tag so many times."""
FEWEST_USERS = 6
"""So many people must use it: the user and five others."""
FEWEST_AGREEING = 2
"""A tag that one stranger alone gave to the item must not show in its reason."""


@inner
def interests_of(graph: Snapshot, user: np.int32) -> Array:
    """A table of the tags that may be named, with how often the user gave each."""
    entry = list_of(graph, user, USES_TAG)
    part = part_of(graph, entry.part)
    interests = new_table(min(entry.length, OWN_TAGS_READ))
    for edge in read(graph, user, entry, OWN_TAGS_READ, np.empty(OWN_TAGS_READ, np.uint64)):
        tag = part.target[edge]
        if part.weight[edge] < FEWEST_GIVINGS:
            continue
        is_common = list_of(graph, tag, USES_TAG).length >= FEWEST_USERS
        if is_common and graph.name_codes[tag]:
            slot = slot_of(interests, tag)
            interests[slot, 0] = tag
            interests[slot, 1] = part.weight[edge]
    return interests


@inner
def interest_on(graph: Snapshot, user: np.int32, path: Array, interests: Array) -> int:
    """A tag on the path, or else the one that best marks the user's items through which it goes.

    Through a person, those are the items that the two share.
    """
    for hop in path:
        if interests[slot_of(interests, hop.source), 0] != NONE:
            return i64(hop.source)
    marks = np.zeros(len(interests))  # for each slot of the table
    first = path[0].target
    if graph.kinds[first] == ITEM and graph.flags[first] & PRIVATE == 0:
        _add_marks(marks, graph, first, 1.0, interests)
    elif graph.kinds[first] == USER:
        own, telling = telling_items(graph, user)
        own_places = table_of(own)
        entry = list_of(graph, first, INTERACTED)
        targets = part_of(graph, entry.part).target
        for edge in read(graph, first, entry, LIKES_COMPARED, np.empty(LIKES_COMPARED, np.uint64)):
            place = own_places[slot_of(own_places, targets[edge]), 1]
            if place != NONE:
                _add_marks(marks, graph, own[place], telling[place], interests)
    _keep_marks_that_fit(marks, graph, path[-1].target, interests)
    best = 0
    for slot in range(len(marks)):
        if marks[slot] > marks[best]:
            best = slot
    return i64(interests[best, 0] if marks[best] > 0 else NONE)


@inner
def _keep_marks_that_fit(marks: Array, graph: Snapshot, item: np.int32, interests: Array) -> None:
    """If several people agree on some of the item's tags, no other tag may be named for it.

    Otherwise a Brazilian singer is put down to an interest in "german", which two friends share.
    """
    entry = list_of(graph, item, TAGGED)
    part = part_of(graph, entry.part)
    fits = np.zeros(len(marks))
    is_described = False
    for edge in read(graph, item, entry, TAGS_TRIED, np.empty(TAGS_TRIED, np.uint64)):
        if part.weight[edge] >= FEWEST_AGREEING:
            is_described = True
            fits[slot_of(interests, part.target[edge])] = 1
    if is_described:
        for slot in range(len(marks)):
            marks[slot] *= fits[slot]


@inner
def _add_marks(
    marks: Array, graph: Snapshot, item: np.int32, amount: float, interests: Array
) -> None:
    """marks[tag] += amount · √(times that the user gave it), for each of the item's tags."""
    entry = list_of(graph, item, TAGGED)
    tags = part_of(graph, entry.part).target
    for edge in read(graph, item, entry, TAGS_TRIED, np.empty(TAGS_TRIED, np.uint64)):
        slot = slot_of(interests, tags[edge])
        marks[slot] += amount * np.sqrt(max(interests[slot, 1], 0))
