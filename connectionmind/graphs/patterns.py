"""Path patterns: every path from one node that follows some relations in order, counted and ranked."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.errors import OptionError
from connectionmind.graphs.adjacency import NO_EDGES, Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import Path, steps_of
from connectionmind.graphs.schema import GAVE_TAG, NO_TIME, Kind, Relation
from connectionmind.support.compiled import Array

MOST_HOPS, MOST_PATHS, PATHS_SHOWN = 5, 1_000_000, 3
SIMILAR_USERS, USERS_COMPARED = 50, 200


class Found(NamedTuple):
    nodes: Array
    """Those with most paths first."""
    counts: Array
    paths: list[list[Path]]
    """The strongest few of each of the first nodes."""
    is_complete: bool


def parse_pattern(pattern: str | Sequence[str]) -> list[str]:
    """From "friend > ~follows > interacted", in which ~ goes against a directed relation's record."""
    steps = [step.strip() for step in (pattern.split(">") if isinstance(pattern, str) else pattern)]
    if not all(steps) or not 0 < len(steps) <= MOST_HOPS:
        raise OptionError(f'a pattern is 1 to {MOST_HOPS} relations, as in "friend > friend > interacted"')
    return steps


def find(
    graph: Graph, start: int, steps: Sequence[str], end: int | None, limit: int, tags: Callable[[], pl.DataFrame]
) -> Found:
    """No path passes a node twice. The results are the paths' last nodes; with a fixed `end`, those before it."""
    stops, taken, layers, is_complete = np.array([[start]], np.int32), np.empty((1, 0), np.int64), [], True
    for number, step in enumerate(steps, 1):
        nodes, place = np.unique(stops[:, -1], return_inverse=True)
        edges, is_whole = _hop(graph, nodes, step, tags)
        edges = edges.take(edges.target == end) if end is not None and number == len(steps) else edges
        edges = edges.take(np.argsort(edges.source, kind="stable"))
        firsts, lasts = (edges.source.searchsorted(nodes, side)[place] for side in ("left", "right"))
        lengths = lasts - firsts
        if lengths.sum() > MOST_PATHS:
            lengths, is_whole = np.minimum(lengths, max(MOST_PATHS // len(stops), 1)), False
        path = np.repeat(np.arange(len(stops)), lengths)
        edge = firsts[path] + np.arange(len(path)) - (lengths.cumsum() - lengths)[path]
        is_new = (stops[path] != edges.target[edge, None]).all(axis=1)
        path, edge = path[is_new], edge[is_new]
        stops, taken = np.column_stack([stops[path], edges.target[edge]]), np.column_stack([taken[path], edge])
        layers.append(edges)
        is_complete &= is_whole
    results = stops[:, -2 if end is not None and len(steps) > 1 else -1]
    strength = np.prod([layer.strength[edge] for layer, edge in zip(layers, taken.T, strict=True)], axis=0)
    nodes, which, counts = np.unique(results, return_inverse=True, return_counts=True)
    order = np.lexsort((-np.bincount(which, strength, len(nodes)), -counts))

    def strongest_paths(node: int) -> list[Path]:
        own = np.flatnonzero(results == node)
        best = taken[own[np.argsort(-strength[own], kind="stable")[:PATHS_SHOWN]]]
        return list(zip(*(steps_of(layer.take(edge)) for layer, edge in zip(layers, best.T, strict=True)), strict=True))

    return Found(nodes[order], counts[order], list(map(strongest_paths, nodes[order[:limit]])), is_complete)


def _hop(graph: Graph, nodes: Array, step: str, tags: Callable[[], pl.DataFrame]) -> tuple[Edges, bool]:
    """The edges of one step out of the nodes, and whether those are all."""
    if step.startswith("gave_tag="):
        return _tagged_by(graph, nodes, step.partition("=")[2].strip(), tags()), True
    code = graph.relation_codes(step.removeprefix("~"))[-1 if step.startswith("~") else 0]
    if code == Relation.SEEN:
        raise OptionError("what a user has seen without liking it is part of no path")
    if code == Relation.SIMILAR_USER:
        users = nodes[graph.kinds[nodes] == Kind.USER]
        found = [graph.similar_users(user, SIMILAR_USERS) for user in users[:USERS_COMPARED].tolist()]
        return Edges.join([NO_EDGES, *found]), len(users) <= USERS_COMPARED
    lists = graph.lists(nodes)[1]
    lengths = lists["length"][lists["relation"] == code]
    width = MOST_PATHS if lengths.sum() <= 4 * MOST_PATHS else max(4 * MOST_PATHS // len(lengths), 1)
    edges = graph.read(nodes, np.full(len(nodes), code), np.full(len(nodes), width))[1]
    return edges, bool(lengths.max(initial=0) <= width)


def _tagged_by(graph: Graph, users: Array, tag: str, tags: pl.DataFrame) -> Edges:
    """From users to the items that they themselves gave this tag. The graph knows only that somebody did."""
    given = (
        tags.filter(pl.col("tag").str.to_lowercase() == tag.lower()).group_by("user", "item").agg(pl.col("time").max())
    )
    given = graph.nodes.numbered(graph.nodes.numbered(given, "user"), "item").sort("user", "item")
    user, item, time = (column.to_numpy() for column in given.fill_null(NO_TIME))
    edges = Edges.of(user, GAVE_TAG, item, time=time)
    return edges.take(np.isin(user, users) & graph.has(item))
