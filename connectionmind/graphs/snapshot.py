"""The graph as compiled code reads it. Nothing here takes a lock or changes anything.

Edges lie in three parts: those that were stored, those of the lists that posts have changed, and
a visitor's. A post appends a new version of each node that it changes, and a snapshot sees only
the versions that were there when it was made. So a write copies nothing, and disturbs no reader.

An `entry` is the LIST record of one list, and an `edge` is an index into the arrays of its part.
"""

from typing import NamedTuple

import numpy as np

from connectionmind.graphs.adjacency import Adjacency
from connectionmind.graphs.schema import ABSENT, DEGREE, LIST, NODE, POSTED, STORED, Relation
from connectionmind.support.arrays import NONE, f32, i64, new_table, place_in, strongest_few
from connectionmind.support.compiled import Array, Record, compiled, inner
from connectionmind.support.prefetch import prefetch

SHARING_USERS_SEARCHED = i64(300)
"""Similar users are looked for among so many of each item's strongest users."""
EDGES_PREFETCHED = i64(64)
"""Further along a list, the processor sees for itself what will be read."""
INTERACTED = np.int16(Relation.INTERACTED)
SEEN = np.int16(Relation.SEEN)
SIMILAR_USER = np.int16(Relation.SIMILAR_USER)


class Snapshot(NamedTuple):
    """The fields of the struct that a Graph hands to compiled code."""

    stored: Adjacency
    posted: Adjacency
    visiting: Adjacency
    latest: Array
    """[nodes] each one's newest version in `posted`, or NONE. Empty until something is posted."""
    versions: int
    """How many of those versions this snapshot sees."""
    visitor: int
    most_users: int
    """An upper bound on the number of users."""
    kinds: Array
    flags: Array
    places: Array
    name_codes: Array
    popular: Array
    relations_off: Array
    """[relations] those that a what-if switches off."""
    links_off: Array
    """[links, 3] the source, relation and target of each edge that a what-if switches off."""
    is_ordered: bool
    span: float
    """The time that the log covers, in milliseconds; 0 if it has no dates."""


@inner
def part_of(graph: Snapshot, part: np.uint8) -> Adjacency:
    if part == STORED:
        return graph.stored
    return graph.posted if part == POSTED else graph.visiting


@inner
def record_of(graph: Snapshot, node: np.int32) -> Record:
    """The node's NODE record, in the newest version that this snapshot sees."""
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
    end = record.first_list + record.list_count
    return part_of(graph, record.part).lists[record.first_list : end]


@inner
def list_of(graph: Snapshot, node: np.int32, relation: np.int16) -> Record:
    """The LIST record of one of the node's lists, or of an empty list if it has no such list."""
    lists = lists_of(graph, node)
    for number in range(len(lists)):
        if lists[number].relation == relation:
            return lists[number]
    return graph.visiting.lists[-1]


@inner
def prefetch_records(graph: Snapshot, nodes: Array) -> None:
    for node in nodes:
        prefetch(graph.stored.nodes, i64(node), i64(1))


@inner
def prefetch_lists(graph: Snapshot, nodes: Array) -> None:
    """Their NODE records, and then the LIST records that those point to."""
    prefetch_records(graph, nodes)
    for node in nodes:
        record = record_of(graph, node)
        prefetch(part_of(graph, record.part).lists, i64(record.first_list), i64(record.list_count))


@inner
def prefetch_head(column: Array, entry: Record, width: int) -> None:
    """The first edges of a list, in one column of its part."""
    prefetch(column, entry.start, min(entry.length, width, EDGES_PREFETCHED))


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
def read(graph: Snapshot, node: np.int32, entry: Record, width: int, buffer: Array) -> Array:
    """The first `width` edges of one of the node's lists, less those that are gone or switched off.

    They are written into `buffer`, and the result is a view of its head. So it is good only until
    the same buffer is used again.
    """
    count = 0
    if not graph.relations_off[entry.relation]:
        targets = part_of(graph, entry.part).target
        flags = graph.flags
        end = entry.start + min(entry.length, width)
        for edge in range(np.uint64(entry.start), np.uint64(end)):
            buffer[count] = edge
            is_present = flags[np.uint32(targets[edge])] & ABSENT == 0
            count += is_present  # keeps it without a branch; see support/compiled.py
        if len(graph.links_off):
            kept = 0
            for edge in buffer[:count]:
                buffer[kept] = edge
                if not is_switched_off(graph, node, entry.relation, targets[edge]):
                    kept += 1
            count = kept
    return buffer[:count]


@compiled
def records_of(graph: Snapshot, nodes: Array) -> Array:
    records = np.empty(len(nodes), NODE)
    for number in range(len(nodes)):
        records[number] = record_of(graph, nodes[number])
    return records


@compiled
def all_lists(graph: Snapshot, nodes: Array) -> tuple[Array, Array]:
    """For each list of these nodes, the place of its node among them; and its LIST record."""
    room = 0
    for node in nodes:
        room += record_of(graph, node).list_count
    owners = np.empty(room, np.int64)
    found = np.empty(room, LIST)
    count = 0
    for owner in range(len(nodes)):
        lists = lists_of(graph, nodes[owner])
        for number in range(len(lists)):
            if not graph.relations_off[lists[number].relation]:
                owners[count] = owner
                found[count] = lists[number]
                count += 1
    return owners[:count], found[:count]


@compiled
def read_all(graph: Snapshot, nodes: Array, relations: Array, widths: Array) -> tuple[Array, ...]:
    """Reads the head of each (node, relation) list.

    Gives for each edge the number of its list, and its target, weight, strength and time.
    """
    room = 0
    longest = 0
    for number in range(len(nodes)):
        length = min(list_of(graph, nodes[number], relations[number]).length, widths[number])
        room += length
        longest = max(longest, length)
    owners = np.empty(room, np.int64)
    targets = np.empty(room, np.int32)
    weights = np.empty(room, f32)
    strengths = np.empty(room, f32)
    times = np.empty(room, np.int64)
    edge_buffer = np.empty(longest, np.uint64)
    count = 0
    for number in range(len(nodes)):
        entry = list_of(graph, nodes[number], relations[number])
        part = part_of(graph, entry.part)
        part_targets = part.target
        part_weights = part.weight
        part_strengths = part.strength
        part_times = part.time
        for edge in read(graph, nodes[number], entry, widths[number], edge_buffer):
            owners[count] = number
            targets[count] = part_targets[edge]
            weights[count] = part_weights[edge]
            strengths[count] = part_strengths[edge]
            times[count] = part_times[edge]
            count += 1
    return owners[:count], targets[:count], weights[:count], strengths[:count], times[:count]


@compiled
def seen_by(graph: Snapshot, user: np.int32, with_liked: bool) -> Array:
    """The items that the user has seen but not liked, and `with_liked` the liked ones too.

    No what-if changes them.
    """
    seen = list_of(graph, user, SEEN)
    liked = list_of(graph, user, INTERACTED)
    liked_count = liked.length if with_liked else 0
    items = np.empty(seen.length + liked_count, np.int32)
    seen_targets = part_of(graph, seen.part).target
    for place in range(seen.length):
        items[place] = seen_targets[seen.start + place]
    liked_targets = part_of(graph, liked.part).target
    for place in range(liked_count):
        items[seen.length + place] = liked_targets[liked.start + place]
    return items


@compiled
def similar_users(
    graph: Snapshot, user: np.int32, items: Array, strengths: Array, most: int
) -> tuple[Array, ...]:
    """The other users of these items, closest first; how many each shares; and their cosines.

    cosine(other) = Σ strength / (degree(item) + 1)^¼ over the shared items
                    / (|strengths| · √degree(other))
    """
    prefetch_lists(graph, items)
    room = 0
    squared_norm = 0.0
    for number in range(len(items)):
        entry = list_of(graph, items[number], INTERACTED)
        prefetch_head(part_of(graph, entry.part).target, entry, SHARING_USERS_SEARCHED)
        room += min(entry.length, SHARING_USERS_SEARCHED)
        squared_norm += strengths[number] ** 2
    room = min(room, graph.most_users)

    table = new_table(room)
    others = np.empty(room, np.int32)
    shared = np.zeros(room, f32)
    cosines = np.zeros(room)
    edge_buffer = np.empty(SHARING_USERS_SEARCHED, np.uint64)
    count = i64(0)
    for number in range(len(items)):
        item = items[number]
        damping = np.sqrt(np.sqrt(degree_of(graph, item) + 1.0))
        amount = strengths[number] / damping / (np.sqrt(squared_norm) + 1e-9)
        entry = list_of(graph, item, INTERACTED)
        targets = part_of(graph, entry.part).target
        for edge in read(graph, item, entry, SHARING_USERS_SEARCHED, edge_buffer):
            place = np.uint32(place_in(table, others, count, targets[edge]))
            is_new = place == count
            count += is_new
            shared[place] += f32(1)
            cosines[place] += amount
    prefetch_records(graph, others[:count])
    for other in range(count):
        cosines[other] /= np.sqrt(max(degree_of(graph, others[other]), f32(1)))

    closest = np.empty(min(most, count), np.int32)
    their_shared = np.empty(len(closest), f32)
    their_cosines = np.empty(len(closest), f32)
    ranked = 0
    kept = 0
    # One more is ranked than is wanted, because the user is usually among them.
    for place in strongest_few(cosines[:count], most + 1):
        if others[place] != user and ranked < most:
            # One whom a what-if has switched off still takes up a rank, so nobody moves up.
            ranked += 1
            if not is_switched_off(graph, user, SIMILAR_USER, others[place]):
                closest[kept] = others[place]
                their_shared[kept] = shared[place]
                their_cosines[kept] = cosines[place]
                kept += 1
    return closest[:kept], their_shared[:kept], their_cosines[:kept]
