"""One graph with everything needed to turn a user into a scene."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array
from connectionmind.evidence.factors import Factors
from connectionmind.evidence.fields import describe, fit_thresholds, to_levels
from connectionmind.evidence.layout import lay_out
from connectionmind.evidence.pool import Pool, Restrictions, gather_pool
from connectionmind.evidence.scene import Scene
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Stat

CALIBRATION_USERS = 400
UNRESTRICTED = Restrictions()


@dataclass(frozen=True, eq=False)
class Surveyor:
    graph: Graph
    factors: Factors
    blend: Array
    """[SIGNALS] weights of the sum that shortlists items."""
    thresholds: Array

    @classmethod
    def calibrate(cls, graph: Graph, factors: Factors, blend: Array, seed: int) -> Surveyor:
        """Each graph gets quantiles of its own, so a level means the same with and without hidden rows."""
        users = graph.of_kind(Kind.USER)
        active = users[graph.stats[users, Stat.DEGREE] > 0]
        described = []
        for user in np.random.default_rng(seed).permutation(active if len(active) else users)[:CALIBRATION_USERS]:
            pool = gather_pool(graph, factors, user, UNRESTRICTED)
            layout = lay_out(pool, blend)
            described.append((layout.roles, describe(graph, pool, layout)))
        return cls(graph, factors, blend, fit_thresholds(described))

    def pool(self, user: int, restrictions: Restrictions = UNRESTRICTED) -> Pool:
        return gather_pool(self.graph, self.factors, user, restrictions)

    def scene(self, pool: Pool, shortlist: Array | None = None) -> Scene:
        layout = lay_out(pool, self.blend, shortlist)
        nodes = np.concatenate([pool.masses.subgraph.nodes[layout.steps], pool.items[layout.shortlist]])
        levels = to_levels(describe(self.graph, pool, layout), layout.roles, self.thresholds)
        return Scene(nodes, layout.roles, self.graph.kinds[nodes], levels, layout.popular, layout.edges)
