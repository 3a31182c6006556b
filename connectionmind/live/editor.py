"""Journal entries as edits to a graph."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from connectionmind.compiled import Array, strongest
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.derived import MIN_SHARED_USERS, NEARBY_KM, NEARBY_PER_ITEM, nearness, to_places
from connectionmind.graphs.editable import NO_EDGES, EditableGraph
from connectionmind.graphs.schema import NO_TIME, Kind, Relation, Stat
from connectionmind.graphs.weights import LATEST, RECENT, like_strengths, within_range
from connectionmind.live.changes import DeleteUser, Friendship, Interaction, NewItem, NewUser, WithdrawItem, users_named
from connectionmind.live.journal import Entry

VISITOR = "user:(visitor)"
Embed = Callable[[int, str | None], tuple[Array, Array]]
"""Takes an item and its new text, if any, and gives its semantic neighbours and their cosines."""


class Editor:
    def __init__(self, graph: EditableGraph, embed: Embed | None = None) -> None:
        self.graph, self._embed = graph, embed
        self.visits: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """Each user's posted likings, as items and times."""
        self._removed: set[str] = set()
        self._visitor: int | None = None

    def apply(self, entry: Entry) -> None:
        change = entry.change
        named = [f"user:{user}" for user in users_named(change)]
        named += [f"item:{change.item}"] if hasattr(change, "item") else []
        if self._removed.intersection(named):
            return
        time = entry.time if self.graph.clock or getattr(change, "time", None) else NO_TIME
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

    def visitor(self, degree: int) -> int:
        """A nameless user without edges, who until the next call has the statistics of one with `degree` items."""
        if self._visitor is None:
            self._visitor = self.graph.add_node(VISITOR, Kind.USER, findable=False)
        self.graph.stats[self._visitor, [Stat.DEGREE, Stat.LAST_USE]] = degree, bool(self.graph.clock)
        return self._visitor

    def _node(self, kind: Kind, own_id: str) -> int:
        name = f"{kind.name.lower()}:{own_id}"
        known = self.graph.nodes.numbers.get(name)
        return self.graph.add_node(name, kind) if known is None else known

    def _interact(self, user: int, item: int, weight: float, time: int) -> None:
        graph, row = self.graph, self.graph.row(user)
        if weight > 0 and time != NO_TIME:
            self.visits[user].append((item, time))
        is_pair = (row.target == item) & np.isin(row.relation, [Relation.INTERACTED, Relation.SEEN])
        before = float(row.weight[is_pair].sum())
        total = -1.0 if weight < 0 or before < 0 else float(within_range(np.array(before + weight)))
        time = int(row.time[is_pair].max(initial=time))
        relation = Relation.INTERACTED if total > 0 else Relation.SEEN
        if before > 0 > total:
            self._retract_support(user, only=item)
        row = Edges.join([row.take(~is_pair), _edge(user, relation, item, total, time)])
        likes = row.relation == Relation.INTERACTED
        row.strength[likes] = like_strengths(
            np.zeros(likes.sum(), int), row.weight[likes], row.time[likes], graph.clock
        )
        graph.set_row(user, row)
        back = _edge(item, Relation.INTERACTED, user, total, time, row.strength[-1])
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
            stats[counts] *= 1 - 1 / np.maximum(stats[nodes, Stat.DEGREE, None], 1)

    def _link(self, a: int, relation: Relation, b: int, time: int = NO_TIME) -> None:
        row = self.graph.row(a)
        if not ((row.target == b) & (row.relation == relation)).any():
            self._replace(a, relation, b, _edge(a, relation, b, 1, time))
            self._replace(b, relation, a, _edge(b, relation, a, 1, time))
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
        if self._embed and (details.title or details.text or details.category or details.tags):
            row = self.graph.row(item)
            for neighbour in row.target[row.relation == Relation.SEMANTIC].tolist():
                self._replace(neighbour, Relation.SEMANTIC, item, NO_EDGES)
            neighbours, cosines = self._embed(item, details.text)
            self._surround(item, Relation.SEMANTIC, neighbours, cosines, cosines)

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
        self._removed.add(name)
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
            touched = np.isin(row.relation, [Relation.CO_ITEM, Relation.NEXT]) & np.isin(
                row.target, np.asarray(partners)
            )
            if touched.any():
                row.weight[touched] -= 1
                least = np.where(row.relation == Relation.CO_ITEM, MIN_SHARED_USERS, 1)
                self.graph.set_row(item, row.take(~touched | (row.weight >= least)))


def _edge(source: int, relation: Relation, target: int, weight: float, time: int, strength: float = 1) -> Edges:
    return Edges.of(np.array(source), relation, np.array([target]), weight, strength, time)
