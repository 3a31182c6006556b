"""The graph language model's own phases: pretraining, and teaching the student's reader."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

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

LIKES_FOR_LARGE = 100
"""For each item. With fewer, a wider model or a longer training only learns the log by heart."""
SMALL, LARGE = {"width": 64, "epochs": 12}, {"width": 128, "epochs": 20}
UNORDERED_SHARE = 0.1


@dataclass(frozen=True)
class Stint:
    """A phase's steps and learning rate, as shares of pretraining's."""

    name: str
    steps: float
    rate: float


PRETRAINING = Stint("pretraining", 1, 1)
READER = Stint("student's reader", 1 / 10, 1)


def catching_up(withheld: float) -> tuple[Stint, Stint]:
    """The model's and the reader's, on all the data. The more of the likes were withheld, the longer they take."""
    steps, rate = (
        np.interp(withheld, [0.02, 0.12], [1 / 12, 1 / 2]),
        np.interp(withheld, [0.02, 0.12], [0.2, 1]),
    )
    return Stint("pretraining on all data", steps, rate), Stint(
        "student's reader on all data", steps / 4, rate
    )


class GraphModelTraining:
    def __init__(
        self, settings: GraphModelSettings, seed: int, curves: dict[str, list[dict[str, float]]]
    ) -> None:
        """Each phase adds its curve to `curves`."""
        self._settings = settings
        self._seed = seed
        self._curves = curves

    def corpus(self, sentences: Sentences, graph: Graph) -> Corpus:
        return Corpus(
            sentences, graph, Vocabulary.of(graph, self._settings.words), self._settings.batch_size
        )

    def new_model(self, corpus: Corpus) -> GraphLanguageModel:
        settings = self._settings
        width = settings.width or _usual(corpus.sentences)["width"]
        words = len(corpus.vocabulary)
        return GraphLanguageModel.new(
            corpus.graph, words, width, settings.layers, settings.window, self._seed
        )

    def pretrain(
        self, model: GraphLanguageModel, corpus: Corpus, deadline: float, stint: Stint = PRETRAINING
    ) -> None:
        if phase := self._phase(stint, model, corpus, deadline):
            pretrain(model, corpus, phase)
            # Sums round differently in each process, and all must go on with one model.
            model.take(of_first_process(weights_of(model)))

    def caught_up(
        self, policy: GraphPolicy, corpus: Corpus, deadline: float, stint: Stint
    ) -> GraphPolicy:
        """After a short while on a corpus that also holds what was hidden from it."""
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
        """The student's, which imitates the policy's."""
        teacher = GraphLanguageModel.of(policy).eval()
        torch.manual_seed(self._seed)
        reader = FadingMeans(teacher.config.hidden_size, teacher.config.max_position_embeddings)
        if earlier:
            reader.load_state_dict(
                {name: torch.tensor(values) for name, values in earlier.weights.items()}
            )
        if phase := self._phase(stint, reader.to(teacher.device), corpus, deadline):
            imitate(reader, teacher, corpus, phase)
        return FadingReader(of_first_process(weights_of(reader)))

    def _phase(
        self, stint: Stint, model: torch.nn.Module, corpus: Corpus, deadline: float
    ) -> Phase | None:
        """None if there is nothing to learn from."""
        settings, sentences = self._settings, corpus.sentences
        most = settings.predictions * (UNORDERED_SHARE if sentences.ahead is None else 1)
        epochs = _usual(sentences)["epochs"] if settings.epochs is None else settings.epochs
        predictions = min(epochs * sentences.predictions, most)
        steps = math.ceil(
            stint.steps * predictions / min(settings.batch_size, max(sentences.predictions, 1))
        )
        if not steps:
            return None
        log.info(
            "The %s: %s steps, with %s words",
            stint.name,
            f"{steps:,}",
            f"{len(corpus.vocabulary):,}",
        )
        checkpoints = Checkpoints(model)
        checkpoints.curves = self._curves
        return Phase(
            stint.name,
            checkpoints,
            steps=steps,
            learning_rate=stint.rate * settings.learning_rate,
            seed=self._seed,
            checks=0,
            deadline=deadline,
            # It holds for the first half, and then falls.
            rate=lambda progress: min((progress + 1 / steps) / WARM_UP, 1, 2 * (1 - progress)),
        )


def _usual(sentences: Sentences) -> dict[str, int]:
    return LARGE if sentences.likes_per_item >= LIKES_FOR_LARGE else SMALL


def with_vectors(policy: GraphPolicy, *groups: Sequence[Example]) -> list[list[Example]]:
    """The examples, in environments that have the vectors of their own fold's items."""
    environments = {example.environment for examples in groups for example in examples}
    # A visitor's environment is a copy of a fold's, and has the same factors.
    folds = {environment.factors: environment.graph for environment in environments}
    vectors = {factors: policy.item_vectors(graph) for factors, graph in folds.items()}
    changed = {
        environment: environment.having(vectors=vectors[environment.factors])
        for environment in environments
    }
    return [
        [replace(example, environment=changed[example.environment]) for example in examples]
        for examples in groups
    ]
