"""What a policy is, and the one rule that turns its logits into actions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from connectionmind.errors import ModelError
from connectionmind.exploration import Ranker, Walk
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array

TEMPERATURE = 1 / 3
"""Actions are drawn in proportion to exp(logit / TEMPERATURE) in training, so that a rollout is near what is served."""


class Policy(Protocol):
    """One that gives the items too has a Ranker as `ranks_with`, which takes the environment's place in its walks."""

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        """For each walk, a number for each action of its frontier. The highest are read, and -inf never is."""
        ...


class Actor(ABC):
    """A policy that takes the steps itself, as one that writes its actions does."""

    ranks_with: Ranker | None = None
    """What orders the items, if not the environment's ranker."""

    @abstractmethod
    def play(self, walks: Sequence[Walk], random: np.random.Generator | None = None) -> None: ...


AnyPolicy = Policy | Actor


class Rule:
    """The first of each relation: the latest item's lists, the closest user's, and so on down."""

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [walk.frontier.prior for walk in walks]


@dataclass(frozen=True)
class RuleWithout:
    """The rule, with the lists of some relations put last."""

    relations: tuple[int, ...]

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [
            walk.frontier.prior - 100 * np.isin(walk.frontier.relation, self.relations)
            for walk in walks
        ]


def choose(logits: Array, count: int, random: np.random.Generator | None = None) -> Array:
    """The `count` highest actions, in order. With `random`, Gumbel noise makes that a draw without replacement."""
    if random:
        logits = logits / TEMPERATURE + random.gumbel(size=len(logits))
    places = strongest(logits, count)
    return places[logits[places] > -np.inf]


def play(
    policy: AnyPolicy, walks: Sequence[Walk], random: np.random.Generator | None = None
) -> Sequence[Walk]:
    """Take the walks to their end side by side, with one call to the policy for each round."""
    if ranker := getattr(policy, "ranks_with", None):
        for walk in walks:
            walk.rank_with(ranker)
    if isinstance(policy, Actor):
        policy.play(walks, random)
        return walks
    while going := [walk for walk in walks if not walk.is_over]:
        for walk, logits in zip(going, policy.logits(going), strict=True):
            if np.shape(logits) != (walk.frontier.size,) or np.isnan(logits).any():
                raise ModelError(
                    "the policy did not give a number for every action of the frontier"
                )
            walk.step(choose(logits, walk.allowed, random), logits)
    return walks
