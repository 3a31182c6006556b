"""What SFT and GRPO ask of a policy: what it should draw, what it drew, and how likely that was."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from connectionmind.exploration import Walk
from connectionmind.policies.examples import Example
from connectionmind.support.compiled import Array

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

PADDING_LOGIT = -1e4
"""So low that a softmax gives it nothing. Unlike -inf, it keeps the gradients finite."""
Forward = Callable[..., Any]
"""A model's forward pass. What it takes and gives depends on the model."""


class Draws(NamedTuple):
    """One turn of a walk: what the policy was shown, and what it drew or should draw."""

    prompt: Any
    """What the policy needs to score the turn again. Only the policy itself reads it."""
    drawn: Array
    """Whole numbers for the actions, the items or the tokens that were drawn, in order."""


class LanguagePolicy(ABC):
    """A policy that SFT and GRPO can train.

    A subclass must also be able to take a walk, so it has a `logits` method or is an `Actor`.
    Both trainers see a turn as a sequence of draws. SFT raises the probability of the draws that
    `demonstrations` gives. GRPO raises that of the draws of a user's better walks.
    """

    model: PreTrainedModel
    """The model whose parameters are trained, in place."""
    tokenizer: PreTrainedTokenizerBase
    """A tokenizer, which TRL's trainers ask for even if the policy reads no text."""
    temperature: float
    """The temperature at which the policy draws when it takes a walk for GRPO."""

    @abstractmethod
    def demonstrations(
        self, example: Example, walk: Walk, random: np.random.Generator
    ) -> Iterable[Draws]:
        """Give SFT's labels for the rounds of a walk.

        Args:
            example: The user and their hidden items.
            walk: A finished walk of that user. It was taken without sight of the labels, so its
                frontiers are like those of serving.
            random: A source of randomness, such as for the order of equally good draws.

        Returns:
            What the policy should draw, for each turn that has something to teach.
        """

    @abstractmethod
    def draws_of(self, walk: Walk) -> list[Draws]:
        """Give what this policy drew in a walk, for GRPO.

        Args:
            walk: A finished walk that this policy took.

        Returns:
            The draws of each turn, in order.
        """

    @abstractmethod
    def log_probabilities(
        self, forward: Forward, turns: Sequence[Draws], temperature: float
    ) -> Tensor:
        """Say how likely the model now finds each draw, given its prompt and the draws before it.

        Args:
            forward: The model's forward pass.
            turns: The turns to score.
            temperature: The number by which the logits are divided before the softmax.

        Returns:
            A flat tensor with the log-probability of every draw of every turn, in order. The
                losses take their gradients through it.
        """

    @abstractmethod
    def transcript(self, draws: Draws) -> dict[str, Any]:
        """Describe a turn for a person, for the files that the setting `transcripts` asks for.

        Args:
            draws: One turn.

        Returns:
            A mapping that can be written as JSON.
        """

    def rate_shares(self) -> dict[Tensor, float]:
        """Name any parameters that learn at another rate than the rest.

        Returns:
            For each such parameter, its rate as a multiple of the learning rate. By default there
                are none.
        """
        return {}


def log_probabilities_of_draws(
    logits: Sequence[Tensor], drawn: Sequence[Array], temperature: float
) -> Tensor:
    """[draws of all turns] for draws without replacement, by the Plackett-Luce model:

    log p(draw) = its logit / T - log Σ exp(logit / T), over the choices that were not yet drawn

    Each turn has [choices] logits, and the places of those that were drawn, in order.
    """
    padded = pad_sequence(list(logits), batch_first=True, padding_value=PADDING_LOGIT)

    # [turns, choices] the number of the draw that took each choice.
    never = padded.shape[1]
    drawn_at = np.full(padded.shape, never)
    for row, places in zip(drawn_at, drawn, strict=True):
        row[places] = np.arange(len(places))

    # With the drawn choices put first, those that were left at each draw are the rest of the row.
    sorted_drawn_at, order = torch.from_numpy(drawn_at).to(padded.device).sort(dim=1, stable=True)
    scaled = padded.gather(1, order) / temperature  # [turns, choices]
    log_sums_of_rest = scaled.flip(1).logcumsumexp(1).flip(1)  # [turns, choices]
    return (scaled - log_sums_of_rest)[sorted_drawn_at < never]
