"""A model as its journal has changed it.

A write publishes a new State, and a reader only takes the latest.
"""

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
    """Each user's posted likings, as items and times.

    All States share it, so it may hold later posts too. The graph says which of them count.
    """
    stages: Mapping[str, Any]
    """Those of the model's optional stages that posted items have changed."""
    entries_read: int
    """The number of the last journal entry that it shows."""

    @property
    def graph(self) -> Graph:
        return self.environment.graph


class Past(NamedTuple):
    """What a LiveState needs to show the graph of an earlier time."""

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
        self._as_of: dict[int, LiveState] = {}

    def current(self) -> State:
        """The State with every write that any process has acknowledged.

        It waits only if there is another process's write to take in.
        """
        if self.journal.writes() != self._writes_seen:
            with self._editing:
                writes = self.journal.writes()
                if writes != self._writes_seen:  # another thread may have caught up meanwhile
                    self._catch_up()
                    self._writes_seen = writes
        return self._state

    def post(self, changes: Sequence[Change], skip_removed: bool) -> Posted:
        """Only one thread may call this at a time."""
        self._check(changes)
        has_interactions = any(isinstance(change, Interaction) for change in changes)
        # The model may have to read its tables for its meanings, which only interactions need.
        meanings = self.model.meanings if has_interactions else Meanings()
        posted = self.journal.append(changes, meanings, skip_removed)
        # The write is announced only after the edit. Until then, readers go on with the State that
        # they have, and do not wait for the lock.
        with self._editing:
            writes = self.journal.writes()
            try:
                self._catch_up()
            finally:
                self.journal.announce()
            self._writes_seen = writes + 1
        return posted

    def as_of(self, time: int) -> State:
        """The present trained parts, on the graph as it stood just before an instant.

        The graph of the last time that was asked for is kept.
        """
        if not self.model.environment.graph.clock:
            raise OptionError("an as-of time needs a log with dates")
        # Requests that come together wait for one graph, and do not each build their own.
        with self._looking_back:
            if time not in self._as_of:
                earlier = _on_earlier_graph(self.model, time)
                past = Past(time, self.model)
                self._as_of = {time: LiveState(earlier, self.journal, self.wording, past)}
            live = self._as_of[time]
        return live.current()

    def _begin(self) -> State:
        """Start a new editor, and return the State of the stored model before any replay."""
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
        return State(
            model=model,
            environment=replace(model.environment, graph=graph, wording=self.wording),
            attributes=Attributes(graph, partial(_items_of, model)),
            removed=self._editor.removed,
            visits=self._editor.histories.visits,
            stages={},
            entries_read=0,
        )

    def _catch_up(self) -> None:
        """Replay the entries that the graph does not show yet, and publish the new State."""
        # An edit that broke off has changed the draft in part. Doing it again on that draft would
        # count its posts twice.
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
            vectors = self._vectors_after(state, graph, items)
            state = state._replace(
                environment=state.environment.having(graph=graph, vectors=vectors),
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
        """A new item gets a vector at once, from its labels and its title.

        A stored item keeps its own until a refresh.
        """
        vectors = state.environment.vectors
        known = graph.nodes.known("item", [change.item for change in described])
        # Posted nodes are numbered after the visitor.
        items = [item for item in known if item > graph.nodes.visitor]
        if not items:
            return vectors
        policy = self.model.graph_policy
        if not policy:
            return vectors
        distinct = np.unique(np.array(items, np.int32))
        return vectors.with_posted(distinct, policy.vectors_of(graph, distinct))

    def _check(self, changes: Sequence[Change]) -> None:
        """Refuse what is well formed, but has no meaning for this model."""
        state = self.current()
        named_earlier: set[str] = set()
        for change in changes:
            names = nodes_named(change)
            must_exist = is_removal(change) or isinstance(change, Availability)
            if must_exist and names[0] not in named_earlier and names[0] not in state.removed:
                # This raises for a mistyped id, whose removal would delete nothing and yet bar
                # that id for good.
                state.graph.nodes.number(names[0])
            named_earlier.update(names)

            if isinstance(change, Interaction):
                _check_meaning(change, self.model.meanings)
            elif isinstance(change, NewUser):
                _check_traits(change, state.graph)
            elif isinstance(change, NewItem):
                _check_attributes(change)


def _check_traits(user: NewUser, graph: Graph) -> None:
    for column in user.attributes:
        if trait_relation(column) not in graph.relations:
            raise OptionError(
                f"the model's users table had no column {column!r} "
                "that --trait named and that groups its users"
            )


def _check_attributes(item: NewItem) -> None:
    taken = item.attributes.keys() & {"category", "tag", "title"}
    if taken:
        raise OptionError(f"an item's {min(taken)} has a field of its own, and is no attribute")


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
    """Nodes keep their numbers, and so their factors, vectors and semantic edges."""
    present = model.environment.graph
    dataset = model.dataset.as_of(time)
    graph = build_graph(
        dataset, nodes_of=model.dataset, semantic=present.semantic_edges(), codes_of=present
    )
    # A venue that is private today was so then, though its visits may not have shown it yet.
    graph.flags[:] |= present.flags & PRIVATE
    environment = replace(model.environment, graph=graph)
    return replace(model, environment=environment, loaded_dataset=dataset)


def _is_from(entry: Entry, time: int) -> bool:
    """Whether it happened at that instant or later. A user's or an item's details have no time."""
    is_event = isinstance(entry.change, Interaction | Friendship | Availability)
    return is_event and (entry.given_time or entry.stored) >= time


def _tags_of(model: Model) -> pl.DataFrame:
    return model.dataset.tags


def _items_of(model: Model) -> pl.DataFrame:
    return model.dataset.items
