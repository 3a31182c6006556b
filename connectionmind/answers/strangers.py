"""What searches and patterns may show to an end user: no stranger, and nothing that rests on a single one."""

import numpy as np

from connectionmind.answers.discretion import rest_on_one_person
from connectionmind.answers.paths import HOP
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.patterns.trails import Trails
from connectionmind.graphs.privacy import FEWEST_PEOPLE, off_limits
from connectionmind.graphs.schema import PRIVATE, Kind, Relation
from connectionmind.support.arrays import NONE
from connectionmind.support.compiled import Array


def open_to_all(graph: Graph) -> Array:
    """[nodes] all but users, private venues, and tags that one person alone gives."""
    is_private = (graph.kinds == Kind.ITEM) & (graph.flags & PRIVATE > 0)
    is_open = (graph.kinds != Kind.USER) & ~is_private
    tags = graph.of_kind(Kind.TAG)
    givers = np.bincount(
        graph.neighbours(tags, Relation.USES_TAG, FEWEST_PEOPLE)[0], minlength=len(tags)
    )
    is_open[tags[(givers > 0) & (givers < FEWEST_PEOPLE)]] = False
    return is_open


def are_strangers(graph: Graph, trails: Trails, is_named: bool) -> Array:
    """[paths, stops] every user but the one whom the paths were asked of, and a friend whom they start with."""
    strangers = graph.kinds[trails.stops] == Kind.USER
    if is_named:
        strangers[:, 0] = False
        if trails.layers:
            strangers[:, 1] &= trails.hops(0).relation != Relation.FRIEND
    return strangers


def sound_paths(graph: Graph, trails: Trails, results: Array, is_named: bool) -> Array:
    """[paths] those that count. One through strangers needs another to the same result through someone else."""
    if not len(results):
        return np.zeros(0, bool)
    origin = int(trails.stops[0, 0])
    user = origin if is_named and graph.kinds[origin] == Kind.USER else graph.nodes.visitor
    is_sound = ~off_limits(graph, user, trails.stops.ravel()).reshape(trails.stops.shape).any(
        axis=1
    )
    for layer, places in zip(trails.layers, trails.taken.T, strict=True):
        hops = np.zeros(len(layer.target), HOP)
        for field in ("source", "relation", "target", "weight"):
            hops[field] = getattr(layer, field)
        is_sound &= ~rest_on_one_person(graph.compiled, np.int32(user), hops)[places]

    # A result that is a stranger is counted and never listed, so only those on the way to it need company.
    on_the_way = are_strangers(graph, trails, is_named) & (trails.stops != results[:, None])
    witnesses = np.full(len(results), NONE)
    for stops, is_stranger in zip(trails.stops.T, on_the_way.T, strict=True):
        witnesses = np.where(is_stranger, stops, witnesses)
    needs_company = is_sound & (witnesses != NONE)
    pairs = np.unique(
        results[needs_company].astype(np.int64) * len(graph.kinds) + witnesses[needs_company]
    )
    people = np.bincount(pairs // len(graph.kinds), minlength=len(graph.kinds))
    return is_sound & ((witnesses == NONE) | (people[results] >= FEWEST_PEOPLE))
