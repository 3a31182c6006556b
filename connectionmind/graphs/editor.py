"""Journal entries as changes to a draft of the graph."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import polars as pl

from connectionmind.datasets.attributes import TRAIT, trait_of, trait_relation
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.changes import (
    Availability,
    DeletedUser,
    Entry,
    Friendship,
    Interaction,
    JournalChange,
    NewItem,
    NewUser,
    WithdrawItem,
    nodes_named,
    removals_in,
)
from connectionmind.graphs.derived import NEARBY_KM, NEARBY_PER_ITEM, nearness, to_places
from connectionmind.graphs.draft import Draft
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.histories import Histories, Post
from connectionmind.graphs.names import is_stand_in, stand_in_title
from connectionmind.graphs.privacy import are_private
from connectionmind.graphs.removals import Removals
from connectionmind.graphs.schema import (
    NO_TIME,
    PRIVATE,
    UNAVAILABLE,
    UNCAPPED,
    Kind,
    Relation,
    Stat,
    inverse,
)
from connectionmind.support.arrays import NONE, among, strongest
from connectionmind.support.compiled import Array

POSTED_ITEMS_PLACE = 4
"""A posted edge joins its target's list as strongly as the weakest of the first so many there."""
ITEMS_SEARCHED_AT_ONCE = 20_000

Alike = Callable[[Graph, dict[int, NewItem]], list[tuple[Array, Array]]]
"""Takes items with what was last posted of each.

Gives each one's semantic neighbours and their cosines, closest first.
"""


class Editor:
    def __init__(
        self, stored: Graph, alike: Alike, tags: Callable[[], pl.DataFrame], removed: Removals
    ) -> None:
        """`tags` gives the table of tags that the stored graph was built from.

        `removed` holds at least the users and items that were left out of that graph.
        """
        self._draft = Draft(stored)
        self._alike = alike
        self._tags = tags
        self._posted_tags: set[tuple[int, int]] = set()
        self.histories = Histories(self._draft)
        self.removed = removed

    def apply(self, entries: Sequence[Entry]) -> Graph:
        """Returns the snapshot that shows the entries.

        Interactions, and items with new words, are gathered and then taken in as two batches.
        """
        self.removed |= removals_in(entries)
        draft = self._draft
        has_dates = draft.graph.clock is not None
        posts: list[Post] = []
        reworded: dict[int, NewItem] = {}
        for entry in entries:
            change = entry.change
            time = entry.given_time
            if time is None:
                time = entry.stored if has_dates else NO_TIME
            if isinstance(change, DeletedUser | WithdrawItem):
                self._remove(change)
            elif self.removed and any(name in self.removed for name in nodes_named(change)):
                continue
            elif isinstance(change, Interaction):
                if entry.strength is not None:
                    user = draft.node(Kind.USER, change.user)
                    item = draft.node(Kind.ITEM, change.item)
                    posts.append(Post(user, item, entry.strength, time))
            elif isinstance(change, NewItem):
                item = draft.node(Kind.ITEM, change.item)
                self._describe_item(item, change)
                if change.title or change.text or change.category or change.tags:
                    earlier_text = reworded[item].text if item in reworded else None
                    reworded[item] = change.model_copy(update={"text": change.text or earlier_text})
            else:
                self._change(change, time)
        if posts:
            items = self.histories.extend(posts)
            self._update_privacy(items)
        if reworded:
            self._update_semantic_edges(reworded)
        return draft.publish()

    def _change(self, change: JournalChange, time: int) -> None:
        draft = self._draft
        match change:
            case Friendship():
                user = draft.node(Kind.USER, change.user)
                friend = draft.node(Kind.USER, change.friend)
                self._link(user, Relation.FRIEND, friend, time)
            case NewUser():
                self._describe_user(draft.node(Kind.USER, change.user), change)
            case Availability():
                item = draft.node(Kind.ITEM, change.item)
                draft.set_flag(np.array([item]), UNAVAILABLE, not change.available)

    def _edges_of(self, node: int, relation: int) -> Edges:
        return self._draft.graph.follow(np.array([node]), relation)[1]

    def _link(self, node: int, relation: int, other: int, time: int = NO_TIME) -> None:
        """Adds an edge from both its ends, unless it is there."""
        if other in self._edges_of(node, relation).target:
            return
        graph = self._draft.graph
        back = int(inverse(np.array(relation)))
        _, head = graph.follow(np.array([other]), back, POSTED_ITEMS_PLACE)
        strength = head.strength.min(initial=1)
        forward = Edges.of(node, relation, np.array([other]), time=time)
        backward = Edges.of(other, back, np.array([node]), strength=strength, time=time)
        self._draft.change(put=Edges.join([forward, backward]))
        if graph.kinds[other] > Kind.ITEM:
            self._recount_degrees(np.array([other]))

    def _recount_degrees(self, labels: Array) -> None:
        """For distinct tags, categories or entities. One that has no edge left is removed."""
        draft = self._draft
        owners, lists = draft.graph.lists(labels)
        list_of_edge, _ = draft.graph.read(labels[owners], lists["relation"], lists["length"])
        stats = draft.graph.stats(labels)
        stats[:, Stat.DEGREE] = np.bincount(owners[list_of_edge], minlength=len(labels))
        draft.set_stats(labels, stats)
        for label in labels[stats[:, Stat.DEGREE] == 0].tolist():
            draft.remove_node(label)

    def _update_privacy(self, items: Array) -> None:
        """For items whose visitors, categories or coordinates have changed."""
        self._draft.set_flag(items, PRIVATE, are_private(self._draft.graph, items))

    def _describe_user(self, user: int, details: NewUser) -> None:
        draft = self._draft
        if details.title:
            draft.set_title(user, details.title)
        for column, value in details.attributes.items():
            name = trait_relation(column)
            # The model may have been trained again without that column.
            if name not in draft.graph.relations:
                continue
            relation = draft.graph.relations.index(name)
            draft.change(drop=self._edges_of(user, relation).both_ways())
            trait_ids = _posted_traits(draft.graph, column, value)
            for trait in draft.graph.nodes.known(TRAIT, trait_ids):
                self._link(user, relation, trait)

    def _describe_item(self, item: int, details: NewItem) -> None:
        if details.title:
            self._draft.set_title(item, details.title)
        categories = details.categories
        if categories:
            self._categorise(item, categories, details.keep_categories)
        for tag in details.tags:
            self._tag(item, self._draft.node(Kind.TAG, tag))
        if details.latitude is not None:
            (place,) = to_places(np.array([details.latitude]), np.array([details.longitude]))
            self._move(item, place)
        if categories or details.latitude is not None:
            self._update_privacy(np.array([item]))

    def _categorise(self, item: int, names: list[str], keeps_others: bool) -> None:
        draft = self._draft
        categories = [draft.node(Kind.CATEGORY, name) for name in names]
        earlier = self._edges_of(item, Relation.IN_CATEGORY)
        for category in categories:
            self._link(item, Relation.IN_CATEGORY, category)
        if not keeps_others:
            replaced = earlier.take(~np.isin(earlier.target, categories))
            if len(replaced.target):
                draft.change(drop=replaced.both_ways())
                self._recount_degrees(replaced.target)

        # An item without a title of its own is called after its first category.
        own_id = draft.graph.nodes.own_id(item)
        title = draft.graph.nodes.titles[item]
        is_untitled = title is None or is_stand_in(title, own_id)
        keeps_first_category = keeps_others and len(earlier.target) > 0
        if is_untitled and not keeps_first_category:
            draft.set_title(item, stand_in_title(names[0], own_id))

    def _tag(self, item: int, tag: int) -> None:
        """A posted tag counts as one more giver, beside the users who gave the same tag."""
        self._posted_tags.add((item, tag))
        if tag in self._edges_of(item, Relation.TAGGED).target:
            self._count_tags([(item, tag)])
        else:
            self._link(item, Relation.TAGGED, tag)

    def _count_tags(self, pairs: Collection[tuple[int, int]]) -> None:
        """Sets the weight of each (item, tag) edge to the number of its givers who are left."""
        graph = self._draft.graph
        own_id = graph.nodes.own_id
        rows = self._tags().filter(pl.col("item").is_in([own_id(item) for item, _ in pairs]))
        givers: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        for item_id, tag_id, user in rows.select("item", "tag", "user").iter_rows():
            givers[item_id, tag_id].add(user)
        weights = {}
        for item, tag in pairs:
            left = {
                user
                for user in givers[own_id(item), own_id(tag)]
                if not user or f"user:{user}" not in self.removed
            }
            if (item, tag) in self._posted_tags:
                left.add(None)
            weights[item, tag] = len(left)
            weights[tag, item] = len(left)

        ends = np.unique(np.array(list(pairs), np.int32))
        _, edges = graph.follow(ends, Relation.TAGGED)
        edges = edges.take(among(edges.target, ends))
        # An edge between two of these nodes that is not one of the pairs gets NONE, and stays.
        counts = np.array([weights.get(pair, NONE) for pair in _ends_of(edges)])
        edges = edges._replace(weight=counts.astype(np.float32))
        self._draft.change(put=edges.take(counts > 0), drop=edges.take(counts == 0))

    def _update_semantic_edges(self, reworded: dict[int, NewItem]) -> None:
        """Also finds a trained stand-in for each of these items that training never saw."""
        draft = self._draft
        stale = self._semantic_edges_touching(np.array(list(reworded), np.int32))
        found = self._alike(draft.graph, reworded)
        fresh = []
        for item, (neighbours, cosines) in zip(reworded, found, strict=True):
            edges = Edges.of(item, Relation.SEMANTIC, neighbours, cosines, cosines)
            edges = edges.take(draft.graph.has(neighbours) & (neighbours != item))
            fresh.append(edges)
            is_posted = item > draft.graph.nodes.visitor
            if is_posted:
                self._find_stand_in(item, edges.target)
        put = Edges.join(fresh).both_ways()
        # Two posted items may each have found the other.
        _, first_of_each_pair = np.unique(put.pairs(), return_index=True)
        draft.change(put=put.take(np.sort(first_of_each_pair)), drop=stale)

    def _semantic_edges_touching(self, items: Array) -> Edges:
        graph = self._draft.graph
        _, own = graph.follow(items, Relation.SEMANTIC)
        parts = [own.both_ways()]
        # Stored edges need not run both ways, so any item may list a stored one.
        if (items < graph.nodes.visitor).any():
            all_items = graph.of_kind(Kind.ITEM)
            for start in range(0, len(all_items), ITEMS_SEARCHED_AT_ONCE):
                batch = all_items[start : start + ITEMS_SEARCHED_AT_ONCE]
                _, edges = graph.follow(batch, Relation.SEMANTIC)
                parts.append(edges.take(among(edges.target, items)))
        return Edges.join(parts)

    def _find_stand_in(self, item: int, neighbours: Array) -> None:
        """A used, trained item: its closest neighbour, or else one with its category or tag."""
        graph = self._draft.graph
        kin = [neighbours]
        for relation in (Relation.IN_CATEGORY, Relation.TAGGED):
            labels = self._edges_of(item, relation).target
            _, heads = graph.neighbours(labels, relation, 2 * POSTED_ITEMS_PLACE)
            kin.append(heads[::-1])
        trained = np.concatenate(kin)
        trained = trained[(trained < graph.nodes.visitor) & (graph.degrees(trained) > 0)]
        if len(trained):
            self._draft.set_stand_in(item, int(trained[0]))

    def _move(self, item: int, place: Array) -> None:
        draft = self._draft
        places = draft.graph.places
        # With a margin, since the stored edges were measured before their places were rounded.
        km_before = np.linalg.norm(places - places[item], axis=1)
        were_near = np.flatnonzero(km_before <= NEARBY_KM + 0.02)
        _, their_edges = draft.graph.follow(were_near, Relation.NEARBY)
        into_item = their_edges.take(their_edges.target == item)
        stale = Edges.join([into_item, self._edges_of(item, Relation.NEARBY)])

        km = np.linalg.norm(places - place, axis=1)
        km[item] = np.nan
        near = np.flatnonzero(km <= NEARBY_KM)
        near = near[draft.graph.has(near)]
        near = near[strongest(-km[near], NEARBY_PER_ITEM)]
        draft.set_place(item, place)
        fresh = Edges.of(item, Relation.NEARBY, near, km[near], nearness(km[near]))
        draft.change(put=fresh.both_ways(), drop=stale)

    def _remove(self, removal: DeletedUser | WithdrawItem) -> None:
        draft = self._draft
        graph = draft.graph
        if isinstance(removal, DeletedUser):
            node = graph.nodes.user_with_digest(removal.digest)
        else:
            node = graph.nodes.find(f"item:{removal.item}")
        if node is None:
            return
        _, lists = graph.lists(np.array([node]))
        _, edges = graph.read(
            np.full(len(lists), node), lists["relation"], np.full(len(lists), UNCAPPED)
        )

        # A user's items, or an item's users.
        partners = edges.target[edges.relation == Relation.INTERACTED]
        if isinstance(removal, DeletedUser):
            self.histories.retract_support(partners, partners)
        self.histories.lose(partners)
        draft.remove_node(node)
        if isinstance(removal, DeletedUser):
            self._update_privacy(partners)

        if (edges.relation == Relation.USES_TAG).any():
            self._forget_tagging_by(graph.nodes.own_id(node))
        if isinstance(removal, WithdrawItem) and (edges.relation == Relation.TAGGED).any():
            self._forget_tagging_of(removal.item)
        labels = edges.target[graph.kinds[edges.target] > Kind.ITEM]
        self._recount_degrees(np.unique(labels))

    def _forget_tagging_by(self, user: str) -> None:
        """An item's edge to a tag counts the users who gave it, of whom this one is gone."""
        graph = self._draft.graph
        given = self._tags().filter(pl.col("user") == user).select("item", "tag").unique()
        given = graph.nodes.numbered(given, "item")
        given = graph.nodes.numbered(given, "tag").sort("item", "tag")
        pairs = [pair for pair in given.rows() if graph.has(np.array(pair)).all()]
        if pairs:
            self._count_tags(pairs)

    def _forget_tagging_of(self, item: str) -> None:
        """A user's edge to a tag counts the items that they gave it, of which this one is gone."""
        graph = self._draft.graph
        tags = self._tags().select("item", "user", "tag").drop_nulls()
        of_item = tags.filter(pl.col("item") == item)
        affected = tags.join(of_item, on=["user", "tag"], how="semi").unique()
        items_left: Counter[tuple[int | None, int | None]] = Counter()
        for item_id, user_id, tag_id in affected.iter_rows():
            user = graph.nodes.find(f"user:{user_id}")
            tag = graph.nodes.find(f"tag:{tag_id}")
            # Adding 0 still records the pair, so that its edge is dropped below.
            items_left[user, tag] += 0 if f"item:{item_id}" in self.removed else 1

        users = np.unique([user for user, _ in items_left if user is not None])
        _, edges = graph.follow(users, Relation.USES_TAG)
        # The users' edges to other tags get NONE, and stay.
        counts = [items_left.get(pair, NONE) for pair in _ends_of(edges)]
        edges = edges._replace(weight=np.array(counts, np.float32))
        put = edges.take(edges.weight > 0).both_ways()
        drop = edges.take(edges.weight == 0).both_ways()
        self._draft.change(put=put, drop=drop)


def _ends_of(edges: Edges) -> Iterator[tuple[int, int]]:
    return zip(edges.source.tolist(), edges.target.tolist(), strict=True)


def _posted_traits(graph: Graph, column: str, value: str | None) -> list[str]:
    """The ids of the traits that a posted value stands for."""
    traits = np.flatnonzero(graph.kinds == graph.types.index(TRAIT))
    ids = map(graph.nodes.own_id, traits.tolist())
    known = [own_id for own_id in ids if own_id.startswith(f"{column}: ")]
    values = (value or "").split("|")
    return [trait_of(column, each.strip(), known) for each in values if each]
