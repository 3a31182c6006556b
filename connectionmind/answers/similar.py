"""Items like some items: a walk that starts from them alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from connectionmind.answers.citing import cited
from connectionmind.answers.listing import rest_of_list
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import Support, paths_of, supports_of
from connectionmind.answers.results import Recommendation
from connectionmind.exploration import Budget, Environment, Walk
from connectionmind.graphs.paths import Step
from connectionmind.graphs.privacy import BY_WITNESSES, FEWEST_PEOPLE
from connectionmind.graphs.schema import NO_TIME, VIEWING, Kind, Relation
from connectionmind.policies import play
from connectionmind.support.arrays import among
from connectionmind.support.compiled import Array

SIMILARITY_BUDGET = Budget(expansions=32, depth=1, width=256)
RELATION_WEIGHTS = {
    Relation.CO_ITEM: 1.0,
    Relation.SEMANTIC: 1.0,
    Relation.NEXT: 0.25,
    Relation.PREVIOUS: 0.25,
    Relation.NEARBY: 0.15,
}
"""Any other relation has 1. A relation's lists, such as those of all the item's tags, share it."""


class Likeness:
    """A policy and ranker: score(item) = Σ list weight · √(strength / the list's best strength).

    So an item that is on several of the lists leads. The trained ranker would not do: it predicts
    a choice, and puts what everybody likes before what is alike.
    """

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        """The rule's, except that no user's list is read."""
        return [
            np.where(walk.frontier.kind == Kind.USER, -np.inf, walk.frontier.prior)
            for walk in walks
        ]

    def scores(self, walk: Walk) -> Array:
        return np.bincount(walk.messages["target"], self._weights(walk), len(walk.items))

    def support(self, walk: Walk, edges: Array) -> Array:
        return self._weights(walk)[edges]

    def _weights(self, walk: Walk) -> Array:
        """[messages] what each adds to its item's score."""
        if "likeness" in walk.known:
            return walk.known["likeness"]
        relations = walk.actions_read["relation"]  # [lists]
        of_relations = np.array([RELATION_WEIGHTS.get(code, 1.0) for code in relations.tolist()])
        of_lists = of_relations / np.bincount(relations)[relations]

        edges = walk.edges_into_items  # [messages]
        counts_people = among(edges.relation, np.array(BY_WITNESSES))
        rests_on_one_person = counts_people & (edges.weight < FEWEST_PEOPLE)
        # Even the closest description may share a single word, so it counts by its own cosine.
        is_semantic = edges.relation == Relation.SEMANTIC
        closeness = np.where(is_semantic, edges.weight, np.sqrt(walk.messages["strength"]))
        weights = of_lists[walk.messages["source"]] * closeness * ~rests_on_one_person
        walk.known["likeness"] = weights
        return weights


def walk_from(environment: Environment, items: Sequence[int]) -> Walk:
    """A finished walk of a visitor who likes these items, the first most."""
    likeness = Likeness()
    graph = environment.graph.with_visitor(items[::-1])
    environment = environment.having(graph=graph, ranker=likeness, budget=SIMILARITY_BUDGET)
    (walk,) = play(likeness, [environment.reset(graph.nodes.visitor)])
    return walk


def leading(walk: Walk, count: int) -> Array:
    """The best items of such a walk, but for those that are not alike at all."""
    best = walk.top(count)
    return walk.items[best[walk.scores[best] > 0]]


def paths_from(walk: Walk, items: Array, opening: Callable[[int], Step]) -> list[Support]:
    """The items' paths in such a walk.

    Each path's first hop, from the visitor to a starting item, is replaced by the one that
    `opening` gives for that item. The starting items themselves get no paths.
    """
    starts = set(walk.start.seen.tolist())
    found = supports_of(walk, walk.reach(items))
    supports = []
    for item, (paths, shares) in zip(items.tolist(), found, strict=True):
        if item in starts:
            supports.append(Support([], []))
        else:
            opened = [(opening(path[0].target), *path[1:]) for path in paths]
            supports.append(Support(opened, shares))
    return supports


def related(
    walk: Walk, restrictions: Restrictions, k: int, viewer: Walk | None = None
) -> list[Recommendation]:
    """The items like the one that `walk` started from.

    Their paths start from that item. If `viewer` is the walk of a user who is viewing it, they
    start from that user.
    """
    asking = viewer or walk
    item = int(walk.start.seen[0])
    restrictions = replace(restrictions, excluded=(*restrictions.excluded, item))
    is_allowed = restrictions.allows(asking.graph, asking.user, walk.items)
    places = np.flatnonzero((walk.scores > 0) & is_allowed)
    items = walk.items[places]
    scores = walk.scores[places] / walk.scores[places].sum()
    best = restrictions.best(items, scores, k)

    # Each path's first hop, from the visitor to the item, becomes the request's own.
    paths = paths_of(walk, places[best])
    paths.hops[:, :, 0] = (asking.user, VIEWING, item, np.nan, NO_TIME)
    hops_skipped = 0 if viewer else 1
    listed = cited(asking, items[best], scores[best], paths, "likeness", hops_skipped)
    return listed + rest_of_list(asking, restrictions, items[best], k)
