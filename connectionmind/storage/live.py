"""A model's graph, kept up to date with its journal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from connectionmind.compiled import Array, relabel
from connectionmind.datasets.attributes import trait_relation
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.meanings import Meanings
from connectionmind.errors import ConnectionMindError, OptionError
from connectionmind.graphs.attributes import Attributes
from connectionmind.graphs.building import build_graph
from connectionmind.graphs.changes import (
    Availability,
    Change,
    Interaction,
    NewItem,
    NewUser,
    is_removal,
    nodes_named,
    read_anew,
)
from connectionmind.graphs.editable import EditableGraph
from connectionmind.graphs.editor import Editor
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Relation
from connectionmind.progress import log
from connectionmind.storage.absorbing import absorb
from connectionmind.storage.journal import Journal, Posted
from connectionmind.training.model import Model
from connectionmind.wording import Wording

if TYPE_CHECKING:
    from connectionmind.graphs.words import Words


class LiveState:
    def __init__(self, model: Model, journal: Journal, wording: Wording) -> None:
        self.model, self.journal, self.graph = model, journal, EditableGraph(model.environment.graph)
        self.environment = replace(model.environment, graph=self.graph, wording=wording)
        self.attributes = Attributes(self.graph, lambda: model.dataset)
        self.editor = Editor(self.graph, self._alike, self.attributes, lambda: model.dataset.tags, journal.removals())
        self.entries_read = 0
        self.applied = set(model.absorbed)
        """The keys of the entries that the graph shows."""
        self._posted_texts: dict[int, str] = {}
        self._as_of: tuple[tuple[int, int], Graph, Dataset] | None = None

    def post(self, changes: Sequence[Change], skip_removed: bool) -> Posted:
        for change in changes:
            self._check(change)
        if any(map(_must_exist, changes)):
            with self.reading() as graph:
                named: set[str] = set()
                for change in changes:
                    name = nodes_named(change)[0]
                    if _must_exist(change) and name not in named and name not in self.editor.removed:
                        graph.nodes.number(name)  # a mistyped id would otherwise be barred for good, and delete nothing
                    named.update(nodes_named(change))
        has_interactions = any(isinstance(change, Interaction) for change in changes)
        return self.journal.append(changes, self.model.meanings if has_interactions else Meanings(), skip_removed)

    def catch_up(self) -> None:
        with self.graph.lock:
            entries, last = self.journal.unread(self.entries_read, self.applied)
            if any(isinstance(entry.change, Interaction) for entry in entries):
                entries = read_anew(entries, self.model.meanings)
            if entries:
                self.editor.apply(entries)
            self.applied.update(entry.key for entry in entries)
            self.entries_read = last

    def as_of(self, time: int) -> tuple[Graph, Dataset]:
        """As they stood just before an instant, built from the tables and the posts. The last one is kept."""
        entries, last = self.journal.unread(0, self.model.absorbed)
        if not (kept := self._as_of) or kept[0] != (time, last):
            if not self.graph.clock:
                raise OptionError("an as-of time needs a log with dates")
            dataset = absorb(self.model.dataset, entries)
            graph = build_graph(dataset, time, nodes_of=dataset)
            kept = self._as_of = (time, last), graph, dataset.as_of(time)
        return kept[1], kept[2]

    def _check(self, change: Change) -> None:
        """For what only the training data can give a meaning."""
        if isinstance(change, Interaction) and change.rating is not None and self.model.meanings.min_rating is None:
            raise OptionError("the model's data has no ratings, so this one has no scale; post a weight instead")
        if isinstance(change, Interaction) and change.kind and not self.model.meanings.knows(change.kind):
            raise OptionError(
                f"the kind {change.kind!r} is not a common one, nor in the model's data; "
                "post a weight or a kind such as purchase, view, skip, return or dislike instead"
            )
        for column in change.attributes if isinstance(change, NewUser) else ():
            if trait_relation(column) not in self.graph.relations:
                raise OptionError(
                    f"the model's users table had no column {column!r} that --trait named and that groups its users"
                )
        if isinstance(change, NewItem) and (taken := change.attributes.keys() & {"category", "tag", "title"}):
            raise OptionError(f"an item's {min(taken)} has a field of its own, and is no attribute")

    @contextmanager
    def reading(self) -> Iterator[EditableGraph]:
        with self.graph.lock:
            self.catch_up()
            yield self.graph

    @cached_property
    def _words(self) -> Words:
        from connectionmind.graphs.words import Words

        return Words(self.model.dataset, self.graph.nodes)

    def _alike(self, item: int, details: NewItem) -> tuple[Array, Array]:
        """By shared words; and by the query stage's encoder, if there is one."""
        graph = self.graph
        if details.text:
            self._posted_texts[item] = details.text
        stored = self.model.dataset.items.filter(pl.col("item") == details.item)["text"].drop_nulls()
        text = self._posted_texts.get(item, next(iter(stored), None))
        categories = map(graph.nodes.own_id, graph.follow(np.array([item]), Relation.IN_CATEGORY, 1)[1].target)
        found = [self._words.closest(" ".join(filter(None, [graph.nodes.titles[item], text, *categories])))]
        if "query" in self.model.tasks:
            try:
                found.append(self.model.task("query").embed_item(graph, item, text))
            except ConnectionMindError as error:  # plain answers must not depend on the encoder
                log.warning("A posted item gets no edges from the encoder in this process: %s", error)
        items, cosines = map(np.concatenate, zip(*found, strict=True))
        distinct, places = relabel(items)
        return distinct, cosines[np.unique(places, return_index=True)[1]]


def _must_exist(change: Change) -> bool:
    return is_removal(change) or isinstance(change, Availability)
