"""A ranker and a head, with what a language model's state adds to them. The default policy is one too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol, Self, TypeVar, cast

import numpy as np

from connectionmind.errors import ModelError
from connectionmind.exploration import Ranker, Walk
from connectionmind.exploration.start import HISTORY
from connectionmind.exploration.vectors import ItemVectors, VectorTables
from connectionmind.graphs.schema import UNCAPPED
from connectionmind.students.forward import Networks
from connectionmind.students.guidance import (
    NO_READING,
    OF_RANKER,
    Reading,
    add_promises,
    lifted,
    lifts_of,
)
from connectionmind.students.inference import ExpansionHead, GraphRanker, GraphStudent
from connectionmind.students.shortlist import CLUES, Shortlist
from connectionmind.support.arrays import as_nodes
from connectionmind.support.compiled import Array
from connectionmind.support.structs import struct

R = TypeVar("R", bound=Ranker)
USUAL_LOG_HISTORY = 3.0
FAR_BEHIND = 20.0
"""A logit that is lower by this much comes after every other."""


class Reader(Protocol):
    @property
    def width(self) -> int: ...

    def __call__(self, vectors: VectorTables, history: Array) -> Array:
        """The state after a history's items, which come newest first."""
        ...


def gate_inputs(history_lengths: Array) -> Array:
    """[users, 2] what the item gate knows of a user: a constant, and how long their history is."""
    lengths = np.log1p(history_lengths) - USUAL_LOG_HISTORY
    return np.column_stack([np.ones(len(lengths)), lengths]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Guided:
    """An item's logit is exp(a) · the ranker's score + b · (state · its vector) + c · log(1 + its users).

    The gate gives a, b and c for a user. They start at zero, which leaves the ranker's own order.
    """

    ranker: Ranker
    head: ExpansionHead
    reader: Reader
    gates: Mapping[str, Array]
    """`item_gate` [2, 3]; `list_gate` [relations], if the state chooses lists too; and a shortlist's two weights."""
    needs_paths: ClassVar[bool] = False

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        of_head = self.head.logits(walks)
        for walk, logits in zip(walks, of_head, strict=True):
            vectors = walk.environment.vectors.compiled
            add_promises(
                logits, walk.graph.compiled, vectors, self.reading_of(walk), walk.frontier.actions
            )
        return of_head

    def scores(self, walk: Walk) -> Array:
        scores = np.asarray(self.ranker.scores(walk), np.float32)
        return lifted(scores, np.arange(len(scores)), self.reading_of(walk), self.lifts(walk))

    def shortlisted(self, walk: Walk, allowed: Array) -> tuple[Array, Array]:
        lifts = self.lifts(walk)
        if isinstance(self.ranker, GraphRanker):
            places, scores = self.ranker.shortlisted_by(self.shortlist, walk, allowed, lifts)
        else:
            places = np.flatnonzero(allowed)
            scores = np.asarray(self.ranker.scores(walk), np.float32)[places]
        return places, lifted(scores, places, self.reading_of(walk), lifts)

    def support(self, walk: Walk, edges: Array) -> Array:
        """The gate scales all of a user's edges alike, so their order and their shares are the ranker's."""
        return self.ranker.support(walk, edges)

    def lifts(self, walk: Walk) -> Array:
        if (self, "lifts") not in walk.known:
            vectors = walk.environment.vectors.compiled
            reading = self.reading_of(walk)
            lifts = lifts_of(walk.graph.compiled, vectors, reading, walk.items, walk.messages)
            if self.needs_paths and len(lifts) and not isinstance(self.ranker, GraphRanker):
                # A user's own scores may be on any scale.
                lifts[~walk.has_path] -= reading.item_gate[OF_RANKER] * np.ptp(
                    self.ranker.scores(walk)
                )
            walk.known[self, "lifts"] = lifts
        return walk.known[self, "lifts"]

    def reading_of(self, walk: Walk) -> Reading:
        return self.reading(walk.environment.vectors, as_nodes(walk.profile.items), walk.states)

    def reading(
        self, vectors: ItemVectors, history: Array, states: dict[Reader, Array] | None = None
    ) -> Reading:
        """Of a history's items, newest first. `states` keeps what each reader has made of this history."""
        if not len(history):
            return NO_READING
        states = {} if states is None else states
        if self.reader not in states:
            if vectors.stored.shape[1] != self.reader.width:  # compiled code checks no index
                raise ModelError(
                    "a graph language model works only with the items' vectors of its own model"
                )
            states[self.reader] = self.reader(vectors.compiled, history)
        return Reading(states[self.reader], self._item_gates[len(history)], self._list_gate)

    def with_shortlist(self, shortlist: Shortlist) -> Self:
        return replace(self, gates={**self.gates, **shortlist.stored()})

    @cached_property
    def shortlist(self) -> Shortlist:
        return Shortlist.among(self.gates) or Shortlist(np.zeros(CLUES + 1, np.float32), UNCAPPED)

    @cached_property
    def networks(self) -> Networks:
        ranker, head = self.ranker, self.head
        assert isinstance(ranker, GraphRanker)
        return struct(
            Networks(ranker.encoder, ranker.scorer, *self.shortlist, head.encoder, head.head)
        )

    @cached_property
    def reads_by_the_rule(self) -> bool:
        return self.head.is_the_rule and not len(self._list_gate)

    @cached_property
    def _item_gates(self) -> Array:
        """A Reading's, for each length of a history."""
        of_ranker, of_affinity, of_popularity = (
            gate_inputs(np.arange(HISTORY + 1)) @ self.gates["item_gate"]
        ).T
        without_path = np.full(HISTORY + 1, FAR_BEHIND * self.needs_paths)
        return np.column_stack(
            [np.exp(of_ranker), of_affinity, of_popularity, without_path]
        ).astype(np.float32)

    @cached_property
    def _list_gate(self) -> Array:
        gate = self.gates.get("list_gate", NO_READING.list_gate)
        return gate if gate.any() else NO_READING.list_gate


def unguided(ranker: R) -> R:
    """The same without any language model's part."""
    if not isinstance(ranker, Guided):
        return ranker
    plain = ranker.ranker
    return cast(R, GraphStudent(plain, ranker.head) if isinstance(plain, GraphRanker) else plain)
