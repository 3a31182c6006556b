"""From a finished walk and a request's options to its items, by whichever ranker the request calls for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from connectionmind.catalogue.similar import related, walk_from
from connectionmind.datasets.values import read_time
from connectionmind.explanations.citing import cited, supports_of
from connectionmind.explanations.listing import ranking, recommendations, rest_of_list
from connectionmind.explanations.why_not import explanation, gap_to, why_barred
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import category_of
from connectionmind.graphs.visits import History
from connectionmind.options import Options, Restrictions
from connectionmind.results import Explanation, Recommendation
from connectionmind.storage.live import LiveState

RANKS_SEARCHED = 200


def items_for(
    live: LiveState, stage: Any, walk: Walk, k: int, ranked_by: str, options: Options
) -> list[Recommendation]:
    """`stage` is the trained one that the options ask for, if any. Hold the graph's lock."""
    if options.context:
        live.editor.visitor()  # making it grows the graph's arrays, which a filter's mask must match
    graph, restrictions = walk.graph, options.restrictions(walk.graph, live.attributes)
    from_items = partial(_walk_from, live)
    if options.query is not None:
        from connectionmind.tasks.query.answers import for_query

        listed = for_query(stage, walk, from_items, restrictions, options.query, k)
        listed, history = _filled(listed, walk, restrictions, k, matches=False), walk.start.taste.history.target
        # The distance from the user's latest place tells a chain's branches apart.
        return _placed(listed, graph, int(history[0]) if graph.is_ordered and len(history) else walk.user)
    if options.viewing is None:
        return recommendations(walk, with_repeats(live, walk, restrictions), k, ranked_by)
    viewed = graph.nodes.number(f"item:{options.viewing}")
    if options.related:
        return _placed(related(from_items([viewed]), restrictions, k, walk), graph, viewed)
    from connectionmind.tasks.viewing.answers import for_viewing

    time = math.nan if options.at is None else read_time(options.at)
    restrictions = replace(restrictions, excluded=(*restrictions.excluded, viewed))
    listed = for_viewing(stage, walk, from_items([viewed]), restrictions, history_of(live, walk), time, k)
    return _placed(_filled(listed, walk, restrictions, k), graph, viewed)


def note_on(listed: Sequence[Recommendation], route: str) -> str | None:
    """For a list that holds nothing of what was asked for."""
    if route == "query" and not any(entry.matches for entry in listed):
        return "Nothing matches the search; these are only suggestions."
    if route in ("related", "similar") and listed and listed[0].ranked_by != "likeness":
        return "Nothing is known to be like it; these are only suggestions."
    return None


def similar_to(live: LiveState, item: str, k: int, options: Options) -> list[Recommendation]:
    viewed = live.graph.nodes.number(f"item:{item}")
    walk = _walk_from(live, [viewed])
    return _placed(related(walk, options.restrictions(live.graph, live.attributes), k), live.graph, viewed)


def chance_of(walk: Walk, item: str) -> Recommendation | None:
    """The item with its probability among the user's new candidates, which it joins. None if it is not for them."""
    nodes = np.array(walk.graph.nodes.known("item", [item]), np.int32)
    if not len(nodes) or not Restrictions().allows(walk.graph, walk.user, nodes)[0] or not len(walk.start.popular):
        return None
    place = walk.reach(nodes)
    places, chances = ranking(walk, Restrictions(), len(walk.items))
    return cited(walk, nodes, chances[places == place], supports_of(walk, place), "student")[0]


def explained(
    live: LiveState, stage: Any, walk: Walk, item: str, k: int, by: str, fallback: str | None, options: Options
) -> Explanation:
    graph, node = walk.graph, walk.graph.nodes.number(f"item:{item}")
    if not options.context:
        return explanation(walk, node, k, by, fallback)
    user = graph.nodes.own_id(walk.user)
    blank = Explanation(user, item, graph.nodes.titles[node], options.context, None, "", "Not offered", [])
    if barred := why_barred(walk, node, blank):
        return barred
    # The top k first: a longer list draws on more candidates, and may order these otherwise.
    for count in (k, RANKS_SEARCHED):
        listed = items_for(live, stage, walk, count, by, options)
        if rank := next((rank for rank, entry in enumerate(listed, 1) if entry.item == blank.item), None):
            break
    entry = (
        listed[rank - 1]
        if rank
        else next(iter(items_for(live, stage, walk, 1, by, replace(options, only=[item]))), None)
    )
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
    if walk.graph.nodes.number(f"item:{item}") in walk.start.met:
        return "The user already has it, and this kind of answer leaves out repeats."
    return "Nothing links it closely to the viewed item: it would take shared users, words or labels."


def _behind(entry: Recommendation, last: Recommendation, k: int) -> str:
    if last.matches and not entry.matches:
        return " Every match comes before it; it would need the words in its text, or as a tag."
    return gap_to(k, last.title or last.item, last.score / entry.score) if entry.score else ""


def history_of(live: LiveState, walk: Walk) -> History:
    with walk.graph.lock:
        return live.model.visits.history(walk.graph, walk.user, live.editor.visits.get(walk.user, ()))


def with_repeats(live: LiveState, walk: Walk, restrictions: Restrictions) -> Restrictions:
    if not restrictions.repeats:
        return restrictions
    visits = live.model.visits
    return replace(
        restrictions,
        owned=live.model.repeats.owned(history_of(live, walk).items, visits.items[visits.rows_of(walk.user)]),
    )


def _walk_from(live: LiveState, items: Sequence[int]) -> Walk:
    return walk_from(live.environment, live.editor.visitor(), items)


def _filled(
    listed: list[Recommendation], walk: Walk, restrictions: Restrictions, k: int, **marks: Any
) -> list[Recommendation]:
    taken = np.array(walk.graph.nodes.known("item", [entry.item for entry in listed]), np.int32)
    return listed + [replace(entry, **marks) for entry in rest_of_list(walk, restrictions, taken, k)]


def _placed(listed: list[Recommendation], graph: Graph, origin: int) -> list[Recommendation]:
    """With each item's category, and its distance from `origin` if both have coordinates."""
    items = graph.nodes.known("item", [entry.item for entry in listed])
    distances = graph.kilometres(origin, np.array(items, int)).tolist()
    return [
        replace(entry, category=category_of(graph, item), km=None if math.isnan(km) else round(km, 2))
        for entry, item, km in zip(listed, items, distances, strict=True)
    ]
