"""A user's ranked list."""

from collections.abc import Sequence

import numpy as np

from connectionmind.compiled import Array, among, sum_by_key
from connectionmind.explanations.citing import Support, cited, supports_of
from connectionmind.explanations.newcomers import liked_by_peers
from connectionmind.exploration import Walk
from connectionmind.graphs.paths import Path
from connectionmind.graphs.schema import Kind
from connectionmind.options import Restrictions
from connectionmind.results import Recommendation


def ranking(walk: Walk, restrictions: Restrictions, k: int) -> tuple[Array, Array]:
    """The places of the best `k` candidates that are allowed, and each one's probability among all of them."""
    graph, user, owned = walk.graph, walk.user, restrictions.owned
    if restrictions.only is not None or (restrictions.is_narrow and len(walk.start.popular)):
        walk.reach(restrictions.candidates(graph, user))
    if owned:
        walk.reach(owned.items[restrictions.allows(graph, user, owned.items)])
    allowed = np.flatnonzero(restrictions.allows(graph, user, walk.items))
    scores = walk.served_scores[allowed].astype(np.float64)
    odds = np.exp(scores - scores.max(initial=-np.inf))
    if owned:
        # The ranker knows only of new items. Its odds merely order the repeats that have no chance of their own.
        is_new, again = walk.is_new[allowed], sum_by_key(walk.items[allowed], *owned)
        of_new = odds / max(odds[is_new].sum(), 1e-300) * (1 - owned.chances.sum())
        scores = odds = np.where(is_new, of_new, again + 1e-30 * odds)
    best = restrictions.best(walk.items[allowed], scores, k)
    return allowed[best], odds[best] / odds.sum()


def recommendations(walk: Walk, restrictions: Restrictions, k: int, ranked_by: str) -> list[Recommendation]:
    places, scores = ranking(walk, restrictions, k)
    listed = cited(walk, walk.items[places], scores, supports_of(walk, places), ranked_by)
    return listed + rest_of_list(walk, restrictions, walk.items[places], k)


def rest_of_list(walk: Walk, restrictions: Restrictions, taken: Array, k: int) -> list[Recommendation]:
    """Where the walk reached fewer than `k`: what people with the user's traits like, and then popular items."""
    graph, listed = walk.graph, list[Recommendation]()
    if len(taken) >= k or restrictions.only is not None:
        return listed

    def fitting(items: Array) -> Array:
        """The places of those that complete the list."""
        free = np.flatnonzero(~among(items, taken) & restrictions.allows(graph, walk.user, items))
        ordered = np.append(taken, items[free])
        return free[restrictions.best(ordered, -np.arange(len(ordered)), k)[len(taken) :] - len(taken)]

    if not len(walk.start.taste.history.target):
        items, support_of = liked_by_peers(graph, walk.user)
        places = fitting(items)
        listed += cited(walk, items[places], np.zeros(len(places)), list(map(support_of, places)), "traits")
        taken = np.append(taken, items[places])
    # Under a filter, an item that nobody has used yet still qualifies.
    unused = graph.of_kind(Kind.ITEM) if restrictions.is_narrow else graph.popular[:0]
    items = np.append(graph.popular, unused[~among(unused, graph.popular)])
    items = items[fitting(items)]
    return listed + cited(walk, items, np.zeros(len(items)), [Support([], [])] * len(items), "popularity", "filler")


def in_context(
    walk: Walk, items: Array, scores: Array, own: Sequence[list[Path]], ranked_by: str
) -> list[Recommendation]:
    """For items that another ranker chose. The request's `own` paths come first, and the walk's fill the room left."""
    supports = []
    for paths, usual in zip(own, supports_of(walk, walk.reach(items)), strict=True):
        # A usual path through a node that the request already leads to would say the same thing twice.
        opened = {path[0].target for path in paths}
        supports.append(Support([*paths, *(path for path in usual.paths if path[0].target not in opened)], []))
    return cited(walk, items, scores, supports, ranked_by)
