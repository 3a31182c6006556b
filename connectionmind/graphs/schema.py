"""Codes of node types, relations and node statistics, and the records of nodes and lists.

A stored model records the names of the codes, and is checked against them.
"""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from connectionmind.support.compiled import Array

NO_TIME = -(2**63)
UNCAPPED = 2**30
"""A width that reads the whole of any list."""


class Kind(IntEnum):
    """Node types. The user's own types are numbered from OTHER up, and share its fan-out caps."""

    USER = 0
    ITEM = 1
    TAG = 2
    CATEGORY = 3
    OTHER = 4


class Relation(IntEnum):
    """A relation in one direction.

    Each of the user's own relations has two codes from OTHER up: as recorded, and then reversed.
    They share OTHER's caps.
    """

    INTERACTED = 0
    FRIEND = 1
    TAGGED = 2
    USES_TAG = 3
    IN_CATEGORY = 4
    SIMILAR_USER = 5
    CO_ITEM = 6
    NEARBY = 7
    SEMANTIC = 8
    SEEN = 9
    """Seen but not liked. Keeps an item out of answers, and is never part of a path."""
    NEXT = 10
    PREVIOUS = 11
    """`next`, reversed."""
    OTHER = 12


# The relations of hops that a request supplies. No graph stores them.
VIEWING = -1
QUERY = -2
GAVE_TAG = -3
REQUEST_RELATIONS = {VIEWING: "viewing", QUERY: "query", GAVE_TAG: "gave_tag"}
FIRST_DIRECTED = Relation.NEXT.value
"""From here on the codes come in pairs: an even one as recorded, and the next for its reverse."""


def relation_names(own_relations: list[str]) -> list[str]:
    """The name of each code. A directed relation's name stands twice."""
    names = [relation.name.lower() for relation in Relation if relation < FIRST_DIRECTED]
    for name in ("next", *own_relations):
        names += [name, name]
    return names


def is_reversed(relation: int) -> bool:
    return relation >= FIRST_DIRECTED and relation % 2 == 1


def inverse(relations: Array) -> Array:
    """The codes of the same edges, walked from their other end."""
    is_directed = relations >= FIRST_DIRECTED
    return relations ^ is_directed  # flips the lowest bit, which swaps the two codes of a pair


class Stat(IntEnum):
    """Columns of a graph's node statistics."""

    DEGREE = 0
    """A user's liked items, an item's users, or the edges of any other node."""
    RECENT = 1
    """The same, with each pair fading by the time since it was first recorded."""
    LATEST = 2
    """The same, fading faster."""
    MEAN_WEIGHT = 3
    """The mean of log(1 + weight) over a user's or an item's likes."""
    MEAN_STRENGTH = 4
    LAST_USE = 5
    """From 1 for a node in use at the graph's last instant, falling towards 0."""
    FIRST_USE = 6
    """The same, for the node's first use."""
    DISLIKES = 7
    """An item's users who saw it and did not like it."""


DEGREE = Stat.DEGREE.value

# A node's flags.
IS_ITEM = np.uint8(1)
ABSENT = np.uint8(2)
"""Deleted, withdrawn or switched off by a what-if. No read leads to it."""
UNAVAILABLE = np.uint8(4)
PRIVATE = np.uint8(8)
"""A private venue, or a category of them."""

STORED, POSTED, VISITING = range(3)
"""The parts of a snapshot."""

NODE = np.dtype(
    [
        ("stats", np.float32, (len(Stat),)),
        ("first_list", np.int32),
        # Whose features it has: its own, unless it is an item that came after training.
        ("stand_in", np.int32),
        ("previous", np.int32),  # the posted version that this one replaces
        ("list_count", np.int16),
        ("part", np.uint8),  # the part of the snapshot that holds its lists
        ("unused", np.uint8),  # padding
    ],
    align=True,
)
"""One version of a node. Its lists are lists[first_list : first_list + list_count] of its part."""
LIST = np.dtype(
    [
        ("start", np.int64),
        ("length", np.int64),
        ("best", np.float32),  # the strength of its first edge
        ("relation", np.int16),
        ("part", np.uint8),  # the part of the snapshot that holds its edges
        ("holds_items", np.bool_),
    ],
    align=True,
)
"""What is known of a list without reading it."""


def fan_out(caps: Mapping[Kind, Mapping[Relation, int]]) -> Array:
    """A [Kind, Relation] table of how many edges to follow from one node; zero where not named."""
    table = np.zeros((len(Kind), len(Relation)), np.int32)
    for kind, by_relation in caps.items():
        for relation, cap in by_relation.items():
            table[kind, relation] = cap
    return table


def uniform_fan_out(cap: int = UNCAPPED) -> Array:
    """The same cap on every relation that a path may use."""
    table = np.full((len(Kind), len(Relation)), cap, np.int32)
    table[:, Relation.SEEN] = 0
    return table
