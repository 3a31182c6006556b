"""What a policy is, and how its logits become actions."""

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
"""Training draws actions in proportion to exp(logit / TEMPERATURE).

It is below 1 so that a rollout stays near what is served, which is the highest logits.
"""
PUT_LAST = 100
"""Taken off a logit, this is far more than the rule's logits ever differ by."""


class Policy(Protocol):
    """Chooses which lists a walk reads, by giving each action a logit.

    Any object with a `logits` method is a policy. One that orders the items too has an attribute
    `ranks_with`, which holds a ranker. That ranker replaces the environment's in its walks.
    """

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        """Score the actions that this round offers to each walk.

        Args:
            walks: Walks that are not over. The actions of each are in `walk.frontier`.

        Returns:
            For each walk, an array with a number for each action. The `walk.allowed` highest are
                read, and an action with `-inf` never is. No number may be NaN.
        """
        ...


class Actor(ABC):
    """A policy that takes the steps of a walk itself, as one that writes its actions does."""

    ranks_with: Ranker | None = None
    """The ranker that orders the items of its walks, or None for the environment's."""

    @abstractmethod
    def play(self, walks: Sequence[Walk], random: np.random.Generator | None = None) -> None:
        """Take the walks to their end.

        Args:
            walks: The walks, which are changed in place.
            random: If it is given, actions are sampled. Otherwise the likeliest are taken.
        """


AnyPolicy = Policy | Actor
"""Either kind of policy. `play` takes both."""


class Rule:
    """The fixed policy, which reads the first lists of each relation.

    It takes the latest item's lists, the closest user's, and so on down. A list of users or
    attributes has a handicap, since only a later round can reach an item from it.
    """

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        """Score the actions that this round offers to each walk.

        Args:
            walks: Walks that are not over.

        Returns:
            Each walk's `frontier.prior`, which has a number for each action.
        """
        return [walk.frontier.prior for walk in walks]


@dataclass(frozen=True)
class RuleWithout:
    """The rule, with the lists of some relations put last."""

    relations: tuple[int, ...]

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [self._logits(walk) for walk in walks]

    def _logits(self, walk: Walk) -> Array:
        is_put_last = np.isin(walk.frontier.relation, self.relations)
        return walk.frontier.prior - PUT_LAST * is_put_last


def choose(logits: Array, count: int, random: np.random.Generator | None = None) -> Array:
    """The places of the `count` highest logits, highest first, without any that is -inf.

    With `random` they are drawn without replacement from softmax(logits / TEMPERATURE). Adding
    Gumbel noise and then taking the highest is such a draw.
    """
    if random:
        logits = logits / TEMPERATURE + random.gumbel(size=len(logits))
    places = strongest(logits, count)
    return places[logits[places] > -np.inf]


def play(
    policy: AnyPolicy, walks: Sequence[Walk], random: np.random.Generator | None = None
) -> Sequence[Walk]:
    """Take walks to their end side by side, with one call to the policy for each round.

    Args:
        policy: The policy that chooses the lists.
        walks: The walks, which are changed in place.
        random: If it is given, actions are sampled. Otherwise the likeliest are taken.

    Returns:
        The same walks, which are now over.

    Raises:
        ModelError: The policy's logits for a walk have the wrong shape, or one of them is NaN.
    """
    if ranker := getattr(policy, "ranks_with", None):
        for walk in walks:
            walk.rank_with(ranker)
    if isinstance(policy, Actor):
        policy.play(walks, random)
        return walks

    while unfinished := [walk for walk in walks if not walk.is_over]:
        for walk, logits in zip(unfinished, policy.logits(unfinished), strict=True):
            if np.shape(logits) != (walk.frontier.size,) or np.isnan(logits).any():
                raise ModelError(
                    "the policy did not give a number for every action of the frontier"
                )
            chosen = choose(logits, walk.allowed, random)
            walk.step(chosen, logits)
    return walks
