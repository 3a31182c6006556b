"""A walk, one step at a time: `reset` starts it, and each `step` reads some lists of its frontier.

This file keeps a walk's state. The loops that it calls are compiled, and lie in the other files.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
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
"""The first places of an answer come from the shortlist. For more, every candidate is scored."""
PUT_FORWARD_MARGIN = 0.01
"""A candidate that the policy puts forward scores this much above the one after it."""
NO_PLACES = np.empty(0, np.int64)
NO_MESSAGES = np.empty(0, MESSAGE)
NO_LISTS = Frontier(np.empty(0, ACTION), np.empty((0, FEATURE_COUNT), np.float32))


class Ranker(Protocol):
    """Scores a walk's candidates, and says which edges their scores rest on.

    A ranker may also have a method `shortlisted(walk, allowed)`. It takes a mask over the
    candidates, and returns the places and the scores of the likeliest of those allowed.
    """

    def scores(self, walk: Walk) -> Array:
        """Scores the candidates, usually from `walk.evidence`.

        Args:
            walk: The walk, which need not be over.

        Returns:
            A logit for each of `walk.items`.
        """
        ...

    def support(self, walk: Walk, edges: Array) -> Array:
        """Measures what each edge adds to its candidate. The paths that add most are cited.

        Args:
            walk: The finished walk.
            edges: The places in `walk.evidence` of all the edges into some of the candidates.

        Returns:
            For each of those edges, how far its candidate's score would fall without it.
        """
        ...


class Start(NamedTuple):
    """What a walk knows before it reads anything. It is the same for every walk of one user."""

    profile: UserProfile
    """What is known of the user."""
    steps: Array
    """The `STEP` records to the user's history, other own edges, similar users and attributes."""
    actions: Array
    """The `ACTION` records of the lists of the nodes that those steps reach."""
    own_lists: Array
    """The user's own lists of items, such as a wish list. They are read at no cost."""
    seen: Array
    """The items that the user has any interaction with."""
    popular: Array
    """The popular items, which are candidates from the start."""
    own_venues: Array
    """The private venues that the user regularly goes to."""


@dataclass(frozen=True, eq=False)
class Environment:
    """A graph, with all that is needed to walk it and to rank the items that a walk reaches.

    `Recommender.environment` gives a model's. Users and items are graph numbers here, and
    `graph.nodes.names` has their names.
    """

    graph: Graph
    """The snapshot that walks read."""
    factors: Factors
    """The items' ALS factors."""
    terms: Terms
    """Each item's most telling words, tags and other attributes."""
    features: Mapping[str, Feature]
    """The item features by name, in the order in which the ranker takes them."""
    ranker: Ranker
    """What scores the candidates, both between rounds and at the end."""
    budget: Budget
    """How much a walk may read."""
    wording: Wording = field(default_factory=Wording)
    """The sentences of reasons."""
    vectors: ItemVectors = NO_VECTORS
    """The graph language model's vector of each item, if there is such a model."""

    def with_budget(self, expansions: int) -> Environment:
        """Makes a copy whose walks may read another number of lists.

        Args:
            expansions: The most lists that a walk may read, over all its rounds.

        Returns:
            The copy. Its budget has the same depth and width.
        """
        return self.having(budget=self.budget._replace(expansions=int(expansions)))

    def having(self, **changes: Any) -> Environment:
        """Makes a copy with some fields changed, which shares this one's tables of items.

        Args:
            **changes: Another `ranker`, `budget`, `wording` or `vectors`, or as `graph` another
                snapshot of the same stored graph. For any other field, use `dataclasses.replace`.

        Returns:
            The copy.
        """
        changed = replace(self, **changes)
        # Fill in the copy's cached properties, which none of those fields affects.
        cached = vars(changed)
        cached["tables"] = self.tables
        cached["has_built_in_features_only"] = self.has_built_in_features_only
        return changed

    def start(self, user: int) -> Start:
        """Works out what a walk knows for free. Several walks of one user can share it.

        Args:
            user: The user's graph number.

        Returns:
            What `Walk(environment, start)` begins from.

        Raises:
            IndexError: If no user has that number.
        """
        graph = self.graph.compiled
        node = self.graph.checked_user(user)
        steps, history_length, actions, own_lists, own_venues, seen, popular = start(graph, node)
        history = steps[:history_length]
        vectors, slots, term_weights = summarise(graph, self.tables, history)
        profile = UserProfile(self.graph, self.tables, user, history, vectors, slots, term_weights)
        return Start(profile, steps, actions, own_lists, seen, popular, own_venues)

    def reset(self, user: str | int) -> Walk:
        """Starts a new walk.

        Args:
            user: The user's id as a string, or their graph number as an integer.

        Returns:
            The walk, with the actions of its first round in `frontier`.

        Raises:
            UnknownIdError: If no user has that id.
            IndexError: If no user has that number.
        """
        if isinstance(user, str):
            user = self.graph.nodes.number(f"user:{user}")
        return Walk(self, self.start(user))

    def describe(self, profile: UserProfile, items: Array) -> Array:
        """Computes the features of some items for a user.

        Args:
            profile: The user's profile, such as `walk.profile`.
            items: The items' graph numbers.

        Returns:
            A float32 array `[items, columns]`, with the columns of each of `features` in turn.

        Raises:
            IndexError: If the graph has no node with one of the numbers.
            ModelError: If a feature of your own gives NaN or infinity.
        """
        built_in = built_in_features(profile, items)
        if self.has_built_in_features_only:
            return built_in
        columns = []
        for feature in self.features.values():
            if isinstance(feature, BuiltIn):
                columns.append(built_in[:, feature.first : feature.end])
            else:
                columns.append(feature(profile, items))
        features = np.ascontiguousarray(np.column_stack(columns), np.float32)
        if not np.isfinite(features).all():
            raise ModelError("an item feature gave something other than a finite number")
        return features

    @cached_property
    def tables(self) -> ItemTables:
        """The items' factors and terms, in the form that only compiled code can read."""
        graph = self.graph
        counts_of_popular = graph.stats(graph.popular[:10])[:, :COUNTS]  # [10, COUNTS]
        tables = ItemTables(
            first_item=graph.first_item,
            factors=self.factors.whitened,
            confidence=float(self.factors.confidence),
            term_slots=self.terms.slots,
            term_weights=self.terms.weights,
            leading=counts_of_popular.max(axis=0, initial=1),
            workspace=np.zeros(SLOTS, np.uint16),
        )
        return struct(tables)

    @cached_property
    def has_built_in_features_only(self) -> bool:
        """Whether `features` are exactly the built-in ones, in their usual order."""
        return list(self.features.values()) == list(FEATURES.values())


class Round(NamedTuple):
    """The record of one call of `Walk.step`."""

    offered: Frontier
    """The actions that the round offered."""
    chosen: Array
    """The places among them of those that were read."""
    logits: Array | None
    """The policy's logits, kept for distillation and for the replay. A written action has none."""


class Turn(NamedTuple):
    """What a policy that writes its actions read and wrote."""

    prompt: str
    """The text that the language model was given."""
    reply: str
    """The text that it wrote."""
    fault: str | None
    """What was wrong with the reply, if the student had to choose instead."""
    draws: Any = None
    """The tokens of both, as `policies.learning.Draws`, if the policy keeps them for training."""


class Ranking(NamedTuple):
    """The best candidates of a walk."""

    places: Array
    """Their places in `walk.items`, best first."""
    chances: Array
    """Each one's probability, by a softmax over the ranker's shortlist."""


class Walk:
    """One exploration of the graph, from one user. `Environment.reset` starts it.

    Each round offers some lists in `frontier`, and `step` reads up to `allowed` of them. The items
    in those lists become candidates. Nothing beyond the start is read unless `step` is told to.

    A *place* is an index into an array of the walk: into `frontier` for an action, and into
    `items` for a candidate.
    """

    frontier: Frontier
    """The actions that this round offers, in the order in which the fixed rule prefers them."""

    def __init__(self, environment: Environment, start: Start) -> None:
        """Reads the user's own lists, and offers the first round.

        Args:
            environment: What to walk in.
            start: What `environment.start` gave for the user.
        """
        self.environment = environment
        """What the walk is taken in, with its ranker and its budget."""
        self.graph = environment.graph
        """The snapshot that the walk reads."""
        self.start = start
        """What the walk knew for free."""
        self.profile = start.profile
        """What is known of the user."""
        self.user = start.profile.user
        """The user's graph number."""
        self.rounds: list[Round] = []
        """What each round so far offered, and what was chosen."""
        self.turns: list[Turn] = []
        """The prompts and replies so far, if the policy writes its actions."""
        self.put_forward = NO_PLACES
        """The places of the candidates that the policy wants first, in order."""
        self.steps = start.steps
        """The edges by which the nodes of the frontier were reached, as `STEP` records."""
        self.items = start.popular
        """The candidates' graph numbers: every item reached, even one that the user has seen."""
        self.messages = NO_MESSAGES
        """The edges that were read into the candidates, as `MESSAGE` records."""
        self.known: dict[Hashable, Any] = {}
        """A cache of what the walk and its ranker have worked out. Reading more empties it."""
        self.states: dict[Any, Array] = {}
        """What each language model has made of the user's history."""
        self.allowed = 0
        """How many actions of `frontier` this round may take."""
        self._lists_read = NO_LISTS
        self._waiting = start.actions
        """Every action that has not been read. A round offers only the best of them."""
        self._expansions_spent = 0
        if len(start.own_lists):
            no_features = np.zeros((len(start.own_lists), FEATURE_COUNT), np.float32)
            self._read(Frontier(start.own_lists, no_features))
        self._offer()

    @property
    def is_over(self) -> bool:
        """Whether the walk was stopped, or has run out of budget, rounds or lists to read."""
        return not self.allowed

    @property
    def action_counts(self) -> tuple[int, int]:
        """How many actions the policy wrote as text, and how many of those were bad."""
        return len(self.turns), sum(bool(turn.fault) for turn in self.turns)

    def step(self, places: Array, logits: Array | None = None) -> None:
        """Reads some lists of `frontier`, and offers the next round.

        Args:
            places: The places in `frontier` of up to `allowed` different actions. An empty list
                ends the walk.
            logits: The policy's logit of each action. They are only recorded, in `rounds`.

        Raises:
            OptionError: If there are too many places, or one is repeated or out of range.
        """
        places = np.asarray(places, np.int64)
        distinct = set(places.tolist())
        is_in_range = not distinct or (min(distinct) >= 0 and max(distinct) < self.frontier.size)
        if len(places) > self.allowed or len(distinct) < len(places) or not is_in_range:
            raise OptionError(
                f"this round takes up to {self.allowed} different lists of {self.frontier.size}"
            )
        self.rounds.append(Round(self.frontier, places, logits))
        if not distinct:
            self.allowed = 0
            return
        chosen = self.frontier.take(places)
        self._expansions_spent += len(places)
        self._read(chosen)
        if len(self.rounds) < self.environment.budget.depth:
            self._go_on_from(self._places_in_waiting[places])
        self._offer()

    def rank_with(self, ranker: Ranker) -> None:
        """Changes the ranker of this walk from now on.

        Args:
            ranker: What is to score the candidates.
        """
        if ranker is not self.environment.ranker:
            self.environment = self.environment.having(ranker=ranker)
            self.known = {}

    def ranked_with(self, ranker: Ranker) -> Walk:
        """Copies a finished walk, to see how another ranker orders its candidates.

        Args:
            ranker: What is to score the candidates.

        Returns:
            The copy, in which the policy puts no candidate forward.
        """
        other = copy.copy(self)
        other.put_forward = NO_PLACES
        other.rank_with(ranker)
        return other

    def with_messages(self, kept: Array) -> Walk:
        """Copies a finished walk with only some of its evidence.

        Args:
            kept: A mask over `messages`, or places among them in rising order.

        Returns:
            The copy. Its candidates, and the features of its lists, are unchanged.
        """
        other = copy.copy(self)
        other.messages = self.messages[kept]
        other.known = {"lists": self.lists}
        return other

    def reach(self, items: Array) -> Array:
        """Makes items candidates, whether or not an edge leads to them.

        Args:
            items: Their graph numbers.

        Returns:
            The place of each in `walk.items`.

        Raises:
            IndexError: If the graph has no node with one of the numbers.
        """
        count_before = len(self.items)
        old_and_new = np.concatenate([self.items, self.graph.checked(items)])
        self.items, places = relabel(old_and_new)
        if len(self.items) > count_before:
            self.known = {"lists": self.lists}
        return places[count_before:].astype(np.int64)

    @property
    def is_new(self) -> Array:
        """A mask of the candidates that the user has not seen."""
        return ~is_among(self.items, self.start.seen)

    @property
    def has_path(self) -> Array:
        """A mask of the candidates that an edge was read into."""
        return np.bincount(self.messages["target"], minlength=len(self.items)) > 0

    @property
    def actions_read(self) -> Array:
        """The `ACTION` records of the lists that were read, in order, the user's own first."""
        return self._lists_read.actions

    @property
    def lists(self) -> Frontier:
        """The lists that were read. Their features are `LIST_FEATURES`, which include their fit."""
        if "lists" not in self.known:
            actions, features = self._lists_read
            fitted = with_fit(actions, features, self.messages, self.items, self.profile.history)
            self.known["lists"] = Frontier(actions, fitted)
        return self.known["lists"]

    @property
    def evidence(self) -> Evidence:
        """What a ranker is given: the lists, the candidates' features, and the edges between."""
        if "evidence" not in self.known:
            source = self.messages["source"].astype(np.int64)
            target = self.messages["target"].astype(np.int32)
            strength = self.messages["strength"].copy()
            features = self.environment.describe(self.profile, self.items)
            self.known["evidence"] = Evidence(self.lists, source, target, strength, features)
        return self.known["evidence"]

    @property
    def edges(self) -> Edges:
        """Every edge of the start and of the lists that were read."""
        return Edges.join([Edges.in_records(self.start.steps), self._edges_read()])

    @property
    def edges_into_items(self) -> Edges:
        """The graph's own edges behind those of `evidence`, in the same order."""
        edges = self._edges_read()
        return edges.take(self.graph.kinds[edges.target] == Kind.ITEM)

    @property
    def scores(self) -> Array:
        """The ranker's logit of each candidate."""
        if "scores" not in self.known:
            self.known["scores"] = self.environment.ranker.scores(self)
        return self.known["scores"]

    def top(self, k: int) -> Array:
        """Finds the best candidates that the user has not seen.

        Args:
            k: How many to find at most.

        Returns:
            Their places in `items`, best first.
        """
        return self.ranking(self.is_new, k).places

    def leading(self, count: int) -> Array:
        """Does what `top` does for less work, by looking no further than the ranker's shortlist.

        Args:
            count: How many to find at most. The shortlist may hold fewer.

        Returns:
            Their places in `items`, best first.
        """
        places, scores = self._shortlisted(self.is_new)
        return places[strongest(scores, count)]

    def ranking(self, allowed: Array, k: int) -> Ranking:
        """Ranks some of the candidates. A longer ranking always begins with a shorter one.

        Args:
            allowed: A mask of the candidates that may be ranked.
            k: How many to rank at most.

        Returns:
            The best of them, with their probabilities.
        """
        places, scores = self._shortlisted(allowed)
        shortlist_suffices = k <= SHORTLISTED_PLACES or len(places) == np.count_nonzero(allowed)
        best = strongest(scores, k if shortlist_suffices else SHORTLISTED_PLACES)
        # chance = exp(score - highest) / Σ exp(score - highest) over the shortlist
        highest = scores[best[0]] if len(best) else 0
        odds = np.exp(scores - highest, dtype=np.float64)
        if shortlist_suffices:
            return Ranking(places[best], odds[best] / odds.sum())

        # The later places are filled from all the candidates that are left.
        is_left = allowed.copy()
        is_left[places[best]] = False
        left = np.flatnonzero(is_left)
        rest = left[strongest(self.scores[left], k - len(best))]
        odds_of_rest = np.exp(self.scores[rest] - highest, dtype=np.float64)
        # One that the shortlist missed may score above those before it, but chances must not rise.
        odds_of_rest = np.minimum(odds_of_rest, odds[best[-1]])
        chances = np.append(odds[best], odds_of_rest) / odds.sum()
        return Ranking(np.append(places[best], rest), chances)

    def chance(self, place: int, allowed: Array) -> float:
        """Gives one candidate's probability, on the same scale as `ranking` does.

        Args:
            place: The candidate's place in `items`.
            allowed: A mask of the candidates that it competes with.

        Returns:
            A number from 0 to 1.
        """
        _, scores = self._shortlisted(allowed)
        _, (own_score,) = self._shortlisted(np.arange(len(allowed)) == place)
        highest = scores.max()
        own_odds = np.exp(own_score - highest)
        total_odds = np.exp(scores - highest, dtype=np.float64).sum()
        return min(float(own_odds / total_odds), 1.0)

    def _shortlisted(self, allowed: Array) -> tuple[Array, Array]:
        """The places and scores of the allowed candidates that are worth ranking."""
        ranker = self.environment.ranker
        if hasattr(ranker, "shortlisted"):
            places, scores = ranker.shortlisted(self, allowed)
        else:
            places = np.flatnonzero(allowed)
            scores = np.asarray(self.scores)[places]
        if not len(self.put_forward):
            return places, scores

        # Those that the policy put forward score just above all others, in the policy's order.
        forward = self.put_forward[allowed[self.put_forward]]
        if not len(forward):
            return places, scores
        lifted = scores.max() + PUT_FORWARD_MARGIN * np.arange(len(forward), 0, -1)
        is_other = ~np.isin(places, forward)
        return np.append(forward, places[is_other]), np.append(lifted, scores[is_other])

    def _read(self, lists: Frontier) -> None:
        """Adds the items of these lists to the candidates, and their edges to the messages."""
        first_new = self._lists_read.size
        self._lists_read = Frontier.join([self._lists_read, lists]) if first_new else lists
        self.items, self.messages = read_lists(
            self.graph.compiled,
            np.int32(self.user),
            self.start.own_venues,
            self._lists_read.actions,
            first_new,
            self.environment.budget.width,
            self.items,
            self.messages,
        )
        self.known = {}

    def _edges_read(self) -> Edges:
        """Reads the same lists again for their whole edges, which `messages` does not keep."""
        lists = self._lists_read
        widths = np.full(lists.size, self.environment.budget.width)
        _, edges = self.graph.read(lists.node, lists.relation, widths)
        is_off_limits = off_limits(self.graph, self.user, edges.target)
        return edges.take((edges.target != self.user) & ~is_off_limits)

    def _go_on_from(self, read: Array) -> None:
        """Replaces the waiting actions that were `read` with those of the best nodes reached."""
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
        """Sets `frontier` and `allowed` for the next round."""
        has_choice = True
        self._places_in_waiting, actions, features, self.allowed = next_round(
            self.graph.compiled,
            self.steps,
            len(self.profile.history),
            self._waiting,
            self.environment.budget,
            self._expansions_spent,
            len(self.rounds),
            has_choice,
        )
        self.frontier = Frontier(actions, features)
        if self.rounds and self.allowed:
            lists, list_features = self.lists
            add_earlier_rounds(actions, features, lists, list_features, len(self.graph.relations))
