"""Where a user goes next from a viewed item, with paths that may open with the request's own hop."""

import math
from dataclasses import replace

import numpy as np

from connectionmind.answers.answering import filled, placed
from connectionmind.answers.listing import in_context
from connectionmind.answers.request import Request
from connectionmind.answers.results import Recommendation
from connectionmind.answers.similar import leading, paths_from
from connectionmind.datasets.values import read_time
from connectionmind.graphs.derived import NEARBY_KM
from connectionmind.graphs.paths import Path, Step
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import NO_TIME, VIEWING, Relation
from connectionmind.tasks.viewing.cascade import Cascade

FROM_EACH_WALK = 12


def for_viewing(cascade: Cascade, request: Request, k: int) -> list[Recommendation]:
    walk, options = request.walk, request.options
    graph, user = walk.graph, walk.user
    trigger = graph.nodes.number(f"item:{options.viewing}")
    time = math.nan if options.at is None else read_time(options.at)
    restrictions = request.restrictions()
    restrictions = replace(restrictions, excluded=(*restrictions.excluded, trigger))

    from_trigger = request.walk_from([trigger])
    reached = np.append(leading(from_trigger, FROM_EACH_WALK), walk.items[walk.top(FROM_EACH_WALK)])
    items, scores = cascade.ranked(
        graph, user, request.history(), trigger, time, k, restrictions, reached
    )
    viewing, is_closed = (
        Step(user, VIEWING, trigger, np.nan, NO_TIME),
        off_limits(graph, user, np.array([trigger]))[0],
    )

    def opening(item: int, km: float, paths: list[Path]) -> list[Path]:
        """The strongest link to the viewed item. A list of nearby places is short, so any that is near counts."""
        near: list[Path] = [(viewing, Step(trigger, Relation.NEARBY.value, item, km, NO_TIME))]
        return (paths or near * (km <= NEARBY_KM and not is_closed))[:1]

    linked = paths_from(from_trigger, items, lambda _: viewing)
    rows = zip(items.tolist(), graph.kilometres(trigger, items).tolist(), linked, strict=True)
    listed = in_context(
        walk, items, scores, [opening(item, km, paths) for item, km, (paths, _) in rows], "viewing"
    )
    return placed(filled(listed, walk, restrictions, k), walk, trigger)
