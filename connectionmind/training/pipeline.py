"""From tables to a trained model: the phases in order, with validation deciding what is kept."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import OptionError
from connectionmind.exploration import Environment
from connectionmind.graphs.activity import activity_ranks
from connectionmind.policies import AnyPolicy, Rule
from connectionmind.policies.baselines import BASELINES
from connectionmind.policies.examples import Example
from connectionmind.policies.graph.learner import GraphLearner
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.policies.graph.pretraining import Corpus
from connectionmind.policies.graph.sentences import Sentences
from connectionmind.policies.language_models import has_lora, merged, with_lora
from connectionmind.policies.learning import LanguagePolicy
from connectionmind.policies.llm.pretrained import PretrainedPolicy
from connectionmind.policies.llm.rollouts import VllmRollouts, check_rollouts
from connectionmind.students.fading import FadingReader
from connectionmind.students.guided import Guided
from connectionmind.students.inference import ExpansionHead, GraphRanker, GraphStudent, Student
from connectionmind.students.network import weights_of
from connectionmind.support.cache import Cache
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Checkpoints, noting_cuts, share_of
from connectionmind.support.hardware import (
    agreed,
    describe_hardware,
    join_processes,
    of_first_process,
)
from connectionmind.support.memory import release_freed
from connectionmind.support.progress import log
from connectionmind.training import phases, resuming
from connectionmind.training.examples import build_examples, changed, scores_of
from connectionmind.training.folds import resolved
from connectionmind.training.graph_model import GraphModelTraining, catching_up, with_vectors
from connectionmind.training.graph_source import GraphSource
from connectionmind.training.lessons import AHEAD, lessons_of
from connectionmind.training.method import Method
from connectionmind.training.model import Model
from connectionmind.training.routing import FEWEST_COMPARED, routing
from connectionmind.training.settings import DEFAULT_POLICY, Settings, is_pretrained

TIME_SHARES = {
    "examples": 0.2,
    "ranker": 0.3,
    "comparison": 0.15,
    "pretraining": 0.45,
    "sft": 0.25,
    "grpo": 0.35,
    "student": 0.5,
    "catching up": 0.8,
}
"""With a time limit, the share of what is left that each phase may take."""
LEAST_GAIN = 0.005
"""Whatever slows an answer must add this share to its NDCG. A second round must also add more than chance would."""
POLICYS_SHORTLIST = 128
"""At least. It is there to be accurate, and can afford more than the student."""
ON_THE_RULES_LISTS = ", on the rule's lists"
GUIDED_STUDENT = "student with the policy's scores"


class Training:
    def __init__(
        self,
        dataset: Dataset,
        method: Method,
        settings: Settings,
        seed: int,
        cache: Cache,
        deadline: float = math.inf,
    ) -> None:
        self.method, self.seed, self._cache, self._deadline = method, seed, cache, deadline
        self.settings = replace(settings, predict=resolved(settings.predict, dataset))
        self.seconds: dict[str, float] = {}
        self.cut_short: list[str] = []
        self.curves: dict[str, list[dict[str, float]]] = {}
        self.scores: dict[str, float] = {}
        """Validation's, by what was scored."""
        self.graph_policy: GraphPolicy | None = None
        """The graph language model, once it is trained. Beside a pretrained policy it only orders the items."""
        self._corpus: Corpus | None = None
        self._graph_model = GraphModelTraining(settings.graph_model, seed, self.curves)
        log.info("Training on %s", dataset.summary())
        # Before the minutes that the rest takes, so that a mistyped name is reported at once.
        self._pretrained = self._load_pretrained()
        join_processes()
        self.sampler: Callable[[], AnyPolicy] | None = None
        if self._pretrained and settings.vllm_rollouts and settings.grpo_steps:
            self.sampler = VllmRollouts(self._pretrained, seed, settings.vllm_options).current
        with self._timed("examples") as end:
            self.source = GraphSource(dataset, method.features, seed)
            self._built = build_examples(self.source, self.settings, seed, cache, end)
            self.examples, self.validation = self._built.training, self._built.validation
            self.factor_settings, self.budget = (
                self._built.factor_settings,
                self.examples[0].environment.budget,
            )

    def model(self, keep_examples: bool = False) -> Model:
        """The ranker, pretraining, SFT, GRPO, distillation, and then the graph and the pretraining on all the data."""
        self.compare_with_rule()
        policy, kept_policy = self.policy()
        student, kept_student = self.student(policy)
        kept = {"policy": kept_policy, "student": kept_student}
        if baseline := self._better_baseline(kept_student):
            policy = student = BASELINES[baseline]
            kept = dict.fromkeys(kept, baseline)
            self.graph_policy = None
        report: dict[str, Any] = {
            "data": self.source.dataset.summary(),
            "policy": self.method.policy
            if isinstance(self.method.policy, str)
            else type(policy).__name__,
            "seed": self.seed,
            "hardware": describe_hardware(),
            "settings": self.settings.of_plain_training(),
            "rewards": {reward.__name__: weight for reward, weight in self.method.rewards.items()},
            "tuned": {"factors": asdict(self.factor_settings), "depth": self.budget.depth},
            "examples": {"training": len(self.examples), "validation": len(self.compared)},
            "validation_ndcg@10": self.scores,
            "kept": kept,
            "graph_model_ranks": self._graph_model_ranks,
            **routing(
                policy,
                student,
                changed(self.policys_examples, ranker=student),
                self._of_baselines(),
            ),
            "curves": self.curves,
            "seconds": self.seconds,
            "cut_short": self.cut_short,
        }
        if (
            not keep_examples
        ):  # they hold the folds' graphs, each nearly as large as the one that is built now
            del self.examples, self.validation, self.lessons, self.compared, self._built
            self._corpus = None
            release_freed(self.source.dataset.interactions.height)
        log.info("Building the graph of all the data")
        with self._timed("graph"):
            whole = self.source.environment(self.source.graph(), self.factor_settings, self.budget)
        graph_policy = None
        if self.graph_policy:
            graph_policy, student = self._caught_up(self.graph_policy, student, whole)
            whole = replace(whole, vectors=graph_policy.item_vectors(whole.graph))
        model = Model(
            replace(whole, ranker=student),
            student,
            activity_ranks(whole.graph),
            report,
            given_policy=None if self.method.policy == DEFAULT_POLICY else policy,
            loaded_graph_policy=graph_policy,
            loaded_dataset=self.source.dataset,
        )
        if self._pretrained:
            self._pretrained.ranks_with = model.agents_ranker
        return model

    @cached_property
    def ranker(self) -> GraphRanker | Student:
        if self.method.student:
            return self.method.student

        def fit() -> dict[str, Any]:
            checkpoints = phases.fit_ranker(self.examples, self.settings, self.seed, end)
            ranker = phases.shortlisted(
                GraphRanker(weights_of(checkpoints.model)), self.examples, end
            )
            weights = {name: values.tolist() for name, values in ranker.weights.items()}
            return {"weights": weights, "curves": checkpoints.curves}

        with self._timed("ranker") as end:
            # Sums over threads round differently in each process, and all must teach the policy for one ranker.
            fitted = of_first_process(self._cache.json("ranker", fit))
        self.curves |= fitted["curves"]
        return GraphRanker(
            {name: np.array(values, np.float32) for name, values in fitted["weights"].items()}
        )

    def compare_with_rule(self) -> None:
        """Settles the depth and the policy's examples. Scores the fixed rule under the ranker, and the baselines."""
        self.examples = changed(self.examples, ranker=self.ranker)
        self.validation = changed(self.validation, ranker=self.ranker)
        with self._timed("comparison") as end:
            rule = scores_of(Rule(), self.validation, share_of(end, 0.4))
            self.validation = self.validation[: len(rule)]
            if self.settings.depth is None:
                shallow = self.budget._replace(depth=1)
                in_one_round = scores_of(Rule(), changed(self.validation, budget=shallow))
                roaming = phases.Wanderer(np.random.default_rng(self.seed), detours=1)
                if not _pays(rule, in_one_round) and not _pays(
                    scores_of(roaming, self.validation), in_one_round
                ):
                    rule, self.budget = in_one_round, shallow
            in_one_round_each = self.budget._replace(
                depth=1, expansions=max(self.budget.expansions, 64)
            )
            self._by_example = {
                name: scores_of(
                    baseline, changed(self.validation, ranker=baseline, budget=in_one_round_each)
                )
                for name, baseline in BASELINES.items()
            } | {"rule": rule}
        self.examples = changed(self.examples, budget=self.budget)
        self.validation = changed(self.validation, budget=self.budget)

        self.lessons, self.compared = self.examples, self.validation
        if isinstance(self.method.policy, str):
            built = replace(self._built, training=self.examples, validation=self.validation)
            lessons = lessons_of(
                built, self.settings.predict, self.settings.graph_model.predictions, self.seed
            )
            self.lessons, self.compared = lessons.training, lessons.validation
            self._corpus = self._graph_model.corpus(lessons.sentences, lessons.graph)
            self._likes_read = len(lessons.sentences.items)
        places = {example: place for place, example in enumerate(self.validation)}
        self._compared_places = [places[example] for example in self.compared]
        for name, scores in self._by_example.items():
            self.scores[name] = float(scores[self._compared_places].mean())

    def policy(self) -> tuple[AnyPolicy, str]:
        """The best of its checkpoints, and that one's name."""
        policy = self.learner()
        checkpoints = self.taught(policy, self.settings)
        if isinstance(policy, GraphLearner):
            policy = self.graph_policy = self._finished(policy, checkpoints)
        elif isinstance(policy, LanguagePolicy):
            is_rounded = has_lora(policy.model) and policy.model.dtype != torch.float32
            policy.model = merged(policy.model)
            if is_rounded:  # merging has changed the model, and what is saved is what counts
                checkpoints.check_instead(f"{checkpoints.kept}, merged")
        if policy is not self.graph_policy and len(few := self.policys_examples) < len(
            self.compared
        ):
            self.scores[f"rule, on the policy's {len(few):,} examples"] = float(
                scores_of(Rule(), few).mean()
            )
        self.scores |= checkpoints.scores
        self.curves |= checkpoints.curves
        return policy, checkpoints.kept

    def learner(self) -> AnyPolicy:
        """The policy before SFT."""
        if not isinstance(self.method.policy, str):
            return self.method.policy
        if not self._pretrained:
            return self.graph_learner()
        if not self.graph_policy:
            # The settings of SFT and GRPO are the pretrained policy's. The graph model needs only its gate.
            usual = Settings(fewest_steps=self.settings.fewest_steps, grpo_steps=0)
            learner = self.graph_learner()
            checkpoints = self.taught(learner, usual, "graph-model-")
            self.graph_policy = self._with_shortlist(learner.served().on_the_rules_lists())
            self.scores["graph model" + ON_THE_RULES_LISTS] = agreed(
                self.validated(self.graph_policy)
            )
            self.curves |= {
                f"graph model's {name}": curve for name, curve in checkpoints.curves.items()
            }
        self._pretrained.ranks_with = self.graph_policy if self._graph_model_ranks else None
        return self._pretrained

    def graph_learner(self, pretrains: bool = True) -> GraphLearner:
        """A new one. The lessons and the compared examples get its vectors."""
        assert self._corpus
        model = self._graph_model.new_model(self._corpus)
        if pretrains:
            with self._timed("pretraining") as end:
                pretrain = partial(self._graph_model.pretrain, model, self._corpus, end)
                resuming.run_pretraining(self._cache, model, self.curves, pretrain)
        learner = GraphLearner(model, self._corpus.vocabulary, self.ranker)
        self.lessons, self.compared = with_vectors(learner.served(), self.lessons, self.compared)
        return learner

    def taught(self, policy: AnyPolicy, settings: Settings, prefix: str = "") -> Checkpoints:
        """By SFT and then GRPO. It is left at the best of its checkpoints. `prefix` sets its cached files apart."""
        checkpoints = self.checkpoints_of(policy)
        if not isinstance(policy, LanguagePolicy):
            checkpoints.check(type(policy).__name__)
            return checkpoints
        self.teach_by_sft(policy, checkpoints, settings, prefix)
        with self._timed("grpo") as end:
            arguments = (
                policy,
                checkpoints,
                self.lessons,
                self.method.rewards,
                settings,
                self.seed,
                end,
                self.sampler,
            )
            resuming.run_phase(
                self._cache, f"{prefix}grpo", checkpoints, partial(phases.run_grpo, *arguments)
            )
        if not checkpoints.scores:
            checkpoints.check("untrained")
        checkpoints.restore_best()
        return checkpoints

    def teach_by_sft(
        self, policy: LanguagePolicy, checkpoints: Checkpoints, settings: Settings, prefix: str = ""
    ) -> None:
        with self._timed("sft") as end:
            sft = partial(
                phases.run_sft, policy, checkpoints, self.lessons, settings, self.seed, end
            )
            resuming.run_phase(self._cache, f"{prefix}sft", checkpoints, sft)

    def student(self, teacher: AnyPolicy) -> tuple[Student, str]:
        """It keeps what it learns of the teacher's lists, and of the graph model's scores, where validation gains."""
        if not isinstance(self.ranker, GraphRanker):
            name = type(self.ranker).__name__
            self.scores[name] = agreed(self.validated(self.ranker))
            return self.ranker, name

        head = phases.new_head(self.examples[0], self.seed)
        student: GraphStudent | Guided = GraphStudent(self.ranker, ExpansionHead(weights_of(head)))
        kept = "rule"
        with self._timed("student") as end:
            examples = self.lessons[::-1][: self.settings.teacher_examples]
            is_the_rule = isinstance(teacher, GraphPolicy) and teacher.reads_by_the_rule
            taught = [] if is_the_rule else phases.taught_by(teacher, examples, share_of(end, 0.2))
            checkpoints = Checkpoints(head, lambda: self.validated(ExpansionHead(weights_of(head))))
            phases.distil(checkpoints, taught, self.settings, self.seed, share_of(end, 0.4))
            self.scores |= checkpoints.scores
            self.curves |= checkpoints.curves
            if checkpoints.scores and self._gains(checkpoints.kept, kept):
                student, kept = (
                    GraphStudent(self.ranker, ExpansionHead(weights_of(head))),
                    checkpoints.kept,
                )

            # Where the graph model adds nothing to the ranker, neither can an imitation of it.
            if self.graph_policy and self._corpus and self._graph_model_ranks:
                reader = self._graph_model.reader(
                    self.graph_policy, self._corpus, share_of(end, 0.6)
                )
                guided = Guided(
                    self.ranker,
                    student.head,
                    reader,
                    {"item_gate": self.graph_policy.gates["item_gate"]},
                )
                guided = phases.with_scores_of(
                    self.graph_policy, guided, examples, self.settings, self.seed, end
                )
                guided = phases.shortlisted(guided, self.lessons, end)
                self.scores[GUIDED_STUDENT] = agreed(
                    float(scores_of(guided, changed(self.compared, ranker=guided)).mean())
                )
                if self._gains(GUIDED_STUDENT, kept):
                    student, kept = guided, GUIDED_STUDENT
        return student, kept

    def checkpoints_of(self, policy: AnyPolicy) -> Checkpoints:
        if isinstance(policy, GraphLearner):
            return Checkpoints(policy.model, lambda: self.validated(policy.served()))
        model = policy.model if isinstance(policy, LanguagePolicy) else None
        return Checkpoints(model, lambda: float(scores_of(policy, self.policys_examples).mean()))

    def validated(self, policy: AnyPolicy) -> float:
        return float(scores_of(policy, self.compared).mean())

    @property
    def policys_examples(self) -> list[Example]:
        """An LLM is too slow to be scored on all that are compared."""
        return self.compared[: self.settings.policy_validation_examples]

    def _of_baselines(self) -> dict[str, Array]:
        """Their scores and the rule's, on the policy's examples."""
        places = self._compared_places[: len(self.policys_examples)]
        return {name: scores[places] for name, scores in self._by_example.items()}

    def _finished(self, learner: GraphLearner, checkpoints: Checkpoints) -> GraphPolicy:
        """With a shortlist; and with the rule's lists, which cost nothing to choose, unless its own are better."""
        policy, best = learner.served(), checkpoints.kept
        on_the_rules_lists = policy.on_the_rules_lists()
        name = best + ON_THE_RULES_LISTS
        checkpoints.scores[name] = agreed(self.validated(on_the_rules_lists))
        if checkpoints.scores[best] < (1 + LEAST_GAIN) * checkpoints.scores[name]:
            policy, best = on_the_rules_lists, name
        checkpoints.keep(best)
        return self._with_shortlist(policy)

    def _with_shortlist(self, policy: GraphPolicy) -> GraphPolicy:
        """A user's own student scores every candidate."""
        if not isinstance(self.ranker, GraphRanker):
            return policy
        return phases.shortlisted(policy, self.lessons, self._deadline, POLICYS_SHORTLIST)

    @property
    def _graph_model_ranks(self) -> bool:
        """Whether the graph model's order of the items is better than the ranker's, on the same lists."""
        name = next((name for name in self.scores if name.endswith(ON_THE_RULES_LISTS)), None)
        return self.graph_policy is not None and name is not None and self._gains(name, "rule")

    def _gains(self, name: str, other: str) -> bool:
        return self.scores[name] > (1 + LEAST_GAIN) * self.scores[other]

    def _better_baseline(self, student: str) -> str | None:
        """One that beats the student, and beats the rule by more than chance. A user's own part is never replaced."""
        best = max(BASELINES, key=lambda name: self._by_example[name].mean())
        is_better = self.scores[best] > self.scores[student] and _beats(
            self._by_example[best], self._by_example["rule"]
        )
        return best if is_better and self.method == Method() else None

    def _caught_up(
        self, policy: GraphPolicy, student: Student, whole: Environment
    ) -> tuple[GraphPolicy, Student]:
        """The graph model, and any reader of the student's, after a while on the likes that the folds hid."""
        with self._timed("catching up") as end:
            most = self.settings.graph_model.predictions
            sentences = Sentences.of(whole.graph, AHEAD[self.settings.predict], most, self.seed)
            corpus = self._graph_model.corpus(sentences, whole.graph)
            of_model, of_reader = catching_up(1 - self._likes_read / len(sentences.items))
            policy = self._graph_model.caught_up(policy, corpus, share_of(end, 0.8), of_model)
            if isinstance(student, Guided) and isinstance(student.reader, FadingReader):
                student = replace(
                    student,
                    reader=self._graph_model.reader(policy, corpus, end, of_reader, student.reader),
                )
        return policy, student

    def _load_pretrained(self) -> PretrainedPolicy | None:
        if not isinstance(self.method.policy, str) or not is_pretrained(self.method.policy):
            if self.settings.vllm_rollouts:
                raise OptionError("vllm_rollouts needs a pretrained policy; name one with --policy")
            return None
        if self.settings.vllm_rollouts and self.settings.grpo_steps:
            check_rollouts(self.settings.lora_rank)
        policy = PretrainedPolicy(self.method.policy, self.settings.titles, self.settings.last_turn)
        policy.model = with_lora(policy.model, self.settings.lora_rank, self.seed)
        return policy

    @contextmanager
    def _timed(self, name: str) -> Iterator[float]:
        """Gives the phase's deadline, and records how long it took."""
        started = time.monotonic()
        # A walk's products are too small to gain from threads.
        with threadpool_limits(1, "blas"), noting_cuts(name, self.cut_short):
            yield share_of(self._deadline, TIME_SHARES.get(name, 1))
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - started, 1)


def _pays(in_two_rounds: Array, in_one_round: Array) -> bool:
    gains_enough = in_two_rounds.mean() >= (1 + LEAST_GAIN) * in_one_round.mean()
    return gains_enough and (
        len(in_one_round) < FEWEST_COMPARED or _beats(in_two_rounds, in_one_round)
    )


def _beats(ours: Array, theirs: Array) -> bool:
    """By more than the standard error of the paired difference."""
    gains = ours - theirs
    is_clear = len(gains) >= FEWEST_COMPARED and gains.mean() > gains.std() / math.sqrt(len(gains))
    return bool(agreed(float(is_clear)))
