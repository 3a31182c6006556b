"""Where a walk starts: what it knows without spending any of its budget.

That is the user's own edges, similar users, the attributes of their items, and the popular items.
"""

import numpy as np

from connectionmind.exploration.frontier import ACTION, STEP, actions_of
from connectionmind.graphs.privacy import is_off_limits, own_private_venues
from connectionmind.graphs.schema import ABSENT, IS_ITEM, NO_TIME, Kind, Relation
from connectionmind.graphs.snapshot import (
    INTERACTED,
    SIMILAR_USER,
    Snapshot,
    degree_of,
    list_of,
    lists_of,
    part_of,
    read,
    record_of,
    seen_by,
    similar_users,
)
from connectionmind.support.arrays import (
    NONE,
    f32,
    i64,
    new_table,
    place_in,
    slot_of,
    strongest_few,
    table_of,
)
from connectionmind.support.compiled import Array, Record, compiled, inner

LIKES_READ = i64(2000)
"""The history is chosen from so many of the user's strongest likes."""
HISTORY = i64(128)
"""The most items in a history."""
SIMILAR_USERS_SEARCHED = i64(200)
"""More are found than get a step, since their cosines also put the user's friends in order."""
MOST_SIMILAR_USERS = i64(96)
ITEMS_DESCRIBED = i64(32)
"""The attributes are those of so many items at the head of the history."""
MOST_ATTRIBUTES = i64(24)
POPULAR_CANDIDATES = i64(96)
MOST_POPULAR_SKIPPED = i64(1000)
"""One more popular item is taken for each item that the user has seen, up to this many."""
RECENCY_DECAY = 0.45


def _caps(by_relation: dict[Relation, int]) -> Array:
    """[Relation] how many edges are read of each relation's list."""
    return np.array([by_relation.get(relation, 0) for relation in Relation])


OWN_EDGE_CAPS = _caps({Relation.FRIEND: 48, Relation.USES_TAG: 16, Relation.OTHER: 24})
ATTRIBUTE_CAPS = _caps({Relation.TAGGED: 6, Relation.IN_CATEGORY: 3, Relation.OTHER: 6})
WIDEST_OWN_LIST = OWN_EDGE_CAPS.max()
WIDEST_ATTRIBUTE_LIST = ATTRIBUTE_CAPS.max()
OTHER_RELATION = Relation.OTHER.value
ITEM = Kind.ITEM.value

# Columns of `arrivals`, which says for each attribute how it was first reached.
VIA_STEP = 0
VIA_LIST = 1
VIA_EDGE = 2


@compiled
def start(graph: Snapshot, user: np.int32) -> tuple:
    """All that a walk knows for free. It gives

    - the steps: to the user's history, then their other own edges, similar users and attributes;
    - the length of that history;
    - the actions of those steps' nodes, except for other people's private venues;
    - an action for each of the user's own lists of items, such as a wish list;
    - the private venues that are the user's own;
    - the items that the user has seen;
    - and the popular items.
    """
    own_venues = own_private_venues(graph, user)
    most_own_edges = WIDEST_OWN_LIST * record_of(graph, user).list_count
    steps = np.empty(HISTORY + most_own_edges + MOST_SIMILAR_USERS + MOST_ATTRIBUTES, STEP)

    # The history, and the users who share items with it.
    history_length = _add_history(graph, user, steps)
    items = np.empty(history_length, np.int32)
    recency = np.empty(history_length, f32)
    for number in range(history_length):
        items[number] = steps[number].target
        recency[number] = steps[number].affinity
    others, shared, cosines = similar_users(graph, user, items, recency, SIMILAR_USERS_SEARCHED)

    # The user's other own edges.
    count = _add_own_edges(graph, user, steps, history_length, others, cosines)
    own_lists = _own_lists(graph, user, steps[history_length:count])
    own_targets = np.empty(count - history_length, np.int32)
    for number in range(history_length, count):
        own_targets[number - history_length] = steps[number].target
    own_table = table_of(own_targets)

    # The similar users. One who is also a friend is cited as the friend, since that says more.
    for position in range(min(len(others), MOST_SIMILAR_USERS)):
        is_stranger = own_table[slot_of(own_table, others[position]), 0] == NONE
        if is_stranger:
            step = steps[count]
            step.source = user
            step.relation = SIMILAR_USER
            step.target = others[position]
            step.weight = shared[position]
            step.strength = cosines[position]
            step.affinity = cosines[position]
            step.time = NO_TIME
            step.parent = NONE
            step.position = position
            step.hops = 1
            count += 1

    count = _add_attributes(graph, steps, count, history_length, own_table, own_venues)

    # Each step's node offers its lists, unless it is somebody else's private venue.
    opened = np.empty(count, np.int64)
    open_count = 0
    flags = graph.flags
    for number in range(count):
        node = steps[number].target
        opened[open_count] = number
        is_open = not is_off_limits(node, flags[node], own_venues)
        open_count += is_open  # keeps it without a branch; see support/compiled.py
    actions = actions_of(graph, steps, opened[:open_count])

    seen = seen_by(graph, user, True)
    # The ranker was never trained on a user without history. For one, it ranks only what their
    # own edges lead to, and popular items fill the answer up afterwards.
    popular = _popular_items(graph, own_venues, len(seen)) if history_length else seen[:0]
    return steps[:count], history_length, actions, own_lists, own_venues, seen, popular


@compiled
def history_of(graph: Snapshot, user: np.int32) -> Array:
    """The items that the first steps of `start` lead to."""
    steps = np.empty(HISTORY, STEP)
    history_length = _add_history(graph, user, steps)
    items = np.empty(history_length, np.int32)
    for number in range(len(items)):
        items[number] = steps[number].target
    return items


@inner
def _popular_items(graph: Snapshot, own_venues: Array, seen_count: int) -> Array:
    """They are candidates even without a path."""
    popular = graph.popular
    flags = graph.flags
    wanted = POPULAR_CANDIDATES + min(seen_count, MOST_POPULAR_SKIPPED)
    items = np.empty(min(wanted, len(popular)), np.int32)
    count = 0
    for item in popular[: len(items)]:
        items[count] = item
        is_present = flags[item] & ABSENT == 0
        is_kept = is_present and not is_off_limits(item, flags[item], own_venues)
        count += is_kept
    return items[:count]


@inner
def set_hop(hop: Record, graph: Snapshot, source: np.int32, entry: Record, edge: np.uint64) -> None:
    """Copies one edge of the list `entry` into a step, or into a hop of a path."""
    part = part_of(graph, entry.part)
    hop.source = source
    hop.relation = entry.relation
    hop.target = part.target[edge]
    hop.weight = part.weight[edge]
    hop.time = part.time[edge]


@inner
def set_edge(
    step: Record, graph: Snapshot, source: np.int32, entry: Record, edge: np.uint64
) -> None:
    """`set_hop`, with the strength that only a step has."""
    set_hop(step, graph, source, entry, edge)
    step.strength = part_of(graph, entry.part).strength[edge]


@inner
def _add_history(graph: Snapshot, user: np.int32, steps: Array) -> int:
    """Writes the first steps, to the user's latest likes, newest first. Returns how many.

    Likes without a time keep the order of their list, which is strongest first.
    """
    entry = list_of(graph, user, INTERACTED)
    edge_buffer = np.empty(min(entry.length, LIKES_READ), np.uint64)
    likes = read(graph, user, entry, LIKES_READ, edge_buffer)
    edge_times = part_of(graph, entry.part).time
    times = np.empty(len(likes))
    for number in range(len(likes)):
        time = edge_times[likes[number]]
        times[number] = -np.inf if time == NO_TIME else time
    newest = strongest_few(times, HISTORY)
    for position in range(len(newest)):
        step = steps[position]
        set_edge(step, graph, user, entry, likes[newest[position]])
        if graph.is_ordered:
            step.affinity = step.strength / (1 + position) ** RECENCY_DECAY
        else:
            step.affinity = step.strength
        step.parent = NONE
        step.position = position
        step.hops = 1
    return len(newest)


@inner
def _add_own_edges(
    graph: Snapshot, user: np.int32, steps: Array, count: int, others: Array, cosines: Array
) -> int:
    """Adds steps to the user's friends, tags and own relations. Returns the new number of steps.

    `others` are the similar users. In each list they come first, in the order of their `cosines`.
    """
    similar_table = table_of(others)
    edge_buffer = np.empty(WIDEST_OWN_LIST, np.uint64)
    lists = lists_of(graph, user)
    for number in range(len(lists)):
        entry = lists[number]
        width = OWN_EDGE_CAPS[min(entry.relation, OTHER_RELATION)]
        edges = read(graph, user, entry, width, edge_buffer)
        targets = part_of(graph, entry.part).target
        closeness = np.empty(len(edges))
        for place in range(len(edges)):
            target = targets[edges[place]]
            rank = similar_table[slot_of(similar_table, target), 1]
            closeness[place] = 0 if rank == NONE else cosines[rank]
        closest = strongest_few(closeness, len(edges))
        for position in range(len(closest)):
            step = steps[count]
            set_edge(step, graph, user, entry, edges[closest[position]])
            step.affinity = closeness[closest[position]]
            step.parent = NONE
            step.position = position
            step.hops = 1
            count += 1
    return count


@inner
def _own_lists(graph: Snapshot, user: np.int32, own_steps: Array) -> Array:
    """An action for each relation by which these steps lead to items. It is read at no cost."""
    actions = np.zeros(len(own_steps), ACTION)
    count = 0
    for number in range(len(own_steps)):
        step = own_steps[number]
        if not graph.flags[step.target] & IS_ITEM:
            continue
        # The steps of one relation lie together.
        if count == 0 or actions[count - 1].relation != step.relation:
            action = actions[count]
            action.node = user
            action.step = NONE
            action.relation = step.relation
            action.arrival = step.relation
            count += 1
    return actions[:count]


@inner
def _add_attributes(
    graph: Snapshot,
    steps: Array,
    count: int,
    history_length: int,
    own_table: Array,
    own_venues: Array,
) -> int:
    """Adds steps to the tags, categories and entities that mark the user's latest items most.

    mark(attribute) = its share of those items' recency / (its degree + 10)^¼

    Each is reached from the latest item that has it. Those in `own_table` have a step already,
    and are left out. Returns the new number of steps.
    """
    item_count = min(history_length, ITEMS_DESCRIBED)
    room = 0
    for number in range(item_count):
        room += WIDEST_ATTRIBUTE_LIST * record_of(graph, steps[number].target).list_count
    table = new_table(room)
    attributes = np.empty(room, np.int32)
    recencies = np.zeros(room)  # summed over the items that have each attribute
    arrivals = np.empty((room, 3), np.int64)
    edge_buffer = np.empty(WIDEST_ATTRIBUTE_LIST, np.uint64)
    kinds = graph.kinds
    flags = graph.flags
    attribute_count = i64(0)
    total_recency = 1e-9
    for number in range(item_count):
        item = steps[number].target
        if is_off_limits(item, flags[item], own_venues):
            continue
        recency = steps[number].affinity
        total_recency += recency
        lists = lists_of(graph, item)
        for list_number in range(len(lists)):
            entry = lists[list_number]
            width = ATTRIBUTE_CAPS[min(entry.relation, OTHER_RELATION)]
            if not width:
                continue
            targets = part_of(graph, entry.part).target
            for edge in read(graph, item, entry, width, edge_buffer):
                target = targets[edge]
                is_attribute = kinds[target] > ITEM
                if is_attribute and own_table[slot_of(own_table, target), 0] == NONE:
                    place = place_in(table, attributes, attribute_count, target)
                    recencies[place] += recency
                    if place == attribute_count:
                        arrivals[place, VIA_STEP] = number
                        arrivals[place, VIA_LIST] = list_number
                        arrivals[place, VIA_EDGE] = edge
                        attribute_count += 1

    marks = np.empty(attribute_count)
    for place in range(attribute_count):
        degree = degree_of(graph, attributes[place])
        mark = 0.0  # an attribute of one item leads to no other
        if degree > 1:
            mark = recencies[place] / total_recency / np.sqrt(np.sqrt(degree + 10.0))
        marks[place] = mark - 1e-15 * attributes[place]  # the lower graph number wins a tie

    best = strongest_few(marks, MOST_ATTRIBUTES)
    for position in range(len(best)):
        chosen = best[position]
        parent = arrivals[chosen, VIA_STEP]
        item = steps[parent].target
        entry = lists_of(graph, item)[arrivals[chosen, VIA_LIST]]
        step = steps[count + position]
        set_edge(step, graph, item, entry, np.uint64(arrivals[chosen, VIA_EDGE]))
        step.affinity = recencies[chosen] / total_recency
        step.parent = parent
        step.position = position
        step.hops = 2
    return count + len(best)
