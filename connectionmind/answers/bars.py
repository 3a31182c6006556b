"""What keeps an item out of a list whatever its score."""

from typing import NamedTuple

import numpy as np

from connectionmind.answers.request import Request
from connectionmind.graphs.privacy import off_limits


class Bar(NamedTuple):
    cause: str
    title: str | None
    """The item's title, or None if the user must not learn it."""
    reason: str = "Not offered"


def bar_to(request: Request, item: int) -> Bar | None:
    """The first rule that keeps the item out of the request's list, if any does."""
    walk = request.walk
    graph = walk.graph
    options = request.options
    restrictions = request.restrictions()
    node = np.array([item])
    title = graph.nodes.titles[item]

    if off_limits(graph, walk.user, node)[0]:
        return Bar("it is a private place that the user does not regularly go to", None)
    if not graph.has(node)[0]:
        return Bar("this what-if switches it off", title)
    if not graph.offers(node)[0]:
        return Bar("it is marked as not available", title)
    if item in graph.seen_items(walk.user, with_liked=False):
        return Bar("the user has met it without liking it", title, "You have seen it")
    if graph.nodes.own_id(item) == options.viewing:
        return Bar("it is the viewed item itself", title)
    if item in walk.start.seen and not restrictions.repeats and options.query is None:
        cause = "the user already has it, and this list leaves out repeats"
        return Bar(cause, title, "You have it already")
    if item in restrictions.excluded:
        return Bar("the request excludes it", title)
    if restrictions.only is not None and item not in restrictions.only:
        return Bar("the request asks only for other items", title)
    for condition in options.conditions:
        if not request.state.attributes.passing(condition)[item]:
            return Bar(f"it does not pass the filter on {condition.name}", title)
    return None
