"""`semantic` edges: items whose vectors are close."""

import numpy as np
import torch

from connectionmind.graphs import words
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.schema import Relation
from connectionmind.support.compiled import Array

PER_ITEM, LEAST_COSINE = 5, 0.5
BLOCK = 20_000
"""Up to this many items, all pairs are compared. More are first split along random directions."""


def semantic_edges(items: Array, vectors: Array, seed: int) -> Edges:
    """Both ways, so that an item which nobody has used is reached from its neighbours."""
    random, found = np.random.default_rng(seed), [np.empty((0, 2), np.int64)]
    blocks = [np.flatnonzero(vectors.any(axis=1))]
    while blocks:
        block = blocks.pop()
        if len(block) > BLOCK:
            direction = vectors[random.choice(block)] - vectors[random.choice(block)]
            blocks += np.array_split(block[np.argsort(vectors[block] @ direction)], 2)
            continue
        members = torch.from_numpy(vectors[block])
        for start in range(0, len(block), 1024):
            cosines, nearest = (members[start : start + 1024] @ members.T).topk(
                min(PER_ITEM + 1, len(block))
            )
            row, column = np.nonzero(cosines.numpy() >= LEAST_COSINE)
            found.append(
                np.stack([block[start + row], block[nearest.numpy()[row, column]]], axis=1)
            )
    pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)
    first, second = pairs[pairs[:, 0] != pairs[:, 1]].T
    cosines = np.einsum("ij,ij->i", vectors[first], vectors[second])
    # An encoder's cosines run far higher than those of shared words, in whose lists these edges take their place.
    strengths = cosines - LEAST_COSINE + words.LEAST_COSINE
    return Edges.of(items[first], Relation.SEMANTIC, items[second], cosines, strengths).both_ways()
