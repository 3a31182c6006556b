"""From tables to a trained model: the phases in order, with validation deciding what is kept.

`Training.model` is the outline, and the methods below it follow in the order in which they run.
How each phase learns is in `phases.py` and `graph_model.py`.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from connectionmind.datasets.dataset import Dataset
from connectionmind.exploration import Environment
from connectionmind.graphs.activity import activity_ranks
from connectionmind.policies import AnyPolicy, Rule
from connectionmind.policies.baselines import BASELINES
from connectionmind.policies.examples import Example
from connectionmind.policies.graph.learner import GraphLearner
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.policies.graph.pretraining import Corpus
from connectionmind.policies.graph.sentences import Sentences
from connectionmind.policies.language_models import has_lora, merged
from connectionmind.policies.learning import LanguagePolicy
from connectionmind.policies.llm.rollouts import VllmRollouts
from connectionmind.students.fading import FadingReader
from connectionmind.students.guided import Guided
from connectionmind.students.inference import ExpansionHead, GraphRanker, GraphStudent, Student
from connectionmind.students.network import ExpansionNetwork, weights_of
from connectionmind.support.cache import Cache
from connectionmind.support.fitting import Checkpoints, share_of
from connectionmind.support.hardware import (
    agreed,
    describe_hardware,
    join_processes,
    of_first_process,
)
from connectionmind.support.memory import release_freed
from connectionmind.support.progress import log
from connectionmind.training import phases, resuming
from connectionmind.training.comparison import (
    LEAST_GAIN,
    RULE,
    better_baseline,
    compare_rule_and_baselines,
    gains,
)
from connectionmind.training.examples import build_examples, changed, scores_of
from connectionmind.training.folds import resolved
from connectionmind.training.graph_model import GraphModelTraining, catching_up, with_vectors
from connectionmind.training.graph_source import GraphSource
from connectionmind.training.lessons import ITEMS_AHEAD, lessons_of
from connectionmind.training.method import Method
from connectionmind.training.model import Model
from connectionmind.training.pretrained import load_pretrained
from connectionmind.training.routing import routing
from connectionmind.training.settings import DEFAULT_POLICY, Settings
from connectionmind.training.timing import PhaseTimer

SMALLEST_POLICY_SHORTLIST = 128
"""The policy is there to be accurate, so it can afford a longer shortlist than the student."""

# Names of scores in the report.
ON_THE_RULES_LISTS = ", on the rule's lists"
GUIDED_STUDENT = "student with the policy's scores"


class Training:
    """One run of the method. Making it builds the examples, and `model` runs the rest.

    It holds four lists of examples:

    - `examples` teach the ranker.
    - `validation` sets the depth, and scores the baselines.
    - `lessons` teach the policy and the student. They are some of `examples`: pretraining must not
      have read their hidden items, or the language model would simply remember them.
    - `compared` score the policy and the student. They are some of `validation`, chosen likewise.
    """

    def __init__(
        self,
        dataset: Dataset,
        method: Method,
        settings: Settings,
        seed: int,
        cache: Cache,
        deadline: float = math.inf,
    ) -> None:
        self.method = method
        self.settings = replace(settings, predict=resolved(settings.predict, dataset))
        self.seed = seed
        self._cache = cache
        self._timer = PhaseTimer(deadline)

        self.curves: dict[str, list[dict[str, float]]] = {}
        self.scores: dict[str, float] = {}
        """Validation NDCG@10, by the name of what was scored."""
        self.graph_policy: GraphPolicy | None = None
        """The trained graph language model. Beside a pretrained policy it only orders the items."""
        self._graph_model_ranks = False
        """Whether it orders the items of the rule's lists better than the ranker does."""
        self._corpus: Corpus | None = None
        self._graph_model = GraphModelTraining(settings.graph_model, seed, self.curves)

        log.info("Training on %s", dataset.summary())
        # This comes first so that a mistyped name is reported at once, and not after minutes.
        self._pretrained = load_pretrained(method.policy, self.settings, seed)
        join_processes()
        self.sampler: Callable[[], AnyPolicy] | None = None
        if self._pretrained and settings.vllm_rollouts and settings.grpo_steps:
            self.sampler = VllmRollouts(self._pretrained, seed, settings.vllm_options).current

        with self._timer.phase("examples") as end:
            self.source = GraphSource(dataset, method.features, seed)
            self._built = build_examples(self.source, self.settings, seed, cache, end)
        self.examples = self._built.training
        self.validation = self._built.validation
        self.factor_settings = self._built.factor_settings
        self.budget = self.examples[0].environment.budget

    def model(self, keep_examples: bool = False) -> Model:
        # 1. Fit the ranker, and score the fixed rule under it.
        self.compare_with_rule()

        # 2. Pretrain the policy, and teach it by SFT and GRPO.
        policy, policy_name = self.policy()

        # 3. Distil the student from it.
        student, student_name = self.student(policy)

        # 4. Decide what is served. A baseline never replaces a part that the caller chose.
        baseline = better_baseline(self._by_example, self.scores, student_name)
        if baseline and self.method == Method():
            policy = student = BASELINES[baseline]
            policy_name = student_name = baseline
            self.graph_policy = None
            self._graph_model_ranks = False
        report = self._report(policy, student, {"policy": policy_name, "student": student_name})

        # 5. Build the graph with nothing hidden, and let the language model catch up on it.
        if not keep_examples:
            self._drop_examples()
        return self._on_all_data(policy, student, report)

    # 1. The ranker and the rule

    @cached_property
    def ranker(self) -> GraphRanker | Student:
        if self.method.student:
            return self.method.student
        with self._timer.phase("ranker") as end:
            fitted = self._cache.json("ranker", partial(self._fit_ranker, end))
            # Sums round differently in each process, and all must go on with one ranker.
            fitted = of_first_process(fitted)
        self.curves |= fitted["curves"]
        weights = {name: np.array(values, np.float32) for name, values in fitted["weights"].items()}
        return GraphRanker(weights)

    def _fit_ranker(self, deadline: float) -> dict[str, Any]:
        """Its weights and curves, as JSON for the cache."""
        checkpoints = phases.fit_ranker(self.examples, self.settings, self.seed, deadline)
        ranker = GraphRanker(weights_of(checkpoints.model))
        ranker = phases.shortlisted(ranker, self.examples, deadline)
        weights = {name: values.tolist() for name, values in ranker.weights.items()}
        return {"weights": weights, "curves": checkpoints.curves}

    def compare_with_rule(self) -> None:
        """Scores the rule and the baselines, and settles the depth and the policy's examples."""
        self.examples = changed(self.examples, ranker=self.ranker)
        self.validation = changed(self.validation, ranker=self.ranker)
        with self._timer.phase("comparison") as end:
            chooses_depth = self.settings.depth is None
            self.budget, self._by_example = compare_rule_and_baselines(
                self.validation, self.budget, chooses_depth, self.seed, end
            )
        scored_in_time = len(self._by_example[RULE])
        self.examples = changed(self.examples, budget=self.budget)
        self.validation = changed(self.validation[:scored_in_time], budget=self.budget)

        self._choose_lessons()
        places = {example: place for place, example in enumerate(self.validation)}
        self._compared_places = [places[example] for example in self.compared]
        for name, scores in self._by_example.items():
            self.scores[name] = float(scores[self._compared_places].mean())

    def _choose_lessons(self) -> None:
        """The caller's own policy comes with no graph language model, and takes every example."""
        self.lessons = self.examples
        self.compared = self.validation
        if isinstance(self.method.policy, str):
            built = replace(self._built, training=self.examples, validation=self.validation)
            most_likes = self.settings.graph_model.predictions
            lessons = lessons_of(built, self.settings.predict, most_likes, self.seed)
            self.lessons = lessons.training
            self.compared = lessons.validation
            self._corpus = self._graph_model.corpus(lessons.sentences, lessons.graph)
            self._likes_read = len(lessons.sentences.items)

    # 2. The policy

    def policy(self) -> tuple[AnyPolicy, str]:
        """The policy at its best checkpoint, and that checkpoint's name."""
        policy = self.learner()
        checkpoints = self.taught(policy, self.settings)
        if isinstance(policy, GraphLearner):
            policy = self.graph_policy = self._finished(policy, checkpoints)
        elif isinstance(policy, LanguagePolicy):
            # Merging at a low precision rounds the weights, so the model is then scored again.
            is_rounded = has_lora(policy.model) and policy.model.dtype != torch.float32
            policy.model = merged(policy.model)
            if is_rounded:
                checkpoints.check_instead(f"{checkpoints.kept}, merged")

        # A policy that was scored on fewer examples needs the rule's score on the same ones.
        few = self.policys_examples
        if policy is not self.graph_policy and len(few) < len(self.compared):
            name = f"rule, on the policy's {len(few):,} examples"
            self.scores[name] = float(scores_of(Rule(), few).mean())
        self.scores |= checkpoints.scores
        self.curves |= checkpoints.curves
        if self.method.rewards != Method().rewards and not checkpoints.kept.startswith("GRPO"):
            log.warning(
                "Your rewards have no effect on this model, since validation kept %r. "
                "The setting keep_grpo keeps what GRPO taught.",
                checkpoints.kept,
            )
        return policy, checkpoints.kept

    def learner(self) -> AnyPolicy:
        """The policy before SFT."""
        if not isinstance(self.method.policy, str):
            return self.method.policy
        if not self._pretrained:
            return self.graph_learner()
        if not self.graph_policy:
            self.graph_policy = self._graph_model_for_ranking()
        self._pretrained.ranks_with = self.graph_policy if self._graph_model_ranks else None
        return self._pretrained

    def graph_learner(self, pretrains: bool = True) -> GraphLearner:
        """A new graph language model. The lessons and the compared examples get its vectors."""
        assert self._corpus
        model = self._graph_model.new_model(self._corpus)
        if pretrains:
            with self._timer.phase("pretraining") as end:
                pretrain = partial(self._graph_model.pretrain, model, self._corpus, end)
                resuming.run_pretraining(self._cache, model, self.curves, pretrain)
        learner = GraphLearner(model, self._corpus.vocabulary, self.ranker)
        self.lessons, self.compared = with_vectors(learner.served(), self.lessons, self.compared)
        return learner

    def _graph_model_for_ranking(self) -> GraphPolicy:
        """A graph language model to order the items that a pretrained policy reaches."""
        # The caller's settings of SFT and GRPO are meant for the pretrained policy. This model
        # needs only its gate, which SFT teaches.
        settings = Settings(fewest_steps=self.settings.fewest_steps, grpo_steps=0)
        learner = self.graph_learner()
        checkpoints = self.taught(learner, settings, "graph-model-")
        policy = self._with_shortlist(learner.served().on_the_rules_lists())

        score = agreed(self.validated(policy))
        self.scores["graph model" + ON_THE_RULES_LISTS] = score
        self._graph_model_ranks = gains(score, self.scores[RULE])
        for name, curve in checkpoints.curves.items():
            self.curves[f"graph model's {name}"] = curve
        return policy

    def taught(self, policy: AnyPolicy, settings: Settings, prefix: str = "") -> Checkpoints:
        """Teaches the policy by SFT and then GRPO, and leaves it at its best checkpoint.

        `prefix` begins the names of its files in the cache.
        """
        checkpoints = self.checkpoints_of(policy)
        if not isinstance(policy, LanguagePolicy):
            checkpoints.check(type(policy).__name__)
            return checkpoints
        self.teach_by_sft(policy, checkpoints, settings, prefix)
        self._teach_by_grpo(policy, checkpoints, settings, prefix)
        if not checkpoints.scores:
            checkpoints.check("untrained")
        if settings.keep_grpo:
            checkpoints.keep_last()
        checkpoints.restore_best()
        return checkpoints

    def teach_by_sft(
        self, policy: LanguagePolicy, checkpoints: Checkpoints, settings: Settings, prefix: str = ""
    ) -> None:
        with self._timer.phase("sft") as end:

            def run() -> None:
                phases.run_sft(policy, checkpoints, self.lessons, settings, self.seed, end)

            resuming.run_phase(self._cache, f"{prefix}sft", checkpoints, run)

    def _teach_by_grpo(
        self, policy: LanguagePolicy, checkpoints: Checkpoints, settings: Settings, prefix: str
    ) -> None:
        rewards = self.method.rewards
        with self._timer.phase("grpo") as end:

            def run() -> None:
                phases.run_grpo(
                    policy,
                    checkpoints,
                    self.lessons,
                    rewards,
                    settings,
                    self.seed,
                    end,
                    self.sampler,
                )

            resuming.run_phase(self._cache, f"{prefix}grpo", checkpoints, run)

    def _finished(self, learner: GraphLearner, checkpoints: Checkpoints) -> GraphPolicy:
        """The graph language model as it is served, with a shortlist.

        It reads the rule's lists, which cost nothing to choose, unless its own are better.
        """
        with_own_lists = learner.served()
        with_rules_lists = with_own_lists.on_the_rules_lists()
        best = checkpoints.kept
        score = agreed(self.validated(with_rules_lists))
        checkpoints.scores[best + ON_THE_RULES_LISTS] = score
        self._graph_model_ranks = gains(score, self.scores[RULE])

        own_lists_pay = checkpoints.scores[best] >= (1 + LEAST_GAIN) * score
        if not own_lists_pay and not self.settings.keep_grpo:
            checkpoints.keep(best + ON_THE_RULES_LISTS)
            return self._with_shortlist(with_rules_lists)
        checkpoints.keep(best)
        return self._with_shortlist(with_own_lists)

    def _with_shortlist(self, policy: GraphPolicy) -> GraphPolicy:
        if not isinstance(self.ranker, GraphRanker):
            return policy  # The caller's own student scores every candidate.
        deadline = self._timer.deadline
        return phases.shortlisted(policy, self.lessons, deadline, SMALLEST_POLICY_SHORTLIST)

    # 3. The student

    def student(self, teacher: AnyPolicy) -> tuple[Student, str]:
        """The student and its name. It keeps its head and its reader only if validation gains."""
        if not isinstance(self.ranker, GraphRanker):
            name = type(self.ranker).__name__
            self.scores[name] = agreed(self.validated(self.ranker))
            return self.ranker, name

        # SFT began with the first lessons, so distillation begins with the last.
        examples = self.lessons[::-1][: self.settings.teacher_examples]
        with self._timer.phase("student") as end:
            head, name = self._distilled_head(teacher, examples, end)

            # Where the graph model adds nothing to the ranker, neither can an imitation of it.
            if self._graph_model_ranks and self._corpus:
                guided = self._guided_student(head, examples, end)
                scores = scores_of(guided, changed(self.compared, ranker=guided))
                self.scores[GUIDED_STUDENT] = agreed(float(scores.mean()))
                if gains(self.scores[GUIDED_STUDENT], self.scores[name]):
                    return guided, GUIDED_STUDENT
        return GraphStudent(self.ranker, head), name

    def _distilled_head(
        self, teacher: AnyPolicy, examples: list[Example], deadline: float
    ) -> tuple[ExpansionHead, str]:
        """A head that reads the teacher's lists, or else the rule's, and the name of its score."""
        network = phases.new_head(self.examples[0], self.seed)
        untrained = ExpansionHead(weights_of(network))  # It reads as the rule does.

        demonstrations = []
        teacher_is_the_rule = isinstance(teacher, GraphPolicy) and teacher.reads_by_the_rule
        if not teacher_is_the_rule:
            demonstrations = phases.taught_by(teacher, examples, share_of(deadline, 0.2))
        checkpoints = self.checkpoints_of_head(network)
        end = share_of(deadline, 0.4)
        phases.distil(checkpoints, demonstrations, self.settings, self.seed, end)
        self.scores |= checkpoints.scores
        self.curves |= checkpoints.curves

        if checkpoints.scores and gains(self.scores[checkpoints.kept], self.scores[RULE]):
            return ExpansionHead(weights_of(network)), checkpoints.kept
        return untrained, RULE

    def _guided_student(
        self, head: ExpansionHead, examples: list[Example], deadline: float
    ) -> Guided:
        """A student whose reader and gate imitate the graph language model's order of the items."""
        teacher = self.graph_policy
        assert teacher and self._corpus
        reader = self._graph_model.reader(teacher, self._corpus, share_of(deadline, 0.6))
        guided = Guided(self.ranker, head, reader, {"item_gate": teacher.gates["item_gate"]})
        guided = phases.distil_gate(teacher, guided, examples, self.settings, self.seed, deadline)
        return phases.shortlisted(guided, self.lessons, deadline)

    # 4. The report, with the choice of who is routed to the policy

    def _report(self, policy: AnyPolicy, student: Student, kept: dict[str, str]) -> dict[str, Any]:
        """Later phases still add to its curves, its seconds and what was cut short."""
        examples = changed(self.policys_examples, ranker=student)
        places = self._compared_places[: len(examples)]
        baseline_scores = {name: scores[places] for name, scores in self._by_example.items()}
        asked = self.method.policy
        return {
            "data": self.source.dataset.summary(),
            "policy": asked if isinstance(asked, str) else type(policy).__name__,
            "seed": self.seed,
            "hardware": describe_hardware(),
            "settings": self.settings.of_plain_training(),
            "rewards": {reward.__name__: weight for reward, weight in self.method.rewards.items()},
            "tuned": {"factors": asdict(self.factor_settings), "depth": self.budget.depth},
            "examples": {"training": len(self.examples), "validation": len(self.compared)},
            "validation_ndcg@10": self.scores,
            "kept": kept,
            "graph_model_ranks": self._graph_model_ranks,
            **routing(policy, student, examples, baseline_scores),
            "curves": self.curves,
            "seconds": self._timer.seconds,
            "cut_short": self._timer.cut_short,
        }

    # 5. All the data

    def _drop_examples(self) -> None:
        """They hold the folds' graphs, each nearly as large as the one that is built next."""
        del self.examples, self.validation, self.lessons, self.compared, self._built
        self._corpus = None
        release_freed(self.source.dataset.interactions.height)

    def _on_all_data(self, policy: AnyPolicy, student: Student, report: dict[str, Any]) -> Model:
        log.info("Building the graph of all the data")
        with self._timer.phase("graph"):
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

    def _caught_up(
        self, policy: GraphPolicy, student: Student, whole: Environment
    ) -> tuple[GraphPolicy, Student]:
        """The graph model and the student's reader, after reading the likes that the folds hid."""
        with self._timer.phase("catching up") as end:
            ahead = ITEMS_AHEAD[self.settings.predict]
            most_likes = self.settings.graph_model.predictions
            sentences = Sentences.of(whole.graph, ahead, most_likes, self.seed)
            corpus = self._graph_model.corpus(sentences, whole.graph)

            withheld_share = 1 - self._likes_read / len(sentences.items)
            model_stint, reader_stint = catching_up(withheld_share)
            policy = self._graph_model.caught_up(policy, corpus, share_of(end, 0.8), model_stint)
            if isinstance(student, Guided) and isinstance(student.reader, FadingReader):
                reader = self._graph_model.reader(policy, corpus, end, reader_stint, student.reader)
                student = replace(student, reader=reader)
        return policy, student

    # Validation, for every phase

    def validated(self, policy: AnyPolicy) -> float:
        return float(scores_of(policy, self.compared).mean())

    def checkpoints_of(self, policy: AnyPolicy) -> Checkpoints:
        if isinstance(policy, GraphLearner):
            return Checkpoints(policy.model, lambda: self.validated(policy.served()))
        model = policy.model if isinstance(policy, LanguagePolicy) else None
        return Checkpoints(model, lambda: float(scores_of(policy, self.policys_examples).mean()))

    def checkpoints_of_head(self, network: ExpansionNetwork) -> Checkpoints:
        return Checkpoints(network, lambda: self.validated(ExpansionHead(weights_of(network))))

    @property
    def policys_examples(self) -> list[Example]:
        """The first of `compared`, because an LLM is too slow to be scored on them all."""
        return self.compared[: self.settings.policy_validation_examples]
