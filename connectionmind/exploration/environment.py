"""`reset` starts a walk, and each `step` reads some lists of its frontier. The work is in compiled functions."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from connectionmind.errors import ModelError, OptionError
from connectionmind.exploration.evidence import MESSAGE, Evidence, read_lists, with_fit
from connectionmind.exploration.factors import Factors
from connectionmind.exploration.features import (
    COUNTS,
    FEATURES,
    BuiltIn,
    Feature,
    built_in_features,
)
from connectionmind.exploration.frontier import ACTION, FEATURE_COUNT, Frontier, add_earlier_rounds
from connectionmind.exploration.profile import ItemTables, UserProfile, summarise
from connectionmind.exploration.rounds import Budget, go_on, next_round
from connectionmind.exploration.start import start
from connectionmind.exploration.terms import SLOTS, Terms
from connectionmind.exploration.vectors import NO_VECTORS, ItemVectors
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Kind
from connectionmind.support.arrays import is_among, relabel, strongest
from connectionmind.support.compiled import Array
from connectionmind.support.structs import struct
from connectionmind.support.wording import Wording

SHORTLISTED_PLACES = 10
"""So many places of a list are filled from the ranker's shortlist. For any more, every candidate is scored."""
LEAD = 0.01
NO_PLACES = np.empty(0, np.int64)
NO_MESSAGES = np.empty(0, MESSAGE)
NO_LISTS = Frontier(np.empty(0, ACTION), np.empty((0, FEATURE_COUNT), np.float32))


class Ranker(Protocol):
    """One may also have `shortlisted(walk, allowed)`, which gives the places and scores of its likeliest candidates."""

    def scores(self, walk: Walk) -> Array:
        """[candidates] logits, from `walk.evidence`."""
        ...

    def support(self, walk: Walk, edges: Array) -> Array:
        """How far each edge's candidate would fall without it. `edges` index all evidence into some candidates."""
        ...


class Start(NamedTuple):
    """The same for every walk of one user."""

    profile: UserProfile
    steps: Array
    actions: Array
    own_lists: Array
    """The actions that are read at no cost."""
    seen: Array
    """The items that the user has any record with."""
    popular: Array
    own_venues: Array


@dataclass(frozen=True, eq=False)
class Environment:
    graph: Graph
    factors: Factors
    terms: Terms
    features: Mapping[str, Feature]
    ranker: Ranker
    budget: Budget
    wording: Wording = field(default_factory=Wording)
    vectors: ItemVectors = NO_VECTORS

    def with_budget(self, expansions: int) -> Environment:
        return self.having(budget=self.budget._replace(expansions=int(expansions)))

    def having(self, **changes: Any) -> Environment:
        """With another ranker, budget, wording or vectors, or another snapshot of the same stored graph."""
        changed = replace(self, **changes)
        vars(changed).update(
            tables=self.tables, has_built_in_features_only=self.has_built_in_features_only
        )
        return changed

    def start(self, user: int) -> Start:
        graph = self.graph.compiled
        steps, history, actions, own_lists, own_venues, seen, popular = start(
            graph, self.graph.checked_user(user)
        )
        profile = UserProfile(
            self.graph,
            self.tables,
            user,
            steps[:history],
            *summarise(graph, self.tables, steps[:history]),
        )
        return Start(profile, steps, actions, own_lists, seen, popular, own_venues)

    def reset(self, user: str | int) -> Walk:
        """A new walk, from a user's id or graph number."""
        return Walk(
            self,
            self.start(self.graph.nodes.number(f"user:{user}") if isinstance(user, str) else user),
        )

    def describe(self, profile: UserProfile, items: Array) -> Array:
        """[items, item features]"""
        built_in = built_in_features(profile, items)
        if self.has_built_in_features_only:
            return built_in
        columns = [
            built_in[:, feature.first : feature.end]
            if isinstance(feature, BuiltIn)
            else feature(profile, items)
            for feature in self.features.values()
        ]
        features = np.ascontiguousarray(np.column_stack(columns), np.float32)
        if not np.isfinite(features).all():
            raise ModelError("an item feature gave something other than a finite number")
        return features

    @cached_property
    def tables(self) -> ItemTables:
        graph = self.graph
        leading = graph.stats(graph.popular[:10])[:, :COUNTS].max(axis=0, initial=1)
        factors = self.factors.whitened, float(self.factors.confidence)
        return struct(
            ItemTables(
                graph.first_item,
                *factors,
                self.terms.slots,
                self.terms.weights,
                leading,
                np.zeros(SLOTS, np.uint16),
            )
        )

    @cached_property
    def has_built_in_features_only(self) -> bool:
        return list(self.features.values()) == list(FEATURES.values())


class Round(NamedTuple):
    offered: Frontier
    chosen: Array
    logits: Array | None
    """The policy's, kept for distillation and for the replay. A written action has none."""


class Turn(NamedTuple):
    """What a policy that writes its actions read and wrote."""

    prompt: str
    reply: str
    fault: str | None
    """What was wrong with the reply, if the student had to choose instead."""
    draws: Any = None


class Ranking(NamedTuple):
    places: Array
    """Among the walk's candidates, best first."""
    chances: Array
    """Each one's probability among those that were scored."""


class Walk:
    """Nothing beyond the start is read unless `step` is told to read it."""

    def __init__(self, environment: Environment, start: Start) -> None:
        self.environment = environment
        self.graph = environment.graph
        self.start = start
        self.profile = start.profile
        self.user = start.profile.user
        self.rounds: list[Round] = []
        self.turns: list[Turn] = []
        self.put_forward = NO_PLACES
        """The places of the candidates that the policy wants first, in order."""
        self.steps = start.steps
        """The edges by which the nodes of the frontier were reached."""
        self.items = start.popular
        """The candidates: every item that was reached, those that the user has seen included."""
        self.messages = NO_MESSAGES
        """The edges that were read into them."""
        self.known: dict[Any, Any] = {}
        """What has been worked out from those, by the walk or by its ranker. Reading more empties it."""
        self.states: dict[Any, Array] = {}
        """What each language model has made of the user's history."""
        self.allowed = 0
        """How many actions of `frontier` this round may take."""
        self._lists = NO_LISTS
        self._waiting = start.actions
        self._spent = 0
        if len(start.own_lists):
            self._read(
                Frontier(
                    start.own_lists, np.zeros((len(start.own_lists), FEATURE_COUNT), np.float32)
                )
            )
        self._offer()

    @property
    def is_over(self) -> bool:
        return not self.allowed

    @property
    def action_counts(self) -> tuple[int, int]:
        """How many actions were written, and how many of them were bad."""
        return len(self.turns), sum(bool(turn.fault) for turn in self.turns)

    def step(self, places: Array, logits: Array | None = None) -> None:
        """Read the lists at these places of `frontier`: `allowed` of them at most. None at all ends the walk."""
        places = np.asarray(places, np.int64)
        distinct = set(places.tolist())
        is_within = not distinct or (min(distinct) >= 0 and max(distinct) < self.frontier.size)
        if len(places) > self.allowed or len(distinct) < len(places) or not is_within:
            raise OptionError(
                f"this round takes up to {self.allowed} different lists of {self.frontier.size}"
            )
        self.rounds.append(Round(self.frontier, places, logits))
        if not distinct:
            self.allowed = 0
            return
        chosen = self.frontier.take(places)
        self._spent += len(places)
        self._read(chosen)
        if len(self.rounds) < self.environment.budget.depth:
            self._go_on_from(self._offered[places])
        self._offer()

    def rank_with(self, ranker: Ranker) -> None:
        """From now on."""
        if ranker is not self.environment.ranker:
            self.environment = self.environment.having(ranker=ranker)
            self.known = {}

    def ranked_with(self, ranker: Ranker) -> Walk:
        """A copy of this finished walk, whose candidates this ranker alone orders."""
        other = copy.copy(self)
        other.put_forward = NO_PLACES
        other.rank_with(ranker)
        return other

    def with_messages(self, kept: Array) -> Walk:
        """A copy of this finished walk in which only these messages reach the candidates."""
        other = copy.copy(self)
        other.messages = self.messages[kept]
        other.known = {"lists": self.lists}
        return other

    def reach(self, items: Array) -> Array:
        """Make these items candidates, with or without an edge. Returns their places among `items`."""
        known = len(self.items)
        self.items, places = relabel(np.concatenate([self.items, self.graph.checked(items)]))
        if len(self.items) > known:
            self.known = {"lists": self.lists}
        return places[known:].astype(np.int64)

    @property
    def is_new(self) -> Array:
        """[candidates] those that the user has not seen."""
        return ~is_among(self.items, self.start.seen)

    @property
    def has_path(self) -> Array:
        """[candidates] those that an edge was read into."""
        return np.bincount(self.messages["target"], minlength=len(self.items)) > 0

    @property
    def actions_read(self) -> Array:
        return self._lists.actions

    @property
    def lists(self) -> Frontier:
        """Those that were read, with LIST_FEATURES."""
        if "lists" not in self.known:
            actions, features = self._lists
            fitted = with_fit(actions, features, self.messages, self.items, self.profile.history)
            self.known["lists"] = Frontier(actions, fitted)
        return self.known["lists"]

    @property
    def evidence(self) -> Evidence:
        if "evidence" not in self.known:
            source = self.messages["source"].astype(np.int64)
            target = self.messages["target"].astype(np.int32)
            features = self.environment.describe(self.profile, self.items)
            self.known["evidence"] = Evidence(
                self.lists, source, target, self.messages["strength"].copy(), features
            )
        return self.known["evidence"]

    @property
    def edges(self) -> Edges:
        """Every edge of the start and of the lists that were read."""
        return Edges.join([Edges.in_records(self.start.steps), self._edges_read()])

    @property
    def edges_into_items(self) -> Edges:
        """Those of `evidence`, in its order."""
        edges = self._edges_read()
        return edges.take(self.graph.kinds[edges.target] == Kind.ITEM)

    @property
    def scores(self) -> Array:
        """[candidates] the ranker's."""
        if "scores" not in self.known:
            self.known["scores"] = self.environment.ranker.scores(self)
        return self.known["scores"]

    def top(self, k: int) -> Array:
        """The places of the `k` best new candidates."""
        return self.ranking(self.is_new, k).places

    def leading(self, count: int) -> Array:
        """`top`, for less work: it looks no further than the ranker's shortlist, and so may give fewer."""
        places, scores = self._shortlisted(self.is_new)
        return places[strongest(scores, count)]

    def ranking(self, allowed: Array, k: int) -> Ranking:
        """The best `k` of the candidates that the mask allows. A longer list begins with the shorter one."""
        places, scores = self._shortlisted(allowed)
        is_whole = k <= SHORTLISTED_PLACES or len(places) == np.count_nonzero(allowed)
        best = strongest(scores, k if is_whole else SHORTLISTED_PLACES)
        highest = scores[best[0]] if len(best) else 0
        odds = np.exp(scores - highest, dtype=np.float64)
        if is_whole:
            return Ranking(places[best], odds[best] / odds.sum())
        is_left = allowed.copy()
        is_left[places[best]] = False
        rest = np.flatnonzero(is_left)
        rest = rest[strongest(self.scores[rest], k - len(best))]
        # One that the shortlist missed may score above those before it, and a list's scores must fall.
        odds_of_rest = np.minimum(
            np.exp(self.scores[rest] - highest, dtype=np.float64), odds[best[-1]]
        )
        return Ranking(
            np.append(places[best], rest), np.append(odds[best], odds_of_rest) / odds.sum()
        )

    def chance(self, place: int, allowed: Array) -> float:
        """The probability of one candidate, as `ranking` would give it."""
        scores = self._shortlisted(allowed)[1]
        (own,) = self._shortlisted(np.arange(len(allowed)) == place)[1]
        return min(
            float(
                np.exp(own - scores.max()) / np.exp(scores - scores.max(), dtype=np.float64).sum()
            ),
            1.0,
        )

    def _shortlisted(self, allowed: Array) -> tuple[Array, Array]:
        """Places and scores. The candidates that were put forward lie just above the best other one."""
        ranker = self.environment.ranker
        if hasattr(ranker, "shortlisted"):
            places, scores = ranker.shortlisted(self, allowed)
        else:
            places = np.flatnonzero(allowed)
            scores = np.asarray(self.scores)[places]
        if len(self.put_forward) and len(forward := self.put_forward[allowed[self.put_forward]]):
            lifted = scores.max() + LEAD * np.arange(len(forward), 0, -1)
            others = ~np.isin(places, forward)
            return np.append(forward, places[others]), np.append(lifted, scores[others])
        return places, scores

    def _read(self, lists: Frontier) -> None:
        first_new = self._lists.size
        self._lists = Frontier.join([self._lists, lists]) if first_new else lists
        self.items, self.messages = read_lists(
            self.graph.compiled,
            np.int32(self.user),
            self.start.own_venues,
            self._lists.actions,
            first_new,
            self.environment.budget.width,
            self.items,
            self.messages,
        )
        self.known = {}

    def _edges_read(self) -> Edges:
        widths = np.full(self._lists.size, self.environment.budget.width)
        edges = self.graph.read(self._lists.node, self._lists.relation, widths)[1]
        return edges.take(
            (edges.target != self.user) & ~off_limits(self.graph, self.user, edges.target)
        )

    def _go_on_from(self, read: Array) -> None:
        places, scores = self._shortlisted(self.is_new)
        self.steps, self._waiting = go_on(
            self.graph.compiled,
            np.int32(self.user),
            self.steps,
            self._waiting,
            read,
            self.environment.budget,
            self.items[places],
            scores.astype(np.float64),
        )

    def _offer(self) -> None:
        """Sets `frontier`, the actions that this round offers, and `allowed`."""
        budget = self.environment.budget
        history = len(self.profile.history)
        self._offered, actions, features, self.allowed = next_round(
            self.graph.compiled,
            self.steps,
            history,
            self._waiting,
            budget,
            self._spent,
            len(self.rounds),
            True,
        )
        self.frontier = Frontier(actions, features)
        if self.rounds and self.allowed:
            add_earlier_rounds(actions, features, *self.lists, len(self.graph.relations))
