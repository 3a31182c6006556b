"""From tables to a trained model: the phases in order, with validation deciding what is kept."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from threadpoolctl import threadpool_limits

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import OptionError
from connectionmind.exploration.features import FEATURES, Feature
from connectionmind.graphs.activity import activity_ranks
from connectionmind.policies import AnyPolicy, Rule
from connectionmind.policies.baselines import BASELINES
from connectionmind.policies.compact import CompactPolicy
from connectionmind.policies.language_models import has_lora, merged, with_lora
from connectionmind.policies.learning import LanguagePolicy
from connectionmind.policies.llm.pretrained import PretrainedPolicy
from connectionmind.policies.llm.rollouts import VllmRollouts, check_rollouts
from connectionmind.policies.rewards import REWARDS, Reward
from connectionmind.students.inference import ExpansionHead, GraphRanker, GraphStudent, Student
from connectionmind.students.network import weights_of
from connectionmind.support.cache import Cache
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Checkpoints, share_of
from connectionmind.support.hardware import agreed, describe_hardware, join_processes, of_first_process
from connectionmind.support.memory import release_freed
from connectionmind.support.progress import log
from connectionmind.training import phases
from connectionmind.training.examples import Catalogue, build_examples, changed, scores_of
from connectionmind.training.folds import resolved
from connectionmind.training.model import Model
from connectionmind.training.settings import Settings

# With a time limit, the share of what is left that each phase may take.
TIME_SHARES = {"examples": 0.25, "ranker": 0.45, "comparison": 0.25, "sft": 0.35, "grpo": 0.55, "student": 0.85}
SECOND_ROUND_GAIN = 0.005
"""A second round nearly doubles an answer's time. It must add this share to its NDCG, and more than chance would."""
FEWEST_COMPARED = 30
"""On fewer validation examples, chance alone would often swap the model for trending items, which have no paths."""


@dataclass(frozen=True)
class Method:
    """The parts that a researcher can swap."""

    policy: str | AnyPolicy = "compact"
    student: Student | None = None
    rewards: Mapping[Reward, float] = field(default_factory=REWARDS.copy)
    features: Mapping[str, Feature] = field(default_factory=FEATURES.copy)

    @classmethod
    def of(cls, features: Mapping[str, Feature] | None = None, **parts: Any) -> "Method":
        """`features` join the built-in ones."""
        return cls(features=FEATURES | dict(features or {}), **parts)

    def __post_init__(self) -> None:
        names = {getattr(reward, "__name__", "") for reward in self.rewards} - {""}
        if not names or len(names) < len(self.rewards):
            raise OptionError("rewards are one or more functions, each with a name of its own")

    @property
    def is_built_in(self) -> bool:
        """Only then can a cache tell whether the code has changed."""
        return isinstance(self.policy, str) and self == Method(self.policy)


class Training:
    def __init__(
        self, dataset: Dataset, method: Method, settings: Settings, seed: int, cache: Cache, deadline: float = math.inf
    ) -> None:
        self.method, self.seed, self._cache, self._deadline = method, seed, cache, deadline
        self.settings = replace(settings, predict=resolved(settings.predict, dataset))
        self.seconds: dict[str, float] = {}
        self.curves: dict[str, list[dict[str, float]]] = {}
        log.info("Training on %s", dataset.summary())
        # Before the minutes that the rest takes, so that a mistyped name is reported at once.
        self._pretrained = self._load_pretrained()
        join_processes()
        self.sampler: Callable[[], AnyPolicy] | None = None
        if self._pretrained and settings.vllm_rollouts and settings.grpo_steps:
            self.sampler = VllmRollouts(self._pretrained, seed, settings.vllm_options).current
        with self._timed("examples") as end:
            self.catalogue = Catalogue(dataset, method.features, seed)
            examples = build_examples(self.catalogue, self.settings, seed, cache, end)
            self.examples, self.validation = examples.training, examples.validation
            self.factor_settings, self.budget = examples.factor_settings, self.examples[0].environment.budget

    def model(self, keep_examples: bool = False) -> Model:
        """Ranker, then SFT, then GRPO, then distillation."""
        rule = self.compare_with_rule()
        policy, of_policy = self.policy(rule)
        student, of_student = self.student(None if of_policy.kept == "rule" else policy, rule)
        scores = {name: self._mean(each) for name, each in self.baselines.items()}
        scores |= {"rule": self._mean(rule), **of_policy.scores, **of_student.scores}
        kept = {"policy": of_policy.kept, "student": of_student.kept}
        best = max(self.baselines, key=lambda name: self.baselines[name].mean())
        if self.method == Method() and scores[best] > scores[of_student.kept] and _beats(self.baselines[best], rule):
            student, kept = BASELINES[best], dict.fromkeys(kept, best)
        report: dict[str, Any] = {
            "data": self.catalogue.dataset.summary(),
            "policy": self.method.policy if isinstance(self.method.policy, str) else type(policy).__name__,
            "seed": self.seed,
            "hardware": describe_hardware(),
            "settings": self.settings.of_plain_training(),
            "rewards": {reward.__name__: weight for reward, weight in self.method.rewards.items()},
            "tuned": {"factors": asdict(self.factor_settings), "depth": self.budget.depth},
            "examples": {"training": len(self.examples), "validation": len(self._compared)},
            "validation_ndcg@10": scores,
            "kept": kept,
            "policy_learned": scores[of_policy.kept] >= scores["rule"],
            "curves": self.curves | of_policy.curves | of_student.curves,
            "seconds": self.seconds,
        }
        if not keep_examples:  # they hold the folds' graphs, each nearly as large as the one that is built now
            del self.examples, self.validation, self._compared
            release_freed(self.catalogue.dataset.interactions.height)
        log.info("Building the graph of all the data")
        with self._timed("graph"):
            whole = self.catalogue.environment(self.catalogue.graph(), self.factor_settings, self.budget)
        environment = replace(whole, ranker=student)
        return Model(environment, student, activity_ranks(environment.graph), report, policy, self.catalogue.dataset)

    @cached_property
    def ranker(self) -> GraphRanker | Student:
        if self.method.student:
            return self.method.student

        def fit() -> dict[str, Any]:
            checkpoints = phases.fit_ranker(self.examples, self.settings, self.seed, end)
            ranker = phases.shortlisted(GraphRanker(weights_of(checkpoints.model)), self.examples, end)
            weights = {name: values.tolist() for name, values in ranker.weights.items()}
            return {"weights": weights, "curves": checkpoints.curves}

        with self._timed("ranker") as end:
            # Sums over threads round differently in each process, and all must teach the policy for one ranker.
            fitted = of_first_process(self._cache.json("ranker", fit))
        self.curves |= fitted["curves"]
        return GraphRanker({name: np.array(values, np.float32) for name, values in fitted["weights"].items()})

    def compare_with_rule(self) -> Array:
        """Settles the depth, and gives the fixed rule's validation scores under the ranker."""
        self.validation = changed(self.validation, ranker=self.ranker)
        with self._timed("comparison") as end:
            rule = scores_of(Rule(), self.validation, share_of(end, 0.4))
            self.validation = self.validation[: len(rule)]
            if self.settings.depth is None:
                shallow = self.budget._replace(depth=1)
                in_one_round = scores_of(Rule(), changed(self.validation, budget=shallow))
                roaming = phases.Wanderer(np.random.default_rng(self.seed), detours=1)
                if not _pays(rule, in_one_round) and not _pays(scores_of(roaming, self.validation), in_one_round):
                    rule, self.budget = in_one_round, shallow
            in_one_round_each = self.budget._replace(depth=1, expansions=max(self.budget.expansions, 64))
            self.baselines = {
                name: scores_of(baseline, changed(self.validation, ranker=baseline, budget=in_one_round_each))
                for name, baseline in BASELINES.items()
            }
        self.examples = changed(self.examples, ranker=self.ranker, budget=self.budget)
        self.validation = changed(self.validation, budget=self.budget)
        self._compared = self.validation[: self.settings.policy_validation_examples]
        return rule

    def policy(self, rule: Array, until: str = "grpo") -> tuple[AnyPolicy, Checkpoints]:
        """The best of the checkpoints. The compact policy's first is the rule itself."""
        given = self._pretrained or self.method.policy
        policy = CompactPolicy.new(self.examples[0].environment.graph, self.seed) if isinstance(given, str) else given
        checkpoints = self.checkpoints(policy.model if isinstance(policy, LanguagePolicy) else None, lambda: policy)
        if not isinstance(policy, LanguagePolicy):
            checkpoints.check(type(policy).__name__)
            return policy, checkpoints
        if isinstance(given, str):
            checkpoints.check("rule", self._mean(rule))
        settings, seed = self.settings, self.seed
        with self._timed("sft") as end:
            sft = partial(phases.run_sft, policy, checkpoints, self.examples, settings, seed, end)
            self._resumable("sft", checkpoints, sft)
        if until == "grpo":
            with self._timed("grpo") as end:
                rewards = self.method.rewards
                grpo = partial(phases.run_grpo, policy, checkpoints, self.examples, rewards, settings, seed, end)
                self._resumable("grpo", checkpoints, partial(grpo, self.sampler))
            if not checkpoints.scores:
                checkpoints.check("untrained")
            checkpoints.restore_best()
            is_rounded = has_lora(policy.model) and policy.model.dtype != torch.float32
            policy.model = merged(policy.model)
            if is_rounded:  # merging has changed the model, and what is saved is what counts
                checkpoints.check_instead(f"{checkpoints.kept}, merged")
        return policy, checkpoints

    def student(self, teacher: AnyPolicy | None, rule: Array) -> tuple[Student, Checkpoints]:
        """Without a teacher its head stays as it starts, which is the rule."""
        if not isinstance(self.ranker, GraphRanker):
            own = self.ranker
            checkpoints = self.checkpoints(None, lambda: own)
            checkpoints.check(type(own).__name__)
            return own, checkpoints
        head = phases.new_head(self.examples[0], self.seed)
        checkpoints = self.checkpoints(head, lambda: ExpansionHead(weights_of(head)))
        checkpoints.check("rule", self._mean(rule))
        with self._timed("student") as end:
            if teacher:
                examples = self.examples[::-1][: self.settings.teacher_examples]
                taught = phases.taught_by(teacher, examples, share_of(end, 0.4))
                phases.distil(checkpoints, taught, self.settings, self.seed, end)
        return GraphStudent(self.ranker, ExpansionHead(weights_of(head))), checkpoints

    def checkpoints(self, network: Any, current: Callable[[], AnyPolicy]) -> Checkpoints:
        return Checkpoints(network, lambda: float(scores_of(current(), self._compared).mean()))

    def _mean(self, scores: Array) -> float:
        return float(scores[: len(self._compared)].mean())

    def _load_pretrained(self) -> PretrainedPolicy | None:
        if not isinstance(self.method.policy, str) or self.method.policy == "compact":
            if self.settings.vllm_rollouts:
                raise OptionError("vllm_rollouts needs a pretrained policy; name one with --policy")
            return None
        if self.settings.vllm_rollouts and self.settings.grpo_steps:
            check_rollouts(self.settings.lora_rank)
        policy = PretrainedPolicy(self.method.policy, self.settings.titles, self.settings.last_turn)
        policy.model = with_lora(policy.model, self.settings.lora_rank, self.seed)
        return policy

    def _resumable(self, name: str, checkpoints: Checkpoints, run: Callable[[], None]) -> None:
        """Leaves `checkpoints` and the model's last weights as `run` does."""

        def write(_: None, path: Path) -> None:
            tensors = checkpoints.best | {f"last.{key}": value for key, value in checkpoints.last.items()}
            safetensors.torch.save_file(tensors, path, {"record": json.dumps([checkpoints.scores, checkpoints.curves])})

        def read(path: Path) -> None:
            with safetensors.safe_open(path, "pt") as file:
                checkpoints.scores, checkpoints.curves = json.loads(file.metadata()["record"])
            tensors = safetensors.torch.load_file(path)
            checkpoints.best = {key: value for key, value in tensors.items() if not key.startswith("last.")}
            checkpoints.last = {
                key.removeprefix("last."): tensors[key] for key in tensors.keys() - checkpoints.best.keys()
            }

        self._cache.get(f"{name}.safetensors", run, write, read)
        # GRPO goes on from SFT, whether or not validation put that above the rule.
        checkpoints.model.load_state_dict(checkpoints.last, strict=False)

    @contextmanager
    def _timed(self, name: str) -> Iterator[float]:
        """Gives the phase's deadline, and records how long it took."""
        started = time.monotonic()
        with threadpool_limits(1, "blas"):  # a walk's products are too small to gain from threads
            yield share_of(self._deadline, TIME_SHARES.get(name, 1))
        self.seconds[name] = round(time.monotonic() - started, 1)


def _pays(in_two_rounds: Array, in_one_round: Array) -> bool:
    gains_enough = in_two_rounds.mean() >= (1 + SECOND_ROUND_GAIN) * in_one_round.mean()
    return gains_enough and (len(in_one_round) < FEWEST_COMPARED or _beats(in_two_rounds, in_one_round))


def _beats(ours: Array, theirs: Array) -> bool:
    """By more than the standard error of the paired difference."""
    gains = ours - theirs
    is_clear = len(gains) >= FEWEST_COMPARED and gains.mean() > gains.std() / math.sqrt(len(gains))
    return bool(agreed(float(is_clear)))
