"""The new items that suit a user best, by the labels and descriptions that they share with theirs.

The ranker will not do: it has learned that what nobody has chosen is seldom chosen next.
"""

import numpy as np

from connectionmind.answers.citing import cited
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import PATHS_WEIGHED, Paths, Support
from connectionmind.answers.results import Recommendation
from connectionmind.exploration import Walk
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import Path, Step, steps_of
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Kind, Relation, Stat
from connectionmind.support.arrays import NONE, strongest
from connectionmind.support.compiled import Array

FEW_USERS = 5
LEAST_RECENCY = 0.5
"""An item was first used of late if its statistic FIRST_USE, which decays with time, is so high."""
LONGEST_LIST = 20_000
DESCRIPTION_WEIGHT = 0.25
LEAST_COSINE = 0.5
"""Below it, two short titles may share no more than "the"."""


def are_new(graph: Graph, items: Array) -> Array:
    """Few users like a new item. Also, none does, or it was posted, or its first use is recent."""
    stats = graph.stats(items)
    users = stats[:, Stat.DEGREE]
    is_posted = items > graph.nodes.visitor
    is_recent = stats[:, Stat.FIRST_USE] >= LEAST_RECENCY
    return (users < FEW_USERS) & ((users == 0) | is_posted | is_recent)


def suited_new_items(walk: Walk, restrictions: Restrictions, count: int) -> list[Recommendation]:
    """fit(item) = Σ closeness / √(position + 1), over the user's labels and items that lead to it.

    A label's closeness is 1 / log(2 + its degree). An item's is DESCRIPTION_WEIGHT · the cosine of
    the two descriptions.
    """
    graph = walk.graph
    origins, edges = _edges_to_items(walk)
    items, item_of_edge = np.unique(edges.target, return_inverse=True)
    is_open = are_new(graph, items) & restrictions.allows(graph, walk.user, items)  # [items]
    is_close = (edges.relation != Relation.SEMANTIC) | (edges.weight >= LEAST_COSINE)  # [edges]
    kept = is_open[item_of_edge] & is_close
    origins = origins[kept]
    edges = edges.take(kept)
    item_of_edge = item_of_edge[kept]

    by_label = 1 / np.log(2 + graph.degrees(edges.source))
    by_description = DESCRIPTION_WEIGHT * edges.weight
    closeness = np.where(edges.relation == Relation.SEMANTIC, by_description, by_label)
    amounts = closeness / np.sqrt(walk.start.steps["position"][origins] + 1)  # [edges]
    fits = np.bincount(item_of_edge, amounts, len(items))  # [items]
    best = strongest(fits, min(count, int(np.count_nonzero(fits))))

    supports = []
    for place in best.tolist():
        own = np.flatnonzero(item_of_edge == place)
        own = own[strongest(amounts[own], PATHS_WEIGHED)]
        last_hops = steps_of(edges.take(own))
        paths = [
            (*_path_to(walk, origin), hop)
            for origin, hop in zip(origins[own].tolist(), last_hops, strict=True)
        ]
        shares = (amounts[own] / fits[place]).round(4).tolist()
        supports.append(Support(paths, shares))
    return cited(walk, items[best], np.zeros(len(best)), Paths.of(supports), "new")


def _edges_to_items(walk: Walk) -> tuple[Array, Edges]:
    """The edges to items from the labels and the items of the walk's start.

    The first result has, for each edge, the number of the step that led to its source.
    """
    graph = walk.graph
    nodes = walk.start.steps["target"]
    steps, lists = graph.lists(nodes)  # [lists]
    is_of_label = (graph.kinds[nodes[steps]] > Kind.ITEM) & lists["holds_items"]
    is_semantic = lists["relation"] == Relation.SEMANTIC
    is_read = (is_of_label | is_semantic) & ~off_limits(graph, walk.user, nodes[steps])
    steps = steps[is_read]
    widths = np.full(len(steps), LONGEST_LIST)
    list_of_edge, edges = graph.read(nodes[steps], lists["relation"][is_read], widths)
    origins = steps[list_of_edge]  # [edges]
    # No path may pass a node twice, as one from an item through its label and back would.
    parents = walk.start.steps["source"][origins]
    kept = (graph.kinds[edges.target] == Kind.ITEM) & (edges.target != parents)
    return origins[kept], edges.take(kept)


def _path_to(walk: Walk, number: int) -> Path:
    """From the user, up to and including this step of the walk's start."""
    step = walk.start.steps[number]
    hop = Step(*(step[field].item() for field in Step._fields))
    if step["parent"] == NONE:
        return (hop,)
    return (*_path_to(walk, int(step["parent"])), hop)
