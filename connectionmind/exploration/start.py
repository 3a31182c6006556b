"""Where a walk starts: the user's own edges, similar users, the attributes of their items, and the popular items."""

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
HISTORY = i64(128)
SIMILAR_USERS_SEARCHED = i64(200)
SIMILAR_USERS = i64(96)
ITEMS_DESCRIBED = i64(32)
ATTRIBUTES = i64(24)
POPULAR = i64(96)
MOST_POPULAR_SKIPPED = i64(1000)
RECENCY_DECAY = 0.45


def _caps(by_relation: dict[Relation, int]) -> Array:
    return np.array([by_relation.get(relation, 0) for relation in Relation])


OWN_EDGES = _caps({Relation.FRIEND: 48, Relation.USES_TAG: 16, Relation.OTHER: 24})
LABELS = _caps({Relation.TAGGED: 6, Relation.IN_CATEGORY: 3, Relation.OTHER: 6})
MOST_OWN_EDGES, MOST_LABELS = OWN_EDGES.max(), LABELS.max()
OTHER = Relation.OTHER.value
ITEM = Kind.ITEM.value


@compiled
def start(graph: Snapshot, user: np.int32) -> tuple:
    """All that a walk knows for free. It gives

    - the steps: first those to the user's history, then their other own edges, similar strangers and attributes;
    - the length of that history;
    - the actions of those steps' nodes, but for other people's private venues;
    - an action for each of the user's own relations that lead straight to items, such as a wish list;
    - the private venues that are the user's own;
    - the items that the user has seen;
    - and the popular items.
    """
    own_venues = own_private_venues(graph, user)
    room = HISTORY + MOST_OWN_EDGES * record_of(graph, user).list_count + SIMILAR_USERS + ATTRIBUTES
    steps = np.empty(room, STEP)
    history = _add_history(graph, user, steps)

    items = np.empty(history, np.int32)
    recency = np.empty(history, f32)
    for number in range(history):
        items[number] = steps[number].target
        recency[number] = steps[number].affinity
    others, shared, cosines = similar_users(graph, user, items, recency, SIMILAR_USERS_SEARCHED)

    count = _add_own_edges(graph, user, steps, history, others, cosines)
    own_lists = _own_lists(graph, user, steps[history:count])
    own_targets = np.empty(count - history, np.int32)
    for number in range(history, count):
        own_targets[number - history] = steps[number].target
    own = table_of(own_targets)

    for position in range(min(len(others), SIMILAR_USERS)):
        # Someone who is also a friend is cited as the friend: that says more.
        if own[slot_of(own, others[position]), 0] == NONE:
            step = steps[count]
            step.source = user
            step.relation = SIMILAR_USER
            step.target = others[position]
            step.weight = shared[position]
            step.strength = step.affinity = cosines[position]
            step.time = NO_TIME
            step.parent = NONE
            step.position = position
            step.hops = 1
            count += 1
    count = _add_attributes(graph, steps, count, history, own, own_venues)

    opened = np.empty(count, np.int64)
    open_count = 0
    flags = graph.flags
    for number in range(count):
        opened[open_count] = number
        open_count += not is_off_limits(
            steps[number].target, flags[steps[number].target], own_venues
        )
    actions = actions_of(graph, steps, opened[:open_count])

    seen = seen_by(graph, user, True)
    # The ranker never saw a user without history. It ranks what their friends like, and popular items only fill up.
    popular = _popular_items(graph, own_venues, len(seen)) if history else seen[:0]
    return steps[:count], history, actions, own_lists, own_venues, seen, popular


@compiled
def history_of(graph: Snapshot, user: np.int32) -> Array:
    """The items that the first steps of `start` lead to."""
    steps = np.empty(HISTORY, STEP)
    items = np.empty(_add_history(graph, user, steps), np.int32)
    for number in range(len(items)):
        items[number] = steps[number].target
    return items


@inner
def _popular_items(graph: Snapshot, own_venues: Array, seen: int) -> Array:
    """They are candidates without a path. There are more of them for a user who has seen many items."""
    popular, flags = graph.popular, graph.flags
    items = np.empty(min(POPULAR + min(seen, MOST_POPULAR_SKIPPED), len(popular)), np.int32)
    count = 0
    for item in popular[: len(items)]:
        items[count] = item
        count += flags[item] & ABSENT == 0 and not is_off_limits(item, flags[item], own_venues)
    return items[:count]


@inner
def set_hop(hop: Record, graph: Snapshot, source: np.int32, entry: Record, edge: np.uint64) -> None:
    """Make a step, or a hop of a path, one edge of a list."""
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
    """The user's latest likes, newest first; or, where the log has no order, the strongest. Returns how many."""
    entry = list_of(graph, user, INTERACTED)
    likes = read(graph, user, entry, LIKES_READ, np.empty(min(entry.length, LIKES_READ), np.uint64))
    recorded = part_of(graph, entry.part).time
    times = np.empty(len(likes))
    for number in range(len(likes)):
        times[number] = -np.inf if recorded[likes[number]] == NO_TIME else recorded[likes[number]]
    newest = strongest_few(times, HISTORY)
    for position in range(len(newest)):
        step = steps[position]
        set_edge(step, graph, user, entry, likes[newest[position]])
        step.affinity = (
            step.strength / (1 + position) ** RECENCY_DECAY if graph.is_ordered else step.strength
        )
        step.parent = NONE
        step.position = position
        step.hops = 1
    return len(newest)


@inner
def _add_own_edges(
    graph: Snapshot, user: np.int32, steps: Array, count: int, others: Array, cosines: Array
) -> int:
    """Friends, tags and the user's own relations. Within each, the people most like the user come first."""
    similar = table_of(others)
    found = np.empty(MOST_OWN_EDGES, np.uint64)
    lists = lists_of(graph, user)
    for number in range(len(lists)):
        entry = lists[number]
        edges = read(graph, user, entry, OWN_EDGES[min(entry.relation, OTHER)], found)
        targets = part_of(graph, entry.part).target
        closeness = np.empty(len(edges))
        for place in range(len(edges)):
            rank = similar[slot_of(similar, targets[edges[place]]), 1]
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
    """They are read at no cost, and have no features."""
    actions = np.zeros(len(own_steps), ACTION)
    count = 0
    for number in range(len(own_steps)):
        step = own_steps[number]
        if graph.flags[step.target] & IS_ITEM and (
            count == 0 or actions[count - 1].relation != step.relation
        ):
            actions[count].node = user
            actions[count].step = NONE
            actions[count].relation = actions[count].arrival = step.relation
            count += 1
    return actions[:count]


@inner
def _add_attributes(
    graph: Snapshot, steps: Array, count: int, history: int, own: Array, own_venues: Array
) -> int:
    """The tags, categories and entities that mark the user's latest items most, but for those in the table `own`.

    Each is reached from the latest item that has it.
    mark(attribute) = its share of those items' recency / (its degree + 10)^¼
    """
    described = min(history, ITEMS_DESCRIBED)
    room = 0
    for number in range(described):
        room += MOST_LABELS * record_of(graph, steps[number].target).list_count
    table = new_table(room)
    labels = np.empty(room, np.int32)
    shares = np.zeros(room)
    arrivals = np.empty(
        (room, 3), np.int64
    )  # for each label the step, the list and the edge that first led to it
    found = np.empty(MOST_LABELS, np.uint64)
    kinds, flags = graph.kinds, graph.flags
    label_count = i64(0)
    total = 1e-9
    for number in range(described):
        item = steps[number].target
        if is_off_limits(item, flags[item], own_venues):
            continue
        total += steps[number].affinity
        lists = lists_of(graph, item)
        for list_number in range(len(lists)):
            entry = lists[list_number]
            if not LABELS[min(entry.relation, OTHER)]:
                continue
            targets = part_of(graph, entry.part).target
            for edge in read(graph, item, entry, LABELS[min(entry.relation, OTHER)], found):
                if kinds[targets[edge]] > ITEM and own[slot_of(own, targets[edge]), 0] == NONE:
                    place = place_in(table, labels, label_count, targets[edge])
                    shares[place] += steps[number].affinity
                    if place == label_count:
                        arrivals[place, 0] = number
                        arrivals[place, 1] = list_number
                        arrivals[place, 2] = edge
                        label_count += 1

    marks = np.empty(label_count)
    for place in range(label_count):
        degree = degree_of(graph, labels[place])
        mark = shares[place] / total / np.sqrt(np.sqrt(degree + 10.0)) if degree > 1 else 0.0
        marks[place] = mark - 1e-15 * labels[place]  # the lower number wins a tie
    best = strongest_few(marks, ATTRIBUTES)
    for position in range(len(best)):
        parent = arrivals[best[position], 0]
        item = steps[parent].target
        step = steps[count + position]
        set_edge(
            step,
            graph,
            item,
            lists_of(graph, item)[arrivals[best[position], 1]],
            np.uint64(arrivals[best[position], 2]),
        )
        step.affinity = shares[best[position]] / total
        step.parent = parent
        step.position = position
        step.hops = 2
    return count + len(best)
