"""Teach the student's head the policy's expansions. No label holds what GRPO learned, so only the policy can."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from connectionmind.exploration import Frontier, Walk
from connectionmind.students.network import ExpansionNetwork
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Phase

BATCH_SIZE = 32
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
        else Demonstration(offered, 0.5 + 0.5 * np.tanh(SHARPNESS * (logits - logits[chosen].min()) / 2))
        for walk in walks
        for offered, chosen, logits in walk.rounds
        if len(chosen)
    ]


def distil(network: ExpansionNetwork, demonstrations: Sequence[Demonstration], phase: Phase) -> None:
    def loss_of(numbers: Array) -> torch.Tensor:
        frontiers, targets = zip(*(demonstrations[number] for number in numbers), strict=True)
        wanted = torch.from_numpy(np.concatenate(targets)).float()
        return binary_cross_entropy_with_logits(SHARPNESS * network(frontiers), wanted)

    phase.run(loss_of, len(demonstrations), BATCH_SIZE)
