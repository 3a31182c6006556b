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

R = Relation
BUDGET = Budget(expansions=32, depth=1, width=256)
PULLS = {R.CO_ITEM: 1.0, R.SEMANTIC: 1.0, R.NEXT: 0.25, R.PREVIOUS: 0.25, R.NEARBY: 0.15}
"""Each of the item's own relations has 1, and so have all its tags together, its categories and its entities."""


class Likeness:
    """Σ pull · √(strength / the list's best), so that an item on several of the lists leads.

    The trained ranker would not do: it predicts a choice, and puts what everybody likes before what is alike.
    """

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [
            np.where(walk.frontier.kind == Kind.USER, -np.inf, walk.frontier.prior)
            for walk in walks
        ]

    def scores(self, walk: Walk) -> Array:
        return np.bincount(walk.messages["target"], self._pulls(walk), len(walk.items))

    def support(self, walk: Walk, edges: Array) -> Array:
        return self._pulls(walk)[edges]

    def _pulls(self, walk: Walk) -> Array:
        if "pulls" not in walk.known:
            relations = walk.actions_read["relation"]
            of_list = (
                np.array([PULLS.get(code, 1.0) for code in relations.tolist()])
                / np.bincount(relations)[relations]
            )
            edges = walk.edges_into_items
            is_one_persons = among(edges.relation, np.array(BY_WITNESSES)) & (
                edges.weight < FEWEST_PEOPLE
            )
            # The closest description may well share a single word, so it counts by its own cosine.
            closeness = np.where(
                edges.relation == R.SEMANTIC, edges.weight, np.sqrt(walk.messages["strength"])
            )
            walk.known["pulls"] = of_list[walk.messages["source"]] * closeness * ~is_one_persons
        return walk.known["pulls"]


def walk_from(environment: Environment, items: Sequence[int]) -> Walk:
    """A finished walk of a visitor who likes these items, the first most."""
    likeness = Likeness()
    graph = environment.graph.with_visitor(items[::-1])
    return play(
        likeness,
        [
            environment.having(graph=graph, ranker=likeness, budget=BUDGET).reset(
                graph.nodes.visitor
            )
        ],
    )[0]


def leading(walk: Walk, count: int) -> Array:
    best = walk.top(count)
    return walk.items[best[walk.scores[best] > 0]]


def paths_from(walk: Walk, items: Array, opening: Callable[[int], Step]) -> list[Support]:
    """The items' paths in such a walk, each with the request's own hop to the starting item in the visitor's place."""
    starts = set(walk.start.seen.tolist())
    return [
        Support([], [])
        if item in starts
        else Support([(opening(path[0].target), *path[1:]) for path in paths], shares)
        for item, (paths, shares) in zip(
            items.tolist(), supports_of(walk, walk.reach(items)), strict=True
        )
    ]


def related(
    walk: Walk, restrictions: Restrictions, k: int, viewer: Walk | None = None
) -> list[Recommendation]:
    """Of a walk from one item. Paths start from the item; or, with the walk of a user who views it, from that user."""
    asking, item = viewer or walk, int(walk.start.seen[0])
    restrictions = replace(restrictions, excluded=(*restrictions.excluded, item))
    places = np.flatnonzero(
        (walk.scores > 0) & restrictions.allows(asking.graph, asking.user, walk.items)
    )
    items, scores = walk.items[places], walk.scores[places] / walk.scores[places].sum()
    best = restrictions.best(items, scores, k)
    # Each path's first hop, from the visitor to the item, becomes the request's own.
    paths = paths_of(walk, places[best])
    paths.hops[:, :, 0] = asking.user, VIEWING, item, np.nan, NO_TIME
    listed = cited(
        asking, items[best], scores[best], paths, "likeness", hops_skipped=0 if viewer else 1
    )
    return listed + rest_of_list(asking, restrictions, items[best], k)
