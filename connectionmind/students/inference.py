"""The trained student, as compiled functions of a walk.

Answers come from here and not from the networks in `network.py`. Importing PyG brings in torch and
transformers, which takes seconds, and on one walk its layers cost more in overhead than in
arithmetic. A test holds the two to the same numbers.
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
    EncoderWeights,
    HeadWeights,
    Networks,
    ScorerWeights,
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
    """A policy that ranks as well: it chooses a walk's lists, and scores the items that it reached.

    Any object with the three methods `logits`, `scores` and `support` is a student. A subclass of
    `Rule` needs only the last two.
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

    def scores(self, walk: Walk) -> Array:
        """Score the candidates that a walk has reached so far.

        Args:
            walk: The walk. The edges that it has read into its candidates are `walk.evidence`.

        Returns:
            A finite logit for each of `walk.items`. The highest are recommended.
        """
        ...

    def support(self, walk: Walk, edges: Array) -> Array:
        """Say how much some edges add to the scores of their candidates.

        Args:
            walk: A finished walk.
            edges: The places in `walk.evidence` of all the edges into some of the candidates.

        Returns:
            For each edge, how far its candidate's score would fall without it. An item cites the
                paths that end in its highest edges.
        """
        ...


class Scored(NamedTuple):
    """Some of a walk's candidates, with what the ranker worked out for them."""

    places: Array
    sums: Array
    """[places, CHANNELS] of their messages."""
    features: Array
    """[places, item features]"""
    scores: Array
    """[places]"""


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
    def encoder(self) -> EncoderWeights:
        # The network takes 6·features - 3, which is folded into its first layer here.
        matrix = self._matrix("lines.features")
        bias = self._bias("lines.features") - 3 * matrix.sum(axis=0)
        fields = EncoderWeights(
            features=6 * matrix,
            bias=bias,
            relation=self.weights["lines.relation.weight"],
            arrival=self.weights["lines.arrival.weight"],
            kind=self.weights["lines.kind.weight"],
            mix=self._matrix("lines.mix"),
            mix_bias=self._bias("lines.mix"),
        )
        return struct(fields)


@dataclass(frozen=True, eq=False)
class GraphRanker(_Network):
    """The compiled `RankerNetwork`. It keeps what it works out for a walk in `walk.known`.

    If its weights include a shortlist's, `shortlisted` scores only the likely candidates.
    """

    def scores(self, walk: Walk) -> Array:
        if (self, "scores") not in walk.known:
            all_places = np.arange(len(walk.items))
            walk.known[self, "scores"] = self._scored(walk, all_places).scores
        return walk.known[self, "scores"]

    def shortlisted(self, walk: Walk, allowed: Array) -> tuple[Array, Array]:
        """The places and the scores of the likeliest candidates that the mask allows."""
        return self.shortlisted_by(self.shortlist, walk, allowed, NO_LIFTS)

    def shortlisted_by(
        self, given: Shortlist, walk: Walk, allowed: Array, lifts: Array
    ) -> tuple[Array, Array]:
        places = shortlist(
            walk.graph.compiled,
            walk.profile.tables,
            given.weights,
            self.gates(walk),
            walk.messages,
            walk.items,
            lifts,
            allowed,
            given.size,
        )
        scored = self._scored(walk, places)
        walk.known[self, "shortlist"] = scored
        return places, scored.scores

    def support(self, walk: Walk, edges: Array) -> Array:
        messages = walk.messages.take(edges)
        gates = self.gates(walk)
        # The items of an answer are usually all on the shortlist, which was scored just now.
        scored = walk.known.get((self, "shortlist"))
        if scored is not None:
            gains, has_all = support_of(self.scorer, gates, messages, len(walk.items), *scored)
            if has_all:
                return gains
        places = np.unique(messages["target"]).astype(np.int64)
        scored = self._scored(walk, places)
        gains, _ = support_of(self.scorer, gates, messages, len(walk.items), *scored)
        return gains

    def gates(self, walk: Walk) -> Array:
        """[lists, CHANNELS]"""
        if (self, "gates") not in walk.known:
            walk.known[self, "gates"] = gates_of(self.encoder, self.scorer, *walk.lists)
        return walk.known[self, "gates"]

    def _scored(self, walk: Walk, places: Array) -> Scored:
        features = walk.environment.describe(walk.profile, walk.items.take(places))
        trained_columns = len(self.weights["mean"])
        if features.shape[1] != trained_columns:
            raise ModelError(
                f"the item features have {features.shape[1]} columns, "
                f"and had {trained_columns} in training"
            )
        sums = message_sums(self.gates(walk), walk.messages, places, len(walk.items))
        return Scored(places, sums, features, scores_of(self.scorer, sums, features))

    def with_shortlist(self, given: Shortlist) -> GraphRanker:
        return GraphRanker({**self.weights, **given.stored()})

    @cached_property
    def shortlist(self) -> Shortlist:
        of_everything = Shortlist(np.zeros(CLUES, np.float32), UNCAPPED)
        return Shortlist.among(self.weights) or of_everything

    @cached_property
    def scorer(self) -> ScorerWeights:
        # The network standardises the item features, which is folded into their layer here.
        from_features = self._matrix("from_features") * self.weights["scale"][:, None]
        fields = ScorerWeights(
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
    """The compiled `ExpansionNetwork`."""

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        if self.is_the_rule:
            return [walk.frontier.prior for walk in walks]
        return [head_logits(self.encoder, self.head, *walk.frontier) for walk in walks]

    @cached_property
    def is_the_rule(self) -> bool:
        """A head starts as the rule, and stays so if validation finds training no better."""
        return not self.weights["output.weight"].any()

    @cached_property
    def head(self) -> HeadWeights:
        fields = HeadWeights(
            own=self._matrix("own"),
            context=self._matrix("context"),
            bias=self._bias("own") + self._bias("context"),
            output=self.weights["output.weight"][0].copy(),
            output_bias=float(self.weights["output.bias"][0]),
        )
        return struct(fields)


@dataclass(frozen=True)
class GraphStudent:
    """The built-in `Student`, where it has no reader. One that has is a `Guided`."""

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
        return networks_of(self.ranker, self.ranker.shortlist, self.head)


def networks_of(ranker: GraphRanker, given: Shortlist, head: ExpansionHead) -> Networks:
    """As one struct, for the compiled call that gives a whole answer."""
    fields = Networks(
        list_encoder=ranker.encoder,
        scorer=ranker.scorer,
        shortlist_weights=given.weights,
        shortlist_size=given.size,
        action_encoder=head.encoder,
        head=head.head,
    )
    return struct(fields)
