"""Who the heaviest users are."""

import zlib

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, Stat
from connectionmind.support.compiled import Array

HEAVY_SHARE = 0.1
"""Of the users: those whom the router may send to the policy."""


def activity_ranks(graph: Graph) -> Array:
    """Each user's place by activity as a share of all users: near 0 for the heaviest, 1 for the lightest.

    Ties are common, and are broken by friends, then weight, then a hash of the id, so that shares hold.
    """
    users = graph.of_kind(Kind.USER)
    stats = graph.stats(users)
    friends = np.bincount(graph.follow(users, Relation.FRIEND)[0], minlength=len(users))
    hashes = np.array([zlib.crc32(name.encode()) for name in graph.nodes.table["name"][users]])
    order = np.lexsort((hashes, -stats[:, Stat.MEAN_WEIGHT], -friends, -stats[:, Stat.DEGREE]))
    ranks = np.empty(len(users))
    ranks[order] = np.arange(1, len(users) + 1) / len(users)
    return ranks
