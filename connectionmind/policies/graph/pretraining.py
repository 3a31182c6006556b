"""Next-item prediction over all histories, by the language model and then by the student's reader.

Both give an item the same kind of logit, from their own state after each position:

    logit = state · the item's vector + POPULARITY_PRIOR · log(1 + its likes)

The softmax is over the target and a sample of negatives, and not over all the items.
"""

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
from connectionmind.policies.graph.vocabulary import Spelling, Vocabulary
from connectionmind.students.guidance import POPULARITY_PRIOR
from connectionmind.students.network import FadingMeans
from connectionmind.support.arrays import NONE
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Phase
from connectionmind.support.hardware import rounded_products
from connectionmind.support.muon import Muon

RULED_OUT_LOGIT = -1e4
MATRIX_WEIGHT_DECAY = 0.05
LIKES_PER_ITEM = (15, 200)
"""Of a sparse log and of a dense one."""
REGULARISATION = (0.4, 0.15)
"""For those two. The sparse one gets more, since an item's few likes are soon learned by heart."""


def regularisation(sentences: Sentences) -> float:
    """Both the dropout and the words' weight decay, interpolated by the log of likes per item."""
    density = np.log(sentences.likes_per_item)
    return float(np.interp(density, np.log(LIKES_PER_ITEM), REGULARISATION))


class Embedded(NamedTuple):
    """A batch, with vectors in place of its items. A prediction is one position of one window."""

    inputs: Tensor
    """[windows, positions, width], normalised."""
    targets: Tensor
    """[predictions, width]"""
    negatives: Tensor
    """[negatives, width]"""
    offsets: Tensor
    """[predictions, 1 + negatives] all of a logit that does not depend on the state."""
    is_real: Tensor
    """[predictions] those that are not padding."""

    def logits(self, states: Tensor) -> Tensor:
        """[predictions, 1 + negatives], the target's first, from [windows, positions, width]."""
        states = states.flatten(0, 1)  # [predictions, width]
        of_targets = (states * self.targets).sum(dim=1, keepdim=True)  # [predictions, 1]
        of_negatives = states @ self.negatives.T  # [predictions, negatives]
        return torch.cat([of_targets, of_negatives], dim=1) + self.offsets

    def mean(self, losses: Tensor) -> Tensor:
        """Of [predictions] losses, without the padding."""
        return (losses * self.is_real).sum() / self.is_real.sum()


@dataclass(frozen=True)
class Corpus:
    """Some sentences, and the graph that says how their items are spelt."""

    sentences: Sentences
    graph: Graph
    vocabulary: Vocabulary
    batch_size: int

    def batches(self, model: GraphLanguageModel, random: np.random.Generator) -> Iterator[Embedded]:
        """Without end. Each has the model's word vectors as they are when it is asked for."""
        items = self.graph.of_kind(Kind.ITEM)
        spelling = self.vocabulary.spelling(self.graph, items)
        likes = np.bincount(self.sentences.items, minlength=items[-1] + 1)
        priors = (POPULARITY_PRIOR * np.log1p(likes)).astype(np.float32)  # by graph number
        window = model.config.max_position_embeddings
        for batch in self.sentences.batches(window, self.batch_size, random):
            yield self._embedded(batch, model, spelling, priors)

    def _embedded(
        self, batch: Batch, model: GraphLanguageModel, spelling: Spelling, priors: Array
    ) -> Embedded:
        def on_device(array: Array) -> Tensor:
            return torch.from_numpy(array).to(model.device)

        inputs = batch.inputs.ravel()  # [predictions]
        is_real = batch.targets.ravel() != NONE
        targets = np.where(is_real, batch.targets.ravel(), inputs)  # any item will do for padding

        # Each distinct item's words are summed only once.
        items = np.concatenate([inputs, targets, batch.negatives])
        distinct, places = np.unique(items, return_inverse=True)
        rows = distinct - self.graph.first_item
        words = on_device(spelling.words[rows])
        weights = on_device(spelling.weights[rows])
        of_distinct = model.item_vectors(words, weights)  # [distinct items, width]
        vectors = functional.embedding(on_device(places), of_distinct)  # [items, width]

        sizes = [len(inputs), len(targets), len(batch.negatives)]
        of_inputs, of_targets, of_negatives = vectors.split(sizes)
        return Embedded(
            inputs=normalised(of_inputs).unflatten(0, batch.inputs.shape),
            targets=of_targets,
            negatives=of_negatives,
            offsets=on_device(_offsets(batch, targets, priors)),
            is_real=on_device(is_real),
        )


def _offsets(batch: Batch, targets: Array, priors: Array) -> Array:
    """[predictions, 1 + negatives]"""
    offsets = np.empty((len(targets), 1 + len(batch.negatives)), np.float32)
    offsets[:, 0] = priors[targets]
    # The logQ correction. A negative that had the chance q stands for 1 / q items, so that the sum
    # over the negatives estimates the whole softmax's.
    offsets[:, 1:] = priors[batch.negatives] - batch.log_chances
    offsets[:, 1:] += np.float32(RULED_OUT_LOGIT) * batch.is_ruled_out.reshape(len(targets), -1)
    return offsets


@rounded_products()
def pretrain(model: GraphLanguageModel, corpus: Corpus, phase: Phase) -> None:
    """By cross-entropy, averaged over the predictions: loss = -log softmax(logits)[target]"""
    random = np.random.default_rng(phase.seed)
    dropout = regularisation(corpus.sentences)

    def loss_of(batch: Embedded) -> Tensor:
        states = model(_dropped_out(batch.inputs, dropout, random))  # [windows, positions, width]
        log_probabilities = batch.logits(states).log_softmax(dim=1)
        return batch.mean(-log_probabilities[:, 0])

    llama = model.model
    adamw, muon = _optimizers(llama.layers, llama.norm.weight, phase.learning_rate)
    adamw.add_param_group({"params": [llama.embed_tokens.weight], "weight_decay": dropout})
    phase.descend(map(loss_of, corpus.batches(model, random)), [adamw, muon])


def _dropped_out(inputs: Tensor, dropout: float, random: np.random.Generator) -> Tensor:
    """With a mask from random bytes. On a CPU, torch's own dropout takes several times as long."""
    is_kept = random.integers(256, size=inputs.shape, dtype=np.uint8) >= 256 * dropout
    mask = is_kept * np.float32(1 / (1 - dropout))
    return inputs * torch.from_numpy(mask).to(inputs.device)


@rounded_products()
def imitate(reader: FadingMeans, model: GraphLanguageModel, corpus: Corpus, phase: Phase) -> None:
    """Train the reader by cross-entropy against the language model, averaged over the predictions:

    loss = -Σ the language model's probability of an item · log the reader's
    """
    batches = corpus.batches(model, np.random.default_rng(phase.seed))

    def losses() -> Iterator[Tensor]:
        while True:
            with torch.no_grad():  # for the batch too, so that the words' vectors stay as they are
                batch = next(batches)
                taught = batch.logits(model(batch.inputs)).softmax(dim=1)
            logits = batch.logits(reader(batch.inputs))  # [predictions, 1 + negatives]
            yield batch.mean(functional.cross_entropy(logits, taught, reduction="none"))

    layers = nn.ModuleList([reader.mix, reader.up, reader.down])
    phase.descend(losses(), _optimizers(layers, reader.log_fades, phase.learning_rate))


def _optimizers(
    layers: nn.Module, extra: Tensor, learning_rate: float
) -> tuple[torch.optim.AdamW, Muon]:
    """Muon for the layers' matrices, which then learn in about half as many steps.

    AdamW takes their other parameters, and the `extra` one.
    """
    matrices = [parameter for parameter in layers.parameters() if parameter.ndim == 2]
    others = [parameter for parameter in layers.parameters() if parameter.ndim != 2]
    adamw = torch.optim.AdamW(
        [*others, extra], learning_rate, betas=(0.9, 0.98), weight_decay=0, fused=True
    )
    return adamw, Muon(matrices, learning_rate, MATRIX_WEIGHT_DECAY)
