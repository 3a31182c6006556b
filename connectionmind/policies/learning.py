"""What SFT and GRPO ask of a language model: what it should draw, what it drew, and how likely that was."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from connectionmind.exploration import Walk
from connectionmind.policies.examples import Example
from connectionmind.support.compiled import Array


class Draws(NamedTuple):
    """One turn."""

    prompt: Any
    drawn: Array
    """Actions of the frontier or tokens of a reply, in order."""


class LanguagePolicy(ABC):
    model: Any
    tokenizer: Any
    temperature: float
    """At which GRPO's rollouts are drawn."""

    @abstractmethod
    def demonstrations(self, example: Example, walk: Walk, random: np.random.Generator) -> Iterable[Draws]:
        """SFT's labels for the rounds of a walk that did not follow them, and so saw frontiers as serving does."""

    @abstractmethod
    def draws_of(self, walk: Walk) -> list[Draws]:
        """Of a walk that this policy took."""

    @abstractmethod
    def log_probabilities(self, forward: Callable[..., Any], turns: Sequence[Draws], temperature: float) -> Tensor:
        """Of every draw of every turn, in order. `forward` is the model's."""

    @abstractmethod
    def transcript(self, draws: Draws) -> dict[str, Any]: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...
