"""Teach the student the policy's choice of lists, and then its scores for items.

The student learns from the policy and not from the labels, since no label holds what GRPO learned.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from connectionmind.exploration import Frontier, Ranker, Walk
from connectionmind.students.guidance import popularities
from connectionmind.students.guided import Guided, gate_inputs
from connectionmind.students.network import ExpansionNetwork
from connectionmind.support.arrays import as_nodes
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Phase

BATCH_SIZE = 32
GATE_BATCH_SIZE = 8
SHARPNESS = 2.0
"""Scales the policy's logits and the student's alike, before the sigmoid."""


class Demonstration(NamedTuple):
    """One round of a walk that the policy took."""

    frontier: Frontier
    targets: Array
    """[actions] the probability that each should be read."""


def demonstrations_of(walks: Iterable[Walk]) -> list[Demonstration]:
    demonstrations = []
    for walk in walks:
        for offered, chosen, logits in walk.rounds:
            if len(chosen):
                demonstrations.append(Demonstration(offered, _targets(offered, chosen, logits)))
    return demonstrations


def _targets(offered: Frontier, chosen: Array, logits: Array | None) -> Array:
    """[actions] sigmoid(SHARPNESS · (logit - the lowest logit that was read))

    What matters is whether a list is read, and not its order among those that are.
    """
    if logits is None:  # a written action says only which lists were read
        return np.isin(np.arange(offered.size), chosen).astype(float)
    margins = logits - logits[chosen].min()
    return 0.5 + 0.5 * np.tanh(SHARPNESS * margins / 2)  # a sigmoid that cannot overflow


def distil(
    network: ExpansionNetwork, demonstrations: Sequence[Demonstration], phase: Phase
) -> None:
    """Train the head by binary cross-entropy, averaged over the actions:

    loss = -target · log p - (1 - target) · log(1 - p), where p = sigmoid(SHARPNESS · its logit)
    """

    def loss_of(numbers: Array) -> Tensor:
        batch = [demonstrations[number] for number in numbers]
        logits = network([each.frontier for each in batch])  # [actions]
        targets = torch.from_numpy(np.concatenate([each.targets for each in batch])).float()
        return binary_cross_entropy_with_logits(SHARPNESS * logits, targets)

    phase.run(loss_of, len(demonstrations), BATCH_SIZE)


class GatedCandidates(NamedTuple):
    """Some candidates of a walk, with all that an item gate weighs but a language model's state."""

    items: Array
    """[candidates] graph numbers."""
    scores: Array
    """[candidates] the ranker's."""
    popularities: Array
    """[candidates] log(1 + users)"""
    gate_inputs: Array
    """[2] what the gate knows of the user."""

    @classmethod
    def of(cls, walk: Walk, ranker: Ranker, places: Array) -> GatedCandidates:
        items = as_nodes(walk.items[places])
        scores = np.asarray(ranker.scores(walk), np.float32)[places]
        (inputs,) = gate_inputs(np.array([len(walk.profile.history)]))
        return cls(items, scores, popularities(walk.graph.compiled, items), inputs)


def item_logits(item_gate: Tensor, candidates: GatedCandidates, preferences: Tensor) -> Tensor:
    """[candidates] the logits of `Guided`, with a gradient for the [2, 3] item gate:

    logit = exp(a) · the ranker's score + b · preference + c · popularity

    A candidate's preference is the user's state · its vector.
    """
    scores = torch.from_numpy(candidates.scores).to(preferences)
    popularity = torch.from_numpy(candidates.popularities).to(preferences)
    inputs = torch.from_numpy(candidates.gate_inputs).to(preferences)
    a, b, c = inputs @ item_gate
    return a.exp() * scores + b * preferences + c * popularity


class Judgement(NamedTuple):
    """What the policy made of one walk's candidates, and what the student has to go on."""

    candidates: GatedCandidates
    preferences: Tensor
    """[candidates] by the state of the student's reader."""
    probabilities: Tensor
    """[candidates] the softmax of the policy's scores."""


def judgements_of(student: Guided, walks: Iterable[Walk]) -> list[Judgement]:
    """The walks are ones that the policy took, and whose candidates it ranks."""
    judgements = []
    for walk in walks:
        places = np.flatnonzero(walk.is_new & walk.has_path)
        if not len(places) or not len(walk.profile.history):
            continue
        candidates = GatedCandidates.of(walk, student.ranker, places)
        vectors = walk.environment.vectors.of(candidates.items)  # [candidates, width]
        preferences = torch.from_numpy(vectors @ student.reading_of(walk).state)
        probabilities = torch.from_numpy(walk.scores[places]).softmax(dim=0)
        judgements.append(Judgement(candidates, preferences, probabilities))
    return judgements


def distil_scores(item_gate: Tensor, judgements: Sequence[Judgement], phase: Phase) -> None:
    """Train the student's item gate by cross-entropy against the policy, averaged over the walks:

    loss = -Σ the policy's probability of a candidate · log the student's
    """

    def loss_of(numbers: Array) -> Tensor:
        losses = []
        for number in numbers:
            judgement = judgements[number]
            logits = item_logits(item_gate, judgement.candidates, judgement.preferences)
            losses.append(cross_entropy(logits, judgement.probabilities))
        return torch.stack(losses).mean()

    phase.run(loss_of, len(judgements), GATE_BATCH_SIZE)
