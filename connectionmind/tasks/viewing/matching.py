"""What recall and pre-rank share: a request's vector meets each item's in an inner product."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Checkpoints, Phase
from connectionmind.support.metrics import ndcg
from connectionmind.tasks.lists import ABSENT
from connectionmind.tasks.viewing.catalogue import Catalogue, Requests

BATCH_SIZE, NEGATIVES = 256, 2048
LEARNING_RATE = 1e-2
TIME_HIDDEN = 0.1
"""The share of training requests that give no time, as a caller may not."""


class Matcher(nn.Module):
    def __init__(self, catalogue: Catalogue) -> None:
        super().__init__()
        self.slots = torch.arange(len(catalogue))
        self._table: Tensor | None = None

    def request_vectors(self, requests: Requests) -> tuple[Tensor, Tensor]:
        """[requests, width], and a loss of the network's own."""
        raise NotImplementedError

    def item_vectors(self, slots: Tensor) -> Tensor:
        raise NotImplementedError

    def train(self, mode: bool = True) -> "Matcher":
        self._table = None
        return super().train(mode)

    def loss(self, requests: Requests, targets: Tensor) -> Tensor:
        """Softmax over each target and a uniform sample of the catalogue."""
        vectors, own_loss = self.request_vectors(requests)
        negatives = 1 + torch.randperm(len(self.slots) - 1)[:NEGATIVES]
        wanted, others = self.item_vectors(torch.cat([targets, negatives])).split(
            [len(targets), len(negatives)]
        )
        not_rivals = (negatives == targets[:, None]) | (negatives == requests["trigger"][:, None])
        logits = [
            (vectors * wanted).sum(dim=1, keepdim=True),
            (vectors @ others.T).masked_fill(not_rivals, ABSENT),
        ]
        return own_loss - torch.cat(logits, dim=1).log_softmax(dim=1)[:, 0].mean()

    @torch.inference_mode()
    def scores(self, requests: Requests, slots: Tensor | None = None) -> Tensor:
        """Of each request's own `slots`, or of the whole catalogue."""
        if self._table is None:
            self._table = self.item_vectors(self.slots)
        vectors = self.request_vectors(requests)[0]
        return (
            vectors @ self._table.T
            if slots is None
            else (self._table[slots] @ vectors[..., None])[..., 0]
        )

    @torch.inference_mode()
    def top(self, requests: Requests, count: int) -> Array:
        """[requests, count] the best slots, the trigger aside."""
        found = []
        for rows in torch.arange(len(requests["trigger"])).split(BATCH_SIZE):
            scores = self.scores(take(requests, rows))
            scores[:, 0] = scores[torch.arange(len(rows)), requests["trigger"][rows]] = ABSENT
            found.append(scores.topk(min(count, len(self.slots) - 1)).indices)
        return torch.cat(found).numpy()


def take(requests: Requests, rows: Array | Tensor) -> Requests:
    return {name: values[rows] for name, values in requests.items()}


def fit_matcher(
    name: str,
    matcher: Matcher,
    training: tuple[Requests, Tensor],
    validation: tuple[Requests, Tensor],
    steps: int,
    seed: int,
    deadline: float = math.inf,
) -> float:
    """Each pair holds requests and their targets' slots. Returns the validation NDCG@10 of the weights kept."""

    def score() -> float:
        hits = matcher.top(validation[0], 10) == validation[1].numpy()[:, None]
        return float(ndcg(hits, 1).mean())

    checkpoints = Checkpoints(matcher, score)
    phase = Phase(
        name,
        checkpoints,
        steps=steps,
        learning_rate=LEARNING_RATE,
        seed=seed,
        checks=3,
        deadline=deadline,
    )
    phase.run(partial(_loss, matcher, training), len(training[1]), BATCH_SIZE)
    return checkpoints.scores[checkpoints.kept]


def catch_up(
    name: str, matcher: Matcher, latest: tuple[Requests, Tensor], seed: int, deadline: float
) -> None:
    """Two passes at half the rate, after validation has had its say."""
    steps = math.ceil(2 * len(latest[1]) / BATCH_SIZE)
    phase = Phase(
        name,
        Checkpoints(matcher),
        steps=steps,
        learning_rate=LEARNING_RATE / 2,
        seed=seed,
        checks=0,
        deadline=deadline,
    )
    phase.run(partial(_loss, matcher, latest), len(latest[1]), BATCH_SIZE)


def _loss(matcher: Matcher, cases: tuple[Requests, Tensor], rows: Array) -> Tensor:
    requests = take(cases[0], rows)
    requests["moment"] = requests["moment"] * (torch.rand(len(rows)) > TIME_HIDDEN)
    return matcher.loss(requests, cases[1][rows])
