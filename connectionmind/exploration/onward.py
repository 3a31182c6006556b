"""What a round adds to the frontier: the best nodes that it reached."""

import numpy as np

from connectionmind.exploration.frontier import STEP
from connectionmind.exploration.start import set_edge
from connectionmind.graphs.schema import IS_ITEM
from connectionmind.graphs.snapshot import Snapshot, list_of, part_of, read
from connectionmind.support.arrays import NONE, i64, new_table, place_in, slot_of, strongest_few
from connectionmind.support.compiled import Array, inner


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
    """The steps, and after them one to each `leading` item and to each of the `most` users and attributes that the
    `chosen` lists lead to most. A node that has a step already, or that these lists lack, gets none.

    An edge counts for more the more the rule likes its list, and the nearer it is to that list's head. A node's step is
    its shortest edge, and among those the one that counts most.
    """
    room = len(steps) + len(leading) + len(chosen) * width
    table = new_table(min(room, len(graph.kinds)))
    nodes = np.empty(room, np.int32)
    count = i64(0)
    for number in range(len(steps)):
        count += place_in(table, nodes, count, steps[number].target) == count
    known = count
    for item in leading:
        count += place_in(table, nodes, count, item) == count
    first_other = count

    totals = np.zeros(room)
    merits = np.zeros(room)
    arrivals = np.empty(
        (room, 2), np.int64
    )  # for each node the chosen list and the edge of its step
    found = np.empty(width, np.uint64)
    flags = graph.flags
    for number in range(len(chosen)):
        action = chosen[number]
        if action.hops + 1 >= most_hops:
            continue
        entry = list_of(graph, action.node, action.relation)
        targets = part_of(graph, entry.part).target
        of_list = np.exp(np.float64(action.prior))
        rank = 0
        for edge in read(graph, action.node, entry, width, found):
            target = targets[edge]
            if target == user:
                continue
            rank += 1
            if flags[target] & IS_ITEM:
                place = i64(table[slot_of(table, target), 1])
            else:
                place = i64(place_in(table, nodes, count, target))
                count += place == count
            if place >= known:
                amount = of_list / rank
                totals[place] += amount
                merit = amount + 2 * (
                    most_hops - action.hops
                )  # an amount is at most 1, so fewer hops always win
                if merit > merits[place]:
                    merits[place] = merit
                    arrivals[place, 0] = number
                    arrivals[place, 1] = edge

    closest = strongest_few(totals[first_other:count], most)
    more = np.empty(len(steps) + len(leading) + len(closest), STEP)
    for number in range(len(steps)):
        more[number] = steps[number]
    filled = len(steps)
    for position in range(len(leading)):
        place = i64(table[slot_of(table, leading[position]), 1])
        if place != NONE and merits[place] > 0:
            _set_step(
                more, filled, graph, chosen, arrivals[place], position, np.float64(odds[position])
            )
            filled += 1
    for position in range(len(closest)):
        place = first_other + closest[position]
        _set_step(more, filled, graph, chosen, arrivals[place], position, totals[place])
        filled += 1
    return more[:filled]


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
    action = chosen[arrival[0]]
    step = steps[number]
    set_edge(
        step,
        graph,
        action.node,
        list_of(graph, action.node, action.relation),
        np.uint64(arrival[1]),
    )
    step.affinity = affinity
    step.parent = action.step
    step.position = position
    step.hops = action.hops + 1
