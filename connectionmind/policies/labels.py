"""What a scene's rows are worth, given the interactions that were hidden from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from connectionmind.compiled import Array
from connectionmind.evaluation.metrics import ndcg
from connectionmind.evidence.scene import Role, Scene
from connectionmind.graphs.graph import Graph
from connectionmind.policies.episode import MAX_DEPTH


@dataclass(frozen=True, eq=False)
class Example:
    graph: Graph
    scene: Scene
    hidden: Array
    """The items that the user went on to like, as graph numbers."""

    @cached_property
    def positive(self) -> Array:
        """[rows] the hidden items that the scene reaches."""
        return (self.scene.roles == Role.ITEM) & np.isin(self.scene.nodes, self.hidden)

    @cached_property
    def on_shortest_path(self) -> Array:
        """[rows] the positives, and every step on a shortest path from the user to one."""
        edges, depth = self.scene.edges, self.scene.roles
        nearest = np.full(len(depth), Role.ITEM, np.int8)
        np.minimum.at(nearest, edges.target, depth[edges.source])
        shortest = depth[edges.source] == nearest[edges.target]
        on_path = self.positive.copy()
        for _ in range(MAX_DEPTH):
            on_path[edges.source[shortest & on_path[edges.target]]] = True
        return on_path

    @cached_property
    def leads_to_positive(self) -> Array:
        """[rows] the steps from which some path, shortest or not, goes on to a positive."""
        edges, leads = self.scene.edges, self.positive.copy()
        for _ in range(MAX_DEPTH):
            leads[edges.source[leads[edges.target]]] = True
        return leads & ~self.positive

    def ndcg(self, ranked_rows: Array) -> float:
        return ndcg(self.positive[ranked_rows[:10]].tolist(), len(self.hidden))
