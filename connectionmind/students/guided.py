"""A ranker and a head, with what a language model's state adds to them.

The default policy is one of these, and so is a student that has a reader.
"""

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
from connectionmind.students.inference import ExpansionHead, GraphRanker, GraphStudent, networks_of
from connectionmind.students.shortlist import CLUES, Shortlist
from connectionmind.support.arrays import as_nodes
from connectionmind.support.compiled import Array

SomeRanker = TypeVar("SomeRanker", bound=Ranker)
USUAL_LOG_HISTORY = 3.0
"""The log(1 + length) of a typical history, on which the gate's input is centred."""
FAR_BEHIND = 20.0
"""A logit that is lower by this much comes after every other."""


class Reader(Protocol):
    """Makes a state of a history: the graph language model, or the student's imitation of it."""

    @property
    def width(self) -> int: ...

    def __call__(self, vectors: VectorTables, history: Array) -> Array:
        """[width] the state after a history's items, which come newest first."""
        ...


def gate_inputs(history_lengths: Array) -> Array:
    """[users, 2] what the item gate knows of a user: a constant, and their history's length."""
    log_lengths = np.log1p(history_lengths) - USUAL_LOG_HISTORY
    return np.column_stack([np.ones(len(log_lengths)), log_lengths]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Guided:
    """The reader makes a state of the user's history, and two gates say how far to trust it:

        an item's logit = exp(a) · the ranker's score + b · (state · vector) + c · log(1 + users)
        (a, b, c) = gate_inputs(user) · item_gate
        a list's logit = the head's + list_gate[relation] · the list's promise

    The gates start at zero, which leaves the ranker's order and the head's lists.
    """

    ranker: Ranker
    head: ExpansionHead
    reader: Reader
    gates: Mapping[str, Array]
    """`item_gate` is [2, 3]. There may also be a `list_gate` of [relations], and a shortlist."""
    needs_paths: ClassVar[bool] = False
    """Whether an item without a path comes after all that have one."""

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        all_logits = self.head.logits(walks)
        for walk, logits in zip(walks, all_logits, strict=True):
            vectors = walk.environment.vectors.compiled
            reading = self.reading_of(walk)
            add_promises(logits, walk.graph.compiled, vectors, reading, walk.frontier.actions)
        return all_logits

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
        """The gate scales all of a user's edges alike, so their shares are the ranker's."""
        return self.ranker.support(walk, edges)

    def lifts(self, walk: Walk) -> Array:
        """[candidates] what the state adds to each one's logit; empty without a history."""
        if (self, "lifts") not in walk.known:
            vectors = walk.environment.vectors.compiled
            reading = self.reading_of(walk)
            lifts = lifts_of(walk.graph.compiled, vectors, reading, walk.items, walk.messages)
            if self.needs_paths and len(lifts) and not isinstance(self.ranker, GraphRanker):
                # Another ranker's scores may be on any scale, so FAR_BEHIND may not be enough.
                score_range = np.ptp(self.ranker.scores(walk))
                lifts[~walk.has_path] -= reading.item_gate[OF_RANKER] * score_range
            walk.known[self, "lifts"] = lifts
        return walk.known[self, "lifts"]

    def reading_of(self, walk: Walk) -> Reading:
        return self.reading(walk.environment.vectors, as_nodes(walk.profile.items), walk.states)

    def reading(
        self, vectors: ItemVectors, history: Array, states: dict[Reader, Array] | None = None
    ) -> Reading:
        """The history is newest first. `states` keeps what each reader has made of it."""
        if not len(history):
            return NO_READING
        if states is None:
            states = {}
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
        of_everything = Shortlist(np.zeros(CLUES + 1, np.float32), UNCAPPED)
        return Shortlist.among(self.gates) or of_everything

    @cached_property
    def networks(self) -> Networks:
        assert isinstance(self.ranker, GraphRanker)
        return networks_of(self.ranker, self.shortlist, self.head)

    @cached_property
    def reads_by_the_rule(self) -> bool:
        return self.head.is_the_rule and not len(self._list_gate)

    @cached_property
    def _item_gates(self) -> Array:
        """[HISTORY + 1, 4] a Reading's `item_gate`, for each length of a history."""
        inputs = gate_inputs(np.arange(HISTORY + 1))  # [HISTORY + 1, 2]
        a, b, c = (inputs @ self.gates["item_gate"]).T
        without_path = np.full(HISTORY + 1, FAR_BEHIND if self.needs_paths else 0.0)
        return np.column_stack([np.exp(a), b, c, without_path]).astype(np.float32)

    @cached_property
    def _list_gate(self) -> Array:
        """Empty if it is all zeros, so that no time goes into promises that would not count."""
        gate = self.gates.get("list_gate", NO_READING.list_gate)
        return gate if gate.any() else NO_READING.list_gate


def unguided(ranker: SomeRanker) -> SomeRanker:
    """The same without any language model's part."""
    if not isinstance(ranker, Guided):
        return ranker
    if isinstance(ranker.ranker, GraphRanker):
        return cast(SomeRanker, GraphStudent(ranker.ranker, ranker.head))
    return cast(SomeRanker, ranker.ranker)
