"""`semantic` edges: items whose vectors are close."""

from collections.abc import Iterator

import numpy as np
import torch

from connectionmind.graphs import words
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.schema import Relation
from connectionmind.support.compiled import Array

NEIGHBOURS_PER_ITEM = 5
LEAST_COSINE = 0.5
LARGEST_BLOCK = 20_000
"""Up to this many items, all pairs are compared. More are first split along random directions."""
ROWS_AT_ONCE = 1024


def semantic_edges(items: Array, vectors: Array, seed: int) -> Edges:
    """They run both ways, so that an item which nobody has used is reached from its neighbours."""
    found = [np.empty((0, 2), np.int64)]
    for block in _blocks(vectors, np.random.default_rng(seed)):
        found.extend(_close_pairs(block, vectors))

    # Each pair is kept once, and no item is its own neighbour.
    pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)  # [pairs, 2]
    first, second = pairs[pairs[:, 0] != pairs[:, 1]].T
    cosines = np.einsum("ij,ij->i", vectors[first], vectors[second])
    # These edges share their lists with those from shared words, whose cosines are far lower.
    # The shift gives both kinds the same least strength.
    strengths = cosines - LEAST_COSINE + words.LEAST_COSINE
    return Edges.of(items[first], Relation.SEMANTIC, items[second], cosines, strengths).both_ways()


def _blocks(vectors: Array, random: np.random.Generator) -> Iterator[Array]:
    """The rows that have a vector, halved again and again as in a random projection tree."""
    waiting = [np.flatnonzero(vectors.any(axis=1))]
    while waiting:
        block = waiting.pop()
        if len(block) <= LARGEST_BLOCK:
            yield block
        else:
            direction = vectors[random.choice(block)] - vectors[random.choice(block)]
            along_it = block[np.argsort(vectors[block] @ direction)]
            waiting += np.array_split(along_it, 2)


def _close_pairs(block: Array, vectors: Array) -> Iterator[Array]:
    """Batches of [pairs, 2]: each row of the block with its nearest there, including itself."""
    members = torch.from_numpy(vectors[block])  # [block, width]
    count = min(NEIGHBOURS_PER_ITEM + 1, len(block))
    for start in range(0, len(block), ROWS_AT_ONCE):
        batch = members[start : start + ROWS_AT_ONCE]
        cosines, nearest = (batch @ members.T).topk(count)  # [batch, count]
        rows, columns = np.nonzero(cosines.numpy() >= LEAST_COSINE)
        neighbours = nearest.numpy()[rows, columns]
        yield np.stack([block[start + rows], block[neighbours]], axis=1)
