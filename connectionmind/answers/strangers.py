"""What searches and patterns may show an end user: no stranger, and nothing that rests on one."""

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
    tag_of_giver, _ = graph.neighbours(tags, Relation.USES_TAG, FEWEST_PEOPLE)
    givers = np.bincount(tag_of_giver, minlength=len(tags))
    is_open[tags[(givers > 0) & (givers < FEWEST_PEOPLE)]] = False
    return is_open


def are_strangers(graph: Graph, trails: Trails, has_one_origin: bool) -> Array:
    """[paths, stops] whether each stop is a stranger.

    Every user is one, except a single origin of all the paths and a friend right after it.
    """
    strangers = graph.kinds[trails.stops] == Kind.USER
    if has_one_origin:
        strangers[:, 0] = False
        if trails.layers:
            strangers[:, 1] &= trails.hops(0).relation != Relation.FRIEND
    return strangers


def sound_paths(graph: Graph, trails: Trails, results: Array, has_one_origin: bool) -> Array:
    """[paths] whether each may count for an end user.

    It must pass nobody else's private venue, and no edge that rests on one person. A path through
    a stranger also needs company: another path to the same result, through someone else.
    """
    if not len(results):
        return np.zeros(0, bool)
    origin = int(trails.stops[0, 0])
    user = origin if has_one_origin and graph.kinds[origin] == Kind.USER else graph.nodes.visitor
    is_private = off_limits(graph, user, trails.stops.ravel()).reshape(trails.stops.shape)
    is_sound = ~is_private.any(axis=1)
    for layer, places in zip(trails.layers, trails.taken.T, strict=True):
        hops = np.zeros(len(layer.target), HOP)
        for field in ("source", "relation", "target", "weight"):
            hops[field] = getattr(layer, field)
        is_sound &= ~rest_on_one_person(graph.compiled, np.int32(user), hops)[places]

    # A result that is a stranger is counted but never listed, so only those before it need company.
    on_the_way = are_strangers(graph, trails, has_one_origin) & (trails.stops != results[:, None])
    witnesses = np.full(len(results), NONE)  # [paths], the last stranger on each
    for stops, is_stranger in zip(trails.stops.T, on_the_way.T, strict=True):
        witnesses = np.where(is_stranger, stops, witnesses)
    needs_company = is_sound & (witnesses != NONE)

    # Each pair of a result and a witness is packed into one number, to count the distinct ones.
    node_count = len(graph.kinds)
    pairs = results[needs_company].astype(np.int64) * node_count + witnesses[needs_company]
    people = np.bincount(np.unique(pairs) // node_count, minlength=node_count)  # [nodes]
    return is_sound & ((witnesses == NONE) | (people[results] >= FEWEST_PEOPLE))
