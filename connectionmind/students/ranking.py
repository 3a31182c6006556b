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

BATCH_SIZE = 48
LEADING = 96
"""A sample keeps so many of the candidates that the walk's ranker puts first."""
OTHERS_DRAWN = 48
"""And so many of the other new candidates, at random."""


class Sample(NamedTuple):
    """A walk cut down to its hidden items, its leading candidates, and a few of the rest."""

    evidence: Evidence
    labels: Array
    """[candidates] the hidden ones share a weight of 1, and all others have 0."""
    log_weights: Array
    """[candidates] the log of how many of the walk's candidates each one stands for.

    With these, the sample's softmax estimates the whole walk's.
    """


def sample_of(walk: Walk, hidden: Array, random: np.random.Generator) -> Sample | None:
    """None if the walk reached no hidden item."""
    is_hidden = among(walk.items, hidden)
    if not is_hidden.any():
        return None
    is_kept = is_hidden.copy()
    is_kept[walk.leading(LEADING)] = True

    rest = np.flatnonzero(walk.is_new & ~is_kept)
    drawn = random.permutation(rest)[:OTHERS_DRAWN]
    is_kept[drawn] = True
    log_weights = np.zeros(len(is_kept), np.float32)
    log_weights[drawn] = np.log(max(len(rest) / OTHERS_DRAWN, 1))

    labels = (is_hidden[is_kept] / is_hidden.sum()).astype(np.float32)
    return Sample(_evidence_into(walk, is_kept), labels, log_weights[is_kept])


def _evidence_into(walk: Walk, is_kept: Array) -> Evidence:
    """Of the kept candidates alone, which are numbered anew."""
    kept = np.flatnonzero(is_kept)
    messages = walk.messages.take(messages_into(walk.messages, kept, len(walk.items)))
    new_places = is_kept.cumsum(dtype=np.int32) - 1
    return Evidence(
        lists=walk.lists,
        source=messages["source"].astype(np.int16),
        target=new_places[messages["target"]],
        strength=messages["strength"].copy(),
        features=walk.environment.describe(walk.profile, walk.items[kept]),
    )


def train_ranker(network: RankerNetwork, samples: Sequence[Sample], phase: Phase) -> None:
    """By softmax cross-entropy over each walk's candidates, averaged over the walks:

    loss = log Σ weight · exp(score) - the mean score of the hidden items
    """

    def loss_of(numbers: Array) -> torch.Tensor:
        batch = [samples[number] for number in numbers]
        # Each of these is [candidates], for all the walks of the batch in a row.
        walk_of = torch.repeat_interleave(torch.tensor([len(sample.labels) for sample in batch]))
        labels = torch.from_numpy(np.concatenate([sample.labels for sample in batch]))
        log_weights = torch.from_numpy(np.concatenate([sample.log_weights for sample in batch]))
        scores = network([sample.evidence for sample in batch]) + log_weights

        # Taking off each walk's highest score changes no softmax, and keeps exp from overflowing.
        highest = scatter(scores.detach(), walk_of, reduce="max")  # [walks]
        scores = scores - highest[walk_of]
        mean_of_hidden = scores @ labels / len(batch)
        log_sums = scatter(scores.exp(), walk_of).log()  # [walks]
        return log_sums.mean() - mean_of_hidden

    phase.run(loss_of, len(samples), BATCH_SIZE)
