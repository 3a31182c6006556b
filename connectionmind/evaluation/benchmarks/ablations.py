"""The model with one part taken away or changed. Every variant has the same ranker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from connectionmind.evaluation.benchmarks.rankings import HeldOut
from connectionmind.exploration import Walk
from connectionmind.policies import AnyPolicy, Rule
from connectionmind.policies.examples import Example
from connectionmind.policies.learning import LanguagePolicy
from connectionmind.policies.rewards import Reward, f1_reward, recommendation_reward
from connectionmind.students.distillation import Demonstration
from connectionmind.students.inference import ExpansionHead
from connectionmind.students.network import weights_of
from connectionmind.support.compiled import Array
from connectionmind.training import phases
from connectionmind.training.examples import changed, scores_of, walked
from connectionmind.training.model import Model
from connectionmind.training.pipeline import Training

Result = dict[str, Any]


class Chance:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [self._random.random(walk.frontier.size) for walk in walks]


@dataclass
class Ablations:
    model: Model
    training: Callable[[], Training]
    """That of `model`, whose finished phases are in its cache."""
    held_out: HeldOut

    def variants(self, rewards: Mapping[Reward, float]) -> dict[str, tuple[str | None, Callable[[], Result]]]:
        """Each variant, with the one that it is compared with."""
        variants: dict[str, tuple[str | None, Callable[[], Result]]] = {
            "The fixed rule": (None, lambda: self._scored(Rule())),
            "Lists at random": ("The fixed rule", lambda: self._scored(Chance())),
            "The best fixed rule": ("The fixed rule", self._best_rule),
            "SFT alone": ("The best fixed rule", lambda: self._scored(self._after_sft())),
            "SFT and GRPO": ("SFT alone", partial(self._after_grpo, rewards)),
            "The kept policy": ("The best fixed rule", lambda: self._scored(self.model.policy)),
            "Student on labels alone": ("The kept policy", self._on_labels),
            "Student distilled": ("Student on labels alone", lambda: self._scored(self.model.student)),
        }
        others = {f"GRPO without {each.__name__}": {**rewards, each: 0.0} for each in rewards if len(rewards) > 1}
        if recommendation_reward in rewards:
            others["GRPO with f1_reward"] = {
                f1_reward if r is recommendation_reward else r: w for r, w in rewards.items()
            }
        return variants | {name: ("SFT and GRPO", partial(self._after_grpo, each)) for name, each in others.items()}

    @cached_property
    def _prepared(self) -> tuple[Training, Array]:
        training = self.training()
        return training, training.compare_with_rule()

    @cached_property
    def _test(self) -> list[Example]:
        return self.held_out.examples(self.model.environment)

    def _best_rule(self) -> Result:
        best = phases.best_fixed_rule(self._prepared[0].examples)
        return self._scored(best) | {"left out": [self.model.environment.graph.relations[r] for r in best.relations]}

    def _after_sft(self) -> AnyPolicy:
        training, rule = self._prepared
        return training.policy(rule, until="sft")[0]

    def _after_grpo(self, rewards: Mapping[Reward, float]) -> Result:
        """GRPO's last step, whether or not validation would have kept it."""
        policy, training = self._after_sft(), self._prepared[0]
        if isinstance(policy, LanguagePolicy):
            settings, checkpoints = (
                replace(training.settings, grpo_checks=1),
                training.checkpoints(policy.model, lambda: policy),
            )
            phases.run_grpo(
                policy, checkpoints, training.examples, rewards, settings, training.seed, sampler=training.sampler
            )
        return self._scored(policy)

    def _on_labels(self) -> Result:
        training, random = self._prepared[0], np.random.default_rng(0)
        labelled = [
            Demonstration(offered, example.on_shortest_paths(offered))
            for example, walk in walked(Rule(), training.examples, random)
            for offered, _, _ in walk.rounds
        ]
        head = phases.new_head(training.examples[0], training.seed)
        checkpoints = training.checkpoints(head, lambda: ExpansionHead(weights_of(head)))
        phases.distil(checkpoints, labelled, training.settings, training.seed)
        return self._scored(ExpansionHead(weights_of(head)))

    def _scored(self, policy: AnyPolicy) -> Result:
        training = self._prepared[0]
        test = changed(self._test, ranker=training.ranker)
        return {
            "validation": float(scores_of(policy, training.validation).mean()),
            "test": scores_of(policy, test).tolist(),
        }
