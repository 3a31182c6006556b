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
from connectionmind.training import phases
from connectionmind.training.examples import changed, scores_of, walked
from connectionmind.training.graph_model import with_vectors
from connectionmind.training.model import Model
from connectionmind.training.pipeline import Training
from connectionmind.training.settings import DEFAULT_POLICY

Result = dict[str, Any]
"""A variant's mean NDCG@10 as `validation`, and each test user's as `test`."""


class RandomLists:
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
    """The name of the variant that it is compared with."""
    run: Callable[[], Result]


@dataclass
class Ablations:
    model: Model
    training: Callable[[], Training]
    """Makes the training of `model` again, with the finished phases in its cache."""
    held_out: HeldOut

    def variants(self, rewards: Mapping[Reward, float]) -> dict[str, Variant]:
        rule = "The fixed rule"
        best_rule = "The best fixed rule"
        sft = "SFT alone"
        grpo = "SFT and GRPO"
        variants = {
            rule: Variant(None, lambda: self._scored(Rule())),
            "Lists at random": Variant(rule, lambda: self._scored(RandomLists())),
            best_rule: Variant(rule, self._of_best_rule),
            sft: Variant(best_rule, lambda: self._scored(self._after_sft())),
            grpo: Variant(sft, partial(self._with_rewards, rewards)),
        }
        if self._has_default_policy:
            variants |= {
                "Pretraining alone": Variant(rule, self._pretrained_only),
                "SFT and GRPO without pretraining": Variant(grpo, self._without_pretraining),
                "Its lists, under the ranker alone": Variant(best_rule, self._its_lists_only),
                "The best fixed rule's lists, under its order": Variant(grpo, self._its_order_only),
            }
        variants |= {
            "The kept policy": Variant(grpo, lambda: self._as_served(self.model.policy, "policy")),
            "Student on labels alone": Variant(rule, self._on_labels),
            "Student distilled": Variant(
                rule, lambda: self._as_served(self.model.student, "student")
            ),
        }
        for name, others in _other_rewards(rewards).items():
            variants[name] = Variant(grpo, partial(self._with_rewards, others))
        return variants

    @property
    def _has_default_policy(self) -> bool:
        return self.model.report["policy"] == DEFAULT_POLICY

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
            f"{relations[code]}, reversed" if is_reversed(code) else relations[code]
            for code in self._best_rule.relations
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
        if self._has_default_policy and rewards == self._prepared.method.rewards:
            return self._scored(self._taught)
        return self._scored(self._after_grpo(self._after_sft(), rewards))

    def _pretrained_only(self) -> Result:
        """The language model's own logits order what the rule reaches."""
        policy = self._prepared.graph_learner().served()
        # A gate that all but silences the ranker, for a history of any length. See `Guided`.
        own_logits = np.array([[-FAR_BEHIND, 1, POPULARITY_PRIOR], [0, 0, 0]], np.float32)
        return self._scored(replace(policy, gates={"item_gate": own_logits}))

    def _without_pretraining(self) -> Result:
        training = self._prepared
        learner = training.graph_learner(pretrains=False)
        checkpoints = training.checkpoints_of(learner)
        training.teach_by_sft(learner, checkpoints, training.settings, "unpretrained-")
        return self._scored(self._after_grpo(learner, training.method.rewards))

    def _its_lists_only(self) -> Result:
        return self._scored(ListsOf(self._taught), graph_model=self._taught)

    def _its_order_only(self) -> Result:
        policy = ListsOf(self._best_rule, ranks_with=self._taught)
        return self._scored(policy, graph_model=self._taught)

    def _on_labels(self) -> Result:
        """A head that is taught the shortest paths directly, with no policy as its teacher."""
        training = self._prepared
        labelled = []
        for example, walk in walked(Rule(), training.examples, np.random.default_rng(0)):
            for offered, _, _ in walk.rounds:
                labelled.append(Demonstration(offered, example.on_shortest_paths(offered)))
        head = phases.new_head(training.examples[0], training.seed)
        checkpoints = training.checkpoints_of_head(head)
        phases.distil(checkpoints, labelled, training.settings, training.seed)
        return self._scored(ExpansionHead(weights_of(head)))

    def _as_served(self, policy: AnyPolicy, route: str) -> Result:
        """On test it has also read the likes that validation hid."""
        report = self.model.report
        validation = report["validation_ndcg@10"][report["kept"][route]]
        return {"validation": validation, "test": scores_of(policy, self._test).tolist()}

    def _scored(self, policy: AnyPolicy, graph_model: GraphPolicy | None = None) -> Result:
        """`graph_model` is any whose item vectors the policy needs."""
        training = self._prepared
        if isinstance(policy, GraphLearner):
            policy = policy.served()
        ranks_with = getattr(policy, "ranks_with", None)
        if isinstance(ranks_with, GraphPolicy):
            graph_model = ranks_with

        validation = training.policys_examples
        test = changed(self._test, ranker=training.ranker)
        if graph_model:
            validation, test = with_vectors(graph_model, validation, test)
        return {
            "validation": float(scores_of(policy, validation).mean()),
            "test": scores_of(policy, test).tolist(),
        }


def _other_rewards(rewards: Mapping[Reward, float]) -> dict[str, dict[Reward, float]]:
    """Each reward left out in turn, and the paper's form of the recommendation reward."""
    others = {}
    if len(rewards) > 1:
        for reward in rewards:
            others[f"GRPO without {reward.__name__}"] = {**rewards, reward: 0.0}
    if recommendation_reward in rewards:
        others["GRPO with f1_reward"] = {
            f1_reward if reward is recommendation_reward else reward: weight
            for reward, weight in rewards.items()
        }
    return others
