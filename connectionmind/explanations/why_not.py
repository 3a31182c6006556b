"""Why an item is, or is not, in a user's answer."""

from dataclasses import replace

import numpy as np

from connectionmind.explanations.citing import PATHS_WEIGHED, Citer, Support, supports_of
from connectionmind.explanations.listing import ranking
from connectionmind.explanations.reasons import is_popular
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import MAX_HOPS, shortest_paths
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Kind
from connectionmind.options import Restrictions
from connectionmind.results import Explanation


def explanation(walk: Walk, item: int, route: str, fallback: str | None) -> Explanation:
    graph, user = walk.graph, walk.user
    ids = graph.nodes.own_id(user), graph.nodes.own_id(item)
    blank = Explanation(*ids, graph.nodes.titles[item], route, None, "", "", [], fallback)
    if off_limits(graph, user, np.array([item]))[0]:
        standing = "It is a private place that the user does not regularly go to, so it is never offered."
        return replace(blank, title=None, standing=standing, reason="Not offered")
    if item in graph.met_items(user, only_disliked=True):
        standing = "The user has met it without liking it, so it is not recommended."
        return replace(blank, standing=standing, reason="You have seen it")

    places = ranking(walk, Restrictions(), len(walk.items))[0]
    ranks, support = np.flatnonzero(walk.items[places] == item), Support([], [])
    rank = int(ranks[0]) + 1 if len(ranks) else None
    if rank:
        (support,), standing = supports_of(walk, places[ranks]), f"The {route} ranks it number {rank}."
    elif item in graph.met_items(user):
        standing = "The user already has it, and answers leave out repeats."
    else:
        standing = _why_unreached(walk, item)
    if rank and not support.paths and is_popular(graph, item):
        standing += " It is there for its popularity, not for a path."
    elif not support.paths:
        support = nearest_support(graph, user, item)
        standing += "" if support.paths else f" No path of up to {MAX_HOPS} hops was found."
    cited = Citer(graph, user)(item, 0.0, support, route)
    return replace(
        blank, rank=rank, standing=standing, reason=cited.reason, paths=cited.paths, shareable=cited.shareable
    )


def nearest_support(graph: Graph, user: int, item: int) -> Support:
    """The shortest paths, for an item that has none from the walk."""
    paths = shortest_paths(graph, user, item, 4 * PATHS_WEIGHED)
    stops = (np.array([step.target for step in path]) for path in paths)
    return Support(
        [path for path, each in zip(paths, stops, strict=True) if not off_limits(graph, user, each).any()], []
    )


def _why_unreached(walk: Walk, item: int) -> str:
    graph, lines = walk.graph, walk.start.frontier
    if not graph.has(np.array([item]))[0]:
        return "It is switched off."
    line, edges = graph.read(lines.node, lines.relation, np.full(lines.size, walk.environment.budget.width))
    holders = line[edges.target == item]
    if not len(holders):
        return "The walk did not reach it: it is not near the head of any list that starts from the user."
    best = holders[lines.prior[holders].argmax()]
    owner = "another user" if lines.kind[best] == Kind.USER else graph.nodes.label(lines.node[best])
    relation = graph.relations[lines.relation[best]]
    return f"The walk did not reach it: it is in the {relation} list of {owner}, which was not read."
