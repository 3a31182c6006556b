"""Items like some items: a walk that starts from them alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from connectionmind.compiled import Array
from connectionmind.explanations.citing import Support, cited, supports_of
from connectionmind.explanations.listing import rest_of_list
from connectionmind.exploration import Budget, Environment, Walk
from connectionmind.graphs.paths import Step
from connectionmind.graphs.privacy import BY_WITNESSES, FEWEST_PEOPLE
from connectionmind.graphs.schema import NO_TIME, VIEWING, Kind, Relation
from connectionmind.graphs.views import GraphWithVisitor
from connectionmind.options import Restrictions
from connectionmind.policies import play
from connectionmind.results import Recommendation

R = Relation
BUDGET = Budget(expansions=32, depth=1, width=256)
PULLS = {R.CO_ITEM: 1.0, R.SEMANTIC: 1.0, R.NEXT: 0.25, R.PREVIOUS: 0.25, R.NEARBY: 0.15}
"""Each of the item's own relations has 1, and so have all its tags together, its categories and its entities."""


class Likeness:
    """Σ pull · √(strength / the list's best), so that an item on several of the lists leads.

    The trained ranker would not do: it predicts a choice, and puts what everybody likes before what is alike.
    """

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        frontiers = (walk.frontier for walk in walks)
        return [np.where(lines.kind == Kind.USER, -np.inf, lines.prior) for lines in frontiers]

    def scores(self, walk: Walk) -> Array:
        return np.bincount(walk.evidence.target, self._pulls(walk), len(walk.items))

    def support(self, walk: Walk, edges: Array) -> Array:
        return self._pulls(walk)[edges]

    def _pulls(self, walk: Walk) -> Array:
        lists, source = walk.evidence.lists, walk.evidence.source
        weights = walk.edges.weight[walk.into_items]
        of_relation = np.array([PULLS.get(code, 1.0) for code in lists.relation.tolist()])
        pulls = (of_relation / np.bincount(lists.relation)[lists.relation])[source]
        is_one_persons = np.isin(lists.relation[source], BY_WITNESSES) & (weights < FEWEST_PEOPLE)
        # The closest description may well share a single word, so it counts by its own cosine.
        is_by_text = lists.relation[source] == R.SEMANTIC
        return pulls * np.where(is_by_text, weights, np.sqrt(walk.evidence.strength)) * ~is_one_persons


def walk_from(environment: Environment, visitor: int, items: Sequence[int]) -> Walk:
    """A finished walk of the edgeless node `visitor`, which likes these items, the first most."""
    likeness, graph = Likeness(), GraphWithVisitor(environment.graph, visitor, items[::-1])
    return play(likeness, [replace(environment, graph=graph, ranker=likeness, budget=BUDGET).reset(visitor)])[0]


def leading(walk: Walk, count: int) -> Array:
    best = walk.top(count)
    return walk.items[best[walk.scores[best] > 0]]


def paths_from(walk: Walk, items: Array, opening: Callable[[int], Step]) -> list[Support]:
    """The items' paths in such a walk, each with the request's own hop to the starting item in the visitor's place."""
    return [
        Support([(opening(path[0].target), *path[1:]) for path in paths], shares)
        if item not in walk.start.met
        else Support([], [])
        for item, (paths, shares) in zip(items.tolist(), supports_of(walk, walk.reach(items)), strict=True)
    ]


def related(walk: Walk, restrictions: Restrictions, k: int, viewer: Walk | None = None) -> list[Recommendation]:
    """Of a walk from one item. Paths start from the item; or, with the walk of a user who views it, from that user."""
    asking, item = viewer or walk, int(walk.start.met[0])
    restrictions = replace(restrictions, excluded=(*restrictions.excluded, item))
    places = np.flatnonzero((walk.scores > 0) & restrictions.allows(asking.graph, asking.user, walk.items))
    items, scores = walk.items[places], walk.scores[places] / walk.scores[places].sum()
    best = restrictions.best(items, scores, k)
    supports = paths_from(walk, items[best], lambda _: Step(asking.user, VIEWING, item, np.nan, NO_TIME))
    listed = cited(asking, items[best], scores[best], supports, "likeness")
    if not viewer:
        listed = [replace(entry, paths=[path[1:] for path in entry.paths]) for entry in listed]
    return listed + rest_of_list(asking, restrictions, items[best], k)
