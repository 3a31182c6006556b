"""Every item that a user could be offered, with the signals whose weighted sum shortlists them."""

from dataclasses import dataclass

import numpy as np

from connectionmind.evidence.factors import Factors
from connectionmind.evidence.masses import Channel, Masses, path_masses
from connectionmind.graphs.adjacency import relabel
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Array, Kind, Relation, Stat

SIGNALS = (*(channel.name.lower() for channel in Channel), "rare_walk", "rare_ridge", "factors", "popularity")
POPULAR_IN_POOL = 48


@dataclass(frozen=True)
class Restrictions:
    """Which items may be offered, as graph numbers."""

    repeats: bool = False
    excluded: tuple[int, ...] = ()
    only: tuple[int, ...] | None = None

    def barred(self, graph: Graph, user: int) -> Array:
        met = graph.met_items(user, only_disliked=self.repeats)
        return np.concatenate([met, np.array(self.excluded, np.int32)])


@dataclass(frozen=True)
class Pool:
    masses: Masses
    items: Array
    """Graph numbers."""
    places: Array
    """Each item's place in the subgraph; -1 for one outside it."""
    signals: Array
    """[items, SIGNALS]"""
    scale: Array
    """[SIGNALS] one over each signal's best value, which puts them all on one footing."""

    def prior(self, blend: Array) -> Array:
        # Not `@`: BLAS would wake its threads for this small product.
        return np.einsum("is,s->i", self.signals, blend * self.scale)


def gather_pool(graph: Graph, factors: Factors, user: int, restrictions: Restrictions) -> Pool:
    masses = path_masses(graph, user)
    reached = masses.subgraph.nodes
    barred = restrictions.barred(graph, user)
    history = np.flatnonzero(masses.direct[Relation.INTERACTED])
    popular = graph.popular[: POPULAR_IN_POOL + len(barred)]
    if not len(history) and (masses.kinds == Kind.ITEM).any():
        # The models learn from users with history. Without any, what friends like beats their guess at the popular.
        popular = popular[:0]
    nodes, places = relabel(np.concatenate([reached, popular, barred]))
    allowed = (graph.kinds[nodes] == Kind.ITEM) & graph.has(nodes)
    allowed[places[len(places) - len(barred) :]] = False
    places = np.flatnonzero(allowed)
    items = nodes[places]
    inside = np.searchsorted(places, len(reached))

    signals = np.zeros((len(items), len(SIGNALS)), np.float32)
    signals[:inside, : len(Channel)] = masses.received.take(places[:inside], axis=0)
    stats = graph.stats.take(items, axis=0)
    rarity = 1 / np.sqrt(np.maximum(stats[:, Stat.DEGREE], 1))
    signals[:, Channel.CO_WALK] /= rarity
    signals[:, -4] = signals[:, Channel.WALK] * rarity
    signals[:, -3] = signals[:, Channel.SOFT_RIDGE] * rarity
    signals[:, -2] = factors.scores(reached[history], masses.direct[Relation.INTERACTED, history], items)
    signals[:, -1] = stats[:, Stat.RECENT]
    places[inside:] = -1
    best = np.ascontiguousarray(signals.T).max(axis=1, initial=0)
    # Narrowed only now, so that an item's evidence is on the scale that the models know.
    kept = slice(None) if restrictions.only is None else np.isin(items, restrictions.only)
    return Pool(masses, items[kept], places[kept], signals[kept], np.where(best > 1e-9, 1 / np.maximum(best, 1e-9), 0))
