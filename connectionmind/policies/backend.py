"""What runs a language model."""

from collections.abc import Sequence
from typing import Protocol

from connectionmind.compiled import Array
from connectionmind.policies.prompt import Question


class Engine(Protocol):
    def complete(self, prompts: list[list[int]], most: int, stop: int) -> list[list[int]]:
        """Each prompt's likeliest next tokens, up to and including `stop`, or `most` of them."""
        ...


class Backend(Protocol):
    """Each method takes one hop of many users' episodes, and gives an array over each one's slots."""

    def yes_probabilities(self, questions: Sequence[Question]) -> list[Array]:
        """With the answer restricted to yes or no."""
        ...

    def sample(self, questions: Sequence[Question]) -> list[tuple[Array, Array]]:
        """Tokens drawn from the whole vocabulary, and their log-probabilities."""
        ...
