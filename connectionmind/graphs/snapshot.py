"""The graph as compiled code reads it. Nothing here takes a lock or changes anything.

Edges lie in three parts: those that were stored, those of the lists that posts have changed, and a visitor's. A post
appends a new version of each node that it changes, and a snapshot sees only the versions that were there when it was
made. So a write copies nothing, and disturbs no reader.
"""

from typing import NamedTuple

import numpy as np

from connectionmind.graphs.adjacency import Adjacency
from connectionmind.graphs.schema import ABSENT, DEGREE, LIST, NODE, POSTED, STORED, Relation
from connectionmind.support.arrays import NONE, f32, i64, new_table, place_in, strongest_few
from connectionmind.support.compiled import Array, Record, compiled, inner

SHARING_USERS_SEARCHED = i64(300)
INTERACTED = np.int16(Relation.INTERACTED)
SEEN = np.int16(Relation.SEEN)
SIMILAR_USER = np.int16(Relation.SIMILAR_USER)


class Snapshot(NamedTuple):
    """The fields of the struct that a Graph hands to compiled code."""

    stored: Adjacency
    posted: Adjacency
    visiting: Adjacency
    latest: Array
    """[nodes] each one's newest version in `posted`, or NONE. It is empty until something is posted."""
    versions: int
    """How many of those versions this snapshot sees."""
    visitor: int
    most_users: int
    """It has no more than so many."""
    kinds: Array
    flags: Array
    places: Array
    name_codes: Array
    popular: Array
    relations_off: Array
    """[relations] those that a what-if switches off."""
    links_off: Array
    """[links, 3] the source, relation and target of each edge that it does."""
    is_ordered: bool
    span: float
    """The log's, in milliseconds; 0 if it has no dates."""


@inner
def part_of(graph: Snapshot, part: np.uint8) -> Adjacency:
    if part == STORED:
        return graph.stored
    return graph.posted if part == POSTED else graph.visiting


@inner
def record_of(graph: Snapshot, node: np.int32) -> Record:
    if node < len(graph.latest):
        version = graph.latest[node]
        while version >= graph.versions:
            version = graph.posted.nodes[version].previous
        if version != NONE:
            return graph.posted.nodes[version]
    if node == graph.visitor:
        return graph.visiting.nodes[0]
    return graph.stored.nodes[node]


@inner
def degree_of(graph: Snapshot, node: np.int32) -> np.float32:
    return record_of(graph, node).stats[DEGREE]


@inner
def lists_of(graph: Snapshot, node: np.int32) -> Array:
    """The node's LIST records, whether or not a what-if has switched them off."""
    record = record_of(graph, node)
    return part_of(graph, record.part).lists[
        record.first_list : record.first_list + record.list_count
    ]


@inner
def list_of(graph: Snapshot, node: np.int32, relation: np.int16) -> Record:
    """It is empty if the node has no such list."""
    lists = lists_of(graph, node)
    for number in range(len(lists)):
        if lists[number].relation == relation:
            return lists[number]
    return graph.visiting.lists[-1]


@inner
def is_switched_off(
    graph: Snapshot, source: np.int32, relation: np.int16, target: np.int32
) -> bool:
    links = graph.links_off
    for link in range(len(links)):
        if links[link, 0] == source and links[link, 1] == relation and links[link, 2] == target:
            return True
    return graph.relations_off[relation]


@inner
def read(graph: Snapshot, node: np.int32, entry: Record, width: int, found: Array) -> Array:
    """Where the first `width` edges of one of the node's lists lie in its part, but for those that are gone.

    `found` has room for them, and the result is its head.
    """
    count = 0
    if not graph.relations_off[entry.relation]:
        targets = part_of(graph, entry.part).target
        flags = graph.flags
        for edge in range(
            np.uint64(entry.start), np.uint64(entry.start + min(entry.length, width))
        ):
            found[count] = edge
            count += flags[np.uint32(targets[edge])] & ABSENT == 0
        if len(graph.links_off):
            kept = 0
            for edge in found[:count]:
                found[kept] = edge
                kept += not is_switched_off(graph, node, entry.relation, targets[edge])
            count = kept
    return found[:count]


@compiled
def records_of(graph: Snapshot, nodes: Array) -> Array:
    records = np.empty(len(nodes), NODE)
    for number in range(len(nodes)):
        records[number] = record_of(graph, nodes[number])
    return records


@compiled
def all_lists(graph: Snapshot, nodes: Array) -> tuple[Array, Array]:
    """The LIST records of all these nodes, and for each the place of its node among them."""
    room = 0
    for node in nodes:
        room += record_of(graph, node).list_count
    owners = np.empty(room, np.int64)
    found = np.empty(room, LIST)
    count = 0
    for owner in range(len(nodes)):
        lists = lists_of(graph, nodes[owner])
        for number in range(len(lists)):
            owners[count] = owner
            found[count] = lists[number]
            count += not graph.relations_off[lists[number].relation]
    return owners[:count], found[:count]


@compiled
def read_all(graph: Snapshot, nodes: Array, relations: Array, widths: Array) -> tuple[Array, ...]:
    """The head of each (node, relation) list: for each edge its list's number, target, weight, strength and time."""
    room = longest = 0
    for number in range(len(nodes)):
        length = min(list_of(graph, nodes[number], relations[number]).length, widths[number])
        room += length
        longest = max(longest, length)
    owners = np.empty(room, np.int64)
    targets = np.empty(room, np.int32)
    weights = np.empty(room, f32)
    strengths = np.empty(room, f32)
    times = np.empty(room, np.int64)
    found = np.empty(longest, np.uint64)
    count = 0
    for number in range(len(nodes)):
        entry = list_of(graph, nodes[number], relations[number])
        part = part_of(graph, entry.part)
        target, weight, strength, time = part.target, part.weight, part.strength, part.time
        for edge in read(graph, nodes[number], entry, widths[number], found):
            owners[count] = number
            targets[count] = target[edge]
            weights[count] = weight[edge]
            strengths[count] = strength[edge]
            times[count] = time[edge]
            count += 1
    return owners[:count], targets[:count], weights[:count], strengths[:count], times[:count]


@compiled
def seen_by(graph: Snapshot, user: np.int32, with_liked: bool) -> Array:
    """The items that the user has a record with and does not like; and those that they do. No what-if changes it."""
    seen = list_of(graph, user, SEEN)
    liked = list_of(graph, user, INTERACTED)
    items = np.empty(seen.length + liked.length * with_liked, np.int32)
    seen_targets = part_of(graph, seen.part).target
    for place in range(seen.length):
        items[place] = seen_targets[seen.start + place]
    liked_targets = part_of(graph, liked.part).target
    for place in range(len(items) - seen.length):
        items[seen.length + place] = liked_targets[liked.start + place]
    return items


@compiled
def similar_users(
    graph: Snapshot, user: np.int32, items: Array, strengths: Array, most: int
) -> tuple[Array, ...]:
    """Those who share any of these items with the user, closest first; how many they share; and their cosines.

    cosine(other) = Σ strength / (degree(item) + 1)^¼ over the shared items / (|strengths| · √degree(other))
    """
    room = 0
    norm = 0.0
    for number in range(len(items)):
        room += min(list_of(graph, items[number], INTERACTED).length, SHARING_USERS_SEARCHED)
        norm += strengths[number] ** 2
    room = min(room, graph.most_users)
    table = new_table(room)
    others = np.empty(room, np.int32)
    shared = np.zeros(room, f32)
    cosines = np.zeros(room)
    found = np.empty(SHARING_USERS_SEARCHED, np.uint64)
    count = i64(0)
    for number in range(len(items)):
        item = items[number]
        amount = (
            strengths[number]
            / np.sqrt(np.sqrt(degree_of(graph, item) + 1.0))
            / (np.sqrt(norm) + 1e-9)
        )
        entry = list_of(graph, item, INTERACTED)
        targets = part_of(graph, entry.part).target
        for edge in read(graph, item, entry, SHARING_USERS_SEARCHED, found):
            place = np.uint32(place_in(table, others, count, targets[edge]))
            count += place == count
            shared[place] += f32(1)
            cosines[place] += amount
    for other in range(count):
        cosines[other] /= np.sqrt(max(degree_of(graph, others[other]), f32(1)))

    closest = np.empty(min(most, count), np.int32)
    their_shared = np.empty(len(closest), f32)
    their_cosines = np.empty(len(closest), f32)
    ranked = kept = 0
    for place in strongest_few(cosines[:count], most + 1):
        if others[place] != user and ranked < most:
            ranked += 1
            closest[kept] = others[place]
            their_shared[kept] = shared[place]
            their_cosines[kept] = cosines[place]
            kept += not is_switched_off(graph, user, SIMILAR_USER, others[place])
    return closest[:kept], their_shared[:kept], their_cosines[:kept]
