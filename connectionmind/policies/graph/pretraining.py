"""Next-item prediction over all histories: by the language model, and by the student's reader that imitates it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind
from connectionmind.policies.graph.model import GraphLanguageModel, normalised
from connectionmind.policies.graph.sentences import Batch, Sentences
from connectionmind.policies.graph.vocabulary import Vocabulary
from connectionmind.students.guidance import POPULARITY_PRIOR
from connectionmind.students.network import FadingMeans
from connectionmind.support.arrays import NONE
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Phase
from connectionmind.support.hardware import rounded_products
from connectionmind.support.muon import Muon

RULED_OUT = -1e4
MATRIX_DECAY = 0.05
SPARSE, DENSE = 15, 200
"""Likes for each item."""


def regularisation(sentences: Sentences) -> float:
    """Both the dropout and the words' weight decay. An item's few likes are soon learned by heart."""
    return float(np.interp(np.log(sentences.likes_per_item), np.log([SPARSE, DENSE]), [0.4, 0.15]))


class Embedded(NamedTuple):
    """A batch, with vectors in place of its items."""

    inputs: Tensor
    """[windows, positions, width], normalised."""
    targets: Tensor
    """[windows · positions, width]"""
    negatives: Tensor
    """[negatives, width]"""
    offsets: Tensor
    """[windows · positions, 1 + negatives] all of a logit that does not depend on the state."""
    is_real: Tensor
    """[windows · positions] not padding."""

    def logits(self, states: Tensor) -> Tensor:
        """[windows · positions, 1 + negatives], the target's first."""
        states = states.flatten(0, 1)
        of_targets = (states * self.targets).sum(dim=1, keepdim=True)
        return torch.cat([of_targets, states @ self.negatives.T], dim=1) + self.offsets

    def mean(self, losses: Tensor) -> Tensor:
        return (losses * self.is_real).sum() / self.is_real.sum()


@dataclass(frozen=True)
class Corpus:
    """Some sentences, and the graph that says how their items are spelt."""

    sentences: Sentences
    graph: Graph
    vocabulary: Vocabulary
    batch_size: int

    def batches(self, model: GraphLanguageModel, random: np.random.Generator) -> Iterator[Embedded]:
        items = self.graph.of_kind(Kind.ITEM)
        spelling = self.vocabulary.spelling(self.graph, items)
        likes = np.bincount(self.sentences.items, minlength=items[-1] + 1)
        priors = (POPULARITY_PRIOR * np.log1p(likes)).astype(np.float32)

        def on_device(array: Array) -> Tensor:
            return torch.from_numpy(array).to(model.device)

        for batch in self.sentences.batches(
            model.config.max_position_embeddings, self.batch_size, random
        ):
            is_real = batch.targets != NONE
            targets = np.where(is_real, batch.targets, batch.inputs).ravel()
            # Each distinct item's words are summed once.
            distinct, places = np.unique(
                np.r_[batch.inputs.ravel(), targets, batch.negatives], return_inverse=True
            )
            rows = distinct - self.graph.first_item
            vectors = model.item_vectors(
                on_device(spelling.words[rows]), on_device(spelling.weights[rows])
            )
            sizes = [len(targets), len(targets), len(batch.negatives)]
            inputs, of_targets, of_negatives = functional.embedding(
                on_device(places), vectors
            ).split(sizes)
            yield Embedded(
                normalised(inputs).unflatten(0, batch.inputs.shape),
                of_targets,
                of_negatives,
                on_device(_offsets(batch, targets, priors)),
                on_device(is_real.ravel()),
            )


def _offsets(batch: Batch, targets: Array, priors: Array) -> Array:
    offsets = np.empty((len(targets), 1 + len(batch.negatives)), np.float32)
    offsets[:, 0] = priors[targets]
    # The logQ correction: a negative stands for 1 / its chance of items, so their sum estimates the whole softmax's.
    offsets[:, 1:] = priors[batch.negatives] - batch.log_chances
    offsets[:, 1:] += np.float32(RULED_OUT) * batch.is_ruled_out.reshape(len(targets), -1)
    return offsets


@rounded_products()
def pretrain(model: GraphLanguageModel, corpus: Corpus, phase: Phase) -> None:
    """Cross-entropy of each position's target, by a sampled softmax."""
    random = np.random.default_rng(phase.seed)
    dropout = regularisation(corpus.sentences)

    def loss_of(batch: Embedded) -> Tensor:
        # torch's own dropout draws its mask several times as slowly on a CPU.
        is_kept = random.integers(256, size=batch.inputs.shape, dtype=np.uint8) >= 256 * dropout
        inputs = batch.inputs * torch.from_numpy(is_kept * np.float32(1 / (1 - dropout))).to(
            model.device
        )
        return batch.mean(-batch.logits(model(inputs)).log_softmax(dim=1)[:, 0])

    word_vectors = model.model.embed_tokens.weight
    optimizers = _optimizers(model.model.layers, phase.learning_rate, model.model.norm.weight)
    optimizers[0].add_param_group({"params": [word_vectors], "weight_decay": dropout})
    phase.descend(map(loss_of, corpus.batches(model, random)), optimizers)


@rounded_products()
def imitate(reader: FadingMeans, model: GraphLanguageModel, corpus: Corpus, phase: Phase) -> None:
    """Cross-entropy of the reader's distribution over the next item, against the language model's."""
    batches = corpus.batches(model, np.random.default_rng(phase.seed))

    def losses() -> Iterator[Tensor]:
        while True:
            with torch.no_grad():
                batch = next(batches)
                taught = batch.logits(model(batch.inputs)).softmax(dim=1)
            yield batch.mean(
                functional.cross_entropy(
                    batch.logits(reader(batch.inputs)), taught, reduction="none"
                )
            )

    layers = nn.ModuleList([reader.mix, reader.up, reader.down])
    phase.descend(losses(), _optimizers(layers, phase.learning_rate, reader.log_fades))


def _optimizers(
    layers: nn.Module, learning_rate: float, other: Tensor
) -> list[torch.optim.Optimizer]:
    """Muon for the layers' matrices, which then learn in about half as many steps; AdamW for all else."""
    matrices = [parameter for parameter in layers.parameters() if parameter.ndim == 2]
    others = [parameter for parameter in layers.parameters() if parameter.ndim != 2]
    return [
        torch.optim.AdamW(
            [*others, other], learning_rate, betas=(0.9, 0.98), weight_decay=0, fused=True
        ),
        Muon(matrices, learning_rate, MATRIX_DECAY),
    ]
