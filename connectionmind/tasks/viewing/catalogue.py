"""What the viewing networks know of each item, and of a request."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind
from connectionmind.graphs.visits import hour_of_day, weekday
from connectionmind.support.compiled import Array

HISTORY_LENGTH = 64
MOMENTS = 1 + 2 * 24
"""An unknown time, and each hour of a working day and of a weekend."""
PLACE_SCALES_KM, WAVES_PER_SCALE = (0.4, 1.5, 6.0), 8
Requests = dict[str, Tensor]
"""`history` [requests, HISTORY_LENGTH] and `trigger` as slots, the latest visit last; and `moment`."""


@dataclass(frozen=True)
class Catalogue:
    """Arrays by slot. Slot 0 stands for padding and for items posted after training; category 0 is none."""

    first_item: int
    leaf: Array
    top: Array
    places: Array

    @classmethod
    def of(cls, dataset: Dataset, graph: Graph) -> Catalogue:
        items = graph.of_kind(Kind.ITEM)
        parts = pl.col("category_path").str.split(">")
        leaf = pl.coalesce("category", parts.list.last().str.strip_chars())
        described = dataset.items.group_by(name="item:" + pl.col("item")).agg(
            leaf=leaf.drop_nulls().first(),
            top=pl.coalesce(parts.list.first().str.strip_chars(), leaf).drop_nulls().first(),
        )
        table = graph.nodes.table[items].join(
            described, on="name", how="left", maintain_order="left"
        )
        codes = [
            np.pad(table[level].rank("dense").fill_null(0).to_numpy().astype(np.int64), (1, 0))
            for level in ("leaf", "top")
        ]
        return cls(
            int(items[0]),
            codes[0],
            codes[1],
            np.pad(graph.places[items], ((1, 0), (0, 0)), constant_values=np.nan),
        )

    def __len__(self) -> int:
        return len(self.leaf)

    def slots(self, items: Array) -> Array:
        slots = np.asarray(items, np.int64) - self.first_item + 1
        return np.where((slots > 0) & (slots < len(self)), slots, 0)

    def items(self, slots: Array) -> Array:
        return (slots + self.first_item - 1).astype(np.int32)

    def requests(self, histories: Sequence[Array], triggers: Array, times: Array) -> Requests:
        """From graph numbers, and milliseconds or NaN."""
        padded = np.full((len(histories), HISTORY_LENGTH), -1)
        for row, items in zip(padded, histories, strict=True):
            row[max(HISTORY_LENGTH - len(items), 0) :] = items[-HISTORY_LENGTH:]
        known = np.nan_to_num(times)
        moments = np.where(
            np.isnan(times), 0, 1 + hour_of_day(known).astype(np.int64) + 24 * (weekday(known) >= 5)
        )
        columns = {
            "history": self.slots(padded),
            "trigger": self.slots(triggers),
            "moment": moments,
        }
        return {name: torch.from_numpy(values) for name, values in columns.items()}


class ItemEmbedding(nn.Module):
    """The sum of an item's own vector, its categories' and its place's, so that a rare item is like its kin."""

    waves: Tensor

    def __init__(self, catalogue: Catalogue, width: int, own_vectors: bool = True) -> None:
        super().__init__()
        self.leaf, self.top = torch.from_numpy(catalogue.leaf), torch.from_numpy(catalogue.top)
        self._places = torch.from_numpy(catalogue.places)
        self.own = nn.Embedding(len(catalogue), width, padding_idx=0) if own_vectors else None
        self.of_leaf, self.of_top = (
            nn.Embedding(int(codes.max()) + 1, width) for codes in (self.leaf, self.top)
        )
        for table in (self.own, self.of_leaf, self.of_top):
            if table:
                table.weight.data *= 0.1
        # Random Fourier features: the product of two places' features falls with the distance between them.
        scales = torch.tensor(PLACE_SCALES_KM).repeat_interleave(WAVES_PER_SCALE)
        self.register_buffer("waves", torch.randn(3, len(scales)) / scales)
        self.of_place = nn.Linear(2 * len(scales), width, bias=False)

    def forward(self, slots: Tensor) -> Tensor:
        distinct, places = slots.unique(return_inverse=True)
        phases = (self._places[distinct, :, None] * self.waves).sum(dim=1)
        vectors = self.of_place(0.3 * torch.cat([phases.sin(), phases.cos()], dim=1).nan_to_num())
        vectors = vectors + self.of_leaf(self.leaf[distinct]) + self.of_top(self.top[distinct])
        return nn.functional.embedding(
            places, vectors + self.own(distinct) if self.own else vectors
        )


def masked_mean(vectors: Tensor, mask: Tensor) -> Tensor:
    """[batch, length, width] to [batch, width]; zero where the mask keeps nothing."""
    return (mask[:, None].float() @ vectors)[:, 0] / mask.sum(dim=1, keepdim=True).clamp(min=1)
