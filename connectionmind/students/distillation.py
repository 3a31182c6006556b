"""Teach the student the policy's lists and its scores. No label holds what GRPO learned, so only the policy can."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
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


class Demonstration(NamedTuple):
    frontier: Frontier
    targets: Array
    """[actions] the probability that each should be read."""


def demonstrations_of(walks: Iterable[Walk]) -> list[Demonstration]:
    """An action's target is sigmoid(SHARPNESS · its logit's lead over the last one read): its side counts."""
    return [
        Demonstration(offered, np.isin(np.arange(offered.size), chosen).astype(float))
        if logits is None  # a written action says only which side each list is on
        else Demonstration(
            offered, 0.5 + 0.5 * np.tanh(SHARPNESS * (logits - logits[chosen].min()) / 2)
        )
        for walk in walks
        for offered, chosen, logits in walk.rounds
        if len(chosen)
    ]


def distil(
    network: ExpansionNetwork, demonstrations: Sequence[Demonstration], phase: Phase
) -> None:
    def loss_of(numbers: Array) -> torch.Tensor:
        frontiers, targets = zip(*(demonstrations[number] for number in numbers), strict=True)
        wanted = torch.from_numpy(np.concatenate(targets)).float()
        return binary_cross_entropy_with_logits(SHARPNESS * network(frontiers), wanted)

    phase.run(loss_of, len(demonstrations), BATCH_SIZE)


class Candidates(NamedTuple):
    """Some of a walk's, with what an item gate weighs beside a language model's state."""

    items: Array
    scores: Array
    """The ranker's."""
    popularities: Array
    gate_inputs: Array

    @classmethod
    def of(cls, walk: Walk, ranker: Ranker, places: Array) -> Candidates:
        items = as_nodes(walk.items[places])
        scores = np.asarray(ranker.scores(walk), np.float32)[places]
        (inputs,) = gate_inputs(np.array([len(walk.profile.history)]))
        return cls(items, scores, popularities(walk.graph.compiled, items), inputs)


def item_logits(
    item_gate: torch.Tensor, candidates: Candidates, affinities: torch.Tensor
) -> torch.Tensor:
    """What `Guided` gives. `affinities` are state · vector."""
    scores, popularity, inputs = (
        torch.from_numpy(values).to(affinities) for values in candidates[1:]
    )
    of_ranker, of_affinity, of_popularity = inputs @ item_gate
    return of_ranker.exp() * scores + of_affinity * affinities + of_popularity * popularity


class Judgement(NamedTuple):
    candidates: Candidates
    affinities: torch.Tensor
    """By the student's reader."""
    chances: torch.Tensor
    """By the policy."""


def judgements_of(student: Guided, walks: Iterable[Walk]) -> list[Judgement]:
    """Of walks that the policy took, and ranks."""
    judgements = []
    for walk in walks:
        places = np.flatnonzero(walk.is_new & walk.has_path)
        if len(places) and len(walk.profile.history):
            candidates = Candidates.of(walk, student.ranker, places)
            affinities = (
                walk.environment.vectors.of(candidates.items) @ student.reading_of(walk).state
            )
            chances = torch.from_numpy(walk.scores[places]).softmax(dim=0)
            judgements.append(Judgement(candidates, torch.from_numpy(affinities), chances))
    return judgements


def distil_scores(item_gate: torch.Tensor, judgements: Sequence[Judgement], phase: Phase) -> None:
    """Cross-entropy of the student's distribution over a walk's candidates, against the policy's."""

    def loss_of(numbers: Array) -> torch.Tensor:
        batch = (judgements[number] for number in numbers)
        losses = [
            cross_entropy(item_logits(item_gate, each.candidates, each.affinities), each.chances)
            for each in batch
        ]
        return torch.stack(losses).mean()

    phase.run(loss_of, len(judgements), GATE_BATCH_SIZE)
