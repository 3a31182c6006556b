"""A user, in a graph from which some of their items were hidden."""

from dataclasses import dataclass

import numpy as np

from connectionmind.exploration import Environment, Frontier, Walk
from connectionmind.graphs.snapshot import Snapshot, list_of, lists_of, part_of, read
from connectionmind.support.arrays import NONE, among, as_nodes, slot_of, table_of
from connectionmind.support.compiled import Array, compiled, inner
from connectionmind.support.metrics import ndcg


@dataclass(frozen=True, eq=False)
class Example:
    environment: Environment
    user: int
    hidden: Array
    """The items that the user went on to like, as graph numbers. Only labels and rewards may look at them."""

    def reset(self) -> Walk:
        return self.environment.reset(self.user)

    def hits(self, walk: Walk, k: int) -> Array:
        """Which of the walk's top `k` were hidden."""
        return among(walk.items[walk.top(k)], self.hidden)

    def ndcg(self, walk: Walk, k: int = 10) -> float:
        return float(ndcg(self.hits(walk, k), len(self.hidden), k))

    def on_shortest_paths(self, frontier: Frontier) -> Array:
        """Which actions' lists hold a hidden item; or, if none does, a node whose own lists hold one."""
        width = self.environment.budget.width
        return _on_shortest_paths(
            self.environment.graph.compiled,
            frontier.actions,
            width,
            as_nodes(self.hidden[self.hidden >= 0]),
        )

    @property
    def is_within_reach(self) -> bool:
        """Whether any list of the start lies on a shortest path."""
        return bool(
            self.on_shortest_paths(
                Frontier(self.environment.start(self.user).actions, np.empty(0))
            ).any()
        )


@compiled
def _on_shortest_paths(graph: Snapshot, actions: Array, width: int, hidden: Array) -> Array:
    leads = _hold_any(graph, actions, width, hidden)
    if leads.any():
        return leads
    # Only through users and attributes: a second round goes on from the best items in any case.
    room = 0
    for item in hidden:
        room += width * len(lists_of(graph, item))
    stops = np.empty(room, np.int32)
    found = np.empty(width, np.uint64)
    count = 0
    for item in hidden:
        lists = lists_of(graph, item)
        for number in range(len(lists)):
            if not lists[number].holds_items:
                targets = part_of(graph, lists[number].part).target
                for edge in read(graph, item, lists[number], width, found):
                    stops[count] = targets[edge]
                    count += 1
    return _hold_any(graph, actions, width, stops[:count])


@inner
def _hold_any(graph: Snapshot, actions: Array, width: int, nodes: Array) -> Array:
    wanted = table_of(nodes)
    holds = np.zeros(len(actions), np.bool_)
    found = np.empty(width, np.uint64)
    for number in range(len(actions)):
        entry = list_of(graph, actions[number].node, actions[number].relation)
        targets = part_of(graph, entry.part).target
        for edge in read(graph, actions[number].node, entry, width, found):
            holds[number] |= wanted[slot_of(wanted, targets[edge]), 0] != NONE
    return holds
