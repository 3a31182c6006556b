"""What SFT and GRPO ask of a language model: what it should draw, what it drew, and how likely that was."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from connectionmind.exploration import Walk
from connectionmind.policies.examples import Example
from connectionmind.support.compiled import Array

ABSENT = -1e4


class Draws(NamedTuple):
    """One turn."""

    prompt: Any
    drawn: Array
    """Actions of the frontier, items of an answer or tokens of a reply, in order."""


class LanguagePolicy(ABC):
    model: Any
    tokenizer: Any
    temperature: float
    """At which GRPO's rollouts are drawn."""

    @abstractmethod
    def demonstrations(
        self, example: Example, walk: Walk, random: np.random.Generator
    ) -> Iterable[Draws]:
        """SFT's labels for the rounds of a walk that did not follow them, and so saw frontiers as serving does."""

    @abstractmethod
    def draws_of(self, walk: Walk) -> list[Draws]:
        """Of a walk that this policy took."""

    @abstractmethod
    def log_probabilities(
        self, forward: Callable[..., Any], turns: Sequence[Draws], temperature: float
    ) -> Tensor:
        """Of every draw of every turn, in order. `forward` is the model's."""

    @abstractmethod
    def transcript(self, draws: Draws) -> dict[str, Any]: ...

    def rate_shares(self) -> dict[Tensor, float]:
        """For any parameters that learn at another rate than the rest."""
        return {}


def log_chances_of_draws(
    logits: Sequence[Tensor], drawn: Sequence[Array], temperature: float
) -> Tensor:
    """Of each turn's draws, in order. Each is a softmax over the choices that were still there (Plackett-Luce)."""
    table = pad_sequence(list(logits), batch_first=True, padding_value=ABSENT)
    drawn_at = np.full(table.shape, table.shape[1])
    for row, places in zip(drawn_at, drawn, strict=True):
        row[places] = np.arange(len(places))
    # With the drawn choices put first, what was still there at each draw is the rest of the row.
    in_order, order = torch.from_numpy(drawn_at).to(table.device).sort(dim=1, stable=True)
    table = table.gather(1, order) / temperature
    return (table - table.flip(1).logcumsumexp(1).flip(1))[in_order < table.shape[1]]
