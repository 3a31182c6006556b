"""A training example: a user, in a graph from which some of their items were hidden."""

from dataclasses import dataclass

import numpy as np

from connectionmind.exploration import Environment, Frontier, Walk
from connectionmind.graphs.snapshot import Snapshot, list_of, lists_of, part_of, read
from connectionmind.support.arrays import NONE, among, as_nodes, slot_of, table_of
from connectionmind.support.compiled import Array, compiled, inner
from connectionmind.support.metrics import ndcg


@dataclass(frozen=True, eq=False)
class Example:
    """A user, in a graph from which some of their items were hidden."""

    environment: Environment
    """The environment, whose graph lacks the user's likes of the hidden items."""
    user: int
    """The user's graph number."""
    hidden: Array
    """The items that the user went on to like, as graph numbers.

    Only labels and rewards may look at them.
    """

    def reset(self) -> Walk:
        """A new walk from the user."""
        return self.environment.reset(self.user)

    def hits(self, walk: Walk, k: int) -> Array:
        """Which of the walk's top `k` were hidden."""
        return among(walk.items[walk.top(k)], self.hidden)

    def ndcg(self, walk: Walk, k: int = 10) -> float:
        """The NDCG of the walk's top `k`, with the hidden items as the relevant ones."""
        return float(ndcg(self.hits(walk, k), len(self.hidden), k))

    def on_shortest_paths(self, frontier: Frontier) -> Array:
        """[actions] whether each one's list lies on a shortest path to a hidden item.

        Those are the lists that hold a hidden item. If none does, they are the lists that hold a
        user or an attribute next to one.
        """
        graph = self.environment.graph.compiled
        width = self.environment.budget.width
        hidden_in_graph = as_nodes(self.hidden[self.hidden >= 0])
        return _on_shortest_paths(graph, frontier.actions, width, hidden_in_graph)

    @property
    def is_within_reach(self) -> bool:
        """Whether any list of the start lies on a shortest path."""
        actions = self.environment.start(self.user).actions
        frontier = Frontier(actions, features=np.empty(0))
        return bool(self.on_shortest_paths(frontier).any())


@compiled
def _on_shortest_paths(graph: Snapshot, actions: Array, width: int, hidden: Array) -> Array:
    holds_hidden = _hold_any(graph, actions, width, hidden)
    if holds_hidden.any():
        return holds_hidden

    # Look one hop back from the hidden items, but only to users and attributes. A second round
    # goes on from the best items in any case.
    room = 0
    for item in hidden:
        room += width * len(lists_of(graph, item))
    neighbours = np.empty(room, np.int32)
    edge_buffer = np.empty(width, np.uint64)
    count = 0
    for item in hidden:
        lists = lists_of(graph, item)
        for number in range(len(lists)):
            if not lists[number].holds_items:
                targets = part_of(graph, lists[number].part).target
                for edge in read(graph, item, lists[number], width, edge_buffer):
                    neighbours[count] = targets[edge]
                    count += 1
    return _hold_any(graph, actions, width, neighbours[:count])


@inner
def _hold_any(graph: Snapshot, actions: Array, width: int, nodes: Array) -> Array:
    """[actions] whether the first `width` edges of each one's list reach any of the nodes."""
    wanted = table_of(nodes)
    holds = np.zeros(len(actions), np.bool_)
    edge_buffer = np.empty(width, np.uint64)
    for number in range(len(actions)):
        entry = list_of(graph, actions[number].node, actions[number].relation)
        targets = part_of(graph, entry.part).target
        for edge in read(graph, actions[number].node, entry, width, edge_buffer):
            slot = slot_of(wanted, targets[edge])
            holds[number] |= wanted[slot, 0] != NONE
    return holds
