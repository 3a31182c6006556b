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
    graph = walk.graph
    user = walk.user
    owned = restrictions.owned
    # Some items must be ranked even if the walk did not reach them.
    if restrictions.only is not None or (restrictions.is_narrow and len(walk.start.popular)):
        walk.reach(restrictions.candidates(graph, user))
    if owned:
        walk.reach(owned.items[restrictions.allows(graph, user, owned.items)])
    allowed = restrictions.allows(graph, user, walk.items)
    if not owned and not restrictions.caps:
        return walk.ranking(allowed, k)

    # A cap may pass over any number of items, so it needs them all.
    depth = len(walk.items) if restrictions.caps else k
    if owned:
        places, chances = _with_repeats(walk, allowed, owned, depth)
    else:
        places, chances = walk.ranking(allowed, depth)
    best = restrictions.best(walk.items[places], chances, k)
    return Ranking(places[best], chances[best])


def _with_repeats(walk: Walk, allowed: Array, owned: Owned, k: int) -> tuple[Array, Array]:
    """Each item that the user has gets its own chance, and the new items share what is left.

    Returns the places and chances of the best `k` new items and of all the repeats.
    """
    is_new = walk.is_new
    new = walk.ranking(allowed & is_new, k)
    repeats = walk.ranking(allowed & ~is_new, len(walk.items))
    left_for_new = (1 - owned.chances.sum()) * bool(len(new.places))  # 0 if there are none
    # The ranker is trained on new items, so among repeats its chances only break ties.
    own_chances = sum_by_key(walk.items[repeats.places], *owned)
    repeat_chances = own_chances + 1e-30 * repeats.chances
    places = np.append(new.places, repeats.places)
    chances = np.append(left_for_new * new.chances, repeat_chances)
    total = left_for_new + repeat_chances.sum() + 1e-300
    return places, chances / total


def recommendations(
    walk: Walk, restrictions: Restrictions, k: int, ranked_by: str
) -> list[Recommendation]:
    places, chances = ranking(walk, restrictions, k)
    items = walk.items[places]
    listed = cited(walk, items, chances, paths_of(walk, places), ranked_by)
    if len(listed) == k:
        return listed
    return listed + rest_of_list(walk, restrictions, items, k)


def rest_of_list(
    walk: Walk, restrictions: Restrictions, taken: Array, k: int
) -> list[Recommendation]:
    """What fills a list of the `taken` items up to `k`.

    A user without history first gets what people with their traits like. Popular items follow.
    """
    graph = walk.graph
    listed: list[Recommendation] = []
    if len(taken) >= k or restrictions.only is not None:
        return listed

    def fitting(items: Array) -> Array:
        """The places of the first of these items that complete the list."""
        free = np.flatnonzero(~among(items, taken) & restrictions.allows(graph, walk.user, items))
        # The taken items go first, so that they count towards the caps.
        ordered = np.append(taken, items[free])
        falling_scores = -np.arange(len(ordered))
        kept = restrictions.best(ordered, falling_scores, k)
        return free[kept[len(taken) :] - len(taken)]

    if not len(walk.profile.history):
        items, support_of = liked_by_peers(graph, walk.user)
        places = fitting(items)
        paths = Paths.of(list(map(support_of, places)))
        listed += cited(walk, items[places], np.zeros(len(places)), paths, "traits")
        taken = np.append(taken, items[places])

    # The most popular items nearly always fill the list, so a large catalogue is seldom searched.
    items = graph.popular[: 2 * (k + len(walk.start.seen))]
    places = fitting(items)
    if len(places) < k - len(taken):
        # Under a filter, an item that nobody has used yet still qualifies.
        others = graph.of_kind(Kind.ITEM) if restrictions.is_narrow else graph.popular[:0]
        items = np.append(graph.popular, others[~among(others, graph.popular)])
        places = fitting(items)
    pathless = Paths.of([Support([], [])] * len(places))
    return listed + cited(walk, items[places], np.zeros(len(places)), pathless, "popularity")


def in_context(
    walk: Walk, items: Array, scores: Array, own: Sequence[list[Path]], ranked_by: str
) -> list[Recommendation]:
    """Cites items that another ranker chose: the request's `own` paths, and then the walk's."""
    supports = []
    for paths, usual in zip(own, supports_of(walk, walk.reach(items)), strict=True):
        # A usual path through a node that the request leads to would say the same thing twice.
        first_nodes = {path[0].target for path in paths}
        others = [path for path in usual.paths if path[0].target not in first_nodes]
        supports.append(Support([*paths, *others], []))
    return cited(walk, items, scores, Paths.of(supports), ranked_by)


def numbers_of(walk: Walk, entries: Sequence[Recommendation]) -> Array:
    """The nodes of these items."""
    return np.array(walk.graph.nodes.known("item", [entry.item for entry in entries]), np.int32)
