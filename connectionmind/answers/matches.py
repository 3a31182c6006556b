"""A pattern's results, ranked, each with its strongest paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from connectionmind.answers.browsing import Node, node_at
from connectionmind.answers.citing import to_hops
from connectionmind.answers.hops import STRANGER, Hop, as_dicts, path_for_end_user
from connectionmind.answers.strangers import are_strangers, sound_paths
from connectionmind.answers.tables import Row, Tabular
from connectionmind.datasets.values import read_time
from connectionmind.errors import OptionError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.patterns.matching import Matcher, check_names, is_every, nodes_named
from connectionmind.graphs.patterns.syntax import node_named, parse_pattern
from connectionmind.graphs.patterns.trails import Trails
from connectionmind.storage.live import LiveState
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array

PATHS_SHOWN = 3
Order = Literal["count", "weight"]


@dataclass(frozen=True)
class Match:
    """One node that a pattern leads to."""

    node: Node
    """The node."""
    count: int
    """How many of the pattern's paths lead to it."""
    paths: list[list[Hop]]
    """The strongest of those paths, up to three."""
    weight: float | None = None
    """The summed weights of all its paths' last hops, such as plays.

    It is `None` if it has no paths, or if an end user may not see those weights.
    """


@dataclass(frozen=True, repr=False)
class Matches(Tabular):
    """A page of the results of a pattern. Its frame has a row for each."""

    _COLUMNS: ClassVar = {"node": str, "title": str, "count": int, "weight": float}

    matches: list[Match]
    """The results on this page, best first."""
    nodes: int
    """How many nodes matched, on all pages."""
    paths: int
    """How many paths lead to those nodes."""
    is_complete: bool
    """False if the search was cut off, in which case the counts are lower bounds."""
    note: str | None = None
    """Why the pattern, or a part of it, matches nothing."""
    hidden: int = 0
    """For an end user, how many of the `nodes` are strangers, who are not listed."""

    def to_dict(self) -> dict[str, Any]:
        """Give the results as JSON can hold them.

        Returns:
            Its fields, with each match, node and hop as a dictionary.
        """
        listed = [
            vars(match) | {"node": vars(match.node), "paths": as_dicts(match.paths)}
            for match in self.matches
        ]
        return vars(self) | {"matches": listed}

    @property
    def _heading(self) -> str:
        at_least = "" if self.is_complete else "at least "
        counts = f"Found {at_least}{self.nodes:,} nodes on {at_least}{self.paths:,} paths"
        return f"{counts}. {self.note}" if self.note else counts

    def _rows(self) -> list[Row]:
        return [
            (match.node.name, match.node.title, match.count, match.weight) for match in self.matches
        ]

    def _labels(self) -> list[str]:
        return [match.node.label for match in self.matches]


@dataclass(frozen=True)
class PatternQuestion:
    """The arguments of `Recommender.match`."""

    start: str
    pattern: str | Sequence[str]
    end: str | None
    as_of: datetime | str | None
    limit: int
    offset: int
    order: Order
    end_user: bool

    def __post_init__(self) -> None:
        if self.limit < 1:
            raise OptionError(f"the limit must be at least 1, not {self.limit}")
        if self.offset < 0:
            raise OptionError(f"the offset must be at least 0, not {self.offset}")
        if self.order not in get_args(Order):
            raise OptionError(f"the order must be count or weight, not {self.order!r}")


def matches(live: LiveState, question: PatternQuestion) -> Matches:
    state = live.current()
    parts = parse_pattern(question.pattern, state.graph.relations)
    start = _as_named(state.graph, question.start)
    end = question.end and _as_named(state.graph, question.end)

    # A mistyped name is reported before the seconds that an earlier graph takes to build.
    nodes_named(state.graph, start)
    if end:
        state.graph.nodes.number(end)
    for part in parts:
        check_names(state.graph, part)
    if question.as_of is not None:
        present = state.graph
        state = live.as_of(read_time(question.as_of))
        for name in filter(None, [start, end, *(part.origin for part in parts)]):
            if name in present.nodes and name not in state.graph.nodes:
                return Matches([], 0, 0, True, f"{name} came after {question.as_of}.")

    graph = state.graph
    path_filter = sound_paths if question.end_user else None
    matcher = Matcher(graph, start, lambda: state.model.dataset.tags, path_filter)
    end_node = graph.nodes.number(end) if end else None
    trails, results = matcher.matched(parts, end_node)

    # The first part may begin at a node of its own.
    origin = start if parts[0].is_negated else (parts[0].origin or start)
    has_one_origin = not is_every(graph, origin)
    listed, nodes, hidden = _ranked(graph, trails, results, question, has_one_origin)
    note = " ".join(matcher.notes) or None
    return Matches(listed, nodes, len(results), trails.is_complete, note, hidden)


def _as_named(graph: Graph, typed: str) -> str:
    """A name that the graph has is taken as it is. Any other is read as in a pattern."""
    return typed if typed in graph.nodes else node_named(typed)


def _ranked(
    graph: Graph, trails: Trails, results: Array, question: PatternQuestion, has_one_origin: bool
) -> tuple[list[Match], int, int]:
    """The page that was asked for, how many nodes there are, and how many of them are hidden.

    `results` is [paths], the node that each path counts for.
    """
    nodes, node_of_path, counts = np.unique(results, return_inverse=True, return_counts=True)
    strengths = trails.strengths  # [paths]
    last_weights = np.zeros(len(results))  # [paths]
    if trails.layers:
        last_weights = np.nan_to_num(trails.hops(-1).weight)
    weights = np.bincount(node_of_path, last_weights, len(nodes))  # [nodes]
    total_strengths = np.bincount(node_of_path, strengths, len(nodes))  # [nodes], to break ties
    first_key = weights if question.order == "weight" else counts
    order = np.lexsort((-total_strengths, -first_key))
    if question.end_user:
        is_stranger = are_strangers(graph, trails, has_one_origin)  # [paths, stops]
        is_result = trails.stops == results[:, None]  # [paths, stops]
        hidden = results[(is_stranger & is_result).any(axis=1)]
        order = order[~np.isin(nodes[order], hidden)]

    listed = []
    for place in order[question.offset : question.offset + question.limit].tolist():
        own = np.flatnonzero(node_of_path == place)
        shown = own[strongest(strengths[own], PATHS_SHOWN)]
        paths = to_hops(graph, trails.take(shown).paths())
        weight = round(float(weights[place]), 3) if trails.layers else None
        if question.end_user:
            paths = [_without_strangers(path, has_one_origin) for path in paths]
            # A sum of weights that the user may not see is hidden with them.
            if not paths or paths[0][-1].weight is None:
                weight = None
        listed.append(Match(node_at(graph, int(nodes[place])), int(counts[place]), paths, weight))
    return listed, len(nodes), len(nodes) - len(order)


def _without_strangers(path: list[Hop], has_one_origin: bool) -> list[Hop]:
    if has_one_origin or not path[0].source.startswith("user:"):
        return path_for_end_user(path)
    # The pattern starts from every user, so even the first one is a stranger.
    shown = []
    source = STRANGER
    for hop in path:
        target = STRANGER if hop.target.startswith("user:") else hop.target
        shown.append(hop._replace(source=source, target=target, weight=None, time=None))
        source = target
    return shown
