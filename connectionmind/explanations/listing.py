"""A user's ranked list."""

from collections.abc import Sequence

import numpy as np

from connectionmind.compiled import Array, among, strongest
from connectionmind.explanations.citing import Citer, Support, supports_of
from connectionmind.exploration import Walk
from connectionmind.graphs.paths import Path
from connectionmind.options import Restrictions
from connectionmind.results import Recommendation


def ranking(walk: Walk, restrictions: Restrictions, k: int) -> tuple[Array, Array]:
    """The places of the best `k` candidates that are allowed, and each one's probability among all of them."""
    if restrictions.only is not None:
        only = np.array(restrictions.only, np.int32)
        walk.reach(only[restrictions.allows(walk.graph, walk.user, only)])
    allowed = np.flatnonzero(restrictions.allows(walk.graph, walk.user, walk.items))
    scores = walk.served_scores[allowed].astype(np.float64)
    best, odds = strongest(scores, k), np.exp(scores - scores.max(initial=-np.inf))
    return allowed[best], odds[best] / odds.sum()


def recommendations(walk: Walk, restrictions: Restrictions, k: int, ranked_by: str) -> list[Recommendation]:
    """Where the walk reached fewer than `k`, popular items fill the list."""
    graph, cite = walk.graph, Citer(walk.graph, walk.user)
    places, scores = ranking(walk, restrictions, k)
    rows = zip(walk.items[places].tolist(), scores.tolist(), supports_of(walk, places), strict=True)
    listed = [cite(item, score, support, ranked_by) for item, score, support in rows]
    if len(listed) < k and restrictions.only is None:
        others = graph.popular[~among(graph.popular, walk.items)]
        others = others[restrictions.allows(graph, walk.user, others)][: k - len(listed)]
        listed += [cite(item, 0.0, Support([], []), "popularity") for item in others.tolist()]
    return listed


def in_context(
    walk: Walk, items: Array, scores: Array, own: Sequence[list[Path]], ranked_by: str
) -> list[Recommendation]:
    """For items that another ranker chose. The request's `own` paths come first, and the walk's fill the room left."""
    cite, listed = Citer(walk.graph, walk.user), []
    usual = supports_of(walk, walk.reach(items))
    for item, score, paths, support in zip(items.tolist(), scores.tolist(), own, usual, strict=True):
        # A usual path through a node that the request already leads to would say the same thing twice.
        opened = {path[0].target for path in paths}
        paths = [*paths, *(path for path in support.paths if path[0].target not in opened)]
        listed.append(cite(item, score, Support(paths, []), ranked_by))
    return listed
