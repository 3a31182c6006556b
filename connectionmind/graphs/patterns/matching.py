"""Matching a pattern. Its first part gives the results, and each further part keeps some."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from connectionmind.errors import OptionError, Suggestion, UnknownIdError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.patterns.dead_ends import in_words, types_of, why_no_step
from connectionmind.graphs.patterns.syntax import Part
from connectionmind.graphs.patterns.trails import Tags, Trails, one_step_on, relations_in
from connectionmind.graphs.schema import Relation
from connectionmind.support.compiled import Array

EVERY = "*"

Screen = Callable[[Graph, Trails, Array, bool], Array]
"""Takes the graph, some paths, each one's result, and whether they begin at a named node.

Gives a mask of the paths that may count.
"""


class Matched(NamedTuple):
    trails: Trails
    results: Array
    """[paths] the node that each counts for."""


@dataclass
class Matcher:
    graph: Graph
    start: str
    tags: Tags
    screen: Screen | None = None
    notes: list[str] = field(default_factory=list)
    """Why a part matched nothing, or changed nothing."""

    def matched(self, parts: Sequence[Part], end: int | None) -> Matched:
        """The first part's paths whose results meet all the other parts.

        A pattern that begins with "not" asks which of the start nodes themselves lack such paths.
        """
        for part in parts:
            check_names(self.graph, part)
        first, *conditions = parts
        asks_of_starts = first.is_negated
        if asks_of_starts:
            if end is not None:
                raise OptionError('a pattern that begins with "not" takes no end')
            # Begin with paths of no hops, whose results are the start nodes.
            first = Part("", ())
            conditions = list(parts)

        trails, results = self._followed(first, end)
        for part in conditions:
            if not len(results):
                break
            other = self._followed(part)
            if part.is_negated and not other.trails.is_complete:
                raise OptionError(
                    f"{part.text!r} has too many paths to rule any node out; "
                    "begin it at a single node"
                )
            # For each result, count this part's paths that bear on it.
            if asks_of_starts and not part.origin:
                # Those that begin at it.
                counts = _counts(results, other.trails.stops[:, 0])
            elif first.origin or part.origin:
                # Those that lead to it.
                counts = _counts(results, other.results)
                self._note_other_types(part, results, other.results)
            else:
                # Those that lead to it from the same start.
                ours = self._with_starts(trails, results)
                theirs = self._with_starts(other.trails, other.results)
                counts = _counts(ours, theirs)
                self._note_other_types(part, results, other.results)

            is_met = counts >= part.least
            kept = ~is_met if part.is_negated else is_met
            if not kept.any():
                result_count = len(np.unique(results))
                self.notes.append(f"{part.text!r} leaves none of the {result_count:,} nodes.")
            is_complete = trails.is_complete and other.trails.is_complete
            trails = trails.take(kept)._replace(is_complete=is_complete)
            results = results[kept]

        counts = _counts(results, results)
        if len(results) and counts.max() < first.least:
            self.notes.append(f"No node is on {first.least:,} paths; the most is {counts.max():,}.")
        has_enough = counts >= first.least
        return Matched(trails.take(has_enough), results[has_enough])

    def _followed(self, part: Part, end: int | None = None) -> Matched:
        """The results are the paths' last nodes; with a fixed `end`, those before it."""
        origin = part.origin or self.start
        is_named = not is_every(self.graph, origin)
        trails = Trails.at(nodes_named(self.graph, origin))
        for number, step in enumerate(part.steps, 1):
            target = end if number == len(part.steps) else None
            longer = one_step_on(self.graph, trails, step, self.tags, target)
            if len(trails.stops) and not len(longer.stops):
                # A screen is there to hide something, which a suggestion might give away.
                suggests = not self.screen
                cause = why_no_step(self.graph, trails, step, self.tags, target, suggests)
                self.notes.append(cause)
            trails = longer

        # A named start is no result, but one of "user:*" may be.
        fewest_steps = 2 if is_named else 1
        if end is not None and len(part.steps) >= fewest_steps:
            results = trails.stops[:, -2]
        else:
            results = trails.stops[:, -1]
        if not self.screen:
            return Matched(trails, results)
        kept = self.screen(self.graph, trails, results, is_named)
        return Matched(trails.take(kept), results[kept])

    def _with_starts(self, trails: Trails, results: Array) -> Array:
        """[paths] a number for each pair of start and result."""
        return trails.stops[:, 0].astype(np.int64) * len(self.graph.kinds) + results

    def _note_other_types(self, part: Part, results: Array, others: Array) -> None:
        ours = types_of(self.graph, results)
        theirs = types_of(self.graph, others)
        if theirs and set(ours).isdisjoint(theirs):
            self.notes.append(
                f"{part.text!r} leads to {in_words(theirs)}, "
                f"but the first part to {in_words(ours)}."
            )


def check_names(graph: Graph, part: Part) -> None:
    if part.origin:
        nodes_named(graph, part.origin)
    if Relation.SEEN in relations_in(graph, part.steps) and not part.is_negated:
        raise OptionError(
            "what a user has seen without liking it is part of no path; "
            'only "not seen" can ask for it'
        )


def is_every(graph: Graph, name: str) -> bool:
    return name.endswith(f":{EVERY}") and name not in graph.nodes


def nodes_named(graph: Graph, name: str) -> Array:
    """One node, or with "user:*" every node of a type."""
    if name in graph.types:
        raise UnknownIdError(
            f"{name!r} is a type, and no node", lambda: [Suggestion(f"{name}:{EVERY}")]
        )
    if not is_every(graph, name):
        return np.array([graph.nodes.number(name)])
    node_type = name.removesuffix(f":{EVERY}")
    if node_type not in graph.types:
        raise UnknownIdError(f"unknown type {node_type!r}: the graph has {', '.join(graph.types)}")
    nodes = np.flatnonzero(graph.kinds == graph.types.index(node_type))
    return nodes[graph.has(nodes)]


def _counts(keys: Array, among: Array) -> Array:
    """How often each key occurs among the others."""
    ordered = np.sort(among)
    return ordered.searchsorted(keys, "right") - ordered.searchsorted(keys, "left")
