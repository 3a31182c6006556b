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

BATCH_SIZE = 64
LEARNING_RATE = 4e-3
CANDIDATES_SAMPLED = 64
"""A training step scores this many of each list: its relevant items, and random others."""
LISTS_FOR_STANDARDISING = 2000
MASKED_LOGIT = -1e9
"""So low that an item comes last, and gets nothing from a softmax."""
LEAST_GAIN_OVER_CHANCE = 1.25
"""A ranker has learned something if its NDCG@10 is over this multiple of a random order's."""

FeatureValues = dict[str, Array | float]
"""By the feature's name: a value for each item, or one value for all of them."""


class Candidates(NamedTuple):
    """The items to be ranked for one request."""

    items: Array
    features: Array
    """[items, features]"""
    wanted: Array = np.empty(0, np.int32)
    """What the user went on to choose, whether among the items or not."""


@dataclass(frozen=True)
class CandidateLists:
    """The candidates of many requests, padded to one length."""

    items: Tensor
    """[requests, candidates], with -1 as padding."""
    features: Tensor
    """[requests, candidates, features]"""
    relevant: Tensor
    """[requests, candidates], true where the user wanted the item."""
    wanted_counts: Tensor
    """[requests]. These also count the wanted items that are not among the candidates."""
    request: dict[str, Tensor]
    """Whatever else the ranker reads, with a row for each request."""

    @classmethod
    def of(
        cls, lists: Sequence[Candidates], request: dict[str, Tensor] | None = None
    ) -> CandidateLists:
        longest = max(1, *(len(candidates.items) for candidates in lists))
        shape = (len(lists), longest)
        items = np.full(shape, -1)
        features = np.zeros((*shape, lists[0].features.shape[1]), np.float16)
        relevant = np.zeros(shape, bool)
        for row, candidates in enumerate(lists):
            length = len(candidates.items)
            items[row, :length] = candidates.items
            features[row, :length] = candidates.features
            relevant[row, :length] = np.isin(candidates.items, candidates.wanted)

        return cls(
            items=torch.from_numpy(items),
            features=torch.from_numpy(features),
            relevant=torch.from_numpy(relevant),
            wanted_counts=torch.tensor([len(candidates.wanted) for candidates in lists]),
            request=request or {},
        )

    def __len__(self) -> int:
        return len(self.items)

    def rows(self, which: Array | Tensor) -> CandidateLists:
        return CandidateLists(
            items=self.items[which],
            features=self.features[which],
            relevant=self.relevant[which],
            wanted_counts=self.wanted_counts[which],
            request={name: values[which] for name, values in self.request.items()},
        )

    def best(self, scores: Tensor, count: int) -> CandidateLists:
        """Each list cut to its `count` highest scores, in order."""
        scores = scores.masked_fill(self.items < 0, MASKED_LOGIT)
        rows = torch.arange(len(self))[:, None]  # [requests, 1]
        columns = scores.argsort(dim=1, descending=True, stable=True)[:, :count]
        return CandidateLists(
            items=self.items[rows, columns],
            features=self.features[rows, columns],
            relevant=self.relevant[rows, columns],
            wanted_counts=self.wanted_counts,
            request=self.request,
        )

    def ndcg(self, k: int = 10) -> Array:
        """The NDCG of each list in its present order."""
        return ndcg(self.relevant.numpy(), self.wanted_counts.numpy(), k)

    def is_beaten_by(self, score: float) -> bool:
        """Whether an NDCG@10 is clearly above that of these lists in a random order."""
        present = self.items >= 0
        lengths = present.sum(dim=1, keepdim=True).clamp(min=1)
        # In a random order, every place of a list has the same chance of a hit.
        hit_chances = self.relevant.sum(dim=1, keepdim=True) / lengths  # [requests, 1]
        expected_hits = hit_chances * present  # [requests, candidates]
        by_chance = ndcg(expected_hits.numpy(), self.wanted_counts.numpy()).mean()
        return bool(score > LEAST_GAIN_OVER_CHANCE * by_chance)


def feature_matrix(values: Mapping[str, Array | float], names: Sequence[str], rows: int) -> Array:
    """[rows, names]"""
    features = np.empty((rows, len(names)), np.float32)
    for column, name in enumerate(names):
        features[:, column] = values[name]
    return features


class Standardise(nn.Module):
    """(x - mean) / deviation, for each feature. An infinite deviation switches a feature off."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def fit(self, lists: CandidateLists) -> None:
        stride = len(lists) // LISTS_FOR_STANDARDISING + 1
        sample = lists.rows(np.arange(0, len(lists), stride))
        values = sample.features[sample.items >= 0].float()  # [candidates, features]
        deviation = values.std(dim=0)
        self.mean = values.mean(dim=0)
        # A feature that never varied has untrained weights, so it stays switched off.
        self.deviation = torch.where(deviation > 1e-4, deviation + 0.05, torch.inf)

    def forward(self, features: Tensor) -> Tensor:
        return (features.float() - self.mean) / self.deviation


@torch.inference_mode()
def scores_of(ranker: nn.Module, lists: CandidateLists) -> Tensor:
    """[requests, candidates]"""
    batches = np.split(np.arange(len(lists)), range(BATCH_SIZE, len(lists), BATCH_SIZE))
    scores = torch.cat([ranker(lists.rows(batch)) for batch in batches])
    return scores.masked_fill(lists.items < 0, MASKED_LOGIT)


def listwise_loss(scores: Tensor, lists: CandidateLists) -> Tensor:
    """Softmax cross-entropy, with each request's relevant items sharing one unit of weight."""
    logits = scores.masked_fill(lists.items < 0, MASKED_LOGIT)  # [requests, candidates]
    log_probabilities = logits.log_softmax(dim=1)
    of_relevant = (log_probabilities * lists.relevant).sum(dim=1)  # [requests]
    return -(of_relevant / lists.relevant.sum(dim=1)).mean()


def fit_ranker(
    name: str,
    ranker: nn.Module,
    training: CandidateLists,
    validation: CandidateLists,
    steps: int,
    seed: int,
    deadline: float = math.inf,
) -> float:
    """Returns the validation NDCG@10 of the weights that are kept.

    Every training list must hold a relevant item.
    """

    def loss_of(rows: Array) -> Tensor:
        batch = training.rows(rows)
        # The random part is below 1, so the relevant items are sampled first.
        priorities = torch.rand(batch.items.shape) + batch.relevant
        sampled = batch.best(priorities, CANDIDATES_SAMPLED)
        return listwise_loss(ranker(sampled), sampled)

    def validation_ndcg() -> float:
        top = validation.best(scores_of(ranker, validation), 10)
        return float(top.ndcg().mean())

    checkpoints = Checkpoints(ranker, validation_ndcg)
    phase = Phase(
        name,
        checkpoints,
        steps=steps,
        learning_rate=LEARNING_RATE,
        seed=seed,
        checks=3,
        deadline=deadline,
    )
    phase.run(loss_of, len(training), BATCH_SIZE)
    return checkpoints.scores[checkpoints.kept]
