"""`reset` starts a walk, and each `step` reads some lists of its frontier."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from connectionmind.compiled import Array, among, relabel, strongest
from connectionmind.errors import ModelError, OptionError
from connectionmind.exploration.evidence import FIT, Evidence, with_fit
from connectionmind.exploration.factors import Factors
from connectionmind.exploration.features import Feature
from connectionmind.exploration.frontier import RELATION_FIT, RELATION_READ, Frontier, Reached, counted, lines_of
from connectionmind.exploration.start import Start, start_of
from connectionmind.exploration.taste import Taste
from connectionmind.exploration.terms import Terms
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Kind
from connectionmind.wording import Wording

ROUND_SHARE = 0.75
"""Of what is left of the budget, for every round but the last."""
LEAD = 0.01
OFFERED_PER_EXPANSION, FEWEST_OFFERED = 4, 64


class Budget(NamedTuple):
    expansions: int
    depth: int
    """The most rounds."""
    width: int
    """The edges that one expansion reads, at most."""


class Ranker(Protocol):
    def scores(self, walk: Walk) -> Array:
        """[candidates] logits, from `walk.evidence`."""
        ...

    def support(self, walk: Walk, edges: Array) -> Array:
        """How far each edge's candidate would fall without it. `edges` index all evidence into some candidates."""
        ...


@dataclass(frozen=True, eq=False)
class Environment:
    graph: Graph
    factors: Factors
    terms: Terms
    features: Mapping[str, Feature]
    ranker: Ranker
    budget: Budget
    wording: Wording = field(default_factory=Wording)

    def with_budget(self, expansions: int) -> Environment:
        return replace(self, budget=self.budget._replace(expansions=expansions))

    def start(self, user: int) -> Start:
        with self.graph.lock:
            return start_of(Taste(self.graph, self.factors, self.terms, user))

    def reset(self, user: str | int) -> Walk:
        """A new walk, from a user's id or graph number."""
        return Walk(self, self.start(self.graph.nodes.number(f"user:{user}") if isinstance(user, str) else user))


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


class Walk:
    """Nothing beyond the start is read unless `step` is told to read it."""

    def __init__(self, environment: Environment, start: Start) -> None:
        self.environment, self.graph, self.start, self.user = environment, environment.graph, start, start.taste.user
        self.rounds: list[Round] = []
        self.edges, self.ways = start.edges, start.ways
        """Every edge that was read; and for each, the edge by which its source was reached."""
        self.items = start.popular
        """The candidates: every item that was reached, those that the user has met included."""
        empty = np.empty(0, np.int64)
        self.turns: list[Turn] = []
        self.put_forward = empty
        """The places of the candidates that the policy wants first, in order."""
        self.into_items = empty
        """For each edge of `evidence`, its place in `edges`."""
        self._read_lists, self._waiting = start.frontier.take(empty), start.frontier
        """`frontier` is the part of the waiting lists that this round offers."""
        self._source, self._target, self._strength = empty, np.empty(0, np.int32), np.empty(0, np.float32)
        self._features: list[Array] = []
        self._evidence: Evidence | None = None
        self._scores: Array | None = None
        self.allowed = 0
        """How many lines of `frontier` this round may read."""
        with self.graph.lock:
            if start.own_lists.size:
                self._read(start.own_lists)
            self._offer()

    @property
    def is_over(self) -> bool:
        return not self.allowed

    @property
    def action_counts(self) -> tuple[int, int]:
        """How many actions were written, and how many of them were bad."""
        return len(self.turns), sum(bool(turn.fault) for turn in self.turns)

    def step(self, lines: Array, logits: Array | None = None) -> None:
        """Read these lines of `frontier`: `allowed` of them at most. None at all ends the walk."""
        lines = np.asarray(lines, np.int64)
        if len(lines) > self.allowed or len(set(lines.tolist()) & set(range(self.frontier.size))) < len(lines):
            raise OptionError(f"this round takes up to {self.allowed} different lines of {self.frontier.size}")
        self.rounds.append(Round(self.frontier, lines, logits))
        if not len(lines):
            self.allowed = 0
            return
        with self.graph.lock:
            first_new_edge = len(self.edges.target)
            line_of_edge = self._read(self.frontier.take(lines))
            if len(self.rounds) < self.environment.budget.depth:
                unread = np.delete(np.arange(self._waiting.size), self._offered[lines])
                self._waiting = Frontier.join([self._found(first_new_edge, line_of_edge), self._waiting.take(unread)])
            self._offer()

    def with_also_read(self, lines: Frontier) -> Walk:
        """A copy of this finished walk that has read these lines too, whatever its budget."""
        wider = copy.copy(self)
        wider._features = list(self._features)
        wider._read(lines)
        return wider

    def reach(self, items: Array) -> Array:
        """Make these items candidates, with or without an edge. Returns their places among `items`."""
        known = len(self.items)
        self.items, places = relabel(np.concatenate([self.items, items]).astype(np.int32))
        if len(self.items) > known:
            self._evidence = self._scores = None
        return places[known:]

    @property
    def is_new(self) -> Array:
        """[candidates] those that the user has not met."""
        return ~among(self.items, self.start.met)

    @property
    def evidence(self) -> Evidence:
        if self._evidence is None:
            taste = self.start.taste
            self._describe(self.items[sum(map(len, self._features)) :])
            lists = with_fit(self._read_lists, self._source, self._target, among(self.items, taste.history.target))
            self._evidence = Evidence(lists, self._source, self._target, self._strength, np.concatenate(self._features))
        return self._evidence

    @property
    def scores(self) -> Array:
        """[candidates] the ranker's."""
        if self._scores is None:
            self._scores = self.environment.ranker.scores(self)
        return self._scores

    @property
    def served_scores(self) -> Array:
        """The ranker's, with the candidates that were put forward just above the best new one."""
        if not len(self.put_forward):
            return self.scores
        scores = self.scores.copy()
        scores[self.put_forward] = scores[self.is_new].max() + LEAD * np.arange(len(self.put_forward), 0, -1)
        return scores

    def top(self, k: int) -> Array:
        """The places of the `k` best new candidates."""
        new = np.flatnonzero(self.is_new)
        return new[strongest(self.served_scores[new], k)]

    def _read(self, lines: Frontier) -> Array:
        """Returns the line that each new edge is of."""
        graph, known = self.graph, len(self.edges.target)
        line, edges = graph.read(lines.node, lines.relation, np.full(lines.size, self.environment.budget.width))
        is_open = (edges.target != self.user) & ~off_limits(graph, self.user, edges.target)
        if not is_open.all():
            line, edges = line[is_open], edges.take(is_open)
        self.edges, self.ways = Edges.join([self.edges, edges]), np.append(self.ways, lines.way[line])
        into_items = np.flatnonzero(graph.kinds.take(edges.target) == Kind.ITEM.value)
        best = np.zeros(lines.size, np.float32)
        np.maximum.at(best, line, edges.strength)
        source = line[into_items]
        self.into_items = np.append(self.into_items, known + into_items)
        self._source = np.append(self._source, self._read_lists.size + source)
        self._target = np.append(self._target, self.reach(edges.target[into_items]))
        self._strength = np.append(self._strength, edges.strength[into_items] / best[source]).astype(np.float32)
        self._read_lists = Frontier.join([self._read_lists, lines])
        self._evidence = self._scores = None
        return line

    def _describe(self, items: Array) -> None:
        with self.graph.lock:
            columns = [feature(self.start.taste, items) for feature in self.environment.features.values()]
        self._features.append(np.column_stack(columns).astype(np.float32, copy=False))
        if not np.isfinite(self._features[-1]).all():
            raise ModelError("an item feature gave something other than a finite number")

    def _found(self, first_new_edge: int, line_of_edge: Array) -> Frontier:
        """The lines of the best nodes that the last round reached: items by the ranker, others by their edges."""
        offered, chosen, _ = self.rounds[-1]
        lines, edges = offered.take(chosen), self.edges.take(np.arange(first_new_edge, len(self.edges.target)))
        # An edge's pull is greater the more the rule likes its list, and the nearer it is to that list's head.
        place_in_list = np.arange(len(line_of_edge)) - line_of_edge.searchsorted(line_of_edge)
        pull = np.exp(lines.prior)[line_of_edge] / (1 + place_in_list)
        hops, offered_before = lines.hops[line_of_edge] + 1, np.append(self._waiting.node, self._read_lists.node)
        onward = np.flatnonzero((hops < self._most_hops) & ~among(edges.target, offered_before))
        into_others = onward[self.graph.kinds[edges.target[onward]] != Kind.ITEM.value]

        count = self.environment.budget.expansions // 2 + 2
        others, places = relabel(edges.target[into_others])
        pulls = np.bincount(places, pull[into_others], len(others))
        leading, closest = self.top(count), strongest(pulls, count)
        nodes = np.append(self.items[leading], others[closest])
        positions = np.append(np.arange(len(leading)), np.arange(len(closest)))
        affinities = np.append(np.exp(self.scores[leading] - self.scores[leading[:1]]), pulls[closest])

        # A node's way is its shortest new edge, and among those its strongest. A node without one is dropped.
        into_nodes = onward[among(edges.target[onward], nodes)]
        best_first = into_nodes[np.lexsort((-pull[into_nodes], hops[into_nodes]))]
        place_in_nodes = relabel(np.append(nodes, edges.target[best_first]))[1][len(nodes) :]
        kept, firsts = np.unique(place_in_nodes, return_index=True)
        ways = best_first[firsts]
        reached = Reached(first_new_edge + ways, hops[ways], positions[kept], affinities[kept])
        return lines_of(self.start.taste, self.edges, reached)

    @property
    def _most_hops(self) -> int:
        return max(self.environment.budget.depth + 1, 3)

    def _offer(self) -> None:
        """Sets `frontier`, the lines that this round offers, and `allowed`."""
        budget, waiting = self.environment.budget, self._waiting
        left = budget.expansions - sum(len(each.chosen) for each in self.rounds)
        rounds_left = budget.depth - len(self.rounds)
        share = math.ceil(left * (ROUND_SHARE if rounds_left > 1 else rounds_left))
        can_go_on = (left > share) & (waiting.hops + 1 < self._most_hops)
        useful = np.flatnonzero((~waiting.is_detour | can_go_on) & (share > 0))
        most = max(OFFERED_PER_EXPANSION * share, FEWEST_OFFERED)
        self._offered = useful[np.argsort(-waiting.prior[useful], kind="stable")[:most]]
        self.frontier = waiting.take(self._offered)
        self.allowed = min(share, self.frontier.size)
        if self.rounds and self.allowed:
            read, size = self.evidence.lists, len(self.graph.relations)
            counts, fits = (np.bincount(read.relation, each, size) for each in (None, read.features[:, FIT]))
            self.frontier.features[:, RELATION_READ] = counted(counts)[self.frontier.relation].clip(max=1)
            self.frontier.features[:, RELATION_FIT] = (fits / np.maximum(counts, 1))[self.frontier.relation]
