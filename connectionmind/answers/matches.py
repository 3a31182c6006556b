"""A pattern's results, ranked, each with its strongest paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from connectionmind.answers.browsing import Node, node_at
from connectionmind.answers.citing import to_hops
from connectionmind.answers.results import STRANGER, Hop, path_for_end_user
from connectionmind.answers.strangers import are_strangers, sound_paths
from connectionmind.answers.tables import Tabular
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
    node: Node
    count: int
    """Of its paths."""
    paths: list[list[Hop]]
    """The strongest few."""
    weight: float | None = None
    """The summed weights of its paths' last hops, such as plays."""


@dataclass(frozen=True, repr=False)
class Matches(Tabular):
    _COLUMNS: ClassVar = {"node": str, "title": str, "count": int, "weight": float}

    matches: list[Match]
    nodes: int
    paths: int
    is_complete: bool
    """False if the search was cut off; the counts are then lower bounds."""
    note: str | None = None
    """Why the pattern, or a part of it, matches nothing."""
    hidden: int = 0
    """For an end user, how many of the `nodes` are strangers, who are not listed."""

    def to_dict(self) -> dict[str, Any]:
        def of(match: Match) -> dict[str, Any]:
            paths = [[hop.to_dict() for hop in path] for path in match.paths]
            return vars(match) | {"node": vars(match.node), "paths": paths}

        return vars(self) | {"matches": list(map(of, self.matches))}

    @property
    def _heading(self) -> str:
        at_least = "" if self.is_complete else "at least "
        counts = f"Found {at_least}{self.nodes:,} nodes on {at_least}{self.paths:,} paths"
        return f"{counts}. {self.note}" if self.note else counts

    def _rows(self) -> list[tuple[Any, ...]]:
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
    matcher = Matcher(
        graph, start, lambda: state.model.dataset.tags, sound_paths if question.end_user else None
    )
    trails, results = matcher.matched(parts, graph.nodes.number(end) if end else None)
    is_named = not is_every(graph, (not parts[0].is_negated and parts[0].origin) or start)
    listed, nodes, hidden = _ranked(graph, trails, results, question, is_named)
    return Matches(
        listed, nodes, len(results), trails.is_complete, " ".join(matcher.notes) or None, hidden
    )


def _as_named(graph: Graph, typed: str) -> str:
    return typed if typed in graph.nodes else node_named(typed)


def _ranked(
    graph: Graph, trails: Trails, results: Array, question: PatternQuestion, is_named: bool
) -> tuple[list[Match], int, int]:
    """The page that was asked for, how many nodes there are, and how many of them are hidden."""
    nodes, node_of_path, counts = np.unique(results, return_inverse=True, return_counts=True)
    strengths = trails.strengths
    last_weights = (
        np.nan_to_num(trails.hops(-1).weight) if trails.layers else np.zeros(len(results))
    )
    weights = np.bincount(node_of_path, last_weights, len(nodes))
    first_key = weights if question.order == "weight" else counts
    order = np.lexsort((-np.bincount(node_of_path, strengths, len(nodes)), -first_key))
    if question.end_user:
        is_hidden = (
            are_strangers(graph, trails, is_named) & (trails.stops == results[:, None])
        ).any(axis=1)
        order = order[~np.isin(nodes[order], results[is_hidden])]

    listed = []
    for place in order[question.offset : question.offset + question.limit].tolist():
        own = np.flatnonzero(node_of_path == place)
        paths = to_hops(graph, trails.take(own[strongest(strengths[own], PATHS_SHOWN)]).paths())
        weight = round(float(weights[place]), 3) if trails.layers else None
        if question.end_user:
            paths = [_without_strangers(path, is_named) for path in paths]
            weight = weight if paths and paths[0][-1].weight is not None else None
        listed.append(Match(node_at(graph, int(nodes[place])), int(counts[place]), paths, weight))
    return listed, len(nodes), len(nodes) - len(order)


def _without_strangers(path: list[Hop], is_named: bool) -> list[Hop]:
    if is_named or not path[0].source.startswith("user:"):
        return path_for_end_user(path)
    hidden = [
        hop._replace(target=STRANGER) if hop.target.startswith("user:") else hop for hop in path
    ]
    sources = [STRANGER, *(hop.target for hop in hidden)]
    return [
        hop._replace(source=source, weight=None, time=None)
        for hop, source in zip(hidden, sources, strict=False)
    ]
