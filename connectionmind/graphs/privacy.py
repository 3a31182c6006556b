"""What a user may be offered and shown of other people's lives. Every route asks here."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from connectionmind.compiled import Array
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import Path, Step
from connectionmind.graphs.schema import Kind, Relation, Stat

PRIVATE_NAME = re.compile(
    r"\b(private|residen(ces?|tial)|apartments?|housing|dormitor(y|ies))\b|^(homes?|houses?)$", re.I
)
SHARED_BY, FEWEST_VENUES, SHARED_RARELY = 3, 30, 0.1
"""Whatever its name, a category of 30 visited venues is private if they have three users under a tenth as often as
the log's venues do."""
REGULAR_VISITS = 3
FEWEST_PEOPLE = 2
BY_WITNESSES = (Relation.CO_ITEM, Relation.NEXT, Relation.PREVIOUS)
"""The weight of such an edge is the number of users that it rests on."""


def private_nodes(graph: Graph) -> Array:
    """The categories of private venues, and those venues. A venue is an item with coordinates."""
    categories = graph.of_kind(Kind.CATEGORY)
    category, members = graph.follow(categories, Relation.IN_CATEGORY)
    is_venue, users = ~np.isnan(graph.places[members.target, 0]), graph.stats[members.target, Stat.DEGREE]
    venues, visited, shared = (
        np.bincount(category, is_venue & (users >= least), len(categories)) for least in (0, 1, SHARED_BY)
    )
    is_named = np.array([has_private_name(graph, node) for node in categories.tolist()], bool) & (venues > 0)
    is_unshared = (visited >= FEWEST_VENUES) & (shared * visited.sum() < SHARED_RARELY * shared.sum() * visited)
    is_private = is_named | is_unshared
    return np.concatenate([categories[is_private], members.target[is_private[category]]])


def has_private_name(graph: Graph, category: int) -> bool:
    return bool(PRIVATE_NAME.search(graph.nodes.own_id(category)))


def off_limits(graph: Graph, user: int, nodes: Array) -> Array:
    """Which of the nodes are private venues that the user does not regularly go to."""
    private = graph.stats[nodes, Stat.PRIVATE.value] > 0
    if private.any():
        likes = graph.likes(user)
        private &= (graph.kinds[nodes] == Kind.ITEM) & ~np.isin(nodes, likes.target[likes.weight >= REGULAR_VISITS])
    return private


def tells_of_one_stranger(graph: Graph, user: int, item: int) -> bool:
    """Whether what people did after this item would be one other person's doings, or those of somebody's home."""
    others = int(graph.stats[item, Stat.DEGREE]) - (item in graph.likes(user).target)
    return 0 < others < FEWEST_PEOPLE or bool(off_limits(graph, user, np.array([item]))[0])


class Discretion:
    """Which paths one user may be shown: none that rests on a single other person, unless that is a friend."""

    def __init__(self, graph: Graph, user: int) -> None:
        self._graph, self._user = graph, user
        self._liked = set(graph.likes(user).target.tolist())
        self._given_by_users: dict[int, bool] = {}

    def allows(self, paths: Sequence[Path]) -> list[bool]:
        """`paths` lead to one item. Those through strangers stand together if they look alike without the ids."""
        strangers = [self._strangers(path) for path in paths]
        looks = [
            tuple((step.relation, step.target not in passed and step.target) for step in path)
            for path, passed in zip(paths, strangers, strict=True)
        ]
        people = defaultdict(set)
        for look, passed in zip(looks, strangers, strict=True):
            people[look].update(passed[-1:])
        return [
            (not passed or len(people[look]) >= FEWEST_PEOPLE) and all(map(self._is_common, path))
            for path, look, passed in zip(paths, looks, strangers, strict=True)
        ]

    def _strangers(self, path: Path) -> list[int]:
        kinds, steps = self._graph.kinds, path[path[0].relation == Relation.FRIEND : -1]
        return [step.target for step in steps if kinds[step.target] == Kind.USER.value]

    def _is_common(self, step: Step) -> bool:
        if step.relation in BY_WITNESSES:
            # The user may be one of the witnesses.
            return step.weight - (step.source in self._liked and step.target in self._liked) >= FEWEST_PEOPLE
        if step.relation == Relation.TAGGED and step.weight < FEWEST_PEOPLE:
            return not self._is_given_by_users(
                step.source if self._graph.kinds[step.source] == Kind.TAG else step.target
            )
        return True

    def _is_given_by_users(self, tag: int) -> bool:
        """Any other tag is a fact of the catalogue."""
        if tag not in self._given_by_users:
            self._given_by_users[tag] = Relation.USES_TAG in self._graph.lists(np.array([tag])).relation
        return self._given_by_users[tag]
