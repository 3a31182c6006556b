"""A user's ranked list."""

from collections.abc import Sequence

import numpy as np

from connectionmind.answers.citing import cited
from connectionmind.answers.newcomers import liked_by_peers
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import Paths, Support, paths_of, supports_of
from connectionmind.answers.results import Recommendation
from connectionmind.exploration import Walk
from connectionmind.exploration.environment import Ranking
from connectionmind.graphs.paths import Path
from connectionmind.graphs.schema import Kind
from connectionmind.students.repeats import Owned
from connectionmind.support.arrays import among, sum_by_key
from connectionmind.support.compiled import Array


def ranking(walk: Walk, restrictions: Restrictions, k: int) -> Ranking:
    """The best `k` candidates that are allowed."""
    graph, user, owned = walk.graph, walk.user, restrictions.owned
    if restrictions.only is not None or (restrictions.is_narrow and len(walk.start.popular)):
        walk.reach(restrictions.candidates(graph, user))
    if owned:
        walk.reach(owned.items[restrictions.allows(graph, user, owned.items)])
    allowed = restrictions.allows(graph, user, walk.items)
    if not owned and not restrictions.caps:
        return walk.ranking(allowed, k)
    depth = len(walk.items) if restrictions.caps else k
    places, chances = (
        _with_repeats(walk, allowed, owned, depth) if owned else walk.ranking(allowed, depth)
    )
    best = restrictions.best(walk.items[places], chances, k)
    return Ranking(places[best], chances[best])


def _with_repeats(walk: Walk, allowed: Array, owned: Owned, k: int) -> tuple[Array, Array]:
    """Each item that the user has gets its own chance, and the best `k` new items share what is left."""
    is_new = walk.is_new
    new = walk.ranking(allowed & is_new, k)
    repeats = walk.ranking(allowed & ~is_new, len(walk.items))
    left = (1 - owned.chances.sum()) * bool(len(new.places))
    # The ranker knows only of new items. It merely orders the repeats that have no chance of their own.
    again = sum_by_key(walk.items[repeats.places], *owned) + 1e-30 * repeats.chances
    return np.append(new.places, repeats.places), np.append(left * new.chances, again) / (
        left + again.sum() + 1e-300
    )


def recommendations(
    walk: Walk, restrictions: Restrictions, k: int, ranked_by: str
) -> list[Recommendation]:
    places, chances = ranking(walk, restrictions, k)
    items = walk.items[places]
    listed = cited(walk, items, chances, paths_of(walk, places), ranked_by)
    return listed if len(listed) == k else listed + rest_of_list(walk, restrictions, items, k)


def rest_of_list(
    walk: Walk, restrictions: Restrictions, taken: Array, k: int
) -> list[Recommendation]:
    """Where the walk reached fewer than `k`: what people with the user's traits like, and then popular items."""
    graph, listed = walk.graph, list[Recommendation]()
    if len(taken) >= k or restrictions.only is not None:
        return listed

    def fitting(items: Array) -> Array:
        """The places of those that complete the list."""
        free = np.flatnonzero(~among(items, taken) & restrictions.allows(graph, walk.user, items))
        ordered = np.append(taken, items[free])
        return free[
            restrictions.best(ordered, -np.arange(len(ordered)), k)[len(taken) :] - len(taken)
        ]

    if not len(walk.profile.history):
        items, support_of = liked_by_peers(graph, walk.user)
        places = fitting(items)
        paths = Paths.of(list(map(support_of, places)))
        listed += cited(walk, items[places], np.zeros(len(places)), paths, "traits")
        taken = np.append(taken, items[places])
    # The head of the popular items nearly always fills the list, and a large catalogue has very many.
    items = graph.popular[: 2 * (k + len(walk.start.seen))]
    if len(places := fitting(items)) < k - len(taken):
        # Under a filter, an item that nobody has used yet still qualifies.
        unused = graph.of_kind(Kind.ITEM) if restrictions.is_narrow else graph.popular[:0]
        items = np.append(graph.popular, unused[~among(unused, graph.popular)])
        places = fitting(items)
    pathless = Paths.of([Support([], [])] * len(places))
    return listed + cited(walk, items[places], np.zeros(len(places)), pathless, "popularity")


def in_context(
    walk: Walk, items: Array, scores: Array, own: Sequence[list[Path]], ranked_by: str
) -> list[Recommendation]:
    """For items that another ranker chose. The request's `own` paths come first, and the walk's fill the room left."""
    supports = []
    for paths, usual in zip(own, supports_of(walk, walk.reach(items)), strict=True):
        # A usual path through a node that the request already leads to would say the same thing twice.
        opened = {path[0].target for path in paths}
        supports.append(
            Support([*paths, *(path for path in usual.paths if path[0].target not in opened)], [])
        )
    return cited(walk, items, scores, Paths.of(supports), ranked_by)
