"""What runs a policy's language model."""

from collections.abc import Sequence
from typing import Protocol

from connectionmind.graphs.schema import Array
from connectionmind.policies.prompt import Question


class Backend(Protocol):
    """Each method takes one hop of many users' episodes, and gives an array over each one's slots."""

    def yes_probabilities(self, questions: Sequence[Question]) -> list[Array]:
        """With the answer restricted to yes or no."""
        ...

    def sample(self, questions: Sequence[Question]) -> list[tuple[Array, Array]]:
        """Tokens drawn from the whole vocabulary, and their log-probabilities."""
        ...
