"""Why an item rose or fell, since the previous model or since an earlier time."""

from collections.abc import Sequence

import numpy as np

from connectionmind.answers.answering import items_for
from connectionmind.answers.explanation import Explanation
from connectionmind.answers.request import Request
from connectionmind.answers.sources import main_source, path_supports
from connectionmind.graphs.names import quoted
from connectionmind.support.plurals import counted

LOWEST_RANK_COMPARED = 200
"""The items that passed one are named only if it has fallen no further than this."""
LEAST_CHANGE = 0.1
"""A smaller change in what paths add to a logit is not worth a sentence."""


def change_in_words(
    when: str, then: Request, earlier: Explanation, now: Request, told: Explanation
) -> str:
    """`when` is like "under the previous model". The requests have finished walks."""
    sentences = [_movement(when, earlier.rank, told.rank)]
    if earlier.rank == told.rank:
        return sentences[0]
    if earlier.route != told.route:
        sentences.append(f"The {earlier.route} answered then, and the {told.route} does now.")

    name = f"item:{told.item}"
    node_then = then.walk.graph.nodes.number(name)
    node_now = now.walk.graph.nodes.number(name)
    liked_then = set(_likes(then))
    gained = [item for item in _likes(now) if item not in liked_then]
    if name in gained:
        return f"{sentences[0]} The user has chosen it since."
    if gained:
        how_many = counted(len(gained), "more item")
        sentences.append(f"The user has since liked {how_many}, {_such_as(now, gained)}.")

    (support_then,) = path_supports(then.walk, [node_then])
    (support_now,) = path_supports(now.walk, [node_now])
    if support_then.total - support_now.total > LEAST_CHANGE:
        source = main_source(support_then, support_now)
        sentences.append(f"Its paths support it less, above all those through {source}.")
    elif support_now.total - support_then.total > LEAST_CHANGE:
        source = main_source(support_now, support_then)
        sentences.append(f"Its paths support it more, above all those through {source}.")

    users_then = then.walk.graph.degree(node_then)
    users_now = now.walk.graph.degree(node_now)
    if users_then != users_now:
        sentences.append(f"It had {counted(users_then, 'user')}, and has {users_now:,}.")

    if earlier.rank and told.rank and earlier.rank < told.rank <= LOWEST_RANK_COMPARED:
        above_then = set(_above(then, earlier))
        passed = [item for item in _above(now, told) if item not in above_then]
        how_many = counted(len(passed), "item")
        sentences.append(f"It was passed by {how_many}, {_such_as(now, passed)}.")
    return " ".join(sentences)


def _movement(when: str, earlier: int | None, rank: int | None) -> str:
    if earlier is None:
        return f"It was not ranked {when}." if rank else f"It was not ranked {when} either."
    if rank is None:
        return f"It was number {earlier:,} {when}, and is no longer ranked."
    if rank == earlier:
        return f"It was number {earlier:,} {when} too."
    verb = "rose" if rank < earlier else "fell"
    return f"It {verb} from number {earlier:,} {when} to number {rank:,}."


def _likes(request: Request) -> list[str]:
    """The names of the user's items, the latest first."""
    graph = request.walk.graph
    likes = graph.likes(request.node)
    latest_first = np.argsort(likes.time)[::-1]
    return [graph.nodes.names[item] for item in likes.target[latest_first].tolist()]


def _above(request: Request, told: Explanation) -> list[str]:
    """The names of the items that rank above the explained one."""
    assert told.rank
    listed = items_for(request, told.rank, told.route)
    return [f"item:{entry.item}" for entry in listed[: told.rank - 1]]


def _such_as(request: Request, items: Sequence[str]) -> str:
    nodes = request.walk.graph.nodes
    first = quoted(nodes.label(nodes.number(items[0])))
    return f"such as {first}" if len(items) > 1 else first
