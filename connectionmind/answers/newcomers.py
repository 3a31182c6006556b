"""For a user without history: what the people who share their traits like. The ranker never saw such a user."""

from collections.abc import Callable

import numpy as np

from connectionmind.answers.paths import PATHS_WEIGHED, Support
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import steps_of
from connectionmind.graphs.schema import Kind, Relation, fan_out, inverse
from connectionmind.support.arrays import relabel, strongest
from connectionmind.support.compiled import Array

OWN_EDGES = fan_out({Kind.USER: {Relation.OTHER: 8}})
MEMBERS_READ, PEERS, LIKES_READ = 2000, 200, 100


def liked_by_peers(graph: Graph, user: int) -> tuple[Array, Callable[[int], Support]]:
    """Items, best first, and the paths of the one at a place. A peer counts for more the rarer the shared traits."""
    traits = graph.stored_edges(np.array([user]), OWN_EDGES)
    traits = traits.take(graph.kinds[traits.target] > Kind.ITEM)
    trait, members = graph.read(
        traits.target, inverse(traits.relation), np.full(len(traits.target), MEMBERS_READ)
    )
    rarity = np.log1p((graph.first_item + 1) / np.maximum(graph.degrees(traits.target), 1))[trait]
    is_peer = (graph.kinds[members.target] == Kind.USER) & (members.target != user)
    # Rarest trait first, so that a peer is cited by that one.
    order = np.flatnonzero(is_peer)[np.argsort(-rarity[is_peer], kind="stable")]
    peers, which = relabel(members.target[order])
    likeness, ways = (
        np.bincount(which, rarity[order], len(peers)),
        order[np.unique(which, return_index=True)[1]],
    )
    closest = strongest(likeness, PEERS)
    peer, likes = graph.follow(peers[closest], Relation.INTERACTED, LIKES_READ)
    items, of_like = relabel(likes.target)
    votes = np.bincount(of_like, likeness[closest][peer] ** 2, len(items))
    ranked = strongest(votes, len(items))

    def support(place: int) -> Support:
        last = np.flatnonzero(of_like == ranked[place])[:PATHS_WEIGHED]
        second = ways[closest[peer[last]]]
        hops = traits.take(trait[second]), members.take(second), likes.take(last)
        shares = (likeness[closest[peer[last]]] ** 2 / votes[ranked[place]]).round(4).tolist()
        return Support(list(zip(*map(steps_of, hops), strict=True)), shares)

    return items[ranked], support
