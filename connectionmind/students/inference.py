"""The trained student, as compiled functions of a walk.

Answers come from here and not from the networks in `network.py`: importing PyG brings in torch and transformers,
seconds of start-up, and its layers cost more in overhead than in arithmetic on one walk. A test holds the two to the
same numbers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from connectionmind.errors import ModelError
from connectionmind.exploration import Ranker, Walk
from connectionmind.graphs.schema import UNCAPPED
from connectionmind.students.forward import (
    Encoder,
    Head,
    Networks,
    Scorer,
    gates_of,
    head_logits,
    message_sums,
    scores_of,
    support_of,
)
from connectionmind.students.shortlist import CLUES, NO_LIFTS, Shortlist, shortlist
from connectionmind.support.compiled import Array
from connectionmind.support.structs import struct


class Student(Ranker, Protocol):
    """A policy that ranks as well."""

    def logits(self, walks: Sequence[Walk]) -> list[Array]: ...


class Scored(NamedTuple):
    """Some of a walk's candidates."""

    places: Array
    sums: Array
    """[places, channels] of their messages."""
    features: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class _Network:
    weights: Mapping[str, Array]
    """By their names in the network's state dict."""

    def _matrix(self, layer: str) -> Array:
        """[inputs, outputs]"""
        return np.ascontiguousarray(self.weights[f"{layer}.weight"].T)

    def _bias(self, layer: str) -> Array:
        return self.weights[f"{layer}.bias"].copy()

    @cached_property
    def encoder(self) -> Encoder:
        # The network takes 6·features - 3, which is folded into its first layer here.
        matrix = self._matrix("lines.features")
        bias = self._bias("lines.features") - 3 * matrix.sum(axis=0)
        relation, arrival, kind = (
            self.weights[f"lines.{name}.weight"] for name in ("relation", "arrival", "kind")
        )
        return struct(
            Encoder(
                6 * matrix,
                bias,
                relation,
                arrival,
                kind,
                self._matrix("lines.mix"),
                self._bias("lines.mix"),
            )
        )


@dataclass(frozen=True, eq=False)
class GraphRanker(_Network):
    """RankerNetwork. With the weights `shortlist.size` and `shortlist.weights`, it scores only likely candidates."""

    def scores(self, walk: Walk) -> Array:
        if (self, "scores") not in walk.known:
            walk.known[self, "scores"] = self._scored(walk, np.arange(len(walk.items))).scores
        return walk.known[self, "scores"]

    def shortlisted(self, walk: Walk, allowed: Array) -> tuple[Array, Array]:
        return self.shortlisted_by(self.shortlist, walk, allowed, NO_LIFTS)

    def shortlisted_by(
        self, given: Shortlist, walk: Walk, allowed: Array, lifts: Array
    ) -> tuple[Array, Array]:
        graph, tables, gates = walk.graph.compiled, walk.profile.tables, self.gates(walk)
        places = shortlist(
            graph,
            tables,
            given.weights,
            gates,
            walk.messages,
            walk.items,
            lifts,
            allowed,
            given.size,
        )
        walk.known[self, "shortlist"] = scored = self._scored(walk, places)
        return places, scored.scores

    def support(self, walk: Walk, edges: Array) -> Array:
        messages = walk.messages.take(edges)
        gates = self.gates(walk)
        # The items of a short list were all scored just now.
        if scored := walk.known.get((self, "shortlist")):
            gains, is_whole = support_of(self.scorer, gates, messages, len(walk.items), *scored)
            if is_whole:
                return gains
        scored = self._scored(walk, np.unique(messages["target"]).astype(np.int64))
        return support_of(self.scorer, gates, messages, len(walk.items), *scored)[0]

    def gates(self, walk: Walk) -> Array:
        """[lists, channels]"""
        if (self, "gates") not in walk.known:
            walk.known[self, "gates"] = gates_of(self.encoder, self.scorer, *walk.lists)
        return walk.known[self, "gates"]

    def _scored(self, walk: Walk, places: Array) -> Scored:
        features = walk.environment.describe(walk.profile, walk.items.take(places))
        if features.shape[1] != len(self.weights["mean"]):
            raise ModelError(
                f"the item features have {features.shape[1]} columns, and had {len(self.weights['mean'])} in training"
            )
        sums = message_sums(self.gates(walk), walk.messages, places, len(walk.items))
        return Scored(places, sums, features, scores_of(self.scorer, sums, features))

    def with_shortlist(self, given: Shortlist) -> GraphRanker:
        return GraphRanker({**self.weights, **given.stored()})

    @cached_property
    def shortlist(self) -> Shortlist:
        return Shortlist.among(self.weights) or Shortlist(np.zeros(CLUES, np.float32), UNCAPPED)

    @cached_property
    def scorer(self) -> Scorer:
        # The network standardises the item features, which is folded into their layer here.
        from_features = self._matrix("from_features") * self.weights["scale"][:, None]
        fields = Scorer(
            gate=self._matrix("gate"),
            gate_bias=self._bias("gate"),
            from_messages=self._matrix("from_messages"),
            from_features=from_features,
            mixed_bias=self._bias("from_messages") - self.weights["mean"] @ from_features,
            hidden=self._matrix("hidden"),
            hidden_bias=self._bias("hidden"),
            output=self.weights["output.weight"][0].copy(),
            output_bias=float(self.weights["output.bias"][0]),
        )
        return struct(fields)


class ExpansionHead(_Network):
    """ExpansionNetwork."""

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        if self.is_the_rule:
            return [walk.frontier.prior for walk in walks]
        return [head_logits(self.encoder, self.head, *walk.frontier) for walk in walks]

    @cached_property
    def is_the_rule(self) -> bool:
        """As it starts, and as it stays if validation finds it no better."""
        return not self.weights["output.weight"].any()

    @cached_property
    def head(self) -> Head:
        fields = Head(
            own=self._matrix("own"),
            context=self._matrix("context"),
            bias=self._bias("own") + self._bias("context"),
            output=self.weights["output.weight"][0].copy(),
            output_bias=float(self.weights["output.bias"][0]),
        )
        return struct(fields)


@dataclass(frozen=True)
class GraphStudent:
    ranker: GraphRanker
    head: ExpansionHead

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return self.head.logits(walks)

    def scores(self, walk: Walk) -> Array:
        return self.ranker.scores(walk)

    def shortlisted(self, walk: Walk, allowed: Array) -> tuple[Array, Array]:
        return self.ranker.shortlisted(walk, allowed)

    def support(self, walk: Walk, edges: Array) -> Array:
        return self.ranker.support(walk, edges)

    @property
    def reads_by_the_rule(self) -> bool:
        return self.head.is_the_rule

    @cached_property
    def networks(self) -> Networks:
        ranker, head = self.ranker, self.head
        return struct(
            Networks(ranker.encoder, ranker.scorer, *ranker.shortlist, head.encoder, head.head)
        )
