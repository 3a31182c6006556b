"""Where a user goes next from a viewed item, with paths that may open with the request's own hop."""

import numpy as np

from connectionmind.catalogue.similar import leading, paths_from
from connectionmind.explanations.listing import in_context
from connectionmind.exploration import Walk
from connectionmind.graphs.derived import NEARBY_KM
from connectionmind.graphs.paths import Path, Step
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import NO_TIME, VIEWING, Relation
from connectionmind.graphs.visits import History
from connectionmind.options import Restrictions
from connectionmind.results import Recommendation
from connectionmind.tasks.viewing.cascade import Cascade

FROM_EACH_WALK = 12


def for_viewing(
    cascade: Cascade, walk: Walk, from_trigger: Walk, restrictions: Restrictions, history: History, time: float, k: int
) -> list[Recommendation]:
    """`walk` is the user's, and `from_trigger` started from the viewed item."""
    graph, user, trigger = walk.graph, walk.user, int(from_trigger.start.taste.history.target[0])
    reached = np.append(leading(from_trigger, FROM_EACH_WALK), walk.items[walk.top(FROM_EACH_WALK)])
    items, scores = cascade.ranked(graph, user, history, trigger, time, k, restrictions, reached)
    viewing, is_closed = Step(user, VIEWING, trigger, np.nan, NO_TIME), off_limits(graph, user, np.array([trigger]))[0]

    def opening(item: int, km: float, paths: list[Path]) -> list[Path]:
        """The strongest link to the viewed item. A list of nearby places is short, so any that is near counts."""
        near: list[Path] = [(viewing, Step(trigger, Relation.NEARBY.value, item, km, NO_TIME))]
        return (paths or near * (km <= NEARBY_KM and not is_closed))[:1]

    linked = paths_from(from_trigger, items, lambda _: viewing)
    rows = zip(items.tolist(), graph.kilometres(trigger, items).tolist(), linked, strict=True)
    return in_context(walk, items, scores, [opening(item, km, paths) for item, km, (paths, _) in rows], "viewing")
