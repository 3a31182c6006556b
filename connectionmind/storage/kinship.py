"""Finding the items whose descriptions are like a posted item's, for its semantic edges."""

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
        """The text of each item that a post has described."""
        self.stages: dict[str, Any] = {}
        """The optional stages that know those items. Readers share it, so it is only replaced."""

    def alike(self, graph: Graph, posted: dict[int, NewItem]) -> list[tuple[Array, Array]]:
        """Each posted item's neighbours and their cosines.

        They are found by shared words, and by any stage that has vectors of its own for items.
        """
        texts = self._note_texts(posted)
        descriptions = []
        for item, text in texts.items():
            parts = [graph.nodes.titles[item], text, category_of(graph, item)]
            descriptions.append(" ".join(filter(None, parts)))
        found = [self._words.closest(descriptions, np.fromiter(self._texts, np.int32))]

        for name in set(STAGES_WITH_ITEM_VECTORS).intersection(self._model.tasks):
            try:
                found.append(self._add_to_stage(name, graph, texts))
            except ConnectionMindError as error:
                # Plain answers must not depend on an optional stage.
                log.warning(
                    "A posted item gets no edges from the %s stage in this process: %s", name, error
                )
        return [_merged(*of_one_item) for of_one_item in zip(*found, strict=True)]

    def _add_to_stage(
        self, name: str, graph: Graph, texts: dict[int, str | None]
    ) -> list[tuple[Array, Array]]:
        """Returns each item's neighbours and their cosines, by that stage's vectors."""
        with_items = task_named(name).with_items
        assert with_items
        stage = self.stages.get(name) or self._model.task(name)
        stage, neighbours = with_items(stage, graph, texts)
        self.stages = self.stages | {name: stage}
        return neighbours

    def _note_texts(self, posted: dict[int, NewItem]) -> dict[int, str | None]:
        """Returns each item's latest text: this post's, an earlier post's, or the stored one."""
        own_ids = [details.item for details in posted.values()]
        table = self._model.dataset.items.filter(pl.col("item").is_in(own_ids))
        first_texts = table.drop_nulls("text").unique("item", keep="first")
        stored = dict(first_texts.select("item", "text").rows())
        for item, details in posted.items():
            self._texts[item] = details.text or self._texts.get(item) or stored.get(details.item)
        return {item: self._texts[item] for item in posted}

    @cached_property
    def _words(self) -> Words:
        from connectionmind.graphs.words import Words

        return Words(self._model.dataset, self._model.environment.graph.nodes)


def _merged(*found: tuple[Array, Array]) -> tuple[Array, Array]:
    """Neighbours and cosines, with the first cosine of one that was found twice."""
    items = np.concatenate([neighbours for neighbours, _ in found])
    cosines = np.concatenate([cosines for _, cosines in found])
    distinct, places = relabel(as_nodes(items))
    _, first_places = np.unique(places, return_index=True)
    return distinct, cosines[first_places]
