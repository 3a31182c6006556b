"""Teach the ranker to put hidden items first, among what a walk reached."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.utils import scatter

from connectionmind.exploration import Walk
from connectionmind.exploration.evidence import Evidence
from connectionmind.students.forward import messages_into
from connectionmind.students.network import RankerNetwork
from connectionmind.support.arrays import among
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Phase

BATCH_SIZE, LEADING, OTHERS = 48, 96, 48


class Sample(NamedTuple):
    """A walk cut down to its hidden items, its leading candidates, and a few of the rest."""

    evidence: Evidence
    labels: Array
    log_weights: Array
    """Each of the few stands for many, so that the sample's softmax estimates the whole walk's."""


def sample_of(walk: Walk, hidden: Array, random: np.random.Generator) -> Sample | None:
    """None if the walk reached no hidden item."""
    is_hidden = among(walk.items, hidden)
    if not is_hidden.any():
        return None
    is_new = walk.is_new
    is_kept = is_hidden.copy()
    is_kept[walk.leading(LEADING)] = True

    rest = np.flatnonzero(is_new & ~is_kept)
    drawn = random.permutation(rest)[:OTHERS]
    is_kept[drawn] = True
    log_weights = np.zeros(len(is_kept), np.float32)
    log_weights[drawn] = np.log(max(len(rest) / OTHERS, 1))

    kept = np.flatnonzero(is_kept)
    messages = walk.messages.take(messages_into(walk.messages, kept, len(walk.items)))
    source = messages["source"].astype(np.int16)
    target = (is_kept.cumsum(dtype=np.int32) - 1)[messages["target"]]
    features = walk.environment.describe(walk.profile, walk.items[kept])
    cut = Evidence(walk.lists, source, target, messages["strength"].copy(), features)
    return Sample(
        cut, (is_hidden[is_kept] / is_hidden.sum()).astype(np.float32), log_weights[is_kept]
    )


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
