"""Every item that a user could be offered, with the signals whose weighted sum shortlists them."""

from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array, compiled, relabel
from connectionmind.evidence.factors import Factors
from connectionmind.evidence.masses import Channel, Masses, path_masses
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, Stat

SIGNALS = (*(channel.name.lower() for channel in Channel), "rare_walk", "rare_ridge", "factors", "popularity")
RARE_WALK, RARE_RIDGE, FACTORS, POPULARITY = range(len(Channel), len(SIGNALS))
POPULAR_IN_POOL, MOST_POPULAR_SKIPPED = 48, 500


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
        return _weighted_sums(self.signals, (blend * self.scale).astype(np.float32))


def gather_pool(graph: Graph, factors: Factors, user: int, restrictions: Restrictions) -> Pool:
    masses = path_masses(graph, user)
    reached = masses.subgraph.nodes
    barred = restrictions.barred(graph, user)
    history = (masses.direct[Relation.INTERACTED] > 0).nonzero()[0]
    popular = graph.popular[: POPULAR_IN_POOL + min(len(barred), MOST_POPULAR_SKIPPED)]
    if not len(history) and (masses.kinds == Kind.ITEM).any():
        # The models learn from users with history. Without any, what friends like beats their guess at the popular.
        popular = popular[:0]
    nodes, places = relabel(np.concatenate([reached, popular, barred]))
    allowed = (graph.kinds.take(nodes) == Kind.ITEM.value) & graph.has(nodes)
    allowed[places[len(places) - len(barred) :]] = False
    places = allowed.nonzero()[0]
    items = nodes.take(places)
    places[places >= len(reached)] = -1
    by_factors = factors.scores(reached.take(history), masses.direct[Relation.INTERACTED].take(history), items)
    signals, scale = _signals(items, places, masses.received, by_factors, graph.stats)
    # Narrowed only now, so that an item's evidence is on the scale that the models know.
    kept = slice(None) if restrictions.only is None else np.isin(items, restrictions.only)
    return Pool(masses, items[kept], places[kept], signals[kept], scale)


@compiled
def _signals(items: Array, places: Array, received: Array, by_factors: Array, stats: Array) -> tuple[Array, Array]:
    signals, best = np.zeros((len(items), POPULARITY + 1), np.float32), np.zeros(POPULARITY + 1, np.float32)
    for number, item in enumerate(items):
        if places[number] >= 0:
            for channel in range(RARE_WALK):
                signals[number, channel] = received[np.uint64(places[number]), channel]
        fame = np.sqrt(max(stats[item, Stat.DEGREE.value], np.float32(1)))
        signals[number, Channel.CO_WALK.value] *= fame
        signals[number, RARE_WALK] = signals[number, Channel.WALK.value] / fame
        signals[number, RARE_RIDGE] = signals[number, Channel.SOFT_RIDGE.value] / fame
        signals[number, FACTORS], signals[number, POPULARITY] = by_factors[number], stats[item, Stat.RECENT.value]
    for number in range(len(items)):
        for signal in range(len(best)):
            value, leading = signals[number, signal], best[signal]
            best[signal] = value if value > leading else leading
    for signal in range(len(best)):
        best[signal] = 1 / best[signal] if best[signal] > 1e-9 else 0
    return signals, best


@compiled
def _weighted_sums(signals: Array, weights: Array) -> Array:
    sums = np.zeros(len(signals), np.float32)
    for number in range(len(signals)):
        for signal in range(POPULARITY + 1):
            sums[number] += signals[number, signal] * weights[signal]
    return sums
