"""The new items that suit a user best, by the labels and the descriptions that they share with the user's own.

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
LATELY = 0.5
"""Of the statistic FIRST_USE, which halves as recent use does."""
LONGEST_LIST = 20_000
DESCRIPTION_WEIGHT = 0.25
LEAST_COSINE = 0.5
"""Below it, two short titles may share no more than "the"."""


def are_new(graph: Graph, items: Array) -> Array:
    """Under five users like it; and either none does, or it was posted, or its first use was of late."""
    stats = graph.stats(items)
    users = stats[:, Stat.DEGREE]
    is_recent = (items > graph.nodes.visitor) | (stats[:, Stat.FIRST_USE] >= LATELY)
    return (users < FEW_USERS) & ((users == 0) | is_recent)


def suited_new_items(walk: Walk, restrictions: Restrictions, count: int) -> list[Recommendation]:
    """fit(item) = Σ closeness / √(position + 1), over the user's labels and items that lead to it.

    A label's closeness is 1 / log(2 + its degree), and an item's is a share of the cosine of their descriptions.
    """
    graph = walk.graph
    origins, edges = _edges_to_items(walk)
    items, item_of_edge = np.unique(edges.target, return_inverse=True)
    is_open = are_new(graph, items) & restrictions.allows(graph, walk.user, items)
    kept = is_open[item_of_edge] & (
        (edges.relation != Relation.SEMANTIC) | (edges.weight >= LEAST_COSINE)
    )
    origins, edges, item_of_edge = origins[kept], edges.take(kept), item_of_edge[kept]

    of_labels = 1 / np.log(2 + graph.degrees(edges.source))
    closeness = np.where(
        edges.relation == Relation.SEMANTIC, DESCRIPTION_WEIGHT * edges.weight, of_labels
    )
    amounts = closeness / np.sqrt(walk.start.steps["position"][origins] + 1)
    fits = np.bincount(item_of_edge, amounts, len(items))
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
        supports.append(Support(paths, (amounts[own] / fits[place]).round(4).tolist()))
    return cited(walk, items[best], np.zeros(len(best)), Paths.of(supports), "new")


def _edges_to_items(walk: Walk) -> tuple[Array, Edges]:
    """From the labels and the items of the walk's start, each with the step that led to its source."""
    graph = walk.graph
    nodes = walk.start.steps["target"]
    steps, lists = graph.lists(nodes)
    is_of_label = (graph.kinds[nodes[steps]] > Kind.ITEM) & lists["holds_items"]
    is_read = (is_of_label | (lists["relation"] == Relation.SEMANTIC)) & ~off_limits(
        graph, walk.user, nodes[steps]
    )
    steps = steps[is_read]
    numbers, edges = graph.read(
        nodes[steps], lists["relation"][is_read], np.full(len(steps), LONGEST_LIST)
    )
    # No path may pass a node twice, as one from an item through its label and back would.
    parents = walk.start.steps["source"][steps[numbers]]
    kept = (graph.kinds[edges.target] == Kind.ITEM) & (edges.target != parents)
    return steps[numbers][kept], edges.take(kept)


def _path_to(walk: Walk, number: int) -> Path:
    step = walk.start.steps[number]
    hop = Step(*(step[field].item() for field in Step._fields))
    return (hop,) if step["parent"] == NONE else (*_path_to(walk, int(step["parent"])), hop)
