"""From a request whose walk has ended to its items, by whichever ranker it calls for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from connectionmind.answers.citing import cited
from connectionmind.answers.listing import recommendations, rest_of_list
from connectionmind.answers.options import Options, Restrictions
from connectionmind.answers.paths import paths_of
from connectionmind.answers.request import Request, stage_of
from connectionmind.answers.results import Explanation, Recommendation
from connectionmind.answers.similar import related, walk_from
from connectionmind.answers.why_not import explanation, gap_to, why_barred
from connectionmind.exploration import Walk
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Relation
from connectionmind.storage.live import State
from connectionmind.training.stages import task_named

RANKS_SEARCHED = 200


def items_for(request: Request, k: int, ranked_by: str) -> list[Recommendation]:
    walk, context = request.walk, request.options.context
    if context is None:
        return recommendations(walk, request.with_repeats(request.restrictions()), k, ranked_by)
    if context == "related":
        viewed = walk.graph.nodes.number(f"item:{request.options.viewing}")
        return placed(related(request.walk_from([viewed]), request.restrictions(), k, walk), walk, viewed)
    return task_named(context).answer(stage_of(request.state, context), request, k)


def note_on(listed: Sequence[Recommendation], route: str) -> str | None:
    """For a list that holds nothing of what was asked for."""
    if route == "query" and not any(entry.matches for entry in listed):
        return "Nothing matches the search; these are only suggestions."
    if route in ("related", "similar") and listed and listed[0].ranked_by != "likeness":
        return "Nothing is known to be like it; these are only suggestions."
    return None


def similar_to(state: State, item: str, k: int, options: Options) -> list[Recommendation]:
    graph = state.graph
    viewed = graph.nodes.number(f"item:{item}")
    walk = walk_from(state.environment, [viewed])
    return placed(related(walk, options.restrictions(graph, state.attributes), k), walk, viewed)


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


def explained(request: Request, item: str, k: int, by: str, fallback: str | None) -> Explanation:
    walk, options = request.walk, request.options
    graph = walk.graph
    node = graph.nodes.number(f"item:{item}")
    if not options.context:
        return explanation(walk, node, k, by, fallback)
    user = graph.nodes.own_id(walk.user)
    blank = Explanation(user, item, graph.nodes.titles[node], options.context, None, "", "Not offered", [])
    if barred := why_barred(walk, node, blank):
        return barred
    # The top k first: a longer list draws on more candidates, and may order these otherwise.
    for count in (k, RANKS_SEARCHED):
        listed = items_for(request, count, by)
        if rank := next((rank for rank, entry in enumerate(listed, 1) if entry.item == blank.item), None):
            break
    by_itself = request.having(options=replace(options, only=[item]))
    entry = listed[rank - 1] if rank else next(iter(items_for(by_itself, 1, by)), None)
    if entry is None:
        return replace(blank, standing=_why_left_out(walk, item, options))
    asked = "this search" if options.query is not None else "this viewed item"
    standing = (
        f"For {asked} it is number {rank}." if rank else f"For {asked} it is not among the first {RANKS_SEARCHED}."
    )
    standing += {True: " It matches the search.", False: " It does not match the search.", None: ""}[entry.matches]
    if rank and rank > k:
        standing += _behind(entry, listed[k - 1], k)
    return replace(
        blank, rank=rank, standing=standing, reason=entry.reason, paths=entry.paths, shareable=entry.shareable
    )


def _why_left_out(walk: Walk, item: str, options: Options) -> str:
    if item == options.viewing:
        return "It is the viewed item itself."
    if walk.graph.nodes.number(f"item:{item}") in walk.start.seen:
        return "The user already has it, and this kind of answer leaves out repeats."
    return "Nothing links it closely to the viewed item: it would take shared users, words or labels."


def _behind(entry: Recommendation, last: Recommendation, k: int) -> str:
    if last.matches and not entry.matches:
        return " Every match comes before it; it would need the words in its text, or as a tag."
    return gap_to(k, last.title or last.item, last.score / entry.score) if entry.score else ""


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
