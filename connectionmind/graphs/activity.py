"""Who the heaviest users are."""

import zlib

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, Stat
from connectionmind.support.compiled import Array

HEAVY_SHARE = 0.1
"""The share of the users whom the router may send to the policy."""


def activity_ranks(graph: Graph) -> Array:
    """Each user's rank by activity over the number of users: near 0 for the heaviest, up to 1.

    Ties are common, and would blur a cut such as the top tenth. They are broken by the number of
    friends, then by the mean weight, and then by a hash of the id.
    """
    users = graph.of_kind(Kind.USER)
    stats = graph.stats(users)
    user_of_friendship, _ = graph.follow(users, Relation.FRIEND)
    friends = np.bincount(user_of_friendship, minlength=len(users))
    hashes = np.array([zlib.crc32(name.encode()) for name in graph.nodes.table["name"][users]])
    # lexsort sorts by its last key first.
    order = np.lexsort((hashes, -stats[:, Stat.MEAN_WEIGHT], -friends, -stats[:, Stat.DEGREE]))
    ranks = np.empty(len(users))
    ranks[order] = np.arange(1, len(users) + 1) / len(users)
    return ranks
