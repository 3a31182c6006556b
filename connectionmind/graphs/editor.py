"""Journal entries as edits to a graph."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from connectionmind.compiled import Array, strongest
from connectionmind.datasets.splits import LEAST_DATE
from connectionmind.graphs.adjacency import NO_EDGES, Edges
from connectionmind.graphs.changes import (
    DeleteUser,
    Entry,
    Friendship,
    Interaction,
    NewItem,
    NewUser,
    WithdrawItem,
    nodes_named,
)
from connectionmind.graphs.derived import MIN_SHARED_USERS, NEARBY_KM, NEARBY_PER_ITEM, nearness, to_places
from connectionmind.graphs.editable import EditableGraph
from connectionmind.graphs.privacy import BY_WITNESSES, has_private_name
from connectionmind.graphs.schema import NO_TIME, Kind, Relation, Stat
from connectionmind.graphs.weights import LATEST, POSITION, RECENT, like_strengths, newest_first, within_range

VISITOR = "user:(visitor)"
LISTED_AS_PLACE = 4
"""A posted item joins its category's and its tags' lists as strongly as the item at this place."""
Alike = Callable[[int, NewItem], tuple[Array, Array]]
"""Takes an item and what was posted of it, and gives its semantic neighbours and their cosines, closest first."""


class Editor:
    def __init__(self, graph: EditableGraph, alike: Alike) -> None:
        self.graph, self._alike = graph, alike
        self.visits: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """Each user's posted likings, as items and times."""
        self.removed: set[str] = set()
        """The names of the deleted users and withdrawn items."""
        self._visitor: int | None = None

    def apply(self, entry: Entry) -> None:
        change, named = entry.change, nodes_named(entry.change)
        if self.removed.intersection(named):
            return
        time = entry.given_time
        if time is None:
            time = entry.stored if self.graph.clock else NO_TIME
        match change:
            case Interaction():
                self._interact(
                    self._node(Kind.USER, change.user), self._node(Kind.ITEM, change.item), change.weight, time
                )
            case Friendship():
                self._link(
                    self._node(Kind.USER, change.user), Relation.FRIEND, self._node(Kind.USER, change.friend), time
                )
            case NewUser():
                self._node(Kind.USER, change.user)
            case NewItem():
                self._describe(self._node(Kind.ITEM, change.item), change)
            case DeleteUser() | WithdrawItem():
                self._remove(named[0])

    def visitor(self) -> int:
        """A nameless user without edges."""
        if self._visitor is None:
            self._visitor = self.graph.add_node(VISITOR, Kind.USER, findable=False)
        return self._visitor

    def _node(self, kind: Kind, own_id: str) -> int:
        name = f"{kind.name.lower()}:{own_id}"
        known = self.graph.nodes.numbers.get(name)
        return self.graph.add_node(name, kind) if known is None else known

    def _interact(self, user: int, item: int, weight: float, time: int) -> None:
        graph, row = self.graph, self.graph.row(user)
        if not graph.clock and (time == NO_TIME or (graph.is_ordered and abs(time) >= LEAST_DATE)):
            # Without dates, what a user has just done is the next step of their own history.
            time = int(row.time[np.isin(row.relation, [Relation.INTERACTED, Relation.SEEN])].max(initial=0)) + POSITION
        if weight > 0 and time != NO_TIME:
            self.visits[user].append((item, time))
        is_pair = (row.target == item) & np.isin(row.relation, [Relation.INTERACTED, Relation.SEEN])
        before = float(row.weight[is_pair].sum())
        total = -1.0 if weight < 0 or before < 0 else float(within_range(np.array(before + weight)))
        time = int(row.time[is_pair].max(initial=time))
        relation = Relation.INTERACTED if total > 0 else Relation.SEEN
        if before > 0 > total:
            self._retract_support(user, only=item)
        row = Edges.join([_edge(user, relation, item, total, time), row.take(~is_pair)])
        likes = row.take(row.relation == Relation.INTERACTED)
        steps_back = newest_first(likes.time).argsort() if graph.is_ordered else 0
        row.strength[row.relation == Relation.INTERACTED] = like_strengths(0 * likes.source, likes.weight, steps_back)
        graph.set_row(user, row)
        back = _edge(item, Relation.INTERACTED, user, total, time, row.strength[0])
        self._replace(item, Relation.INTERACTED, user, back.take(np.array([total > 0])))
        if gained := int(total > 0) - int(before > 0):
            self._count(np.array([user, item]), gained, time, total)

    def _count(self, nodes: Array, gained: int, time: int, weight: float = 0) -> None:
        stats, clock = self.graph.stats, self.graph.clock
        recent, latest = (clock.fade(np.array(time), share) if clock else 1 for share in (RECENT, LATEST))
        counts = nodes[:, None], [Stat.DEGREE, Stat.RECENT, Stat.LATEST]
        if gained > 0:
            fresh = nodes[stats[nodes, Stat.DEGREE] == 0]
            stats[fresh[:, None], [Stat.MEAN_WEIGHT, Stat.MEAN_STRENGTH]] = np.log1p(weight), 1
            if clock:
                stats[fresh, Stat.FIRST_USE] = recent
                stats[nodes, Stat.LAST_USE] = np.maximum(stats[nodes, Stat.LAST_USE], recent)
            stats[counts] += [1, recent, latest]
        else:
            degree = np.maximum(stats[nodes, Stat.DEGREE], 1)
            stats[counts] *= 1 - 1 / degree[:, None]
            stats[nodes, Stat.DEGREE] = degree - 1  # exactly: it is shown as a count

    def _link(self, a: int, relation: Relation, b: int, time: int = NO_TIME) -> None:
        row = self.graph.row(a)
        if not ((row.target == b) & (row.relation == relation)).any():
            self._replace(a, relation, b, _edge(a, relation, b, 1, time))
            head = self.graph.follow(np.array([b]), relation, LISTED_AS_PLACE)[1].strength
            self._replace(b, relation, a, _edge(b, relation, a, 1, time, head.min(initial=1)))
            self.graph.stats[b, Stat.DEGREE] += self.graph.kinds[b] > Kind.ITEM

    def _replace(self, node: int, relation: Relation, target: int | None, edges: Edges) -> None:
        """Put `edges` in place of the node's edge to `target`, or of all its edges of that relation."""
        row = self.graph.row(node)
        old = (row.relation == relation) & (True if target is None else row.target == target)
        self.graph.set_row(node, Edges.join([edges, row.take(~old)]))

    def _describe(self, item: int, details: NewItem) -> None:
        if details.title:
            self.graph.nodes.titles[item] = details.title
        if details.category:
            self._link(item, Relation.IN_CATEGORY, self._node(Kind.CATEGORY, details.category))
        for tag in details.tags:
            self._link(item, Relation.TAGGED, self._node(Kind.TAG, tag))
        if details.latitude is not None:
            self._move(item, to_places(np.array([details.latitude]), np.array([details.longitude]))[0])
        graph, categories = self.graph, self.graph.follow(np.array([item]), Relation.IN_CATEGORY)[1].target
        is_venue = not np.isnan(graph.places[item, 0])
        if any(graph.stats[each, Stat.PRIVATE] or (is_venue and has_private_name(graph, each)) for each in categories):
            graph.stats[item, Stat.PRIVATE] = graph.has_private_venues = True
        if details.title or details.text or details.category or details.tags:
            self._relate(item, *self._alike(item, details))

    def _relate(self, item: int, neighbours: Array, cosines: Array) -> None:
        """New `semantic` edges; and for an item that training never saw, a stand-in among those that it did."""
        graph, origin = self.graph, np.array([item])
        # Not only its own neighbours: any item may have listed it for words that it no longer has.
        adjacency = graph.adjacency
        stored = (
            np.flatnonzero((adjacency.target == item) & (adjacency.relation == Relation.SEMANTIC))
            if item < len(adjacency.starts)
            else np.empty(0, np.int64)
        )
        listing = np.searchsorted(adjacency.ends, stored, "right").tolist()
        for neighbour in {*listing, *graph.follow(origin, Relation.SEMANTIC)[1].target.tolist()}:
            self._replace(neighbour, Relation.SEMANTIC, item, NO_EDGES)
        present = graph.has(neighbours) & (neighbours != item)
        self._surround(item, Relation.SEMANTIC, neighbours[present], cosines[present], cosines[present])
        kin = [neighbours[present]]
        for relation in (Relation.IN_CATEGORY, Relation.TAGGED):
            kin.append(
                graph.follow(graph.follow(origin, relation)[1].target, relation, 2 * LISTED_AS_PLACE)[1].target[::-1]
            )
        trained = np.concatenate(kin)
        trained = trained[(trained < len(adjacency.starts)) & (graph.stats[trained, Stat.DEGREE] > 0)]
        if item >= len(adjacency.starts) and len(trained):
            graph.stand_ins[item] = int(trained[0])

    def _surround(self, item: int, relation: Relation, neighbours: Array, weights: Array, strengths: Array) -> None:
        edges = Edges.of(np.array(item), relation, neighbours, weights, strengths)
        self._replace(item, relation, None, edges)
        for index, neighbour in enumerate(neighbours.tolist()):
            self._replace(neighbour, relation, item, edges.reversed().take(np.array([index])))

    def _move(self, item: int, place: Array) -> None:
        graph = self.graph
        graph.make_writable()
        for neighbour in np.flatnonzero(np.linalg.norm(graph.places - graph.places[item], axis=1) <= 2).tolist():
            row = graph.row(neighbour)
            if (stale := (row.relation == Relation.NEARBY) & (row.target == item)).any():
                graph.set_row(neighbour, row.take(~stale))
        graph.places[item] = np.nan
        km = np.linalg.norm(graph.places - place, axis=1)
        graph.places[item] = place
        near = np.flatnonzero(km <= NEARBY_KM)
        near = near[strongest(-km[near], NEARBY_PER_ITEM)]
        self._surround(item, Relation.NEARBY, near, km[near], nearness(km[near]))

    def _remove(self, name: str) -> None:
        self.removed.add(name)
        node = self.graph.nodes.numbers.get(name)
        if node is not None:
            row = self.graph.row(node)
            if self.graph.kinds[node] == Kind.USER:
                self._retract_support(node)
            self._count(row.target[row.relation == Relation.INTERACTED], -1, NO_TIME)
            self.graph.remove_node(node)

    def _retract_support(self, user: int, only: int | None = None) -> None:
        """Take one witness from the derived edges among the user's items, so that none outlives its last.

        The user may not have been a witness of every such edge; losing a true edge is the safe error.
        """
        own = self.graph.row(user)
        items = own.target[own.relation == Relation.INTERACTED]
        for item in items:
            row = self.graph.row(item)
            partners = items if only in (None, item) else [only]
            touched = np.isin(row.relation, BY_WITNESSES) & np.isin(row.target, np.asarray(partners))
            if touched.any():
                row.weight[touched] -= 1
                least = np.where(row.relation == Relation.CO_ITEM, MIN_SHARED_USERS, 1)
                self.graph.set_row(item, row.take(~touched | (row.weight >= least)))


def _edge(source: int, relation: Relation, target: int, weight: float, time: int, strength: float = 1) -> Edges:
    return Edges.of(np.array(source), relation, np.array([target]), weight, strength, time)
