"""The parts of the method that a researcher can swap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from connectionmind.errors import OptionError
from connectionmind.exploration.features import FEATURES, Feature
from connectionmind.policies import AnyPolicy
from connectionmind.policies.rewards import REWARDS, Reward
from connectionmind.students.guided import unguided
from connectionmind.students.inference import Student
from connectionmind.training.settings import DEFAULT_POLICY, EARLIER_DEFAULT_POLICY


@dataclass(frozen=True)
class Method:
    policy: str | AnyPolicy = DEFAULT_POLICY
    student: Student | None = None
    rewards: Mapping[Reward, float] = field(default_factory=REWARDS.copy)
    features: Mapping[str, Feature] = field(default_factory=FEATURES.copy)

    @classmethod
    def of(
        cls,
        policy: str | AnyPolicy = DEFAULT_POLICY,
        student: Student | None = None,
        features: Mapping[str, Feature] | None = None,
        rewards: Mapping[Reward, float] = REWARDS,
    ) -> Method:
        """From `Recommender.train`'s arguments, in which `features` add to the built-in ones."""
        if policy == EARLIER_DEFAULT_POLICY:
            policy = DEFAULT_POLICY
        if student:
            # Another model's student has a reader that works only with that model's vectors.
            student = unguided(student)
        return cls(policy, student, rewards, FEATURES | dict(features or {}))

    def __post_init__(self) -> None:
        names = {getattr(reward, "__name__", "") for reward in self.rewards} - {""}
        if not names or len(names) < len(self.rewards):
            raise OptionError("rewards are one or more functions, each with a name of its own")

    @property
    def is_built_in(self) -> bool:
        """Only such a method is cached: no cache can tell if the caller's code has changed."""
        return isinstance(self.policy, str) and self == Method(self.policy)
