"""The graph language model's vector of each item.

Like the factors, they rank an item and never stand in for a path.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from connectionmind.support.arrays import as_nodes, f32
from connectionmind.support.compiled import Array, compiled, inner
from connectionmind.support.structs import struct


class VectorTables(NamedTuple):
    """ItemVectors, as the fields of a struct."""

    first_item: int
    stored: Array
    posted_items: Array
    posted: Array


@dataclass(frozen=True, eq=False)
class ItemVectors:
    first_item: int
    """The graph number of the item in row 0 of `stored`."""
    stored: Array
    """[stored items + 1, width]. The last row is zero, and stands for any item without a vector."""
    posted_items: Array = field(default_factory=lambda: np.empty(0, np.int32))
    """The newer items that have a vector, in rising order."""
    posted: Array = field(default_factory=lambda: np.empty((0, 0), np.float32))
    """[posted items, width]"""

    @cached_property
    def compiled(self) -> VectorTables:
        return struct(VectorTables(self.first_item, self.stored, self.posted_items, self.posted))

    def of(self, items: Array) -> Array:
        """[items, width]"""
        return vectors_of(self.compiled, as_nodes(items))

    def with_posted(self, items: Array, vectors: Array) -> ItemVectors:
        """These vectors replace any that the items had."""
        all_items = np.concatenate([items, self.posted_items])
        all_vectors = np.concatenate([vectors, self.posted.reshape(-1, vectors.shape[1])])
        distinct, first_rows = np.unique(all_items, return_index=True)
        return replace(self, posted_items=as_nodes(distinct), posted=all_vectors[first_rows])


NO_VECTORS = ItemVectors(0, np.zeros((1, 0), np.float32))
"""Of a model without a graph language model."""


@inner
def vector_of(tables: VectorTables, item: np.int32) -> Array:
    row = item - tables.first_item
    zero_row = len(tables.stored) - 1
    if 0 <= row < zero_row:
        return tables.stored[row]
    place = np.searchsorted(tables.posted_items, item)
    if place < len(tables.posted_items) and tables.posted_items[place] == item:
        return tables.posted[place]
    return tables.stored[zero_row]


@compiled
def vectors_of(tables: VectorTables, items: Array) -> Array:
    vectors = np.empty((len(items), tables.stored.shape[1]), f32)
    for number in range(len(items)):
        vector = vector_of(tables, items[number])
        for unit in range(len(vector)):
            vectors[number, unit] = vector[unit]
    return vectors
