"""Choose a scene's rows and edges from a pool."""

from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array, compiled, strongest, strongest_few
from connectionmind.evidence.masses import Channel, edge_masses
from connectionmind.evidence.pool import POPULARITY, RARE_RIDGE, RARE_WALK, Pool
from connectionmind.evidence.scene import Role
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.schema import Kind

SHORTLIST = 96
POPULAR_OFFERED = 12
LEADING_FIRST_HOPS, LEADING_SECOND_HOPS = 32, 8
# A family of paths that the blend ignores is still true, and may be an item's only explanation.
LEAST_CHANNEL_WEIGHT = 0.02
LEAST_MASS = 1e-6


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
    edges, depth = masses.subgraph.edges, masses.subgraph.depth
    is_popular = np.zeros(len(prior), bool)
    is_popular[strongest(pool.signals[:, POPULARITY], POPULAR_OFFERED)] = True
    if shortlist is None:
        wanted = is_popular.copy()
        wanted[strongest(prior, SHORTLIST - POPULAR_OFFERED)] = True
        shortlist = wanted.nonzero()[0]
        shortlist = shortlist[strongest(prior[shortlist], len(shortlist))]
    weights = (blend + LEAST_CHANNEL_WEIGHT) * pool.scale
    weights[Channel.WALK] += weights[RARE_WALK]
    weights[Channel.SOFT_RIDGE] += weights[RARE_RIDGE]

    places = pool.places[shortlist]
    first, middle, last = _hops(edges, depth, masses.kinds, places, masses.direct, masses.sent, weights)
    steps, carried = _choose_steps(depth, middle, last, len(shortlist))
    return Layout(
        steps=steps,
        shortlist=shortlist,
        prior=prior[shortlist],
        roles=np.concatenate([depth[steps], np.full(len(shortlist), Role.ITEM, np.int8)]),
        popular=len(steps) + is_popular[shortlist].nonzero()[0],
        edges=Edges(*_between_rows(edges, steps, len(depth), first, middle, last)),
        carried=carried[steps],
        arrivals=np.bincount(last[2], minlength=len(shortlist)),
    )


Links = tuple[Array, Array, Array, Array]
"""Some of the subgraph's edges: their indices, sources, targets, and shares of all that reaches the target."""


@compiled
def _hops(
    edges: Edges, depth: Array, kinds: Array, places: Array, direct: Array, sent: Array, weights: Array
) -> tuple[Links, Links, Links]:
    """The edges into first hops, into second hops, and into shortlisted items, whose targets become ranks."""
    rank = np.full(len(depth) + 1, -1, np.int32)  # the spare entry takes the place -1
    for number, place in enumerate(places):
        rank[place] = number
    # Edges come hop after hop, and the user's own come first.
    own = 0
    while own < len(edges.source) and edges.source[own] == 0:
        own += 1
    is_second = (depth == 2) & (kinds != Kind.ITEM.value)
    middle, last = np.empty(len(edges.target), np.int32), np.empty(len(edges.target), np.int32)
    middles = lasts = np.uint64(0)
    for edge in range(len(edges.target)):
        target = np.uint32(edges.target[edge])
        # Written always and kept by counting, because these tests are too irregular for branches.
        middle[middles] = last[lasts] = edge
        middles += np.uint64(is_second[target] & (depth[np.uint32(edges.source[edge])] == 1))
        lasts += np.uint64(rank[target] >= 0)
    first, middle, last = np.arange(own, dtype=np.int32), middle[:middles], last[:lasts]

    first_masses, middle_masses = np.empty(len(first)), np.zeros(len(middle))
    reached = np.zeros(len(depth))
    for edge in range(own):
        first_masses[edge] = edges.strength[edge]
    for place in range(min(own + 1, len(depth))):
        reached[place] = direct[:, place].sum()
    for number, link in enumerate(middle):
        middle_masses[number] = reached[edges.source[link]] * edges.strength[link]
    last_masses = edge_masses(edges, last, sent, weights)
    for number, link in enumerate(last):
        if link < own:
            last_masses[number] += 1e3  # nothing explains an item better than the user's own record of it
    return (
        _links(edges, first, edges.target[first], first_masses, len(rank)),
        _links(edges, middle, edges.target[middle], middle_masses, len(rank)),
        _links(edges, last, rank[edges.target[last]], last_masses, len(places)),
    )


@compiled
def _links(edges: Edges, which: Array, targets: Array, masses: Array, target_count: int) -> Links:
    totals, shares = np.zeros(target_count), np.empty(len(which), np.float32)
    for number, target in enumerate(targets):
        totals[target] += masses[number] + LEAST_MASS
    for number, target in enumerate(targets):
        shares[number] = (masses[number] + LEAST_MASS) / totals[target]
    return which, edges.source[which], targets, shares


@compiled
def _choose_steps(depth: Array, middle: Links, last: Links, item_count: int) -> tuple[Array, Array]:
    """The leading steps, and whatever else it takes to give each item its strongest path; and what each carries."""
    carried = np.zeros(len(depth))
    for number, rank in enumerate(last[2]):
        carried[last[1][number]] += last[3][number] / (3 + rank)
    for number, target in enumerate(middle[2]):
        carried[middle[1][number]] += middle[3][number] * carried[target]

    chosen = np.zeros(len(depth), np.bool_)
    chosen[0] = True
    _choose_best_sources(last, np.ones(item_count, np.bool_), chosen)
    for hop, leading in ((1, LEADING_FIRST_HOPS), (2, LEADING_SECOND_HOPS)):
        useful = np.array([place for place in range(len(depth)) if carried[place] > 0 and depth[place] == hop])
        for best in strongest_few(carried[useful], leading):
            chosen[useful[best]] = True
    _choose_best_sources(middle, chosen.copy(), chosen)
    steps = np.flatnonzero(chosen)
    by_depth_then_carried = np.array([carried[step] - 1e3 * depth[step] for step in steps])
    return steps[strongest_few(by_depth_then_carried, len(steps))], carried


@compiled
def _choose_best_sources(links: Links, wanted: Array, chosen: Array) -> None:
    """Mark the source of the strongest link into each wanted target."""
    _, sources, targets, shares = links
    best = np.full(len(wanted), -1, np.int32)
    for number, target in enumerate(targets):
        if best[target] < 0 or shares[number] > shares[best[target]]:
            best[target] = number
    for number, target in enumerate(targets):
        if wanted[target] and best[target] == number:
            chosen[sources[number]] = True


@compiled
def _between_rows(edges: Edges, steps: Array, node_count: int, first: Links, middle: Links, last: Links) -> tuple:
    """The columns of those links whose ends are both rows of the scene."""
    row = np.full(node_count, -1, np.int32)
    for number, step in enumerate(steps):
        row[step] = number
    room = len(first[0]) + len(middle[0]) + len(last[0])
    which, shares = np.empty(room, np.int64), np.empty(room, np.float32)
    sources, targets = np.empty(room, np.int32), np.empty(room, np.int32)
    count = 0
    for hop, links in enumerate((first, middle, last)):
        for number in range(len(links[0])):
            source = row[links[1][number]]
            target = len(steps) + links[2][number] if hop == 2 else row[links[2][number]]
            which[count], sources[count], targets[count], shares[count] = (
                links[0][number],
                source,
                target,
                links[3][number],
            )
            count += (source >= 0) & (target >= 0)
    which = which[:count]
    return (
        sources[:count].copy(),
        edges.relation[which],
        targets[:count].copy(),
        edges.weight[which],
        shares[:count].copy(),
        edges.time[which],
    )
