"""Teach the ranker to put hidden items first, among what a walk reached."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.utils import scatter

from connectionmind.compiled import Array, among
from connectionmind.exploration import Walk
from connectionmind.exploration.evidence import Evidence
from connectionmind.fitting import Phase
from connectionmind.students.network import RankerNetwork

BATCH_SIZE, LEADING, OTHERS = 48, 96, 48


class Sample(NamedTuple):
    """A walk cut down to its hidden items, its leading candidates, and a few of the rest."""

    evidence: Evidence
    labels: Array
    log_weights: Array
    """Each of the few stands for many, so that the sample's softmax estimates the whole walk's."""


def sample_of(walk: Walk, hidden: Array, random: np.random.Generator) -> Sample | None:
    """None if the walk reached no hidden item."""
    is_hidden, evidence = among(walk.items, hidden), walk.evidence
    if not is_hidden.any():
        return None
    is_kept = is_hidden.copy()
    is_kept[walk.top(LEADING)] = True
    rest = np.flatnonzero(walk.is_new & ~is_kept)
    drawn, log_weights = random.permutation(rest)[:OTHERS], np.zeros(len(is_kept), np.float32)
    is_kept[drawn], log_weights[drawn] = True, np.log(max(len(rest) / OTHERS, 1))
    edges = is_kept[evidence.target]
    source, target = evidence.source[edges].astype(np.int16), (is_kept.cumsum() - 1)[evidence.target[edges]]
    features = evidence.features[is_kept].astype(np.float32)
    cut = Evidence(evidence.lists, source, target.astype(np.int32), evidence.strength[edges], features)
    return Sample(cut, (is_hidden[is_kept] / is_hidden.sum()).astype(np.float32), log_weights[is_kept])


def train_ranker(network: RankerNetwork, samples: Sequence[Sample], phase: Phase) -> None:
    """Softmax cross-entropy, with each walk's hidden items sharing one unit of weight."""

    def loss_of(numbers: Array) -> torch.Tensor:
        evidence, labels, log_weights = zip(*(samples[number] for number in numbers), strict=True)
        walk = torch.repeat_interleave(torch.tensor(list(map(len, labels))))
        scores = network(evidence) + torch.from_numpy(np.concatenate(log_weights))
        scores = scores - scatter(scores.detach(), walk, reduce="max")[walk]
        of_hidden = scores @ torch.from_numpy(np.concatenate(labels)) / len(labels)
        return scatter(scores.exp(), walk).log().mean() - of_hidden

    phase.run(loss_of, len(samples), BATCH_SIZE)
