"""Journal entries as changes to a draft of the graph."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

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
    NewItem,
    NewUser,
    Record,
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
"""A posted item joins its category's and its tags' lists as strongly as the item at this place."""
ITEMS_SEARCHED_AT_ONCE = 20_000

Alike = Callable[[Graph, dict[int, NewItem]], list[tuple[Array, Array]]]
"""Takes items with what was last posted of each. Gives each one's semantic neighbours and cosines, closest first."""


class Editor:
    def __init__(
        self, stored: Graph, alike: Alike, tags: Callable[[], pl.DataFrame], removed: Removals
    ) -> None:
        """`tags` gives the table that the graph was built from. `removed` holds at least what that graph lacks."""
        self._draft = Draft(stored)
        self._alike = alike
        self._tags = tags
        self._posted_tags: set[tuple[int, int]] = set()
        self.histories = Histories(self._draft)
        self.removed = removed

    def apply(self, entries: Sequence[Entry]) -> Graph:
        """Returns the snapshot that shows them. Interactions, and new words of items, are each taken in at once."""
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
                    posts.append(
                        Post(user, draft.node(Kind.ITEM, change.item), entry.strength, time)
                    )
            elif isinstance(change, NewItem):
                item = draft.node(Kind.ITEM, change.item)
                self._describe(item, change)
                if change.title or change.text or change.category or change.tags:
                    earlier_text = reworded[item].text if item in reworded else None
                    reworded[item] = change.model_copy(update={"text": change.text or earlier_text})
            else:
                self._change(change, time)
        if posts:
            self._judge(self.histories.extend(posts))
        if reworded:
            self._relate(reworded)
        return draft.publish()

    def _change(self, change: Record, time: int) -> None:
        draft = self._draft
        match change:
            case Friendship():
                user = draft.node(Kind.USER, change.user)
                self._link(user, Relation.FRIEND, draft.node(Kind.USER, change.friend), time)
            case NewUser():
                self._describe_user(draft.node(Kind.USER, change.user), change)
            case Availability():
                draft.set_flag(
                    np.array([draft.node(Kind.ITEM, change.item)]),
                    UNAVAILABLE,
                    not change.available,
                )

    def _edges_of(self, node: int, relation: int) -> Edges:
        return self._draft.graph.follow(np.array([node]), relation)[1]

    def _link(self, node: int, relation: int, other: int, time: int = NO_TIME) -> None:
        if other in self._edges_of(node, relation).target:
            return
        graph = self._draft.graph
        back = int(inverse(np.array(relation)))
        head = graph.follow(np.array([other]), back, POSTED_ITEMS_PLACE)[1]
        forward = Edges.of(node, relation, np.array([other]), time=time)
        backward = Edges.of(
            other, back, np.array([node]), strength=head.strength.min(initial=1), time=time
        )
        self._draft.change(put=Edges.join([forward, backward]))
        if graph.kinds[other] > Kind.ITEM:
            self._recount(np.array([other]))

    def _recount(self, labels: Array) -> None:
        """Distinct tags, categories or entities whose edges have changed. One without any is gone from searches."""
        draft = self._draft
        owners, lists = draft.graph.lists(labels)
        list_of_edge = draft.graph.read(labels[owners], lists["relation"], lists["length"])[0]
        stats = draft.graph.stats(labels)
        stats[:, Stat.DEGREE] = np.bincount(owners[list_of_edge], minlength=len(labels))
        draft.set_stats(labels, stats)
        for label in labels[stats[:, Stat.DEGREE] == 0].tolist():
            draft.remove_node(label)

    def _judge(self, items: Array) -> None:
        """After their visitors, categories or coordinates have changed."""
        self._draft.set_flag(items, PRIVATE, are_private(self._draft.graph, items))

    def _describe_user(self, user: int, details: NewUser) -> None:
        draft = self._draft
        if details.title:
            draft.set_title(user, details.title)
        for column, value in details.attributes.items():
            if (
                trait_relation(column) not in draft.graph.relations
            ):  # the model was trained again without that column
                continue
            relation = draft.graph.relations.index(trait_relation(column))
            draft.change(drop=self._edges_of(user, relation).both_ways())
            for trait in draft.graph.nodes.known(TRAIT, _posted_traits(draft.graph, column, value)):
                self._link(user, relation, trait)

    def _describe(self, item: int, details: NewItem) -> None:
        if details.title:
            self._draft.set_title(item, details.title)
        if names := details.categories:
            self._categorise(item, names, details.keep_categories)
        for tag in details.tags:
            self._tag(item, self._draft.node(Kind.TAG, tag))
        if details.latitude is not None:
            self._move(
                item, to_places(np.array([details.latitude]), np.array([details.longitude]))[0]
            )
        if names or details.latitude is not None:
            self._judge(np.array([item]))

    def _categorise(self, item: int, names: list[str], keeps_others: bool) -> None:
        draft = self._draft
        categories = [draft.node(Kind.CATEGORY, name) for name in names]
        earlier = self._edges_of(item, Relation.IN_CATEGORY)
        for category in categories:
            self._link(item, Relation.IN_CATEGORY, category)
        if not keeps_others and len(
            (corrected := earlier.take(~np.isin(earlier.target, categories))).target
        ):
            draft.change(drop=corrected.both_ways())
            self._recount(corrected.target)
        own_id = draft.graph.nodes.own_id(item)
        title = draft.graph.nodes.titles[item]
        if not (keeps_others and len(earlier.target)) and (
            title is None or is_stand_in(title, own_id)
        ):
            draft.set_title(item, stand_in_title(names[0], own_id))

    def _tag(self, item: int, tag: int) -> None:
        """As a fact of the catalogue, which counts once beside the users who gave the same tag."""
        self._posted_tags.add((item, tag))
        if tag in self._edges_of(item, Relation.TAGGED).target:
            self._count_tags([(item, tag)])
        else:
            self._link(item, Relation.TAGGED, tag)

    def _count_tags(self, pairs: Collection[tuple[int, int]]) -> None:
        """Set the weights of these edges from items to tags by who is left of those who gave them."""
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
            left |= {None} if (item, tag) in self._posted_tags else set()
            weights[item, tag] = weights[tag, item] = len(left)

        ends = np.unique(np.array(list(pairs), np.int32))
        edges = graph.follow(ends, Relation.TAGGED)[1]
        edges = edges.take(among(edges.target, ends))
        counted = np.array(
            [
                weights.get(pair, -1)
                for pair in zip(edges.source.tolist(), edges.target.tolist(), strict=True)
            ]
        )
        edges = edges._replace(weight=counted.astype(np.float32))
        self._draft.change(put=edges.take(counted > 0), drop=edges.take(counted == 0))

    def _relate(self, reworded: dict[int, NewItem]) -> None:
        """New `semantic` edges; and for an item that training never saw, a stand-in among those that it did."""
        draft = self._draft
        items = np.array(list(reworded), np.int32)
        stale = [draft.graph.follow(items, Relation.SEMANTIC)[1].both_ways()]
        if (items < draft.graph.nodes.visitor).any():
            # Not only their own neighbours: any stored item may have listed one for words that it no longer has.
            everything = draft.graph.of_kind(Kind.ITEM)
            for start in range(0, len(everything), ITEMS_SEARCHED_AT_ONCE):
                edges = draft.graph.follow(
                    everything[start : start + ITEMS_SEARCHED_AT_ONCE], Relation.SEMANTIC
                )[1]
                stale.append(edges.take(among(edges.target, items)))

        fresh = []
        for item, (neighbours, cosines) in zip(
            reworded, self._alike(draft.graph, reworded), strict=True
        ):
            edges = Edges.of(item, Relation.SEMANTIC, neighbours, cosines, cosines)
            fresh.append(edges.take(draft.graph.has(neighbours) & (neighbours != item)))
            if item > draft.graph.nodes.visitor:
                self._find_stand_in(item, fresh[-1].target)
        put = Edges.join(fresh).both_ways()
        # Two posted items may each have found the other.
        distinct = np.sort(np.unique(put.pairs(), return_index=True)[1])
        draft.change(put=put.take(distinct), drop=Edges.join(stale))

    def _find_stand_in(self, item: int, neighbours: Array) -> None:
        graph = self._draft.graph
        kin = [neighbours]
        for relation in (Relation.IN_CATEGORY, Relation.TAGGED):
            labels = self._edges_of(item, relation).target
            kin.append(graph.neighbours(labels, relation, 2 * POSTED_ITEMS_PLACE)[1][::-1])
        trained = np.concatenate(kin)
        trained = trained[(trained < graph.nodes.visitor) & (graph.degrees(trained) > 0)]
        if len(trained):
            self._draft.set_stand_in(item, int(trained[0]))

    def _move(self, item: int, place: Array) -> None:
        draft = self._draft
        places = draft.graph.places
        # With a margin, since the stored edges were measured before their places were rounded.
        were_near = np.flatnonzero(
            np.linalg.norm(places - places[item], axis=1) <= NEARBY_KM + 0.02
        )
        listing = draft.graph.follow(were_near, Relation.NEARBY)[1]
        stale = Edges.join(
            [listing.take(listing.target == item), self._edges_of(item, Relation.NEARBY)]
        )

        km = np.linalg.norm(places - place, axis=1)
        km[item] = np.nan
        near = np.flatnonzero(km <= NEARBY_KM)
        near = near[draft.graph.has(near)]
        near = near[strongest(-km[near], NEARBY_PER_ITEM)]
        draft.set_place(item, place)
        draft.change(
            put=Edges.of(item, Relation.NEARBY, near, km[near], nearness(km[near])).both_ways(),
            drop=stale,
        )

    def _remove(self, removal: DeletedUser | WithdrawItem) -> None:
        draft = self._draft
        graph = draft.graph
        if isinstance(removal, DeletedUser):
            node = graph.nodes.user_with_digest(removal.digest)
        else:
            node = graph.nodes.find(f"item:{removal.item}")
        if node is None:
            return
        relations = graph.lists(np.array([node]))[1]["relation"]
        edges = graph.read(
            np.full(len(relations), node), relations, np.full(len(relations), UNCAPPED)
        )[1]
        partners = edges.target[edges.relation == Relation.INTERACTED]
        if isinstance(removal, DeletedUser):
            self.histories.retract_support(partners, partners)
        self.histories.lose(partners)
        draft.remove_node(node)
        if isinstance(removal, DeletedUser):
            self._judge(partners)
        if (edges.relation == Relation.USES_TAG).any():
            given = (
                self._tags()
                .filter(pl.col("user") == graph.nodes.own_id(node))
                .select("item", "tag")
                .unique()
            )
            given = graph.nodes.numbered(graph.nodes.numbered(given, "item"), "tag").sort(
                "item", "tag"
            )
            if pairs := [pair for pair in given.rows() if draft.graph.has(np.array(pair)).all()]:
                self._count_tags(pairs)
        if isinstance(removal, WithdrawItem) and (edges.relation == Relation.TAGGED).any():
            self._forget_tagging_of(removal.item)
        self._recount(np.unique(edges.target[graph.kinds[edges.target] > Kind.ITEM]))

    def _forget_tagging_of(self, item: str) -> None:
        """A user's edge to a tag counts the items that they gave it, of which this one is gone."""
        graph, pair = self._draft.graph, ["user", "tag"]
        tags = self._tags().select("item", *pair).drop_nulls()
        theirs = tags.join(tags.filter(pl.col("item") == item), on=pair, how="semi").unique()
        left: Counter[tuple[int | None, int | None]] = Counter()
        for item_id, user_id, tag_id in theirs.iter_rows():
            ends = graph.nodes.find(f"user:{user_id}"), graph.nodes.find(f"tag:{tag_id}")
            left[ends] += f"item:{item_id}" not in self.removed
        users = np.unique([user for user, _ in left if user is not None])
        edges = graph.follow(users, Relation.USES_TAG)[1]
        counts = [
            left.get(ends, NONE)
            for ends in zip(edges.source.tolist(), edges.target.tolist(), strict=True)
        ]
        edges = edges._replace(weight=np.array(counts, np.float32))
        put = edges.take(edges.weight > 0).both_ways()
        self._draft.change(put=put, drop=edges.take(edges.weight == 0).both_ways())


def _posted_traits(graph: Graph, column: str, value: str | None) -> list[str]:
    """The ids of the traits that a posted value stands for."""
    ids = map(graph.nodes.own_id, np.flatnonzero(graph.kinds == graph.types.index(TRAIT)).tolist())
    known = [own_id for own_id in ids if own_id.startswith(f"{column}: ")]
    return [trait_of(column, each.strip(), known) for each in (value or "").split("|") if each]
