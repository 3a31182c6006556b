"""Which paths a user may be shown: none that rests on one other person, unless that is a friend."""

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
    """[items, paths] whether the user may see each path.

    None of its edges may rest on one person. A path through a stranger also needs company: another
    path to the item, through someone else, that looks the same once the ids are hidden.
    """
    liked = _table_of_likes(graph, user)
    kinds = graph.kinds
    shareable = np.zeros(lengths.shape, np.bool_)

    # Room for the work on one item's paths.
    most_paths = hops.shape[1]
    most_hops = hops.shape[2]
    is_sound = np.empty(most_paths, np.bool_)
    strangers = np.empty(most_paths, np.int32)  # the last one on each path
    looks = np.empty((most_paths, most_hops), np.int64)  # each hop's relation and visible target
    for item in range(len(hops)):
        for path in range(most_paths):
            is_sound[path] = lengths[item, path] > 0
            strangers[path] = NONE
            for place in range(most_hops):
                looks[path, place] = NONE
                if place < lengths[item, path]:
                    hop = hops[item, path, place]
                    is_sound[path] &= not _rests_on_one_person(graph, hop, liked)
                    is_to_a_friend = hop.relation == FRIEND and place == 0
                    looks[path, place] = i64(hop.relation) << 32
                    if kinds[hop.target] == USER and not is_to_a_friend:
                        strangers[path] = hop.target
                    else:
                        looks[path, place] += hop.target + 1

        for path in range(most_paths):
            has_company = strangers[path] == NONE
            for other in range(most_paths):
                is_alike = is_sound[other] & (strangers[other] != strangers[path])
                for place in range(most_hops):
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
    """Whether an edge whose weight counts people has too few of them besides the user.

    The user is taken to be one of them wherever their likes make that possible.
    """
    likes_source = liked[slot_of(liked, hop.source), 0] != NONE
    likes_target = liked[slot_of(liked, hop.target), 0] != NONE
    if hop.relation in BY_WITNESSES:
        own_part = 1 if likes_source and likes_target else 0
        return hop.weight - own_part < FEWEST_PEOPLE
    own_part = 1 if likes_source or likes_target else 0
    if hop.relation == TAGGED and hop.weight - own_part < FEWEST_PEOPLE:
        tag = hop.source if graph.kinds[hop.source] > graph.kinds[hop.target] else hop.target
        item = hop.target if tag == hop.source else hop.source
        # A tag that no user gave is a fact of the catalogue, and so is any tag of a posted item.
        return item < graph.visitor and list_of(graph, tag, USES_TAG).length > 0
    return False
