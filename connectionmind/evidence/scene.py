"""A user's subgraph cut down to what bears on the shortlisted items."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.paths import Path, step_at
from connectionmind.graphs.schema import Array, Relation


class Role(IntEnum):
    USER = 0
    FIRST_HOP = 1
    SECOND_HOP = 2
    ITEM = 3


@dataclass(frozen=True, eq=False)
class Scene:
    """Rows run by role and, within a role, most promising first. Row 0 is the user."""

    nodes: Array
    """[rows] graph numbers. With repeats allowed, one item can be both a first hop and a candidate."""
    roles: Array
    kinds: Array
    levels: Array
    """[rows, fields] the evidence, as quantile levels."""
    popular: Array
    """The rows of the few items that may be offered without a path."""
    edges: Edges
    """Ends are rows. `strength` is the edge's share of all the evidence that reaches its target."""

    def rows(self, role: Role) -> Array:
        return np.flatnonzero(self.roles == role)

    def paths(self, items: Array, edge_scores: Array, limit: int) -> list[list[tuple[Path, float]]]:
        """Each item row's best paths over the edges that score above zero, each with its share.

        Paths differ in their last edge; each reaches that edge by the best way.
        """
        edges = self.edges
        usable = np.flatnonzero(edge_scores > 0)
        ranked = usable[np.lexsort((-edge_scores[usable], edges.target[usable]))]
        starts = np.searchsorted(edges.target[ranked], np.arange(len(self.nodes) + 1))
        named = edges._replace(source=self.nodes[edges.source], target=self.nodes[edges.target])
        ways: dict[int, Path | None] = {0: ()}

        def arrivals(row: int) -> list[int]:
            return ranked[starts[row] : starts[row + 1]].tolist()

        def through(edge: int) -> Path | None:
            source = int(edges.source[edge])
            if source not in ways:
                # A friend who is also a similar user is cited as the friend: that says more.
                options = sorted(arrivals(source), key=lambda e: edges.relation[e] != Relation.FRIEND)
                ways[source] = next(filter(None, map(through, options)), None)
            start, step = ways[source], step_at(named, edge)
            if start is None or any(earlier.target == step.target for earlier in start):
                return None
            return (*start, step)

        cited = []
        for row in items.tolist():
            found: list[tuple[Path, float]] = []
            for edge in arrivals(row):
                if len(found) == limit:
                    break
                if path := through(edge):
                    found.append((path, float(edges.strength[edge])))
            cited.append(found)
        return cited
