"""A user's subgraph cut down to what bears on the shortlisted items."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import islice, repeat

import numpy as np

from connectionmind.compiled import Array, compiled
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.paths import Path, Step
from connectionmind.graphs.schema import Relation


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
        return (self.roles == role.value).nonzero()[0]

    def paths(self, items: Array, edge_scores: Array, limit: int) -> list[list[tuple[Path, float]]]:
        """Each item row's best paths over the edges that score above zero, each with its share.

        Paths differ in their last edge; each reaches that edge by the best way.
        """
        edges = self.edges
        if not len(edges.target):
            return [[] for _ in items]
        found = _best_paths(edges, self.nodes, items, edge_scores.astype(np.float64), limit)
        used = found[found >= 0]
        ends = self.nodes.take(edges.source.take(used)), self.nodes.take(edges.target.take(used))
        columns = ends[0], edges.relation.take(used), ends[1], edges.weight.take(used), edges.time.take(used)
        # A named tuple's own constructor is Python code, and takes three times as long.
        steps = map(tuple.__new__, repeat(Step), zip(*(column.tolist() for column in columns), strict=True))
        lengths, shares = (
            (found >= 0).sum(axis=2).tolist(),
            edges.strength.take(found[..., -1]).astype(float).round(4).tolist(),
        )
        return [
            [(tuple(islice(steps, length)), share) for length, share in zip(*of_item, strict=True) if length]
            for of_item in zip(lengths, shares, strict=True)
        ]


@compiled
def _best_paths(edges: Edges, nodes: Array, items: Array, scores: Array, limit: int) -> Array:
    """[items, limit, 3] the edges of each path, padded with -1 in front. Edges must come hop after hop."""
    way_in, way_score = np.full(len(nodes), -1), np.zeros(len(nodes))
    wanted = np.full(len(nodes), -1)
    wanted[items] = np.arange(len(items))
    found, found_scores = np.full((len(items), limit, 3), -1), np.zeros((len(items), limit))
    for edge, score in enumerate(scores):
        source, target = edges.source[edge], edges.target[edge]
        if score <= 0 or (source != 0 and way_in[source] < 0):
            continue
        if wanted[target] < 0:
            # A friend who is also a similar user is cited as the friend: that says more.
            score += edges.relation[edge] == Relation.FRIEND.value
            if score > way_score[target]:
                way_in[target], way_score[target] = edge, score
            continue
        item, middle = wanted[target], way_in[source]
        first = way_in[edges.source[middle]] if middle >= 0 else -1
        loops = first >= 0 and nodes[edges.target[first]] == nodes[target]
        if loops or score <= found_scores[item, -1]:
            continue
        place = limit - 1
        while place > 0 and found_scores[item, place - 1] < score:
            for hop in range(3):
                found[item, place, hop] = found[item, place - 1, hop]
            found_scores[item, place] = found_scores[item, place - 1]
            place -= 1
        found[item, place, 0], found[item, place, 1], found[item, place, 2] = first, middle, edge
        found_scores[item, place] = score
    return found
