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
from connectionmind.errors import ConnectionMindError
from connectionmind.graphs.changes import Change, NewItem, is_removal, nodes_named
from connectionmind.graphs.editable import EditableGraph
from connectionmind.graphs.editor import Editor
from connectionmind.graphs.schema import Relation
from connectionmind.progress import log
from connectionmind.storage.journal import Journal
from connectionmind.training.model import Model

if TYPE_CHECKING:
    from connectionmind.graphs.words import Words


class LiveState:
    def __init__(self, model: Model, journal: Journal) -> None:
        self.model, self.journal, self.graph = model, journal, EditableGraph(model.environment.graph)
        self.environment = replace(model.environment, graph=self.graph)
        self.editor = Editor(self.graph, self._alike)
        self.entries_read = 0
        self.applied = set(model.absorbed)
        """The keys of the entries that the graph shows."""
        self._posted_texts: dict[int, str] = {}

    def post(self, changes: Sequence[Change]) -> int:
        if any(map(is_removal, changes)):
            with self.reading() as graph:
                known = set(self.editor.removed)
                for change in changes:
                    if is_removal(change) and (name := nodes_named(change)[0]) not in known:
                        graph.nodes.number(name)  # a mistyped id would otherwise be barred for good, and delete nothing
                    known.update(nodes_named(change))
        return self.journal.append(changes)

    def catch_up(self) -> None:
        with self.graph.lock:
            for entry in self.journal.entries(after=self.entries_read):
                if entry.key not in self.applied:
                    self.editor.apply(entry)
                    self.applied.add(entry.key)
                self.entries_read = entry.number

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
