"""Lists of candidates with their features, and how a ranker learns to order them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Checkpoints, Phase
from connectionmind.support.metrics import ndcg

BATCH_SIZE, CANDIDATES_SAMPLED = 64, 64
ABSENT, ABOVE_CHANCE = -1e9, 1.25


class Candidates(NamedTuple):
    """One request's."""

    items: Array
    features: Array
    """[items, features]"""
    wanted: Array = np.empty(0, np.int32)
    """What the user went on to choose, whether among the items or not."""


@dataclass(frozen=True)
class CandidateLists:
    """Padded to [requests, candidates]; the item -1 is padding."""

    items: Tensor
    features: Tensor
    relevant: Tensor
    wanted_counts: Tensor
    request: dict[str, Tensor]
    """Whatever else the ranker reads, with a row for each request."""

    @classmethod
    def of(
        cls, lists: Sequence[Candidates], request: dict[str, Tensor] | None = None
    ) -> CandidateLists:
        shape = len(lists), max(1, *(len(each.items) for each in lists))
        items, relevant = np.full(shape, -1), np.zeros(shape, bool)
        features = np.zeros((*shape, lists[0].features.shape[1]), np.float16)
        for number, each in enumerate(lists):
            filled = number, slice(len(each.items))
            items[filled], features[filled], relevant[filled] = (
                each.items,
                each.features,
                np.isin(each.items, each.wanted),
            )
        counts = torch.tensor([len(each.wanted) for each in lists])
        return cls(
            torch.from_numpy(items),
            torch.from_numpy(features),
            torch.from_numpy(relevant),
            counts,
            request or {},
        )

    def __len__(self) -> int:
        return len(self.items)

    def rows(self, which: Array | Tensor) -> CandidateLists:
        request = {name: values[which] for name, values in self.request.items()}
        return CandidateLists(
            self.items[which],
            self.features[which],
            self.relevant[which],
            self.wanted_counts[which],
            request,
        )

    def best(self, scores: Tensor, count: int) -> CandidateLists:
        """Each list cut to its `count` highest scores, in order."""
        order = scores.masked_fill(self.items < 0, ABSENT).argsort(
            dim=1, descending=True, stable=True
        )[:, :count]
        kept = torch.arange(len(self))[:, None], order
        return CandidateLists(
            self.items[kept],
            self.features[kept],
            self.relevant[kept],
            self.wanted_counts,
            self.request,
        )

    def ndcg(self, k: int = 10) -> Array:
        """Of each list as it stands."""
        return ndcg(self.relevant.numpy(), self.wanted_counts.numpy(), k)

    def is_beaten_by(self, score: float) -> bool:
        """Whether an NDCG@10 is clearly above that of these lists in a random order."""
        chance = self.relevant.sum(dim=1, keepdim=True) / (self.items >= 0).sum(
            dim=1, keepdim=True
        ).clamp(min=1)
        hits = (chance * (self.items >= 0)).numpy()
        return bool(score > ABOVE_CHANCE * ndcg(hits, self.wanted_counts.numpy()).mean())


def feature_matrix(values: Mapping[str, Array | float], names: Sequence[str], rows: int) -> Array:
    features = np.empty((rows, len(names)), np.float32)
    for column, name in enumerate(names):
        features[:, column] = values[name]
    return features


class Standardise(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def fit(self, lists: CandidateLists) -> None:
        sample = lists.rows(np.arange(0, len(lists), len(lists) // 2000 + 1))
        values = sample.features[sample.items >= 0].float()
        # A feature that never varied has untrained weights, so it stays switched off.
        deviation = values.std(dim=0)
        self.mean, self.deviation = (
            values.mean(dim=0),
            torch.where(deviation > 1e-4, deviation + 0.05, torch.inf),
        )

    def forward(self, features: Tensor) -> Tensor:
        return (features.float() - self.mean) / self.deviation


@torch.inference_mode()
def scores_of(ranker: nn.Module, lists: CandidateLists) -> Tensor:
    """[requests, candidates]"""
    batches = np.split(np.arange(len(lists)), range(BATCH_SIZE, len(lists), BATCH_SIZE))
    return torch.cat([ranker(lists.rows(batch)) for batch in batches]).masked_fill(
        lists.items < 0, ABSENT
    )


def listwise_loss(scores: Tensor, lists: CandidateLists) -> Tensor:
    """Softmax cross-entropy, with each request's relevant items sharing one unit of weight."""
    log_probabilities = scores.masked_fill(lists.items < 0, ABSENT).log_softmax(dim=1)
    return -((log_probabilities * lists.relevant).sum(dim=1) / lists.relevant.sum(dim=1)).mean()


def fit_ranker(
    name: str,
    ranker: nn.Module,
    training: CandidateLists,
    validation: CandidateLists,
    steps: int,
    seed: int,
    deadline: float = math.inf,
) -> float:
    """Every training list must hold a relevant item. Returns the validation NDCG@10 of the weights kept."""

    def loss_of(numbers: Array) -> Tensor:
        batch = training.rows(numbers)
        batch = batch.best(torch.rand(batch.items.shape) + batch.relevant, CANDIDATES_SAMPLED)
        return listwise_loss(ranker(batch), batch)

    checkpoints = Checkpoints(
        ranker, lambda: float(validation.best(scores_of(ranker, validation), 10).ndcg().mean())
    )
    phase = Phase(
        name, checkpoints, steps=steps, learning_rate=4e-3, seed=seed, checks=3, deadline=deadline
    )
    phase.run(loss_of, len(training), BATCH_SIZE)
    return checkpoints.scores[checkpoints.kept]
