"""The graph language model's own phases: pretraining, and teaching the student's reader."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from connectionmind.graphs.graph import Graph
from connectionmind.policies.examples import Example
from connectionmind.policies.graph.model import GraphLanguageModel
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.policies.graph.pretraining import Corpus, imitate, pretrain
from connectionmind.policies.graph.sentences import Sentences
from connectionmind.policies.graph.vocabulary import Vocabulary
from connectionmind.students.fading import FadingReader
from connectionmind.students.network import FadingMeans, weights_of
from connectionmind.support.fitting import WARM_UP, Checkpoints, Phase
from connectionmind.support.hardware import of_first_process
from connectionmind.support.progress import log
from connectionmind.training.graph_model_settings import GraphModelSettings


class Size(NamedTuple):
    width: int
    epochs: int


SMALL = Size(width=64, epochs=12)
LARGE = Size(width=128, epochs=20)
LIKES_FOR_LARGE = 100
"""Likes per item. With fewer, a wider model or a longer training only learns the log by heart."""
UNORDERED_SHARE = 0.1
"""A log without an order gets this share of the most predictions."""


@dataclass(frozen=True)
class Stint:
    """A phase's steps and learning rate, as shares of pretraining's."""

    name: str
    steps: float
    rate: float


PRETRAINING = Stint("pretraining", steps=1, rate=1)
READER = Stint("student's reader", steps=1 / 10, rate=1)


def catching_up(withheld_share: float) -> tuple[Stint, Stint]:
    """The model's stint on all the data, and the reader's.

    Both grow with the share of the likes that pretraining did not read, from 2% up to 12%.
    """
    steps = np.interp(withheld_share, [0.02, 0.12], [1 / 12, 1 / 2])
    rate = np.interp(withheld_share, [0.02, 0.12], [0.2, 1])
    of_model = Stint("pretraining on all data", steps, rate)
    of_reader = Stint("student's reader on all data", steps / 4, rate)
    return of_model, of_reader


class GraphModelTraining:
    def __init__(
        self, settings: GraphModelSettings, seed: int, curves: dict[str, list[dict[str, float]]]
    ) -> None:
        """Each phase adds its curve to `curves`."""
        self._settings = settings
        self._seed = seed
        self._curves = curves

    def corpus(self, sentences: Sentences, graph: Graph) -> Corpus:
        vocabulary = Vocabulary.of(graph, self._settings.words)
        return Corpus(sentences, graph, vocabulary, self._settings.batch_size)

    def new_model(self, corpus: Corpus) -> GraphLanguageModel:
        settings = self._settings
        width = settings.width or _usual_size(corpus.sentences).width
        words = len(corpus.vocabulary)
        return GraphLanguageModel.new(
            corpus.graph, words, width, settings.layers, settings.window, self._seed
        )

    def pretrain(
        self, model: GraphLanguageModel, corpus: Corpus, deadline: float, stint: Stint = PRETRAINING
    ) -> None:
        phase = self._phase(stint, model, corpus, deadline)
        if phase:
            pretrain(model, corpus, phase)
            # Sums round differently in each process, and all must go on with one model.
            model.take(of_first_process(weights_of(model)))

    def caught_up(
        self, policy: GraphPolicy, corpus: Corpus, deadline: float, stint: Stint
    ) -> GraphPolicy:
        """The policy after more pretraining, on a corpus that also holds what was hidden."""
        model = GraphLanguageModel.of(policy.with_vocabulary(corpus.vocabulary))
        self.pretrain(model, corpus, deadline, stint)
        return replace(model.served(corpus.vocabulary, policy.ranker), gates=policy.gates)

    def reader(
        self,
        policy: GraphPolicy,
        corpus: Corpus,
        deadline: float,
        stint: Stint = READER,
        earlier: FadingReader | None = None,
    ) -> FadingReader:
        """A reader for the student, taught to give the policy's states. Starts from `earlier`."""
        teacher = GraphLanguageModel.of(policy).eval()
        torch.manual_seed(self._seed)
        reader = FadingMeans(teacher.config.hidden_size, teacher.config.max_position_embeddings)
        if earlier:
            weights = {name: torch.tensor(values) for name, values in earlier.weights.items()}
            reader.load_state_dict(weights)
        reader.to(teacher.device)
        phase = self._phase(stint, reader, corpus, deadline)
        if phase:
            imitate(reader, teacher, corpus, phase)
        return FadingReader(of_first_process(weights_of(reader)))

    def _phase(
        self, stint: Stint, model: torch.nn.Module, corpus: Corpus, deadline: float
    ) -> Phase | None:
        """None if there is nothing to learn from."""
        steps = self._steps(stint, corpus.sentences)
        if not steps:
            return None
        words = len(corpus.vocabulary)
        log.info("The %s: %s steps, with %s words", stint.name, f"{steps:,}", f"{words:,}")

        def rate_at(progress: float) -> float:
            """It warms up, holds until half way, and then falls to zero."""
            return min((progress + 1 / steps) / WARM_UP, 1, 2 * (1 - progress))

        checkpoints = Checkpoints(model)
        checkpoints.curves = self._curves
        return Phase(
            stint.name,
            checkpoints,
            steps=steps,
            learning_rate=stint.rate * self._settings.learning_rate,
            seed=self._seed,
            checks=0,
            deadline=deadline,
            rate=rate_at,
        )

    def _steps(self, stint: Stint, sentences: Sentences) -> int:
        settings = self._settings
        epochs = _usual_size(sentences).epochs if settings.epochs is None else settings.epochs
        is_unordered = sentences.ahead is None
        most = settings.predictions * (UNORDERED_SHARE if is_unordered else 1)
        predictions = min(epochs * sentences.predictions, most)
        per_step = min(settings.batch_size, max(sentences.predictions, 1))
        return math.ceil(stint.steps * predictions / per_step)


def _usual_size(sentences: Sentences) -> Size:
    return LARGE if sentences.likes_per_item >= LIKES_FOR_LARGE else SMALL


def with_vectors(policy: GraphPolicy, *groups: Sequence[Example]) -> list[list[Example]]:
    """Each group of examples, in environments that have the vectors of their own fold's items."""
    environments = {example.environment for examples in groups for example in examples}
    # A visitor's environment is a copy of a fold's with the same factors, so those name the fold.
    graphs = {environment.factors: environment.graph for environment in environments}
    vectors = {factors: policy.item_vectors(graph) for factors, graph in graphs.items()}
    copies = {
        environment: environment.having(vectors=vectors[environment.factors])
        for environment in environments
    }

    def moved(examples: Sequence[Example]) -> list[Example]:
        return [replace(example, environment=copies[example.environment]) for example in examples]

    return [moved(examples) for examples in groups]
