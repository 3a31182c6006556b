"""Why an item rose or fell: its standing beside that under the previous model, or at an earlier time."""

from collections.abc import Sequence

import numpy as np

from connectionmind.answers.answering import items_for
from connectionmind.answers.explanation import Explanation
from connectionmind.answers.request import Request
from connectionmind.answers.sources import main_source, path_supports
from connectionmind.graphs.names import quoted
from connectionmind.support.plurals import counted

MOST_COMPARED = 200
LEAST_CHANGE = 0.1
"""In what paths add to a logit. Less is not worth a sentence."""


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
    nodes = [request.walk.graph.nodes.number(name) for request in (then, now)]
    liked_then = set(_likes(then))
    gained = [item for item in _likes(now) if item not in liked_then]
    if name in gained:
        return f"{sentences[0]} The user has chosen it since."
    if gained:
        sentences.append(
            f"The user has since liked {counted(len(gained), 'more item')}, {_such_as(now, gained)}."
        )
    (support_then,) = path_supports(then.walk, nodes[:1])
    (support_now,) = path_supports(now.walk, nodes[1:])
    if support_then.total - support_now.total > LEAST_CHANGE:
        sentences.append(
            f"Its paths support it less, above all those through {main_source(support_then, support_now)}."
        )
    elif support_now.total - support_then.total > LEAST_CHANGE:
        sentences.append(
            f"Its paths support it more, above all those through {main_source(support_now, support_then)}."
        )
    users = [
        request.walk.graph.degree(node) for request, node in zip((then, now), nodes, strict=True)
    ]
    if users[0] != users[1]:
        sentences.append(f"It had {counted(users[0], 'user')}, and has {users[1]:,}.")

    if earlier.rank and told.rank and earlier.rank < told.rank <= MOST_COMPARED:
        above_then = set(_above(then, earlier))
        passed = [item for item in _above(now, told) if item not in above_then]
        sentences.append(
            f"It was passed by {counted(len(passed), 'item')}, {_such_as(now, passed)}."
        )
    return " ".join(sentences)


def _movement(when: str, earlier: int | None, rank: int | None) -> str:
    if earlier is None:
        return f"It was not ranked {when}{'' if rank else ' either'}."
    if rank is None:
        return f"It was number {earlier:,} {when}, and is no longer ranked."
    if rank == earlier:
        return f"It was number {earlier:,} {when} too."
    return f"It {'rose' if rank < earlier else 'fell'} from number {earlier:,} {when} to number {rank:,}."


def _likes(request: Request) -> list[str]:
    """The latest first."""
    graph = request.walk.graph
    likes = graph.likes(request.node)
    return [graph.nodes.names[item] for item in likes.target[np.argsort(likes.time)[::-1]].tolist()]


def _above(request: Request, told: Explanation) -> list[str]:
    assert told.rank
    return [
        f"item:{entry.item}" for entry in items_for(request, told.rank, told.route)[: told.rank - 1]
    ]


def _such_as(request: Request, items: Sequence[str]) -> str:
    nodes = request.walk.graph.nodes
    return "such as " * (len(items) > 1) + quoted(nodes.label(nodes.number(items[0])))
