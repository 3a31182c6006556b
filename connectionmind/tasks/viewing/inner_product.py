"""What recall and pre-rank share: a score is the inner product of two vectors."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Checkpoints, Phase
from connectionmind.support.metrics import ndcg
from connectionmind.tasks.lists import MASKED_LOGIT
from connectionmind.tasks.viewing.vocabulary import ItemVocabulary, Requests

BATCH_SIZE = 256
NEGATIVES = 2048
LEARNING_RATE = 1e-2
SHARE_WITHOUT_TIME = 0.1
"""A caller need not give a time, so this share of the training requests have none."""


class LabelledRequests(NamedTuple):
    requests: Requests
    targets: Tensor
    """[requests] the slot of the item that the user went on to."""


class InnerProductNetwork(nn.Module):
    """score = request vector · item vector. A subclass says how each of the two is made."""

    def __init__(self, vocabulary: ItemVocabulary) -> None:
        super().__init__()
        self.slots = torch.arange(len(vocabulary))
        self._table: Tensor | None = None
        """[slots, width] every item's vector, kept until the network is trained again."""

    def request_vectors(self, requests: Requests) -> tuple[Tensor, Tensor]:
        """[requests, width], and any auxiliary loss of the network's own."""
        raise NotImplementedError

    def item_vectors(self, slots: Tensor) -> Tensor:
        """[slots, width]"""
        raise NotImplementedError

    def train(self, mode: bool = True) -> InnerProductNetwork:
        self._table = None
        return super().train(mode)

    def loss(self, requests: Requests, targets: Tensor) -> Tensor:
        """Sampled softmax: each target against one uniform sample of the items."""
        vectors, auxiliary_loss = self.request_vectors(requests)  # [batch, width]
        negatives = 1 + torch.randperm(len(self.slots) - 1)[:NEGATIVES]  # never slot 0
        item_vectors = self.item_vectors(torch.cat([targets, negatives]))
        of_targets, of_negatives = item_vectors.split([len(targets), len(negatives)])

        target_logits = (vectors * of_targets).sum(dim=1, keepdim=True)  # [batch, 1]
        negative_logits = vectors @ of_negatives.T  # [batch, negatives]
        is_target = negatives == targets[:, None]
        is_trigger = negatives == requests["trigger"][:, None]
        negative_logits = negative_logits.masked_fill(is_target | is_trigger, MASKED_LOGIT)
        log_probabilities = torch.cat([target_logits, negative_logits], dim=1).log_softmax(dim=1)
        return auxiliary_loss - log_probabilities[:, 0].mean()

    @torch.inference_mode()
    def scores(self, requests: Requests, slots: Tensor | None = None) -> Tensor:
        """Scores of each request's own [requests, candidates] slots, or else of every slot."""
        if self._table is None:
            self._table = self.item_vectors(self.slots)
        vectors, _ = self.request_vectors(requests)  # [requests, width]
        if slots is None:
            return vectors @ self._table.T
        return (self._table[slots] @ vectors[..., None])[..., 0]

    @torch.inference_mode()
    def top(self, requests: Requests, count: int) -> Array:
        """[requests, count] the best slots. The padding and the trigger rank last."""
        count = min(count, len(self.slots) - 1)
        found = []
        for rows in torch.arange(len(requests["trigger"])).split(BATCH_SIZE):
            batch = _rows_of(requests, rows)
            scores = self.scores(batch)  # [batch, slots]
            scores[:, 0] = MASKED_LOGIT
            scores[torch.arange(len(rows)), batch["trigger"]] = MASKED_LOGIT
            found.append(scores.topk(count).indices)
        return torch.cat(found).numpy()


def fit_network(
    name: str,
    network: InnerProductNetwork,
    training: LabelledRequests,
    validation: LabelledRequests,
    steps: int,
    seed: int,
    deadline: float = math.inf,
) -> float:
    """Returns the validation NDCG@10 of the weights that are kept."""

    def validation_ndcg() -> float:
        hits = network.top(validation.requests, 10) == validation.targets.numpy()[:, None]
        return float(ndcg(hits, 1).mean())

    checkpoints = Checkpoints(network, validation_ndcg)
    phase = Phase(
        name,
        checkpoints,
        steps=steps,
        learning_rate=LEARNING_RATE,
        seed=seed,
        checks=3,
        deadline=deadline,
    )
    phase.run(partial(_batch_loss, network, training), len(training.targets), BATCH_SIZE)
    return checkpoints.scores[checkpoints.kept]


def catch_up(
    name: str, network: InnerProductNetwork, latest: LabelledRequests, seed: int, deadline: float
) -> None:
    """Two more passes at half the rate. They include the validation cases, so none is checked."""
    steps = math.ceil(2 * len(latest.targets) / BATCH_SIZE)
    phase = Phase(
        name,
        Checkpoints(network),
        steps=steps,
        learning_rate=LEARNING_RATE / 2,
        seed=seed,
        checks=0,
        deadline=deadline,
    )
    phase.run(partial(_batch_loss, network, latest), len(latest.targets), BATCH_SIZE)


def _batch_loss(network: InnerProductNetwork, cases: LabelledRequests, rows: Array) -> Tensor:
    requests = _rows_of(cases.requests, rows)
    keeps_time = torch.rand(len(rows)) > SHARE_WITHOUT_TIME
    requests["moment"] = requests["moment"] * keeps_time  # moment 0 is the unknown time
    return network.loss(requests, cases.targets[rows])


def _rows_of(requests: Requests, rows: Array | Tensor) -> Requests:
    return {name: values[rows] for name, values in requests.items()}
