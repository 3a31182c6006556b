"""The model with one part taken away or changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from connectionmind.benchmark.rankings import Task
from connectionmind.compiled import Array
from connectionmind.datasets.dataset import Dataset
from connectionmind.model import Model
from connectionmind.policies.backend import Backend
from connectionmind.policies.compact_prompt import LINE_WIDTH
from connectionmind.policies.grpo import mean_reward
from connectionmind.policies.labels import Example
from connectionmind.policies.policy import Policy
from connectionmind.policies.prompt import Question
from connectionmind.policies.rewards import WEIGHTS
from connectionmind.policies.walking import Walker
from connectionmind.students.inference import Student
from connectionmind.training.examples import Examples
from connectionmind.training.models import (
    policy_checkpoints,
    policy_scores,
    run_distillation,
    run_grpo,
    run_sft,
    student_scores,
)
from connectionmind.training.settings import Settings
from connectionmind.training.workshop import Workshop

Result = dict[str, Any]
TIGHT_FIRST_HOP = 4


class RandomFirstHop:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._random = backend, np.random.default_rng(0)

    def yes_probabilities(self, questions: Sequence[Question]) -> list[Array]:
        answers = zip(questions, self._backend.yes_probabilities(questions), strict=True)
        return [self._random.random(len(yes)) if question.known == LINE_WIDTH else yes for question, yes in answers]

    def sample(self, questions: Sequence[Question]) -> list[tuple[Array, Array]]:
        return self._backend.sample(questions)


@dataclass
class Ablations:
    """Variants of one trained model, which start from its folds and its SFT checkpoint."""

    model: Model
    workshop: Workshop
    dataset: Dataset
    settings: Settings
    task: Task
    retrain: Callable[[Dataset], Model]
    seed: int = 0

    def variants(self) -> dict[str, tuple[str | None, Callable[[], Result]]]:
        """Each variant, with the one that it is compared with."""
        tight = f"Keeping {TIGHT_FIRST_HOP} first hops"
        variants: dict[str, tuple[str | None, Callable[[], Result]]] = {
            "SFT alone": (None, lambda: self._trained(self._after_sft())),
            "SFT and GRPO": ("SFT alone", partial(self._after_grpo, WEIGHTS)),
        }
        for name in WEIGHTS:
            variants[f"GRPO without the {name} reward"] = (
                "SFT and GRPO",
                partial(self._after_grpo, WEIGHTS | {name: 0.0}),
            )
        variants |= {
            "The kept policy": (None, self._kept),
            "First hop at random": ("The kept policy", partial(self._kept, at_random=True)),
            tight: ("The kept policy", partial(self._kept, TIGHT_FIRST_HOP)),
            f"{tight} at random": (tight, partial(self._kept, TIGHT_FIRST_HOP, at_random=True)),
            "Student on labels alone": (
                None,
                lambda: self._student(run_distillation([], self._examples, self.settings, self.seed)[0]),
            ),
            "Student distilled": ("Student on labels alone", lambda: self._student(self.model.student)),
        }
        if not self.dataset.friends.is_empty():
            variants["Trained without friends"] = "The kept policy", self._without_friends
        return variants

    @cached_property
    def _examples(self) -> Examples:
        return self.workshop.examples(self.dataset, self.settings, self.seed)

    @cached_property
    def _test(self) -> list[Example]:
        return examples_of_task(self.model, self.task)

    def _after_sft(self) -> Policy:
        policy = Policy.compact(self.seed, self.settings.budget)
        checkpoints = policy_checkpoints(policy, self._examples, self.settings)
        self.workshop.policy_stage(
            "sft", checkpoints, partial(run_sft, policy, checkpoints, self._examples, self.settings, self.seed)
        )
        return policy

    def _after_grpo(self, weights: Mapping[str, float]) -> Result:
        """GRPO's last step, whether or not validation would have kept it."""
        policy, settings = self._after_sft(), replace(self.settings, grpo_checks=1)
        checkpoints = policy_checkpoints(policy, self._examples, settings)
        run_grpo(policy, checkpoints, self._examples, settings, self.seed, weights=weights)
        return self._trained(policy)

    def _trained(self, policy: Policy) -> Result:
        torch.manual_seed(self.seed)
        reachable = [example for example in self._examples.validation if example.positive.any()]
        return self._walked(policy.walker()) | {
            "reward": mean_reward(policy.walker(), reachable) if reachable else None
        }

    def _kept(self, first_kept: int | None = None, at_random: bool = False) -> Result:
        walker = self.model.policy.walker()
        walker = replace(walker, budget=replace(walker.budget, first_kept=first_kept or walker.budget.first_kept))
        return self._walked(replace(walker, backend=RandomFirstHop(walker.backend)) if at_random else walker)

    def _walked(self, walker: Walker) -> Result:
        return self._scored(partial(policy_scores, walker))

    def _student(self, student: Student) -> Result:
        return self._scored(partial(student_scores, student))

    def _scored(self, scores: Callable[[Sequence[Example]], Array]) -> Result:
        return {"validation": float(scores(self._examples.validation).mean()), "test": scores(self._test).tolist()}

    def _without_friends(self) -> Result:
        model = self.retrain(replace(self.dataset, friends=self.dataset.friends.clear()))
        test = policy_scores(model.policy.walker(), examples_of_task(model, self.task))
        return {"validation": model.report["validation_ndcg@10"][model.report["kept"]["policy"]], "test": test.tolist()}


def examples_of_task(model: Model, task: Task) -> list[Example]:
    surveyor, nodes = model.surveyor, model.surveyor.graph.nodes
    return [
        Example(
            surveyor.graph,
            surveyor.scene(surveyor.pool(nodes.number(f"user:{user}"))),
            np.array([nodes.numbers.get(f"item:{item}", -1) for item in items]),
        )
        for user, items in task.relevant.items()
    ]
