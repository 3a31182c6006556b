"""Each item's most telling words, tags and other attributes, for measuring its overlap with a user's items."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from connectionmind.compiled import Array, compiled, relabel
from connectionmind.graphs.derived import places_in_groups
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import UNCAPPED, Kind, Relation, Stat, fan_out

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

WORDS, TAGS, ATTRIBUTES = FAMILIES = range(3)
PER_FAMILY = 16
SLOTS = 2**16
"""Terms are hashed into this many. A rare collision moves a feature a little, and can make no path."""
LABELS = fan_out({Kind.ITEM: dict.fromkeys([Relation.TAGGED, Relation.IN_CATEGORY, Relation.OTHER], UNCAPPED)})


@dataclass(frozen=True, eq=False)
class Terms:
    """Both are [items + 1, FAMILIES, PER_FAMILY], heaviest first. The last row is empty, for any newer item."""

    slots: Array
    weights: Array
    """Of length 1 in each family."""

    @classmethod
    def of(cls, graph: Graph, words: csr_matrix) -> Terms:
        """`words` has the TF-IDF of each node."""
        items, found = graph.of_kind(Kind.ITEM), words.tocoo()
        labels = graph.stored_edges(items, LABELS)
        labels = labels.take(graph.kinds[labels.target] > Kind.ITEM)
        rarity = np.log1p(len(items) / graph.stats[labels.target, Stat.DEGREE])
        rows = np.concatenate([found.row, labels.source]) - items[0]
        families = np.append(np.full(found.nnz, WORDS), np.where(labels.relation == Relation.TAGGED, TAGS, ATTRIBUTES))
        terms = np.append(len(graph.kinds) + found.col, labels.target)
        values = np.append(found.data, np.sqrt(labels.weight) * rarity)
        places = places_in_groups(rows * len(FAMILIES) + families, values)
        kept, shape = places < PER_FAMILY, (len(items) + 1, len(FAMILIES), PER_FAMILY)
        slots, weights = np.zeros(shape, np.uint16), np.zeros(shape, np.float32)
        cells = rows[kept], families[kept], places[kept]
        slots[cells], weights[cells] = terms[kept] % SLOTS, values[kept]
        return cls(slots, weights / (np.linalg.norm(weights, axis=2, keepdims=True) + 1e-9))

    def profiles(self, history: Array, pulls: Array) -> tuple[Array, Array]:
        """The slots that these rows fill, and for each column of `pulls` √(Σ pull · weight²), of length 1 by family."""
        history = np.minimum(history, len(self.slots) - 1)
        squares = self.weights[history] ** 2
        row, family, cell = np.nonzero(squares)
        slots, places = relabel(self.slots[history[row], family, cell].astype(np.int32))
        amounts = squares[row, family, cell, None] * pulls[row] / (squares.sum(axis=2).T @ pulls + 1e-9)[family]
        sums = [np.bincount(places, column, len(slots)) for column in amounts.T]
        return slots, np.sqrt(np.column_stack(sums), dtype=np.float32)

    def overlaps(self, profiles: tuple[Array, Array], rows: Array) -> Array:
        """[rows, FAMILIES, profiles] cosines."""
        return _overlaps(self.slots, self.weights, *profiles, np.minimum(rows, len(self.slots) - 1))


@compiled
def _overlaps(slots: Array, weights: Array, filled: Array, profiles: Array, rows: Array) -> Array:
    """Σ weight · profile[slot]. Compiled, because numpy would pay for all 48 cells of each item, and most are empty."""
    places = np.zeros(SLOTS, np.uint16)
    for place, slot in enumerate(filled):
        places[slot] = place + 1
    cosines = np.zeros((len(rows), slots.shape[1], profiles.shape[1]), np.float32)
    for number, row in enumerate(rows if len(filled) else rows[:0]):
        for family in range(slots.shape[1]):
            for cell in range(slots.shape[2]):
                weight, place = weights[row, family, cell], places[slots[row, family, cell]]
                if weight == 0:
                    break
                if place:
                    for profile in range(profiles.shape[1]):
                        cosines[number, family, profile] += weight * profiles[place - 1, profile]
    return cosines
