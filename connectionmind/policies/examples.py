"""A user's start in a graph from which some of their items were hidden."""

from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array, among
from connectionmind.exploration import Environment, Frontier, Walk
from connectionmind.exploration.start import Start
from connectionmind.graphs.schema import Kind
from connectionmind.metrics import ndcg


@dataclass(frozen=True, eq=False)
class Example:
    environment: Environment
    start: Start
    hidden: Array
    """The items that the user went on to like, as graph numbers. Only labels and rewards may look at them."""

    def reset(self) -> Walk:
        return Walk(self.environment, self.start)

    def hits(self, walk: Walk, k: int) -> Array:
        """Which of the walk's top `k` were hidden."""
        return among(walk.items[walk.top(k)], self.hidden)

    def ndcg(self, walk: Walk, k: int = 10) -> float:
        return float(ndcg(self.hits(walk, k), len(self.hidden), k))

    def on_shortest_paths(self, lines: Frontier) -> Array:
        """Which lines hold a hidden item; or, if none does, a node whose own lists hold one."""
        graph, width = self.environment.graph, self.environment.budget.width
        line, edges = graph.read(lines.node, lines.relation, np.full(lines.size, width))
        leads = among(edges.target, self.hidden)
        if not leads.any():
            # Only through users and attributes: a second round goes on from the best items in any case.
            stops = np.flatnonzero(graph.kinds[edges.target] != Kind.ITEM)
            neighbours = graph.lists(self.hidden)
            back = graph.read(self.hidden[neighbours.owner], neighbours.relation, np.full(len(neighbours.owner), width))
            leads[stops] = among(edges.target[stops], back[1].target)
        return np.bincount(line, leads, lines.size) > 0
