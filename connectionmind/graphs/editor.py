"""Journal entries as edits to a graph."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np
import polars as pl

from connectionmind.compiled import Array, among, strongest
from connectionmind.datasets.attributes import TRAIT, trait_of, trait_relation
from connectionmind.datasets.meanings import is_left
from connectionmind.graphs.adjacency import NO_EDGES, Edges
from connectionmind.graphs.attributes import Attributes
from connectionmind.graphs.changes import (
    Availability,
    DeletedUser,
    Entry,
    Friendship,
    Interaction,
    NewItem,
    NewUser,
    Record,
    WithdrawItem,
    nodes_named,
    removals_in,
)
from connectionmind.graphs.derived import MIN_SHARED_USERS, NEARBY_KM, NEARBY_PER_ITEM, nearness, to_places
from connectionmind.graphs.editable import EditableGraph
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import is_stand_in, stand_in_title
from connectionmind.graphs.paths import steps_of
from connectionmind.graphs.privacy import BY_WITNESSES, judge_venues
from connectionmind.graphs.removals import Removals
from connectionmind.graphs.schema import NO_TIME, Kind, Relation, Stat, inverse
from connectionmind.graphs.weights import LATEST, RECENT, like_strengths, newest_first, next_position, within_range

VISITOR = "user:(visitor)"
LISTED_AS_PLACE = 4
"""A posted item joins its category's and its tags' lists as strongly as the item at this place."""
COUNTS = [Stat.DEGREE.value, Stat.RECENT.value, Stat.LATEST.value]

Alike = Callable[[int, NewItem], tuple[Array, Array]]
"""Takes an item and what was posted of it, and gives its semantic neighbours and their cosines, closest first."""


class Editor:
    def __init__(
        self,
        graph: EditableGraph,
        alike: Alike,
        attributes: Attributes,
        tags: Callable[[], pl.DataFrame],
        removed: Removals,
    ) -> None:
        """`tags` gives the table that the graph was built from. `removed` holds at least what that graph lacks."""
        self.graph, self._alike, self._attributes, self._tags = graph, alike, attributes, tags
        self.visits: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """Each user's posted likings, as items and times."""
        self.removed = removed
        self._posted_tags: set[tuple[int, int]] = set()
        self._visitor: int | None = None

    def apply(self, entries: Sequence[Entry]) -> None:
        """Interactions wait for each other, so that a row is written once however many there are of it."""
        self.removed |= removals_in(entries)
        waiting: list[tuple[int, int, float, int]] = []
        for entry in entries:
            change = entry.change
            time = entry.given_time
            if time is None:
                time = entry.stored if self.graph.clock else NO_TIME
            if isinstance(change, DeletedUser | WithdrawItem):
                self._remove(change)
            elif any(name in self.removed for name in nodes_named(change)):
                continue
            elif not isinstance(change, Interaction):
                self._change(change, time)
            elif entry.strength is not None:
                ends = self._node(Kind.USER, change.user), self._node(Kind.ITEM, change.item)
                waiting.append((*ends, entry.strength, time))
        self._interact(waiting)

    def _change(self, change: Record, time: int) -> None:
        match change:
            case Friendship():
                user, friend = self._node(Kind.USER, change.user), self._node(Kind.USER, change.friend)
                self._link(user, Relation.FRIEND, friend, time)
            case NewUser():
                self._describe_user(self._node(Kind.USER, change.user), change)
            case NewItem():
                self._describe(self._node(Kind.ITEM, change.item), change)
            case Availability():
                self.graph.set_available(self._node(Kind.ITEM, change.item), change.available)

    def visitor(self) -> int:
        """A nameless user without edges."""
        if self._visitor is None:
            self._visitor = self.graph.add_node(VISITOR, Kind.USER, findable=False)
        return self._visitor

    def _node(self, kind: Kind, own_id: str) -> int:
        name = f"{kind.name.lower()}:{own_id}"
        known = self.graph.nodes.numbers.get(name)
        return self.graph.add_node(name, kind) if known is None else known

    def _interact(self, posts: list[tuple[int, int, float, int]]) -> None:
        """Takes users, items, strengths and times."""
        if not posts:
            return
        by_user = defaultdict(list)
        for user, item, strength, time in posts:
            by_user[user].append((item, strength, time))
        pairs = Edges.join([self._extend_history(user, events) for user, events in by_user.items()]).reversed()
        pairs = pairs.take(np.argsort(pairs.source, kind="stable"))
        items, firsts = np.unique(pairs.source, return_index=True)
        for item, rows in zip(items.tolist(), np.split(np.arange(len(pairs.source)), firsts[1:]), strict=True):
            row, changed = self.graph.row(item), pairs.take(rows)
            is_old = (row.relation == Relation.INTERACTED.value) & among(row.target, changed.target)
            self.graph.set_row(item, Edges.join([changed.take(changed.weight > 0), row.take(~is_old)]))
        judge_venues(self.graph, items)

    def _extend_history(self, user: int, events: list[tuple[int, float, int]]) -> Edges:
        """Takes items, strengths and times. Returns the user's new edges to those items."""
        graph, row = self.graph, self.graph.row(user)
        is_record = (row.relation == Relation.INTERACTED.value) | (row.relation == Relation.SEEN.value)
        is_old = is_record & among(row.target, np.array([item for item, _, _ in events], np.int32))
        before = {step.target: (step.weight, step.time) for step in steps_of(row.take(is_old))}
        latest, after = int(row.time[is_record].max(initial=0)), dict[int, tuple[float, int]]()
        for item, strength, time in events:
            if not graph.clock and (time == NO_TIME or graph.is_ordered):
                time = next_position(latest, None if time == NO_TIME else time)
            latest = max(latest, time)
            if strength > 0 and time != NO_TIME:
                self.visits[user].append((item, time))
            total, last = after.pop(item) if item in after else before.get(item, (0.0, time))
            after[item] = _added(total, strength), max(last, time)
        items, (totals, times) = (
            np.array(list(after))[::-1],
            (np.array(c)[::-1] for c in zip(*after.values(), strict=True)),
        )
        was_liked = np.array([before.get(item, (0,))[0] > 0 for item in items.tolist()])
        for item in items[was_liked & (totals <= 0)].tolist():
            self._retract_support(user, only=item)
        relations = np.where(totals > 0, Relation.INTERACTED.value, Relation.SEEN.value)
        row = Edges.join(
            [Edges.of(np.array(user), relations, items, within_range(totals), 1, times), row.take(~is_old)]
        )
        likes = row.take(is_like := row.relation == Relation.INTERACTED.value)
        steps_back = newest_first(likes.time).argsort() if graph.is_ordered else 0
        row.strength[is_like] = like_strengths(0 * likes.source, likes.weight, steps_back)
        graph.set_row(user, row)
        changed = row.take(np.arange(len(items)))
        self._gain(changed.take((totals > 0) & ~was_liked))
        for item in items[was_liked & (totals <= 0)].tolist():
            self._lose(np.array([user, item]))
        return changed

    def _gain(self, likes: Edges) -> None:
        """The statistics of one user and of the items that they newly like."""
        stats, clock = self.graph.stats, self.graph.clock
        ones = np.ones(len(likes.time))
        recent, latest = (clock.fade(likes.time, share) if clock else ones for share in (RECENT, LATEST))
        for nodes in (likes.source, likes.target):
            is_first = stats[nodes, Stat.DEGREE] == 0
            stats[nodes[is_first], Stat.MEAN_WEIGHT] = np.log1p(likes.weight[is_first])
            stats[nodes[is_first], Stat.MEAN_STRENGTH] = 1
            if clock:
                stats[nodes[is_first], Stat.FIRST_USE] = recent[is_first]
                np.maximum.at(stats[:, Stat.LAST_USE], nodes, recent)
            for stat, amounts in zip(COUNTS, (ones, recent, latest), strict=True):
                np.add.at(stats[:, stat], nodes, amounts)

    def _lose(self, nodes: Array) -> None:
        stats = self.graph.stats
        degree = np.maximum(stats[nodes, Stat.DEGREE], 1)
        stats[nodes[:, None], COUNTS] *= 1 - 1 / degree[:, None]
        stats[nodes, Stat.DEGREE] = degree - 1  # exactly: it is shown as a count

    def _describe_user(self, user: int, details: NewUser) -> None:
        graph = self.graph
        if details.title:
            graph.nodes.titles[user] = details.title
        for column, value in details.attributes.items():
            if trait_relation(column) not in graph.relations:  # the model was trained again without that column
                continue
            code = graph.relations.index(trait_relation(column))
            row = graph.row(user)
            for trait in row.target[row.relation == code].tolist():
                self._replace(trait, code + 1, user, NO_EDGES)
            self._replace(user, code, None, NO_EDGES)
            for trait in graph.nodes.known(TRAIT, posted_traits(graph, column, value)):
                self._link(user, code, trait)

    def _link(self, a: int, relation: int, b: int, time: int = NO_TIME) -> None:
        row, back = self.graph.row(a), int(inverse(np.array(relation)))
        if not ((row.target == b) & (row.relation == relation)).any():
            self._replace(a, relation, b, _edge(a, relation, b, 1, time))
            head = self.graph.read(np.array([b]), np.array([back]), np.array([LISTED_AS_PLACE]))[1].strength
            self._replace(b, back, a, _edge(b, back, a, 1, time, head.min(initial=1)))
            self.graph.stats[b, Stat.DEGREE] += self.graph.kinds[b] > Kind.ITEM

    def _replace(self, node: int, relation: int, target: int | None, edges: Edges) -> None:
        """Put `edges` in place of the node's edge to `target`, or of all its edges of that relation."""
        row = self.graph.row(node)
        old = (row.relation == relation) & (True if target is None else row.target == target)
        self.graph.set_row(node, Edges.join([edges, row.take(~old)]))

    def _describe(self, item: int, details: NewItem) -> None:
        if details.title:
            self.graph.nodes.titles[item] = details.title
        if names := details.categories:
            self._categorise(item, names, details.keep_categories)
        for tag in details.tags:
            self._tag(item, self._node(Kind.TAG, tag))
        self._attributes.post(item, details.attributes)
        if details.latitude is not None:
            self._move(item, to_places(np.array([details.latitude]), np.array([details.longitude]))[0])
        self.graph.make_writable()
        judge_venues(self.graph, np.array([item]))
        if details.title or details.text or details.category or details.tags:
            self._relate(item, *self._alike(item, details))

    def _categorise(self, item: int, names: list[str], keeps_others: bool) -> None:
        graph = self.graph
        categories = [self._node(Kind.CATEGORY, name) for name in names]
        earlier = graph.follow(np.array([item]), Relation.IN_CATEGORY)[1].target.tolist()
        for category in [] if keeps_others else set(earlier) - set(categories):
            self._set_weight(item, Relation.IN_CATEGORY, category, 0)
        for category in categories:
            self._link(item, Relation.IN_CATEGORY, category)
        own_id = graph.nodes.own_id(item)
        title = graph.nodes.titles[item]
        if not (keeps_others and earlier) and (title is None or is_stand_in(title, own_id)):
            graph.nodes.titles[item] = stand_in_title(names[0], own_id)

    def _tag(self, item: int, tag: int) -> None:
        """As a fact of the catalogue, which counts once beside the users who gave the same tag."""
        self._posted_tags.add((item, tag))
        if tag in self.graph.follow(np.array([item]), Relation.TAGGED)[1].target:
            self._count_tags([(item, tag)])
        else:
            self._link(item, Relation.TAGGED, tag)

    def _count_tags(self, pairs: Collection[tuple[int, int]]) -> None:
        """Set the weights of these edges from items to tags by who is left of those who gave them."""
        own_id = self.graph.nodes.own_id
        rows = self._tags().filter(pl.col("item").is_in([own_id(item) for item, _ in pairs]))
        givers: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        for item_id, tag_id, user in rows.select("item", "tag", "user").iter_rows():
            givers[item_id, tag_id].add(user)
        for item, tag in pairs:
            left = {
                user for user in givers[own_id(item), own_id(tag)] if not user or f"user:{user}" not in self.removed
            }
            left |= {None} if (item, tag) in self._posted_tags else set()
            self._set_weight(item, Relation.TAGGED, tag, len(left))

    def _set_weight(self, item: int, relation: Relation, label: int, weight: float) -> None:
        """Of an item's edge to a tag or a category. With 0 the edge goes."""
        graph = self.graph
        for node, other in ((item, label), (label, item)):
            row = graph.row(node)
            is_it = (row.relation == relation) & (row.target == other)
            row.weight[is_it] = weight
            graph.set_row(node, row if weight else row.take(~is_it))
        if not weight:
            self._recount(label)

    def _recount(self, label: int) -> None:
        """A tag, category or entity that has lost an edge. Without any it is gone, and no search finds it."""
        self.graph.stats[label, Stat.DEGREE] = degree = len(self.graph.row(label).target)
        if not degree:
            self.graph.remove_node(label)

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
        for neighbour in np.flatnonzero(
            np.linalg.norm(graph.places - graph.places[item], axis=1) <= NEARBY_KM + 0.02
        ).tolist():
            row = graph.row(neighbour)
            if (stale := (row.relation == Relation.NEARBY) & (row.target == item)).any():
                graph.set_row(neighbour, row.take(~stale))
        graph.places[item] = np.nan
        km = np.linalg.norm(graph.places - place, axis=1)
        graph.places[item] = place
        near = np.flatnonzero(km <= NEARBY_KM)
        near = near[strongest(-km[near], NEARBY_PER_ITEM)]
        self._surround(item, Relation.NEARBY, near, km[near], nearness(km[near]))

    def _remove(self, removal: DeletedUser | WithdrawItem) -> None:
        graph = self.graph
        if isinstance(removal, DeletedUser):
            node = graph.nodes.user_with_digest(removal.digest)
        else:
            node = graph.nodes.numbers.get(f"item:{removal.item}")
        if node is None:
            return
        row = graph.row(node)
        if isinstance(removal, DeletedUser):
            self._retract_support(node)
        self._lose(row.target[row.relation == Relation.INTERACTED])
        graph.remove_node(node)
        judge_venues(graph, row.target[graph.kinds[row.target] == Kind.ITEM])
        if (row.relation == Relation.USES_TAG).any():
            given = self._tags().filter(pl.col("user") == graph.nodes.own_id(node)).select("item", "tag").unique()
            given = graph.nodes.numbered(graph.nodes.numbered(given, "item"), "tag").sort("item", "tag")
            self._count_tags([pair for pair in given.rows() if graph.has(np.array(pair)).all()])
        labels = np.unique(row.target[graph.kinds[row.target] > Kind.ITEM])
        for label in labels[graph.has(labels)].tolist():
            self._recount(label)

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


def posted_traits(graph: Graph, column: str, value: str | None) -> list[str]:
    """The ids of the traits that a posted value stands for."""
    ids = map(graph.nodes.own_id, np.flatnonzero(graph.kinds[: len(graph.nodes)] == graph.types.index(TRAIT)).tolist())
    known = [own_id for own_id in ids if own_id.startswith(f"{column}: ")]
    return [trait_of(column, each.strip(), known) for each in (value or "").split("|") if each]


def _added(total: float, strength: float) -> float:
    """A pair's summed strength after one more row."""
    gained = max(total, 0) + max(strength, 0)
    lost = -min(total, 0) - min(strength, 0)
    return gained - lost if is_left(gained, lost) else min(gained - lost, 0)


def _edge(source: int, relation: int, target: int, weight: float, time: int, strength: float = 1) -> Edges:
    return Edges.of(np.array(source), relation, np.array([target]), weight, strength, time)
