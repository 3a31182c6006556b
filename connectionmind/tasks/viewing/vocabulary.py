"""The items that the viewing networks know, and requests as those networks read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind
from connectionmind.graphs.visits import at_weekend, hour_of_day
from connectionmind.support.compiled import Array

HISTORY_LENGTH = 64
MOMENTS = 1 + 2 * 24
"""An unknown time, then each hour of a working day, and then each hour of a day at the weekend."""

Requests = dict[str, Tensor]
"""What the networks read, with a row for each request.

- `history`: [requests, HISTORY_LENGTH] slots, with the padding first and the latest visit last.
- `trigger`: [requests] slots.
- `moment`: [requests], each one of the MOMENTS.
"""


@dataclass(frozen=True)
class ItemVocabulary:
    """Gives each item a *slot*, which is its row in these arrays and in the networks' embeddings.

    Slot 0 stands for padding, and for any item that was posted after training.
    """

    first_item: int
    """The graph number of the item in slot 1."""
    leaf: Array
    """[slots] the code of the item's own category, or 0 for none."""
    top: Array
    """[slots] the code of the first part of its `category_path`, or else of its own category."""
    places: Array
    """[slots, 3] its position in kilometres, or NaN."""

    @classmethod
    def of(cls, dataset: Dataset, graph: Graph) -> ItemVocabulary:
        path = pl.col("category_path").str.split(">")
        leaf = pl.coalesce("category", path.list.last().str.strip_chars())
        top = pl.coalesce(path.list.first().str.strip_chars(), leaf)
        categories = dataset.items.group_by(name="item:" + pl.col("item")).agg(
            leaf=leaf.drop_nulls().first(), top=top.drop_nulls().first()
        )

        items = graph.of_kind(Kind.ITEM)
        table = graph.nodes.table[items]
        table = table.join(categories, on="name", how="left", maintain_order="left")
        return cls(
            first_item=int(items[0]),
            leaf=_codes_by_slot(table["leaf"]),
            top=_codes_by_slot(table["top"]),
            places=np.pad(graph.places[items], ((1, 0), (0, 0)), constant_values=np.nan),
        )

    def __len__(self) -> int:
        return len(self.leaf)

    def slots(self, items: Array) -> Array:
        slots = np.asarray(items, np.int64) - self.first_item + 1
        is_known = (slots > 0) & (slots < len(self))
        return np.where(is_known, slots, 0)

    def items(self, slots: Array) -> Array:
        return (slots + self.first_item - 1).astype(np.int32)

    def requests(self, histories: Sequence[Array], triggers: Array, times: Array) -> Requests:
        """Takes items as graph numbers, and times in milliseconds or as NaN."""
        padded = np.full((len(histories), HISTORY_LENGTH), -1)
        for row, items in zip(padded, histories, strict=True):
            latest = items[-HISTORY_LENGTH:]
            row[HISTORY_LENGTH - len(latest) :] = latest

        known_times = np.nan_to_num(times)
        hours = hour_of_day(known_times).astype(np.int64)
        is_weekend = at_weekend(known_times)
        moments = np.where(np.isnan(times), 0, 1 + hours + 24 * is_weekend)
        return {
            "history": torch.from_numpy(self.slots(padded)),
            "trigger": torch.from_numpy(self.slots(triggers)),
            "moment": torch.from_numpy(moments),
        }


def _codes_by_slot(categories: pl.Series) -> Array:
    """Numbers the categories from 1, in the order of their names. Slot 0 has none."""
    codes = categories.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    return np.pad(codes, (1, 0))
