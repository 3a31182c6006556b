"""A model's graph, kept up to date with its journal."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from connectionmind.compiled import Array
from connectionmind.errors import ConnectionMindError
from connectionmind.graphs.editable import EditableGraph
from connectionmind.live.changes import Change
from connectionmind.live.editor import Editor
from connectionmind.live.journal import Journal
from connectionmind.model import Model
from connectionmind.progress import log
from connectionmind.storage.formats import save_model


class LiveState:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.graph = EditableGraph(model.surveyor.graph)
        self.editor = Editor(self.graph, self._embed if model.has_stage("query") else None)
        self.journal = Journal(model.stored.folder if model.stored else None)
        self.entries_read = 0
        self._applied = set(model.absorbed)
        self._posted_texts: dict[int, str] = {}
        self._posting_lock = threading.Lock()

    def post(self, changes: Sequence[Change]) -> int:
        with self._posting_lock:
            return self.journal.append(changes)

    def catch_up(self) -> None:
        with self.graph.lock:
            for entry in self.journal.entries(after=self.entries_read):
                if entry.key not in self._applied:
                    self.editor.apply(entry)
                    self._applied.add(entry.key)
                self.entries_read = entry.number

    @contextmanager
    def reading(self) -> Iterator[EditableGraph]:
        with self.graph.lock:
            self.catch_up()
            yield self.graph

    def save(self, folder: Path) -> None:
        with self._posting_lock, self.graph.lock:
            save_model(self._model, folder)
            journal = Journal(folder)
            journal.adopt(self.journal.entries())
            self.journal, self.entries_read = journal, 0

    def _embed(self, item: int, text: str | None) -> tuple[Array, Array]:
        if text:
            self._posted_texts[item] = text
        try:
            search, items = self._model.stage("query"), self._model.dataset.items
        except ConnectionMindError as error:  # plain answers must not depend on the encoder
            log.warning("A posted item gets no semantic edges in this process: %s", error)
            return np.empty(0, np.int32), np.empty(0)
        stored = items.filter(pl.col("item") == self.graph.nodes.own_id(item))["text"].drop_nulls()
        return search.embed_item(self.graph, item, self._posted_texts.get(item, next(iter(stored), None)))
