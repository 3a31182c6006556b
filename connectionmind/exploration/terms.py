"""Each item's most telling words, tags and other attributes, for measuring its overlap with a user's items."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from connectionmind.graphs.derived import places_in_groups
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import UNCAPPED, Kind, Relation, fan_out
from connectionmind.support.arrays import f32
from connectionmind.support.compiled import Array, inner

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

WORDS, TAGS, ATTRIBUTES = FAMILIES = range(3)
FAMILY_COUNT = len(FAMILIES)
PER_FAMILY = 16
SLOTS = 2**16
"""Terms are hashed into this many. A rare collision moves a feature a little, and can make no path."""
LABELS = fan_out(
    {Kind.ITEM: dict.fromkeys([Relation.TAGGED, Relation.IN_CATEGORY, Relation.OTHER], UNCAPPED)}
)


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
        rarity = np.log1p(len(items) / graph.degrees(labels.target))
        rows = np.concatenate([found.row, labels.source]) - items[0]
        families = np.append(
            np.full(found.nnz, WORDS),
            np.where(labels.relation == Relation.TAGGED, TAGS, ATTRIBUTES),
        )
        terms = np.append(graph.nodes.visitor + found.col, labels.target)
        values = np.append(found.data, np.sqrt(labels.weight) * rarity)
        places = places_in_groups(rows * len(FAMILIES) + families, values)
        kept, shape = places < PER_FAMILY, (len(items) + 1, len(FAMILIES), PER_FAMILY)
        slots, weights = np.zeros(shape, np.uint16), np.zeros(shape, np.float32)
        cells = rows[kept], families[kept], places[kept]
        slots[cells], weights[cells] = terms[kept] % SLOTS, values[kept]
        return cls(slots, weights / (np.linalg.norm(weights, axis=2, keepdims=True) + 1e-9))


@inner
def term_profiles(
    slots: Array, weights: Array, rows: Array, whole: Array, latest: Array, places: Array
) -> tuple[Array, Array]:
    """The slots that these rows fill, and after a row of zeros each one's √(Σ amount · weight²), of length 1 by family.

    Its two columns are for the rows' amounts `whole` and `latest`. `places` is a workspace of zeros, and is left so.
    """
    filled = np.empty(len(rows) * FAMILY_COUNT * PER_FAMILY, np.uint16)
    sums = np.empty((len(filled) + 1, 2), f32)
    sums[0, 0] = sums[0, 1] = 0
    count = 0
    for family in range(FAMILY_COUNT):
        total_whole = total_latest = f32(1e-9)
        for number in range(len(rows)):
            squares = f32(0)
            for cell in range(PER_FAMILY):
                squares += weights[rows[number], family, cell] * weights[rows[number], family, cell]
            total_whole += squares * whole[number]
            total_latest += squares * latest[number]
        for number in range(len(rows)):
            row = np.uint64(rows[number])
            for cell in range(PER_FAMILY):
                weight = weights[row, family, cell]
                if weight == 0:
                    break
                slot = slots[row, family, cell]
                if places[slot] == 0:
                    filled[count] = slot
                    count += 1
                    places[slot] = count
                    sums[count, 0] = sums[count, 1] = 0
                sums[places[slot], 0] += weight * weight * whole[number] / total_whole
                sums[places[slot], 1] += weight * weight * latest[number] / total_latest
    for place in range(count):
        places[filled[place]] = 0
    profiles = np.empty((count + 1, 2), f32)
    for place in range(count + 1):
        profiles[place, 0] = np.sqrt(sums[place, 0])
        profiles[place, 1] = np.sqrt(sums[place, 1])
    return filled[:count].copy(), profiles


@inner
def add_overlaps(
    features: Array,
    column: int,
    slots: Array,
    weights: Array,
    rows: Array,
    filled: Array,
    profiles: Array,
    places: Array,
) -> None:
    """From `column` on, each family's two cosines: Σ weight · profile[slot]."""
    for place in range(len(filled)):
        places[filled[place]] = place + 1
    for number in range(len(rows)):
        row = np.uint64(rows[number])
        for family in range(FAMILY_COUNT):
            whole = latest = f32(0)
            if len(filled) and weights[row, family, 0] > 0:
                # Empty cells weigh nothing, and reading them costs less than finding where they begin.
                for cell in range(PER_FAMILY):
                    place = places[slots[row, family, cell]]
                    whole += weights[row, family, cell] * profiles[place, 0]
                    latest += weights[row, family, cell] * profiles[place, 1]
            features[number, column + 2 * family] = whole
            features[number, column + 2 * family + 1] = latest
    for slot in filled:
        places[slot] = 0
