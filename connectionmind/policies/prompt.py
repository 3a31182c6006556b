"""An episode as tokens: an opening about the user, then one line a candidate, each ending in its answer.

The model reads every answer back as the same blank token. Later lines therefore depend on earlier
answers only through what is offered, one forward pass a hop is exact, and a label cannot leak into
the lines after it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from connectionmind.compiled import Array
from connectionmind.evidence.scene import Scene
from connectionmind.graphs.graph import Graph
from connectionmind.policies.episode import Budget, Episode, Offer


class Prompt(Protocol):
    yes: int
    no: int
    blank: int

    def opening(self, graph: Graph, scene: Scene) -> Array: ...

    def lines(self, graph: Graph, scene: Scene, offer: Offer) -> Sequence[Array]:
        """The tokens of each row's line; the last one is the blank."""
        ...

    def is_slot(self, tokens: Array) -> Array:
        """Which positions of a [episodes, length] batch hold answers."""
        ...


class Question(NamedTuple):
    tokens: Array
    """The whole episode so far."""
    slots: Array
    """Where this hop's answers go."""
    known: int
    """How many of the tokens the last hop's question already had."""


class Transcript:
    """An episode together with its tokens."""

    def __init__(self, prompt: Prompt, graph: Graph, scene: Scene, budget: Budget) -> None:
        self.prompt, self.graph = prompt, graph
        self.episode = Episode(scene, budget)
        self.tokens = prompt.opening(graph, scene)
        self.slots = np.empty(0, np.int64)

    def ask(self) -> Question:
        """Write out the next hop."""
        lines = self.prompt.lines(self.graph, self.episode.scene, self.episode.next_offer())
        known = len(self.tokens)
        slots = known - 1 + np.cumsum([len(line) for line in lines], dtype=np.int64)
        self.tokens = np.concatenate([self.tokens, *lines])
        self.slots = np.concatenate([self.slots, slots])
        return Question(self.tokens, slots, known)

    @property
    def rows(self) -> Array:
        """The row that each slot answers for."""
        return np.concatenate([offer.rows for offer in self.episode.offers])
