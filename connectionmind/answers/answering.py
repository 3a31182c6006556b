"""From a request whose walk has ended to its items, by whichever ranker it calls for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from connectionmind.answers.arranging import arranged
from connectionmind.answers.citing import cited
from connectionmind.answers.listing import numbers_of, recommendations, rest_of_list
from connectionmind.answers.options import NO_RESTRICTIONS, Options, Restrictions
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
    """The items of the earlier pages, and then the `k` that the request asks for."""
    options = request.options
    wanted = options.offset + k
    if options.arranges:
        return arranged(request, partial(_ranked, ranked_by=ranked_by), wanted)
    if not options.context:
        return _ranked(request, wanted, ranked_by)

    # The ranker of a context may order a longer list otherwise. So that pages agree, each is
    # ranked from the items that the earlier ones left.
    listed: list[Recommendation] = []
    page_options = options
    while len(listed) < wanted:
        if listed:
            shown = [entry.item for entry in listed]
            page_options = replace(options, exclude=[*options.excluded_ids, *shown])
        size = min(k, wanted - len(listed))
        page = _ranked(request.having(options=page_options), size, ranked_by)
        listed += page
        if len(page) < size:
            break
    return listed


def _ranked(request: Request, k: int, ranked_by: str) -> list[Recommendation]:
    walk = request.walk
    context = request.options.context
    if context is None:
        return recommendations(walk, request.with_repeats(request.restrictions()), k, ranked_by)
    if context == "related":
        viewed = walk.graph.nodes.number(f"item:{request.options.viewing}")
        listed = related(request.walk_from([viewed]), request.restrictions(), k, walk)
        return with_category_and_km(listed, walk, viewed)
    return task_named(context).answer(stage_of(request.state, context), request, k)


def has_barred_matches(request: Request, listed: Sequence[Recommendation]) -> bool:
    """Whether a search finds no match only because of what else the request asks."""
    options = request.options
    if options.query is None or not options.restricts or any(entry.matches for entry in listed):
        return False
    unrestricted = request.having(options=Options(query=options.query))
    return any(entry.matches for entry in _ranked(unrestricted, 1, "query"))


def similar_to(state: State, item: str, k: int, options: Options) -> list[Recommendation]:
    graph = state.graph
    viewed = graph.nodes.number(f"item:{item}")
    walk = walk_from(state.environment, [viewed])
    restrictions = options.restrictions(graph, state.attributes)
    listed = related(walk, restrictions, options.offset + k)
    return with_category_and_km(listed, walk, viewed)


def chance_of(walk: Walk, item: int) -> float | None:
    """Adds the item to the user's new candidates, and gives its probability among them.

    None if it may not be offered to them.
    """
    node = np.array([item], np.int32)
    if not len(walk.start.popular) or not NO_RESTRICTIONS.allows(walk.graph, walk.user, node)[0]:
        return None
    (place,) = walk.reach(node)
    return walk.chance(place, NO_RESTRICTIONS.allows(walk.graph, walk.user, walk.items))


def alone(walk: Walk, item: int, chance: float) -> list[Recommendation]:
    """A list of just this candidate, with its reason."""
    node = np.array([item], np.int32)
    paths = paths_of(walk, walk.reach(node))
    return cited(walk, node, np.array([chance]), paths, "student")


def filled(
    listed: list[Recommendation], walk: Walk, restrictions: Restrictions, k: int, **fields: object
) -> list[Recommendation]:
    """Fills another ranker's list up to `k` as a plain one is. The added items get `fields`."""
    rest = rest_of_list(walk, restrictions, numbers_of(walk, listed), k)
    return listed + [entry.having(**fields) for entry in rest]


def with_category_and_km(
    listed: list[Recommendation], walk: Walk, origin: int
) -> list[Recommendation]:
    """With each item's category, and its distance from `origin` if both have coordinates."""
    graph = walk.graph
    items = numbers_of(walk, listed)
    # Distances from a few places would give away where somebody else's home is.
    is_secret = off_limits(graph, walk.user, np.array([origin]))[0]
    distances = [math.nan] * len(items) if is_secret else graph.kilometres(origin, items).tolist()
    places, categories = graph.neighbours(items, Relation.IN_CATEGORY, 1)
    labels = map(graph.nodes.label, categories.tolist())
    category_at = dict(zip(places.tolist(), labels, strict=True))
    return [
        entry.having(category=category_at.get(place), km=None if math.isnan(km) else round(km, 2))
        for place, (entry, km) in enumerate(zip(listed, distances, strict=True))
    ]
