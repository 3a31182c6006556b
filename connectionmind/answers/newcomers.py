"""For a user without history: what their peers like, who are the people that share their traits.

The ranker will not do, since it was never trained on such a user.
"""

from collections.abc import Callable

import numpy as np

from connectionmind.answers.paths import PATHS_WEIGHED, Support
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import steps_of
from connectionmind.graphs.schema import Kind, Relation, fan_out, inverse
from connectionmind.support.arrays import relabel, strongest
from connectionmind.support.compiled import Array

TO_TRAITS = fan_out({Kind.USER: {Relation.OTHER: 8}})
MEMBERS_READ = 2000
"""Of each trait."""
MOST_PEERS = 200
LIKES_READ = 100
"""Of each peer."""


def liked_by_peers(graph: Graph, user: int) -> tuple[Array, Callable[[int], Support]]:
    """The items, best first, and a function that gives the paths of the one at a place.

    likeness(peer) = Σ log(1 + users / the trait's members), over the traits that they share
    votes(item) = Σ likeness², over the closest peers who like it
    """
    traits = graph.capped_edges(np.array([user]), TO_TRAITS)
    traits = traits.take(graph.kinds[traits.target] > Kind.ITEM)
    widths = np.full(len(traits.target), MEMBERS_READ)
    trait_of_member, members = graph.read(traits.target, inverse(traits.relation), widths)
    sizes = np.maximum(graph.degrees(traits.target), 1)  # [traits]
    rarity = np.log1p((graph.first_item + 1) / sizes)[trait_of_member]  # [members]

    # The rarest trait comes first, so that a peer is cited by that one.
    is_peer = (graph.kinds[members.target] == Kind.USER) & (members.target != user)
    order = np.flatnonzero(is_peer)[np.argsort(-rarity[is_peer], kind="stable")]
    peers, peer_of_member = relabel(members.target[order])
    likeness = np.bincount(peer_of_member, rarity[order], len(peers))  # [peers]
    _, first_places = np.unique(peer_of_member, return_index=True)
    edge_to_peer = order[first_places]  # [peers], as a place among the members

    closest = strongest(likeness, MOST_PEERS)
    place_in_closest, likes = graph.follow(peers[closest], Relation.INTERACTED, LIKES_READ)
    peer_of_like = closest[place_in_closest]  # [likes]
    items, item_of_like = relabel(likes.target)
    votes = np.bincount(item_of_like, likeness[peer_of_like] ** 2, len(items))  # [items]
    ranked = strongest(votes, len(items))

    def support(place: int) -> Support:
        """Each path goes from the user to a trait, to a peer, and to the item."""
        item = ranked[place]
        third = np.flatnonzero(item_of_like == item)[:PATHS_WEIGHED]
        cited_peers = peer_of_like[third]
        second = edge_to_peer[cited_peers]
        first = trait_of_member[second]
        hops = traits.take(first), members.take(second), likes.take(third)
        paths = list(zip(*map(steps_of, hops), strict=True))
        shares = (likeness[cited_peers] ** 2 / votes[item]).round(4).tolist()
        return Support(paths, shares)

    return items[ranked], support
