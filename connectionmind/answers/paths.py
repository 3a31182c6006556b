"""The paths that support each item: the messages without which its score would fall most."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.answers.clauses import OBSCURE, fame_of
from connectionmind.errors import ModelError
from connectionmind.exploration import Walk
from connectionmind.exploration.start import set_hop
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import Path, Step, shortest_paths
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.snapshot import INTERACTED, Snapshot, list_of, part_of, read
from connectionmind.students.forward import messages_into
from connectionmind.support.arrays import NONE, f32, i64, slot_of, strongest_few, table_of
from connectionmind.support.compiled import Array, Record, compiled, inner

PATHS_WEIGHED = 8
"""An item's reason is chosen from so many of its strongest paths."""
MOST_HOPS = 4
HOP = np.dtype(
    [
        ("source", np.int32),
        ("relation", np.int32),
        ("target", np.int32),
        ("weight", f32),
        ("time", np.int64),
    ],
    align=True,
)
"""The fields of a Step."""


class Support(NamedTuple):
    """One item's paths, strongest first."""

    paths: list[Path]
    shares: list[float]
    """Each path's part of all that single edges add to the score. Empty if it was not measured."""


class Paths(NamedTuple):
    """The Support of several items, as compiled code takes it."""

    hops: Array
    """[items, paths, MOST_HOPS] of HOP records."""
    lengths: Array
    """[items, paths] how many hops each has; 0 after an item's last path."""
    shares: Array
    """[items, paths]; an item's first is 0 if they were not measured."""

    @classmethod
    def of(cls, supports: Sequence[Support]) -> Paths:
        most_paths = max([1, *(len(support.paths) for support in supports)])
        shape = (len(supports), most_paths)
        packed = cls(
            hops=np.zeros((*shape, MOST_HOPS), HOP),
            lengths=np.zeros(shape, np.int64),
            shares=np.zeros(shape),
        )
        for item, (paths, shares) in enumerate(supports):
            packed.shares[item, : len(shares)] = shares
            for number, path in enumerate(paths):
                packed.hops[item, number, : len(path)] = [tuple(step) for step in path]
                packed.lengths[item, number] = len(path)
        return packed

    def support(self, item: int) -> Support:
        paths = []
        for hops, length in zip(self.hops[item].tolist(), self.lengths[item].tolist(), strict=True):
            if length:
                paths.append(tuple(Step(*hop) for hop in hops[:length]))
        return Support(paths, self.shares[item, : len(paths)].tolist())


def paths_of(walk: Walk, places: Array) -> Paths:
    """The paths of the walk's candidates at these places."""
    ranker = walk.environment.ranker
    edges = messages_into(walk.messages, places, len(walk.items))
    gains = np.asarray(ranker.support(walk, edges), np.float64) if len(edges) else np.empty(0)
    if gains.shape != edges.shape:
        raise ModelError("the student's support did not give a number for every edge")
    user = np.int32(walk.user)
    needs_paths = getattr(ranker, "needs_paths", False)
    hops, lengths, shares = strongest_paths(
        walk.graph.compiled,
        user,
        walk.steps,
        walk.actions_read,
        walk.messages,
        edges,
        gains,
        walk.items,
        places,
        needs_paths,
    )
    return Paths(hops, lengths, shares)


def supports_of(walk: Walk, places: Array) -> list[Support]:
    """`paths_of`, unpacked for a caller that adds paths of its own."""
    paths = paths_of(walk, places)
    return list(map(paths.support, range(len(places))))


def nearest_support(graph: Graph, user: int, item: int) -> Support:
    """The shortest paths that pass nobody else's private venue, for an item that has no others."""
    paths = []
    for path in shortest_paths(graph, user, item, 4 * PATHS_WEIGHED):
        nodes = np.array([step.target for step in path])
        if not off_limits(graph, user, nodes).any():
            paths.append(path)
    return Support(paths, [])


@compiled
def strongest_paths(
    graph: Snapshot,
    user: np.int32,
    steps: Array,
    lists: Array,
    messages: Array,
    edges: Array,
    gains: Array,
    candidates: Array,
    places: Array,
    needs_paths: bool,
) -> tuple[Array, Array, Array]:
    """The fields of Paths, for the candidates at `places`.

    `edges` are the numbers of the messages into them, and `gains` what each adds to its item's
    score. A path's share is its gain / Σ the item's positive gains.

    An item to whose score no message adds gets the paths that reached it, without shares. A popular
    one is there for its popularity, and gets them only with `needs_paths`.
    """
    # There is room for one more path, which is the user's own record of the item.
    hops = np.zeros((len(places), 1 + PATHS_WEIGHED, MOST_HOPS), HOP)
    lengths = np.zeros((len(places), 1 + PATHS_WEIGHED), np.int64)
    shares = np.zeros((len(places), 1 + PATHS_WEIGHED))
    counts = np.zeros(len(places), np.int64)  # each item's paths so far
    items = np.empty(len(places), np.int32)
    may_stand_in = np.empty(len(places), np.bool_)
    for row in range(len(places)):
        items[row] = candidates[places[row]]
        may_stand_in[row] = needs_paths or fame_of(graph, items[row]) == OBSCURE
    rows = table_of(items)

    # Nothing explains an item better than the user's own record of it.
    likes = list_of(graph, user, INTERACTED)
    liked = part_of(graph, likes.part).target
    for edge in read(graph, user, likes, likes.length, np.empty(likes.length, np.uint64)):
        row = rows[slot_of(rows, liked[edge]), 1]
        if row != NONE:
            set_hop(hops[row, 0, 0], graph, user, likes, edge)
            lengths[row, 0] = 1
            counts[row] = 1

    totals = np.zeros(len(places))
    row_of_edge = np.empty(len(edges), np.int64)
    for number in range(len(edges)):
        item = candidates[messages[edges[number]].target]
        row_of_edge[number] = rows[slot_of(rows, item), 1]
        totals[row_of_edge[number]] += max(gains[number], 0.0)

    # The messages become paths, the highest gain first, until their item has enough.
    weighed = np.zeros(len(places), np.int64)
    for number in strongest_few(gains, len(gains)):
        row = row_of_edge[number]
        gain = gains[number]
        stands_in = may_stand_in[row] and (totals[row] == 0 or counts[row] == 0)
        if (gain > 0 or stands_in) and weighed[row] < PATHS_WEIGHED:
            weighed[row] += 1
            message = messages[edges[number]]
            path = counts[row]
            length = _set_path(hops[row, path], graph, steps, lists[message.source], message.offset)
            if length:
                lengths[row, path] = length
                if gain > 0:
                    shares[row, path] = np.rint(1e4 * gain / totals[row]) / 1e4
                counts[row] += 1
    return hops, lengths, shares


@inner
def _set_path(path: Array, graph: Snapshot, steps: Array, action: Record, offset: np.uint32) -> int:
    """Writes the steps to a list's node, and then the list's edge at `offset`, into `path`.

    Returns the path's length, or 0 if it passes a node twice.
    """
    entry = list_of(graph, action.node, action.relation)
    last = i64(action.hops)
    set_hop(path[last], graph, action.node, entry, np.uint64(entry.start + offset))
    parent = action.step
    for place in range(last - 1, -1, -1):
        step = steps[parent]
        path[place].source = step.source
        path[place].relation = step.relation
        path[place].target = step.target
        path[place].weight = step.weight
        path[place].time = step.time
        parent = step.parent
        for later in range(place + 1, last + 1):
            if path[later].target == step.target:
                return 0
    return last + 1
