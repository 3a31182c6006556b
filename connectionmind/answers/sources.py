"""Where an item's support comes from: friends, similar users, shared fans, tags and so on."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.exploration import Walk
from connectionmind.graphs.schema import Relation
from connectionmind.students.guided import unguided
from connectionmind.support.compiled import Array

SOURCES: dict[int, str] = {
    Relation.FRIEND: "friends",
    Relation.SIMILAR_USER: "similar users",
    Relation.CO_ITEM: "the fans of related items",
    Relation.NEXT: "what people choose next",
    Relation.PREVIOUS: "what people choose just before",
    Relation.NEARBY: "nearby places",
    Relation.SEMANTIC: "items that are described alike",
    Relation.TAGGED: "tags",
    Relation.IN_CATEGORY: "categories",
}


class PathSupport(NamedTuple):
    """What paths add to an item's logit."""

    total: float
    by_source: Counter[str]
    """How far it would fall without each."""


def path_supports(walk: Walk, items: Sequence[int]) -> list[PathSupport]:
    """By scoring again with some messages left out. A language model's part does not depend on them."""
    walk = walk.ranked_with(unguided(walk.environment.ranker))
    places = walk.reach(np.array(items))
    of_lists = np.array([_source_of(walk, entry) for entry in walk.actions_read], str)
    sources = of_lists[walk.messages["source"]]

    def falls_without(left_out: Array) -> list[float]:
        return (walk.scores[places] - walk.with_messages(~left_out).scores[places]).tolist()

    used = np.unique(sources[np.isin(walk.messages["target"], places)]).tolist()
    falls = {source: falls_without(sources == source) for source in used}
    totals = falls_without(np.ones(len(sources), bool))
    return [
        PathSupport(total, Counter({source: fall[number] for source, fall in falls.items()}))
        for number, total in enumerate(totals)
    ]


def cause_of_gap(walk: Walk, item: int, better: int, ratio: float) -> str:
    """The other item's score is `ratio` times this one's. The previous sentence has named it."""
    ours, theirs = path_supports(walk, [item, better])
    if theirs.total - ours.total > math.log(max(ratio, 1)) / 2:
        return f"Most of the gap comes from that one's paths, above all those through {main_source(theirs, ours)}."
    return "Most of the gap would remain without any path: it lies in popularity, and in the fit with the whole history."


def main_source(more: PathSupport, less: PathSupport) -> str:
    """The one in which the first leads most."""
    return max(
        [*more.by_source, *less.by_source],
        key=lambda source: more.by_source[source] - less.by_source[source],
    )


def _source_of(walk: Walk, entry: np.void) -> str:
    relation = int(entry["relation"])
    if relation == Relation.INTERACTED:  # a user's list, so what matters is how they were reached
        return SOURCES.get(int(entry["arrival"]), "other users")
    return SOURCES.get(relation, f"the relation {walk.graph.relations[relation]}")
