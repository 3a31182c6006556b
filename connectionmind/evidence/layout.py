"""Choose a scene's rows and edges from a pool."""

from dataclasses import dataclass

import numba
import numpy as np

from connectionmind.evidence.masses import Channel
from connectionmind.evidence.pool import SIGNALS, Pool
from connectionmind.evidence.scene import Role
from connectionmind.graphs.adjacency import Edges, strongest
from connectionmind.graphs.schema import Array, Kind

SHORTLIST = 96
POPULAR_OFFERED = 12
LEADING_FIRST_HOPS, LEADING_SECOND_HOPS = 32, 8
# A family of paths that the blend ignores is still true, and may be an item's only explanation.
LEAST_CHANNEL_WEIGHT = 0.02


@dataclass(frozen=True)
class Layout:
    steps: Array
    """Subgraph places of the user, the first hops and the second hops."""
    shortlist: Array
    """Pool indices of the items, whose rows follow the steps'."""
    prior: Array
    roles: Array
    popular: Array
    edges: Edges
    carried: Array
    """[steps] the shortlist's evidence that passes through each step, with better items counting more."""
    arrivals: Array
    """[items] how many edges of the whole subgraph lead to each."""


def lay_out(pool: Pool, blend: Array, shortlist: Array | None = None) -> Layout:
    """The scene around the best items by `blend`, or around the given pool indices."""
    masses, prior = pool.masses, pool.prior(blend)
    popular = strongest(pool.signals[:, -1], POPULAR_OFFERED)
    if shortlist is None:
        best = strongest(prior, SHORTLIST - POPULAR_OFFERED)
        shortlist = np.union1d(best, popular)
        shortlist = shortlist[strongest(prior[shortlist], len(shortlist))]
    edges, depth = masses.edges, masses.subgraph.depth
    count = len(depth)
    rank = np.full(count + 1, -1)  # the spare entry takes the place -1
    rank[pool.places[shortlist]] = np.arange(len(shortlist))

    last = edges.take((rank >= 0).take(edges.target))
    weights = (blend + LEAST_CHANNEL_WEIGHT) * pool.scale
    weights[[Channel.WALK, Channel.SOFT_RIDGE]] += weights[[SIGNALS.index("rare_walk"), SIGNALS.index("rare_ridge")]]
    mass = masses.edge_masses(last, weights) + 1e-6
    mass[last.source == 0] += 1e3  # nothing explains an item better than the user's own record of it
    last = _as_shares(last._replace(target=rank[last.target]), mass)

    second = masses.subgraph.hops[1]
    middle = second.take(((depth == 2) & (masses.kinds != Kind.ITEM)).take(second.target))
    middle = _as_shares(middle, masses.direct.sum(axis=0)[middle.source] * middle.strength + 1e-6)

    carried = np.bincount(last.source, last.strength / (3 + last.target), count).astype(np.float64)
    carried += np.bincount(middle.source, middle.strength * carried[middle.target], count)
    # The leading steps, and whatever else it takes to give each item its strongest path.
    chosen = np.zeros(count, bool)
    chosen[0] = chosen[_best_sources(last.source, last.target, last.strength, count + len(shortlist))] = True
    for hop, leading in ((1, LEADING_FIRST_HOPS), (2, LEADING_SECOND_HOPS)):
        useful = np.flatnonzero((depth == hop) & (carried > 0))
        chosen[useful[strongest(carried[useful], leading)]] = True
    middle = middle.take(chosen[middle.target])
    chosen[_best_sources(middle.source, middle.target, middle.strength, count)] = True
    steps = np.flatnonzero(chosen)
    steps = steps[np.lexsort((-carried[steps], depth[steps]))]

    row = np.full(count, -1, np.int32)
    row[steps] = np.arange(len(steps))
    first = masses.subgraph.hops[0]
    inner = Edges.join([_as_shares(first, first.strength + 1e-6), middle])
    joined = Edges.join(
        [
            inner._replace(source=row[inner.source], target=row[inner.target]),
            last._replace(source=row[last.source], target=(last.target + len(steps)).astype(np.int32)),
        ]
    )
    return Layout(
        steps=steps,
        shortlist=shortlist,
        prior=prior[shortlist],
        roles=np.concatenate([depth[steps], np.full(len(shortlist), Role.ITEM, np.int8)]),
        popular=len(steps) + np.flatnonzero((shortlist[:, None] == popular).any(axis=1)),
        edges=joined.take((joined.source >= 0) & (joined.target >= 0)),
        carried=carried[steps],
        arrivals=np.bincount(last.target, minlength=len(shortlist)),
    )


@numba.njit(cache=True, nogil=True)
def _best_sources(source: Array, target: Array, strength: Array, target_count: int) -> Array:
    """The source of the strongest edge into each target that has one."""
    best = np.full(target_count, -1)
    for edge in range(len(source)):
        if best[target[edge]] < 0 or strength[edge] > strength[best[target[edge]]]:
            best[target[edge]] = edge
    return source[best[best >= 0]]


def _as_shares(edges: Edges, mass: Array) -> Edges:
    return edges._replace(strength=(mass / np.bincount(edges.target, mass)[edges.target]).astype(np.float32))
