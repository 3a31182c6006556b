"""Which paths a user may be shown: none that rests on a single other person, unless that is a friend."""

import numpy as np

from connectionmind.graphs.privacy import BY_WITNESSES, FEWEST_PEOPLE
from connectionmind.graphs.schema import Kind, Relation
from connectionmind.graphs.snapshot import INTERACTED, Snapshot, list_of, part_of, read
from connectionmind.support.arrays import NONE, i64, new_table, slot_of
from connectionmind.support.compiled import Array, Record, compiled, inner

USER = Kind.USER.value
FRIEND = Relation.FRIEND.value
TAGGED = Relation.TAGGED.value
USES_TAG = np.int16(Relation.USES_TAG)


@compiled
def shareable_paths(graph: Snapshot, user: np.int32, hops: Array, lengths: Array) -> Array:
    """[items, paths]. An item's paths through strangers stand together if they look alike without the ids."""
    liked = _table_of_likes(graph, user)
    kinds = graph.kinds
    shareable = np.zeros(lengths.shape, np.bool_)
    is_sound = np.empty(hops.shape[1], np.bool_)
    strangers = np.empty(hops.shape[1], np.int32)  # the last one on each path
    looks = np.empty(
        (hops.shape[1], hops.shape[2]), np.int64
    )  # each hop's relation and target, but for a stranger
    for item in range(len(hops)):
        for path in range(hops.shape[1]):
            is_sound[path] = lengths[item, path] > 0
            strangers[path] = NONE
            for place in range(hops.shape[2]):
                looks[path, place] = NONE
                if place < lengths[item, path]:
                    hop = hops[item, path, place]
                    is_sound[path] &= not _rests_on_one_person(graph, hop, liked)
                    is_stranger = kinds[hop.target] == USER and (
                        hop.relation != FRIEND or place > 0
                    )
                    if is_stranger:
                        strangers[path] = hop.target
                    looks[path, place] = (i64(hop.relation) << 32) + (
                        0 if is_stranger else hop.target + 1
                    )

        for path in range(hops.shape[1]):
            has_company = strangers[path] == NONE
            for other in range(hops.shape[1]):
                is_alike = is_sound[other] & (strangers[other] != strangers[path])
                for place in range(hops.shape[2]):
                    is_alike &= looks[other, place] == looks[path, place]
                has_company |= is_alike
            shareable[item, path] = is_sound[path] & has_company
    return shareable


@compiled
def rest_on_one_person(graph: Snapshot, user: np.int32, hops: Array) -> Array:
    liked = _table_of_likes(graph, user)
    found = np.empty(len(hops), np.bool_)
    for number in range(len(hops)):
        found[number] = _rests_on_one_person(graph, hops[number], liked)
    return found


@inner
def _table_of_likes(graph: Snapshot, user: np.int32) -> Array:
    likes = list_of(graph, user, INTERACTED)
    targets = part_of(graph, likes.part).target
    liked = new_table(likes.length)
    for edge in read(graph, user, likes, likes.length, np.empty(likes.length, np.uint64)):
        liked[slot_of(liked, targets[edge]), 0] = targets[edge]
    return liked


@inner
def _rests_on_one_person(graph: Snapshot, hop: Record, liked: Array) -> bool:
    """Of an edge whose weight counts people. The user may be one of them."""
    likes_source = liked[slot_of(liked, hop.source), 0] != NONE
    likes_target = liked[slot_of(liked, hop.target), 0] != NONE
    if hop.relation in BY_WITNESSES:
        return hop.weight - (likes_source and likes_target) < FEWEST_PEOPLE
    if hop.relation == TAGGED and hop.weight - (likes_source or likes_target) < FEWEST_PEOPLE:
        tag = hop.source if graph.kinds[hop.source] > graph.kinds[hop.target] else hop.target
        item = hop.target if tag == hop.source else hop.source
        # A tag that no user gave is a fact of the catalogue, and so is any tag of a posted item.
        return item < graph.visitor and list_of(graph, tag, USES_TAG).length > 0
    return False
