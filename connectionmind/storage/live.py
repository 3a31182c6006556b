"""A model as its journal has changed it. A write publishes a new State, and a reader only takes the latest."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from connectionmind.datasets.attributes import trait_relation
from connectionmind.datasets.meanings import Meanings
from connectionmind.errors import OptionError
from connectionmind.exploration import Environment
from connectionmind.exploration.vectors import ItemVectors
from connectionmind.graphs.attributes import Attributes
from connectionmind.graphs.building import build_graph
from connectionmind.graphs.changes import (
    Availability,
    Change,
    Entry,
    Friendship,
    Interaction,
    NewItem,
    NewUser,
    is_removal,
    nodes_named,
    read_anew,
)
from connectionmind.graphs.editor import Editor
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.removals import Removals
from connectionmind.graphs.schema import PRIVATE
from connectionmind.storage.journal import Journal, Posted
from connectionmind.storage.kinship import Kinship
from connectionmind.support.wording import Wording
from connectionmind.training.model import Model


class State(NamedTuple):
    """All that one request reads. No later post changes it."""

    model: Model
    environment: Environment
    attributes: Attributes
    removed: Removals
    visits: Mapping[int, Sequence[tuple[int, int]]]
    """Each user's posted likings, as items and times. Later ones may be among them; the graph says which count."""
    stages: Mapping[str, Any]
    """Those of the model's optional stages that posted items have changed."""
    entries_read: int

    @property
    def graph(self) -> Graph:
        return self.environment.graph


class Past(NamedTuple):
    time: int
    """What was posted from then on is left out, but for deletions and withdrawals."""
    present: Model
    """Its nodes have the same numbers, and it knows how items are described."""


class LiveState:
    def __init__(
        self, model: Model, journal: Journal, wording: Wording, past: Past | None = None
    ) -> None:
        self.model = model
        self.journal = journal
        self.wording = wording
        self._past = past
        self._state = self._begin()
        self._is_half_edited = False
        self._writes_seen: int | None = None
        self._editing = threading.Lock()
        self._looking_back = threading.Lock()
        self._as_of: tuple[int, LiveState] | None = None

    def current(self) -> State:
        """With every write that has been acknowledged, by any process. It waits only to take in another process's."""
        if self.journal.writes() != self._writes_seen:
            with self._editing:
                if (writes := self.journal.writes()) != self._writes_seen:
                    self._catch_up()
                    self._writes_seen = writes
        return self._state

    def post(self, changes: Sequence[Change], skip_removed: bool) -> Posted:
        """One thread at a time."""
        self._check(changes)
        has_interactions = any(isinstance(change, Interaction) for change in changes)
        posted = self.journal.append(
            changes, self.model.meanings if has_interactions else Meanings(), skip_removed
        )
        # Until the write is announced, readers go on with the state that they have, and so do not wait for this.
        with self._editing:
            writes = self.journal.writes()
            try:
                self._catch_up()
            finally:
                self.journal.announce()
            self._writes_seen = writes + 1
        return posted

    def as_of(self, time: int) -> State:
        """With today's trained parts, on the graph as it stood just before an instant. The last one is kept."""
        if not self.model.environment.graph.clock:
            raise OptionError("an as-of time needs a log with dates")
        with (
            self._looking_back
        ):  # requests that come together wait for one graph, and do not each build their own
            if not self._as_of or self._as_of[0] != time:
                earlier = _on_earlier_graph(self.model, time)
                self._as_of = (
                    time,
                    LiveState(earlier, self.journal, self.wording, Past(time, self.model)),
                )
            live = self._as_of[1]
        return live.current()

    def _begin(self) -> State:
        """Starts a new editor. Returns the State before any entry that the model has not absorbed."""
        model = self.model
        self.applied = set(model.absorbed)
        """The keys of the entries that the graph shows."""
        self._kinship = Kinship(self._past.present if self._past else model)
        self._editor = Editor(
            model.environment.graph,
            self._kinship.alike,
            partial(_tags_of, model),
            self.journal.removals(),
        )
        graph = self._editor.apply([])
        environment = replace(model.environment, graph=graph, wording=self.wording)
        attributes = Attributes(graph, partial(_items_of, model))
        return State(
            model,
            environment,
            attributes,
            self._editor.removed,
            self._editor.histories.visits,
            {},
            0,
        )

    def _catch_up(self) -> None:
        # An edit that broke off has changed the draft in part, and doing it again there would count its posts twice.
        state = self._begin() if self._is_half_edited else self._state
        entries, last = self.journal.unread(state.entries_read, self.applied)
        if self._past:
            entries = [entry for entry in entries if not _is_from(entry, self._past.time)]
        if any(isinstance(entry.change, Interaction) for entry in entries):
            entries = read_anew(entries, self.model.meanings)
        self._is_half_edited = True
        if entries:
            graph = self._editor.apply(entries)
            items = [entry.change for entry in entries if isinstance(entry.change, NewItem)]
            state = state._replace(
                environment=state.environment.having(
                    graph=graph, vectors=self._vectors_after(state, graph, items)
                ),
                attributes=state.attributes.after(graph, items),
                removed=self._editor.removed,
                stages=self._kinship.stages,
            )
        self.applied.update(entry.key for entry in entries)
        self._state = state._replace(entries_read=last)
        self._is_half_edited = False

    def _vectors_after(
        self, state: State, graph: Graph, described: Sequence[NewItem]
    ) -> ItemVectors:
        """A new item has one at once, from its labels and its title. A stored item keeps its own until a refresh."""
        vectors = state.environment.vectors
        items = [
            item
            for item in graph.nodes.known("item", [each.item for each in described])
            if item > graph.nodes.visitor
        ]
        if not items or not (policy := self.model.graph_policy):
            return vectors
        distinct = np.unique(np.array(items, np.int32))
        return vectors.with_posted(distinct, policy.vectors_of(graph, distinct))

    def _check(self, changes: Sequence[Change]) -> None:
        """For what only the model can give a meaning."""
        state = self.current()
        named: set[str] = set()
        for change in changes:
            name = nodes_named(change)[0]
            if (
                (is_removal(change) or isinstance(change, Availability))
                and name not in named
                and name not in state.removed
            ):
                state.graph.nodes.number(
                    name
                )  # a mistyped id would otherwise be barred for good, and delete nothing
            named.update(nodes_named(change))
            if isinstance(change, Interaction):
                _check_meaning(change, self.model.meanings)
            for column in change.attributes if isinstance(change, NewUser) else ():
                if trait_relation(column) not in state.graph.relations:
                    raise OptionError(
                        f"the model's users table had no column {column!r} that --trait named and that groups its users"
                    )
            if isinstance(change, NewItem) and (
                taken := change.attributes.keys() & {"category", "tag", "title"}
            ):
                raise OptionError(
                    f"an item's {min(taken)} has a field of its own, and is no attribute"
                )


def _check_meaning(post: Interaction, meanings: Meanings) -> None:
    if post.rating is not None and meanings.min_rating is None:
        raise OptionError(
            "the model's data has no ratings, so this one has no scale; post a weight instead"
        )
    if post.kind and not meanings.knows(post.kind):
        raise OptionError(
            f"the kind {post.kind!r} is not a common one, nor in the model's data; "
            "post a weight or a kind such as purchase, view, skip, return or dislike instead"
        )


def _on_earlier_graph(model: Model, time: int) -> Model:
    """Its nodes keep their numbers, and so their factors, vectors and semantic edges, the encoder's among them."""
    present = model.environment.graph
    dataset = model.dataset.as_of(time)
    graph = build_graph(
        dataset, nodes_of=model.dataset, semantic=present.semantic_edges(), codes_of=present
    )
    # A venue that is private today was so then, though its visits may not have shown it yet.
    graph.flags[:] |= present.flags & PRIVATE
    return replace(
        model, environment=replace(model.environment, graph=graph), loaded_dataset=dataset
    )


def _is_from(entry: Entry, time: int) -> bool:
    """Whether it happened at that instant or later. What describes a user or an item has no time."""
    is_event = isinstance(entry.change, Interaction | Friendship | Availability)
    return is_event and (entry.given_time or entry.stored) >= time


def _tags_of(model: Model) -> pl.DataFrame:
    return model.dataset.tags


def _items_of(model: Model) -> pl.DataFrame:
    return model.dataset.items
