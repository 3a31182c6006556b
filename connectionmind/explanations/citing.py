"""The paths that an item cites: the messages into it without which its score would fall most."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.compiled import Array, among, relabel
from connectionmind.datasets.splits import LEAST_DATE
from connectionmind.explanations.reasons import PATHS_CITED, Reasons
from connectionmind.exploration import Walk
from connectionmind.exploration.start import NO_WAY
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import Path, steps_of
from connectionmind.graphs.privacy import Discretion
from connectionmind.graphs.schema import NO_TIME, is_reversed
from connectionmind.results import Hop, Recommendation

PATHS_WEIGHED = 8


class Support(NamedTuple):
    """One item's, strongest first."""

    paths: list[Path]
    shares: list[float]
    """Each path's part of all that single edges add to the score; empty where that was not measured."""


def supports_of(walk: Walk, places: Array) -> list[Support]:
    """For these candidates of the walk."""
    edges = np.flatnonzero(among(walk.evidence.target, places))
    gains = walk.environment.ranker.support(walk, edges).clip(0)
    targets = walk.evidence.target[edges]
    shares = gains / (np.bincount(targets, gains)[targets] + 1e-12)
    order = np.lexsort((-gains, targets))
    order = order[
        (np.arange(len(order)) - targets[order].searchsorted(targets[order]) < PATHS_WEIGHED) & (gains[order] > 0)
    ]
    found = {place: Support([], []) for place in places.tolist()}
    if among(walk.items[places], walk.start.met).any():
        # Nothing explains an item better than the user's own record of it.
        likes = walk.graph.likes(walk.user)
        own = {step.target: step for step in steps_of(likes.take(among(likes.target, walk.items[places])))}
        found |= {place: Support([(own[item],)], [0.0]) for place in found if (item := walk.items[place]) in own}
    paths = _paths_to(walk, walk.into_items[edges[order]])
    for place, path, share in zip(
        targets[order].tolist(), paths, shares[order].astype(float).round(4).tolist(), strict=True
    ):
        if len({step.target for step in path}) == len(path):
            found[place].paths.append(path)
            found[place].shares.append(share)
    return list(found.values())


def _paths_to(walk: Walk, edges: Array) -> list[Path]:
    """Each of the walk's edges, after the way by which its source was reached."""
    if not len(edges):
        return []
    ways = walk.ways[edges]
    earlier = relabel(ways[ways != NO_WAY].astype(np.int32))[0]
    starts = dict(zip(earlier.tolist(), _paths_to(walk, earlier), strict=True))
    return [
        (*starts.get(way, ()), step) for way, step in zip(ways.tolist(), steps_of(walk.edges.take(edges)), strict=True)
    ]


def cited(
    walk: Walk, items: Array, scores: Array, supports: Sequence[Support], ranked_by: str, pathless: str = "no_path"
) -> list[Recommendation]:
    """Each item with its reason. It cites its best path, those that the reason rests on, and the next strongest.

    `pathless` names the wording for an item that has no path and is not popular.
    """
    if not len(items):
        return []
    graph, listed = walk.graph, []
    every_path = [path for support in supports for path in support.paths]
    discretion, reasons = Discretion(graph, walk.user), Reasons(graph, walk.user, walk.environment.wording, every_path)
    for item, score, (paths, shares) in zip(items.tolist(), scores.tolist(), supports, strict=True):
        allowed = discretion.allows(paths)
        reason = reasons.of(item, paths, shares, allowed, pathless)
        numbers = sorted(list(dict.fromkeys([*range(len(paths))[:1], *reason.paths, *range(len(paths))]))[:PATHS_CITED])
        chosen = [paths[number] for number in numbers]
        ends = {node for path in chosen for step in path for node in (step.source, step.target)}
        entry = Recommendation(
            item=graph.nodes.own_id(item),
            title=graph.nodes.titles[item],
            score=round(score, 6),
            reason=reason.text,
            paths=to_hops(graph, chosen),
            path_shares=[shares[number] for number in numbers] if shares and shares[0] else [],
            ranked_by=ranked_by,
            shareable=tuple(allowed[number] for number in numbers),
            named=[graph.nodes.names[node] for node in reason.named],
            titles={graph.nodes.names[node]: title for node in ends if (title := graph.nodes.titles[node])},
        )
        listed.append(entry)
    return listed


def to_hops(graph: Graph, paths: Sequence[Path]) -> list[list[Hop]]:
    names, relations, new = graph.nodes.names, graph.hop_names, tuple.__new__
    return [
        [
            new(
                Hop,
                (names[source], relations[code], names[target], _rounded(weight), iso_time(time), is_reversed(code)),
            )
            for source, code, target, weight, time in path
        ]
        for path in paths
    ]


def _rounded(weight: float) -> float | None:
    return weight if weight.is_integer() else None if math.isnan(weight) else round(weight, 3)


def iso_time(milliseconds: int) -> str | None:
    if milliseconds == NO_TIME or abs(milliseconds) < LEAST_DATE:
        return None
    return str(np.datetime64(milliseconds // 1000, "s"))
