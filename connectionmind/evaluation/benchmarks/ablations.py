"""The model with one part taken away or changed. Every variant builds on the same ranker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from connectionmind.evaluation.benchmarks.rankings import HeldOut
from connectionmind.exploration import Ranker, Walk
from connectionmind.graphs.schema import is_reversed
from connectionmind.policies import AnyPolicy, Policy, Rule
from connectionmind.policies.examples import Example
from connectionmind.policies.graph.learner import GraphLearner
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.policies.learning import LanguagePolicy
from connectionmind.policies.protocol import RuleWithout
from connectionmind.policies.rewards import Reward, f1_reward, recommendation_reward
from connectionmind.students.distillation import Demonstration
from connectionmind.students.guidance import POPULARITY_PRIOR
from connectionmind.students.guided import FAR_BEHIND
from connectionmind.students.inference import ExpansionHead
from connectionmind.students.network import weights_of
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Checkpoints
from connectionmind.training import phases
from connectionmind.training.examples import changed, scores_of, walked
from connectionmind.training.graph_model import with_vectors
from connectionmind.training.model import Model
from connectionmind.training.pipeline import Training
from connectionmind.training.settings import DEFAULT_POLICY

Result = dict[str, Any]


class Chance:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [self._random.random(walk.frontier.size) for walk in walks]


@dataclass(frozen=True)
class ListsOf:
    """A policy's choice of lists, with another's order of the items."""

    policy: Policy
    ranks_with: Ranker | None = None

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return self.policy.logits(walks)


class Variant(NamedTuple):
    against: str | None
    run: Callable[[], Result]


@dataclass
class Ablations:
    model: Model
    training: Callable[[], Training]
    """That of `model`, whose finished phases are in its cache."""
    held_out: HeldOut

    def variants(self, rewards: Mapping[Reward, float]) -> dict[str, Variant]:
        variants = {
            "The fixed rule": Variant(None, lambda: self._scored(Rule())),
            "Lists at random": Variant("The fixed rule", lambda: self._scored(Chance())),
            "The best fixed rule": Variant("The fixed rule", self._of_best_rule),
            "SFT alone": Variant("The best fixed rule", lambda: self._scored(self._after_sft())),
            "SFT and GRPO": Variant("SFT alone", partial(self._with_rewards, rewards)),
        }
        if self.model.report["policy"] == DEFAULT_POLICY:
            variants |= {
                "Pretraining alone": Variant("The fixed rule", self._pretrained_only),
                "SFT and GRPO without pretraining": Variant(
                    "SFT and GRPO", self._without_pretraining
                ),
                "Its lists, under the ranker alone": Variant(
                    "The best fixed rule", lambda: self._scored(ListsOf(self._taught), self._taught)
                ),
                "The best fixed rule's lists, under its order": Variant(
                    "SFT and GRPO",
                    lambda: self._scored(ListsOf(self._best_rule, self._taught), self._taught),
                ),
            }
        variants |= {
            "The kept policy": Variant(
                "SFT and GRPO", lambda: self._as_served(self.model.policy, "policy")
            ),
            "Student on labels alone": Variant("The fixed rule", self._on_labels),
            "Student distilled": Variant(
                "The fixed rule", lambda: self._as_served(self.model.student, "student")
            ),
        }
        others = {
            f"GRPO without {each.__name__}": {**rewards, each: 0.0}
            for each in rewards
            if len(rewards) > 1
        }
        if recommendation_reward in rewards:
            others["GRPO with f1_reward"] = {
                f1_reward if r is recommendation_reward else r: w for r, w in rewards.items()
            }
        return variants | {
            name: Variant("SFT and GRPO", partial(self._with_rewards, each))
            for name, each in others.items()
        }

    @cached_property
    def _prepared(self) -> Training:
        training = self.training()
        training.compare_with_rule()
        return training

    @cached_property
    def _test(self) -> list[Example]:
        return self.held_out.examples(self.model.environment)

    @cached_property
    def _best_rule(self) -> RuleWithout:
        return phases.best_fixed_rule(self._prepared.examples)

    def _of_best_rule(self) -> Result:
        relations = self.model.environment.graph.relations
        left_out = [
            relations[code] + ", reversed" * is_reversed(code) for code in self._best_rule.relations
        ]
        return self._scored(self._best_rule) | {"left out": left_out}

    def _after_sft(self) -> AnyPolicy:
        training = self._prepared
        policy = training.learner()
        if isinstance(policy, LanguagePolicy):
            training.teach_by_sft(policy, training.checkpoints_of(policy), training.settings)
        return policy

    def _after_grpo(self, policy: AnyPolicy, rewards: Mapping[Reward, float]) -> AnyPolicy:
        """Its last step, whether or not validation would have kept it."""
        training = self._prepared
        if isinstance(policy, LanguagePolicy):
            settings = replace(training.settings, grpo_checks=1)
            checkpoints = training.checkpoints_of(policy)
            phases.run_grpo(
                policy,
                checkpoints,
                training.lessons,
                rewards,
                settings,
                training.seed,
                sampler=training.sampler,
            )
        return policy

    @cached_property
    def _taught(self) -> GraphPolicy:
        learner = self._after_grpo(self._after_sft(), self._prepared.method.rewards)
        assert isinstance(learner, GraphLearner)
        return learner.served()

    def _with_rewards(self, rewards: Mapping[Reward, float]) -> Result:
        if (
            self.model.report["policy"] == DEFAULT_POLICY
            and rewards == self._prepared.method.rewards
        ):
            return self._scored(self._taught)
        return self._scored(self._after_grpo(self._after_sft(), rewards))

    def _pretrained_only(self) -> Result:
        """The language model's own logits order what the rule reaches."""
        policy = self._prepared.graph_learner().served()
        own_logits = np.array([[-FAR_BEHIND, 1, POPULARITY_PRIOR], [0, 0, 0]], np.float32)
        return self._scored(replace(policy, gates={"item_gate": own_logits}))

    def _without_pretraining(self) -> Result:
        training = self._prepared
        learner = training.graph_learner(pretrains=False)
        training.teach_by_sft(
            learner, training.checkpoints_of(learner), training.settings, "unpretrained-"
        )
        return self._scored(self._after_grpo(learner, training.method.rewards))

    def _on_labels(self) -> Result:
        training, random = self._prepared, np.random.default_rng(0)
        labelled = [
            Demonstration(offered, example.on_shortest_paths(offered))
            for example, walk in walked(Rule(), training.examples, random)
            for offered, _, _ in walk.rounds
        ]
        head = phases.new_head(training.examples[0], training.seed)
        checkpoints = Checkpoints(head, lambda: training.validated(ExpansionHead(weights_of(head))))
        phases.distil(checkpoints, labelled, training.settings, training.seed)
        return self._scored(ExpansionHead(weights_of(head)))

    def _as_served(self, policy: AnyPolicy, route: str) -> Result:
        """On test it has also read the likes that validation hid."""
        report = self.model.report
        validation = report["validation_ndcg@10"][report["kept"][route]]
        return {"validation": validation, "test": scores_of(policy, self._test).tolist()}

    def _scored(self, policy: AnyPolicy, graph_model: GraphPolicy | None = None) -> Result:
        """`graph_model` is any on which the policy relies."""
        training = self._prepared
        policy = policy.served() if isinstance(policy, GraphLearner) else policy
        ranks_with = getattr(policy, "ranks_with", None)
        graph_model = ranks_with if isinstance(ranks_with, GraphPolicy) else graph_model
        groups = [training.policys_examples, changed(self._test, ranker=training.ranker)]
        validation, test = with_vectors(graph_model, *groups) if graph_model else groups
        return {
            "validation": float(scores_of(policy, validation).mean()),
            "test": scores_of(policy, test).tolist(),
        }
