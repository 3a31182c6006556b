"""What a round adds to the frontier: the best nodes that it reached."""

import numpy as np

from connectionmind.exploration.frontier import STEP
from connectionmind.exploration.start import set_edge
from connectionmind.graphs.schema import IS_ITEM
from connectionmind.graphs.snapshot import Snapshot, list_of, part_of, read
from connectionmind.support.arrays import NONE, i64, new_table, place_in, slot_of, strongest_few
from connectionmind.support.compiled import Array, inner

# Columns of `arrivals`, which says for each node how its best edge was found.
VIA_LIST = 0
VIA_EDGE = 1


@inner
def steps_onward(
    graph: Snapshot,
    user: np.int32,
    steps: Array,
    chosen: Array,
    width: int,
    most_hops: int,
    leading: Array,
    odds: Array,
    most: int,
) -> Array:
    """The steps so far, followed by new ones along the edges of the `chosen` lists.

    The new steps lead to each `leading` item, and to the `most` users and attributes whose edges
    weigh most in total. A node gets no step if it has one already, or if these lists lack it.

    weight(edge) = exp(the prior of its list) / its rank in that list

    A node's step is the edge on its shortest path, and among several such the heaviest.
    """
    # `nodes` holds those that have a step, then the leading items, and then all that are no items.
    room = len(steps) + len(leading) + len(chosen) * width
    table = new_table(min(room, len(graph.kinds)))
    nodes = np.empty(room, np.int32)
    count = i64(0)
    for number in range(len(steps)):
        is_new = place_in(table, nodes, count, steps[number].target) == count
        count += is_new
    first_without_step = count
    for item in leading:
        is_new = place_in(table, nodes, count, item) == count
        count += is_new
    first_non_item = count

    total_weights = np.zeros(room)
    best_merits = np.zeros(room)
    arrivals = np.empty((room, 2), np.int64)
    edge_buffer = np.empty(width, np.uint64)
    flags = graph.flags
    for number in range(len(chosen)):
        action = chosen[number]
        # Its nodes would have no hop left to reach an item by.
        if action.hops + 1 >= most_hops:
            continue
        entry = list_of(graph, action.node, action.relation)
        targets = part_of(graph, entry.part).target
        list_weight = np.exp(np.float64(action.prior))
        rank = 0
        for edge in read(graph, action.node, entry, width, edge_buffer):
            target = targets[edge]
            if target == user:
                continue
            rank += 1
            if flags[target] & IS_ITEM:
                # Items are only looked up, so one that is not leading has the place NONE.
                place = i64(table[slot_of(table, target), 1])
            else:
                place = i64(place_in(table, nodes, count, target))
                is_new = place == count
                count += is_new
            if place >= first_without_step:
                weight = list_weight / rank
                total_weights[place] += weight
                # A weight is at most 1, so fewer hops always win.
                merit = weight + 2 * (most_hops - action.hops)
                if merit > best_merits[place]:
                    best_merits[place] = merit
                    arrivals[place, VIA_LIST] = number
                    arrivals[place, VIA_EDGE] = edge

    heaviest = strongest_few(total_weights[first_non_item:count], most)
    all_steps = np.empty(len(steps) + len(leading) + len(heaviest), STEP)
    for number in range(len(steps)):
        all_steps[number] = steps[number]
    filled = len(steps)
    for position in range(len(leading)):
        place = i64(table[slot_of(table, leading[position]), 1])
        if place != NONE and best_merits[place] > 0:
            affinity = np.float64(odds[position])
            _set_step(all_steps, filled, graph, chosen, arrivals[place], position, affinity)
            filled += 1
    for position in range(len(heaviest)):
        place = first_non_item + heaviest[position]
        affinity = total_weights[place]
        _set_step(all_steps, filled, graph, chosen, arrivals[place], position, affinity)
        filled += 1
    return all_steps[:filled]


@inner
def _set_step(
    steps: Array,
    number: int,
    graph: Snapshot,
    chosen: Array,
    arrival: Array,
    position: int,
    affinity: float,
) -> None:
    action = chosen[arrival[VIA_LIST]]
    entry = list_of(graph, action.node, action.relation)
    step = steps[number]
    set_edge(step, graph, action.node, entry, np.uint64(arrival[VIA_EDGE]))
    step.affinity = affinity
    step.parent = action.step
    step.position = position
    step.hops = action.hops + 1
