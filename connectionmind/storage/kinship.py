"""The items that a posted item is described like."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from connectionmind.errors import ConnectionMindError
from connectionmind.graphs.changes import NewItem
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import category_of
from connectionmind.support.arrays import as_nodes, relabel
from connectionmind.support.compiled import Array
from connectionmind.support.progress import log
from connectionmind.training.model import Model
from connectionmind.training.stages import STAGES_WITH_ITEM_VECTORS, task_named

if TYPE_CHECKING:
    from connectionmind.graphs.words import Words


class Kinship:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._texts: dict[int, str | None] = {}
        """Of each item that a post has described."""
        self.stages: dict[str, Any] = {}
        """The model's optional stages as they are with those items. It is replaced, and never changed."""

    def alike(self, graph: Graph, posted: dict[int, NewItem]) -> list[tuple[Array, Array]]:
        """By shared words; and by any stage that has vectors of its own for items."""
        texts = self._texts_of(posted)
        wordings = [
            " ".join(filter(None, [graph.nodes.titles[item], text, category_of(graph, item)]))
            for item, text in texts.items()
        ]
        found = [self._words.closest(wordings, np.fromiter(self._texts, np.int32))]
        for name in set(STAGES_WITH_ITEM_VECTORS).intersection(self._model.tasks):
            try:
                with_items = task_named(name).with_items
                assert with_items
                part, neighbours = with_items(
                    self.stages.get(name) or self._model.task(name), graph, texts
                )
            except (
                ConnectionMindError
            ) as error:  # plain answers must not depend on an optional stage
                log.warning(
                    "A posted item gets no edges from the %s stage in this process: %s", name, error
                )
            else:
                self.stages = self.stages | {name: part}
                found.append(neighbours)
        return [_merged(*each) for each in zip(*found, strict=True)]

    def _texts_of(self, posted: dict[int, NewItem]) -> dict[int, str | None]:
        table = self._model.dataset.items.filter(
            pl.col("item").is_in([details.item for details in posted.values()])
        )
        stored = dict(
            table.drop_nulls("text").unique("item", keep="first").select("item", "text").rows()
        )
        for item, details in posted.items():
            self._texts[item] = details.text or self._texts.get(item) or stored.get(details.item)
        return {item: self._texts[item] for item in posted}

    @cached_property
    def _words(self) -> Words:
        from connectionmind.graphs.words import Words

        return Words(self._model.dataset, self._model.environment.graph.nodes)


def _merged(*found: tuple[Array, Array]) -> tuple[Array, Array]:
    """Neighbours and cosines, with the first cosine of one that was found twice."""
    items, cosines = map(np.concatenate, zip(*found, strict=True))
    distinct, places = relabel(as_nodes(items))
    return distinct, cosines[np.unique(places, return_index=True)[1]]
