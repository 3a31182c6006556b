"""From a request whose walk has ended to its items, by whichever ranker it calls for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from connectionmind.answers.arranging import arranged
from connectionmind.answers.citing import cited
from connectionmind.answers.listing import recommendations, rest_of_list
from connectionmind.answers.options import Options, Restrictions
from connectionmind.answers.paths import paths_of
from connectionmind.answers.request import Request, stage_of
from connectionmind.answers.results import Recommendation
from connectionmind.answers.similar import related, walk_from
from connectionmind.exploration import Walk
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Relation
from connectionmind.storage.live import State
from connectionmind.training.stages import task_named


def items_for(request: Request, k: int, ranked_by: str) -> list[Recommendation]:
    """The page of `k` items that the request asks for, after those of the pages before it."""
    options = request.options
    if options.arranges:
        return arranged(request, partial(_ranked, ranked_by=ranked_by), options.offset + k)
    if not options.context:
        return _ranked(request, options.offset + k, ranked_by)
    # These rankers may order a longer list otherwise, so each page is of what the earlier ones left.
    listed: list[Recommendation] = []
    while (left := options.offset + k - len(listed)) > 0:
        rest = (
            replace(options, exclude=[*options.excluded_ids, *(entry.item for entry in listed)])
            if listed
            else options
        )
        page = _ranked(request.having(options=rest), min(k, left), ranked_by)
        listed += page
        if len(page) < min(k, left):
            break
    return listed


def _ranked(request: Request, k: int, ranked_by: str) -> list[Recommendation]:
    walk, context = request.walk, request.options.context
    if context is None:
        return recommendations(walk, request.with_repeats(request.restrictions()), k, ranked_by)
    if context == "related":
        viewed = walk.graph.nodes.number(f"item:{request.options.viewing}")
        return placed(
            related(request.walk_from([viewed]), request.restrictions(), k, walk), walk, viewed
        )
    return task_named(context).answer(stage_of(request.state, context), request, k)


def has_barred_matches(request: Request, listed: Sequence[Recommendation]) -> bool:
    """Whether a search finds no match only because of what else the request asks."""
    options = request.options
    if options.query is None or not options.restricts or any(entry.matches for entry in listed):
        return False
    return any(
        entry.matches
        for entry in _ranked(request.having(options=Options(query=options.query)), 1, "query")
    )


def similar_to(state: State, item: str, k: int, options: Options) -> list[Recommendation]:
    graph = state.graph
    viewed = graph.nodes.number(f"item:{item}")
    walk = walk_from(state.environment, [viewed])
    return placed(
        related(walk, options.restrictions(graph, state.attributes), options.offset + k),
        walk,
        viewed,
    )


def chance_of(walk: Walk, item: int) -> float | None:
    """The item's probability among the user's new candidates, which it joins. None if it is not for them."""
    node = np.array([item], np.int32)
    if not len(walk.start.popular) or not Restrictions().allows(walk.graph, walk.user, node)[0]:
        return None
    (place,) = walk.reach(node)
    return walk.chance(place, Restrictions().allows(walk.graph, walk.user, walk.items))


def alone(walk: Walk, item: int, chance: float) -> list[Recommendation]:
    """One candidate, with its reason."""
    node = np.array([item], np.int32)
    return cited(walk, node, np.array([chance]), paths_of(walk, walk.reach(node)), "student")


def filled(
    listed: list[Recommendation], walk: Walk, restrictions: Restrictions, k: int, **marks: Any
) -> list[Recommendation]:
    """A list that another ranker made, with what plain answers fill up with."""
    taken = np.array(walk.graph.nodes.known("item", [entry.item for entry in listed]), np.int32)
    return listed + [entry.having(**marks) for entry in rest_of_list(walk, restrictions, taken, k)]


def placed(listed: list[Recommendation], walk: Walk, origin: int) -> list[Recommendation]:
    """With each item's category, and its distance from `origin` if both have coordinates."""
    graph, user = walk.graph, walk.user
    items = np.array(graph.nodes.known("item", [entry.item for entry in listed]), np.int32)
    # Distances from a few places would give away where somebody else's home is.
    is_secret = off_limits(graph, user, np.array([origin]))[0]
    distances = [math.nan] * len(items) if is_secret else graph.kilometres(origin, items).tolist()
    owners, labels = graph.neighbours(items, Relation.IN_CATEGORY, 1)
    categories = dict(zip(owners.tolist(), map(graph.nodes.label, labels.tolist()), strict=True))
    return [
        entry.having(category=categories.get(number), km=None if math.isnan(km) else round(km, 2))
        for number, (entry, km) in enumerate(zip(listed, distances, strict=True))
    ]
