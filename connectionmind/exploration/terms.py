"""Each item's most telling terms, for measuring its overlap with a user's items.

A term is a word, a tag or another attribute. These are the three families of terms.
"""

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

FAMILY_COUNT = 3
WORDS, TAGS, ATTRIBUTES = range(FAMILY_COUNT)
PER_FAMILY = 16
"""An item keeps this many terms of each family."""
SLOTS = 2**16
"""Terms are hashed into this many slots. A collision only moves a feature a little."""
ITEM_TO_ALL_LABELS = fan_out(
    {Kind.ITEM: dict.fromkeys([Relation.TAGGED, Relation.IN_CATEGORY, Relation.OTHER], UNCAPPED)}
)
"""The caps that read all of an item's edges to tags, categories and entities."""
# Columns of a user's profile of terms.
WHOLE = 0
LATEST = 1


@dataclass(frozen=True, eq=False)
class Terms:
    """Both arrays are [items + 1, FAMILY_COUNT, PER_FAMILY], with the heaviest terms first.

    The last row is empty, and stands for any newer item.
    """

    slots: Array
    weights: Array
    """An item's weights in one family are a unit vector, or all zero."""

    @classmethod
    def of(cls, graph: Graph, words: csr_matrix) -> Terms:
        """`words` is the TF-IDF matrix, [nodes, vocabulary]."""
        items = graph.of_kind(Kind.ITEM)
        tf_idf = words.tocoo()
        word_families = np.full(tf_idf.nnz, WORDS)
        # A label's term is its graph number, so the words are numbered after the nodes.
        word_terms = graph.nodes.visitor + tf_idf.col

        labels = graph.capped_edges(items, ITEM_TO_ALL_LABELS)
        labels = labels.take(graph.kinds[labels.target] > Kind.ITEM)
        label_families = np.where(labels.relation == Relation.TAGGED, TAGS, ATTRIBUTES)
        label_idf = np.log1p(len(items) / graph.degrees(labels.target))
        label_values = np.sqrt(labels.weight) * label_idf

        # One entry for each pair of an item and a term.
        rows = np.concatenate([tf_idf.row, labels.source]) - items[0]
        families = np.append(word_families, label_families)
        terms = np.append(word_terms, labels.target)
        values = np.append(tf_idf.data, label_values)
        ranks = places_in_groups(rows * FAMILY_COUNT + families, values)
        is_kept = ranks < PER_FAMILY
        cells = rows[is_kept], families[is_kept], ranks[is_kept]

        shape = (len(items) + 1, FAMILY_COUNT, PER_FAMILY)
        slots = np.zeros(shape, np.uint16)
        slots[cells] = terms[is_kept] % SLOTS
        weights = np.zeros(shape, np.float32)
        weights[cells] = values[is_kept]
        norms = np.linalg.norm(weights, axis=2, keepdims=True)  # [items + 1, FAMILY_COUNT, 1]
        return cls(slots, weights / (norms + 1e-9))


@inner
def term_profiles(
    slots: Array, weights: Array, rows: Array, whole: Array, latest: Array, workspace: Array
) -> tuple[Array, Array]:
    """The slots that the items at `rows` fill, and their profiles: [1 + filled slots, 2].

    profile[slot] = √(Σ amount · weight² over the items / the same sum over the slot's family)

    The first column takes the items' amounts from `whole`, and the second from `latest`. The first
    row is zero. `workspace` is [SLOTS] zeros, and is left so.
    """
    # While this runs, the workspace has each filled slot's row in `sums`.
    row_of_slot = workspace
    filled = np.empty(len(rows) * FAMILY_COUNT * PER_FAMILY, np.uint16)
    sums = np.empty((len(filled) + 1, 2), f32)
    sums[0, WHOLE] = 0
    sums[0, LATEST] = 0
    count = 0
    for family in range(FAMILY_COUNT):
        total_whole = f32(1e-9)
        total_latest = f32(1e-9)
        for number in range(len(rows)):
            squares = f32(0)
            for cell in range(PER_FAMILY):
                weight = weights[rows[number], family, cell]
                squares += weight * weight
            total_whole += squares * whole[number]
            total_latest += squares * latest[number]

        for number in range(len(rows)):
            row = np.uint64(rows[number])
            for cell in range(PER_FAMILY):
                weight = weights[row, family, cell]
                if weight == 0:
                    break
                slot = slots[row, family, cell]
                if row_of_slot[slot] == 0:
                    filled[count] = slot
                    count += 1
                    row_of_slot[slot] = count
                    sums[count, WHOLE] = 0
                    sums[count, LATEST] = 0
                sums[row_of_slot[slot], WHOLE] += weight * weight * whole[number] / total_whole
                sums[row_of_slot[slot], LATEST] += weight * weight * latest[number] / total_latest

    for place in range(count):
        workspace[filled[place]] = 0
    profiles = np.empty((count + 1, 2), f32)
    for place in range(count + 1):
        profiles[place, WHOLE] = np.sqrt(sums[place, WHOLE])
        profiles[place, LATEST] = np.sqrt(sums[place, LATEST])
    return filled[:count].copy(), profiles


@inner
def add_overlaps(
    features: Array,
    first_column: int,
    slots: Array,
    weights: Array,
    rows: Array,
    filled: Array,
    profiles: Array,
    workspace: Array,
) -> None:
    """Writes two features for each family: an item's cosines with the two profiles.

    cosine = Σ weight · profile[slot] over the item's terms

    `filled` and `profiles` are what `term_profiles` gave.
    """
    # A slot that the user lacks keeps the row 0, whose profile is zero.
    row_of_slot = workspace
    for place in range(len(filled)):
        row_of_slot[filled[place]] = place + 1
    for number in range(len(rows)):
        row = np.uint64(rows[number])
        for family in range(FAMILY_COUNT):
            whole = f32(0)
            latest = f32(0)
            if len(filled) and weights[row, family, 0] > 0:
                # Empty cells weigh nothing, and adding them costs less than testing for them.
                for cell in range(PER_FAMILY):
                    profile_row = row_of_slot[slots[row, family, cell]]
                    whole += weights[row, family, cell] * profiles[profile_row, WHOLE]
                    latest += weights[row, family, cell] * profiles[profile_row, LATEST]
            column = first_column + 2 * family
            features[number, column + WHOLE] = whole
            features[number, column + LATEST] = latest
    for slot in filled:
        workspace[slot] = 0
