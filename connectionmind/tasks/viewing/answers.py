"""Where a user goes next from a viewed item.

A path may open with a `viewing` hop, from the user to that item.
"""

import math
from dataclasses import replace

import numpy as np

from connectionmind.answers.answering import filled, with_category_and_km
from connectionmind.answers.listing import in_context
from connectionmind.answers.request import Request
from connectionmind.answers.results import Recommendation
from connectionmind.answers.similar import leading, paths_from
from connectionmind.datasets.values import read_time
from connectionmind.exploration import Walk
from connectionmind.graphs.derived import NEARBY_KM
from connectionmind.graphs.paths import Path, Step
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import NO_TIME, VIEWING, Relation
from connectionmind.support.compiled import Array
from connectionmind.tasks.viewing.cascade import Cascade

FROM_EACH_WALK = 12


def for_viewing(cascade: Cascade, request: Request, k: int) -> list[Recommendation]:
    walk = request.walk
    options = request.options
    trigger = walk.graph.nodes.number(f"item:{options.viewing}")
    time = math.nan if options.at is None else read_time(options.at)
    restrictions = request.restrictions()
    restrictions = replace(restrictions, excluded=(*restrictions.excluded, trigger))

    from_trigger = request.walk_from([trigger])
    like_the_trigger = leading(from_trigger, FROM_EACH_WALK)
    for_the_user = walk.items[walk.top(FROM_EACH_WALK)]
    reached = np.append(like_the_trigger, for_the_user)
    items, scores = cascade.ranked(
        walk.graph, walk.user, request.history(), trigger, time, k, restrictions, reached
    )

    openings = _paths_through_trigger(walk, from_trigger, trigger, items)
    listed = in_context(walk, items, scores, openings, "viewing")
    listed = filled(listed, walk, restrictions, k)
    return with_category_and_km(listed, walk, trigger)


def _paths_through_trigger(
    walk: Walk, from_trigger: Walk, trigger: int, items: Array
) -> list[list[Path]]:
    """For each item, its strongest path through the trigger, if it has one."""
    graph = walk.graph
    viewing = Step(walk.user, VIEWING, trigger, np.nan, NO_TIME)
    is_private = off_limits(graph, walk.user, np.array([trigger]))[0]
    supports = paths_from(from_trigger, items, lambda _: viewing)
    distances = graph.kilometres(trigger, items).tolist()

    openings = []
    for item, km, support in zip(items.tolist(), distances, supports, strict=True):
        paths = support.paths[:1]
        # The graph keeps only a few nearby places for each, so any item that is near counts.
        if not paths and km <= NEARBY_KM and not is_private:
            paths = [(viewing, Step(trigger, Relation.NEARBY.value, item, km, NO_TIME))]
        openings.append(paths)
    return openings
