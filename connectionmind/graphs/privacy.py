"""What a user may be offered and shown of other people's lives. Every route asks here."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from connectionmind.compiled import Array, among
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import Path
from connectionmind.graphs.schema import Kind, Relation, Stat

PRIVATE_NAME = re.compile(
    r"\b(private|residen(ces?|tial)|apartments?|housing|dormitor(y|ies))\b|^(homes?|houses?)$", re.I
)
SHARED_BY = 3
CASUAL_VISITS = 2
"""A venue with under three users is private if they have been there more than twice each, on average."""
FEWEST_VENUES, SHARED_RARELY = 30, 0.1
"""Whatever its name, a category of 30 visited venues is private if they are shared under a tenth as often as the log's
venues are."""
REGULAR_VISITS = 3
FEWEST_PEOPLE = 2
USER, FRIEND, TAGGED = Kind.USER.value, Relation.FRIEND.value, Relation.TAGGED.value
BY_WITNESSES = (Relation.CO_ITEM.value, Relation.NEXT.value, Relation.PREVIOUS.value)
"""The weight of such an edge is the number of users that it rests on."""


def mark_private(graph: Graph) -> None:
    """Set `Stat.PRIVATE` in a whole graph, newly built or stored under an earlier rule."""
    items = graph.of_kind(Kind.ITEM)
    if _is_venue(graph, items).any():
        graph.stats[_private_categories(graph), Stat.PRIVATE] = 1
        judge_venues(graph, items)


def judge_venues(graph: Graph, items: Array) -> None:
    """Set or clear these items' `Stat.PRIVATE`. Call it after their visitors, categories or coordinates have changed.

    A venue is private if its category is, or if only one or two people go there and they keep coming back.
    """
    if not graph.has_private_venues and not _is_venue(graph, items).any():
        return
    is_private = _is_in_private_category(graph, items) | _is_used_like_a_home(graph, items)
    # Only what differs is written, so that processes go on sharing the pages of a mapped graph.
    differs = is_private != (graph.stats[items, Stat.PRIVATE] > 0)
    graph.stats[items[differs], Stat.PRIVATE] = is_private[differs]
    graph.has_private_venues |= bool(is_private.any())


def _is_venue(graph: Graph, items: Array) -> Array:
    """A venue is an item with coordinates."""
    return ~np.isnan(graph.places[items, 0])


def _is_used_like_a_home(graph: Graph, items: Array) -> Array:
    is_unshared = _is_venue(graph, items) & (graph.stats[items, Stat.DEGREE] < SHARED_BY)
    unshared = items[is_unshared]
    venue, visitors = graph.follow(unshared, Relation.INTERACTED)
    users = np.bincount(venue, minlength=len(unshared))
    visits = np.bincount(venue, visitors.weight, minlength=len(unshared))
    return np.isin(items, unshared[visits > CASUAL_VISITS * users])


def _is_in_private_category(graph: Graph, items: Array) -> Array:
    memberships = graph.follow(items, Relation.IN_CATEGORY)[1]
    is_marked = graph.stats[memberships.target, Stat.PRIVATE] > 0
    # A posted category has no mark yet, so its name has to tell.
    named = [category for category in np.unique(memberships.target).tolist() if has_private_name(graph, category)]
    is_named = np.isin(memberships.target, named) & _is_venue(graph, memberships.source)
    return np.isin(items, memberships.source[is_marked | is_named])


def _private_categories(graph: Graph) -> Array:
    categories = graph.of_kind(Kind.CATEGORY)
    category, members = graph.follow(categories, Relation.IN_CATEGORY)
    is_venue = _is_venue(graph, members.target)
    users = graph.stats[members.target, Stat.DEGREE]
    venues, visited, shared = (
        np.bincount(category, is_venue & (users >= least), len(categories)) for least in (0, 1, SHARED_BY)
    )
    is_named = np.array([has_private_name(graph, node) for node in categories.tolist()], bool) & (venues > 0)
    is_unshared = (visited >= FEWEST_VENUES) & (shared * visited.sum() < SHARED_RARELY * shared.sum() * visited)
    return categories[is_named | is_unshared]


def has_private_name(graph: Graph, category: int) -> bool:
    return bool(PRIVATE_NAME.search(graph.nodes.own_id(category)))


def off_limits(graph: Graph, user: int, nodes: Array) -> Array:
    """Which of the nodes are private venues that the user does not regularly go to."""
    if not graph.has_private_venues:
        return np.zeros(len(nodes), bool)
    private = graph.stats[nodes, Stat.PRIVATE.value] > 0
    if private.any():
        likes = graph.likes(user)
        private &= (graph.kinds[nodes] == Kind.ITEM.value) & ~among(nodes, likes.target[likes.weight >= REGULAR_VISITS])
    return private


def tells_of_one_stranger(graph: Graph, user: int, item: int) -> bool:
    """Whether what people did after this item would be one other person's doings, or those of somebody's home."""
    others = int(graph.stats[item, Stat.DEGREE]) - (item in graph.likes(user).target)
    return 0 < others < FEWEST_PEOPLE or bool(off_limits(graph, user, np.array([item]))[0])


class Discretion:
    """Which paths one user may be shown: none that rests on a single other person, unless that is a friend."""

    def __init__(self, graph: Graph, user: int) -> None:
        self._graph, self._liked = graph, set(graph.likes(user).target.tolist())
        self._given_by_users: dict[int, bool] = {}

    def allows(self, paths: Sequence[Path]) -> list[bool]:
        """`paths` lead to one item. Those through strangers stand together if they look alike without the ids."""
        people: dict[tuple, set[int]] = defaultdict(set)
        looks = []
        for path in paths:
            look, stranger = self._look(path)
            looks.append((look, stranger))
            if look and stranger is not None:
                people[look].add(stranger)
        return [bool(look) and (stranger is None or len(people[look]) >= FEWEST_PEOPLE) for look, stranger in looks]

    def _look(self, path: Path) -> tuple[tuple, int | None]:
        """The path without strangers' ids, and the last stranger on it. Empty if an edge rests on one person."""
        look: tuple[int, ...] = ()
        stranger, kind_of = None, self._graph.kinds.item
        for source, relation, target, weight, _ in path:
            if relation in BY_WITNESSES:
                # The user may be one of the witnesses.
                if weight - (source in self._liked and target in self._liked) < FEWEST_PEOPLE:
                    return (), None
            elif relation == TAGGED:
                others = weight - (source in self._liked or target in self._liked)
                if others < FEWEST_PEOPLE and self._is_given_by_users(source, target):
                    return (), None
            is_stranger = kind_of(target) == USER and (relation != FRIEND or bool(look))
            stranger = target if is_stranger else stranger
            look += (relation, -1 if is_stranger else target)
        return look, stranger

    def _is_given_by_users(self, *ends: int) -> bool:
        """Of the tag among these. Any other tag is a fact of the catalogue."""
        tag = max(ends, key=self._graph.kinds.item)
        if tag not in self._given_by_users:
            self._given_by_users[tag] = Relation.USES_TAG.value in self._graph.lists(np.array([tag])).relation.tolist()
        return self._given_by_users[tag]
