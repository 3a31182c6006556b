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

SOURCE_NAMES: dict[int, str] = {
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
    """How far the logit would fall without each source's messages."""


def path_supports(walk: Walk, items: Sequence[int]) -> list[PathSupport]:
    """Found by scoring again with some messages left out.

    The ranker alone scores, since a language model's part does not depend on the messages.
    """
    walk = walk.ranked_with(unguided(walk.environment.ranker))
    places = walk.reach(np.array(items))
    of_lists = np.array([_source_of(walk, action) for action in walk.actions_read], str)
    sources = of_lists[walk.messages["source"]]  # [messages]

    def falls_without(left_out: Array) -> list[float]:
        return (walk.scores[places] - walk.with_messages(~left_out).scores[places]).tolist()

    is_into_items = np.isin(walk.messages["target"], places)
    used = np.unique(sources[is_into_items]).tolist()
    falls = {source: falls_without(sources == source) for source in used}
    totals = falls_without(np.ones(len(sources), bool))
    supports = []
    for number, total in enumerate(totals):
        by_source = Counter({source: fall[number] for source, fall in falls.items()})
        supports.append(PathSupport(total, by_source))
    return supports


def cause_of_gap(walk: Walk, item: int, better: int, ratio: float) -> str:
    """The score of `better` is `ratio` times the item's. The previous sentence has named it."""
    ours, theirs = path_supports(walk, [item, better])
    gap = math.log(max(ratio, 1))  # between their logits
    if theirs.total - ours.total > gap / 2:
        source = main_source(theirs, ours)
        return f"Most of the gap comes from that one's paths, above all those through {source}."
    return (
        "Most of the gap would remain without any path: "
        "it lies in popularity, and in the fit with the whole history."
    )


def main_source(more: PathSupport, less: PathSupport) -> str:
    """The source in which `more` leads `less` by most."""
    sources = [*more.by_source, *less.by_source]
    return max(sources, key=lambda source: more.by_source[source] - less.by_source[source])


def _source_of(walk: Walk, action: np.void) -> str:
    relation = int(action["relation"])
    if relation == Relation.INTERACTED:  # a user's list, so what matters is how they were reached
        return SOURCE_NAMES.get(int(action["arrival"]), "other users")
    return SOURCE_NAMES.get(relation, f"the relation {walk.graph.relations[relation]}")
