"""Answers for a viewed item, with paths that may open with the request's own hop."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from connectionmind.explanations.citing import PATHS_CITED
from connectionmind.explanations.listing import in_context
from connectionmind.exploration import Walk
from connectionmind.exploration.terms import LABELS
from connectionmind.graphs.derived import NEARBY_KM
from connectionmind.graphs.paths import Path, Step, steps_of
from connectionmind.graphs.privacy import FEWEST_PEOPLE, off_limits
from connectionmind.graphs.schema import NO_TIME, UNCAPPED, VIEWING, Kind, Relation, fan_out
from connectionmind.graphs.visits import History
from connectionmind.options import Restrictions
from connectionmind.results import Recommendation
from connectionmind.tasks.viewing.cascade import Cascade

R = Relation
BETWEEN_ITEMS = (R.NEXT, R.PREVIOUS, R.CO_ITEM, R.SEMANTIC)
"""In the order in which they are cited."""
FROM_TRIGGER = fan_out({Kind.ITEM: dict.fromkeys(BETWEEN_ITEMS, UNCAPPED)})


def for_viewing(
    cascade: Cascade, walk: Walk, restrictions: Restrictions, history: History, trigger: int, time: float, k: int
) -> list[Recommendation]:
    graph, user, origin = walk.graph, walk.user, np.array([trigger])
    items, scores = cascade.ranked(graph, user, history, trigger, time, k, restrictions)
    if off_limits(graph, user, origin)[0]:
        return in_context(walk, items, scores, [[] for _ in items], "viewing")
    viewing, likes = Step(user, VIEWING, trigger, np.nan, NO_TIME), graph.likes(user)
    linked, its_own = graph.stored_edges(origin, FROM_TRIGGER), graph.stored_edges(origin, LABELS)
    linked = linked.take((linked.relation == R.SEMANTIC) | (linked.weight >= FEWEST_PEOPLE))

    def paths(item: int) -> Iterator[Path]:
        direct = sorted(
            steps_of(linked.take(linked.target == item)), key=lambda step: BETWEEN_ITEMS.index(R(step.relation))
        )
        if (km := float(graph.kilometres(trigger, np.array([item]))[0])) <= NEARBY_KM:
            direct.insert(bool(direct), Step(trigger, R.NEARBY.value, item, km, NO_TIME))
        through = [(viewing, step) for step in direct]
        yield from through[:1]
        yield from ((step,) for step in steps_of(likes.take(likes.target == item)))
        yield from through[1:]
        theirs = graph.stored_edges(np.array([item]), LABELS).reversed()
        for last in steps_of(
            theirs.take(np.isin(theirs.source, its_own.target) & (graph.kinds[theirs.source] > Kind.ITEM))
        ):
            yield viewing, steps_of(its_own.take(its_own.target == last.source))[0], last

    return in_context(
        walk, items, scores, [list(islice(paths(item), PATHS_CITED)) for item in items.tolist()], "viewing"
    )
