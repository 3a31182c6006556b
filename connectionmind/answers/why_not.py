"""Why an item is, or is not, in the very list that the same request gives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from connectionmind.answers.answering import items_for
from connectionmind.answers.bars import bar_to
from connectionmind.answers.citing import cited
from connectionmind.answers.clauses import OBSCURE, fame_of
from connectionmind.answers.explanation import Explanation
from connectionmind.answers.listing import ranking
from connectionmind.answers.moves import move_in_words, ranks_by_evidence
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import Paths, nearest_support, paths_of
from connectionmind.answers.request import Request
from connectionmind.answers.results import Recommendation
from connectionmind.answers.sources import cause_of_gap
from connectionmind.exploration import Walk
from connectionmind.graphs.names import quoted
from connectionmind.graphs.paths import MAX_HOPS
from connectionmind.support.plurals import counted

RANKS_SEARCHED = 200
"""For a viewed item or a query, whose rankers order only as many as they are asked for."""
CAUSES_OF_KEPT_PLACES = {
    "pin": "The request pins it there.",
    "new": "It has one of the places that are kept for new items.",
}


class Placing(NamedTuple):
    """Where an item stands, and the sentences that say why."""

    rank: int | None
    entry: Recommendation | None
    verdict: str
    causes: Sequence[str] = ()


def explanation(request: Request, item: str, k: int, route: str) -> Explanation:
    """`request` has a finished walk, which the model named by `route` took."""
    walk = request.walk
    graph = walk.graph
    node = graph.nodes.number(f"item:{item}")
    told = Explanation(
        user=request.user or "",
        item=item,
        title=graph.nodes.titles[node],
        route=request.options.context or route,
        rank=None,
        standing="",
        reason="Not recommended",
        paths=[],
    )
    listed = items_for(request, k, route)
    rank = rank_in(listed, item)
    if rank:
        placing = _in_the_list(walk, node, listed[rank - 1], rank)
    elif bar := bar_to(request, node):
        verdict = f"No: {bar.cause}."
        return replace(told, verdict=verdict, standing=verdict, reason=bar.reason, title=bar.title)
    elif not request.options.is_by_score:
        placing = _below_in_longer_list(request, item, listed, route)
    else:
        placing = _below(request, node, listed, route)

    sentences = [placing.verdict, *placing.causes]
    by_evidence = None
    if placing.rank and request.options.is_by_score:
        restrictions = request.with_repeats(request.restrictions())
        by_evidence = ranks_by_evidence(walk, restrictions).get(node)
        if by_evidence:
            sentences.append(move_in_words(placing.rank, by_evidence, route))
    told = replace(
        told,
        rank=placing.rank,
        is_listed=rank is not None,
        verdict=placing.verdict,
        standing=" ".join(sentences),
        rank_by_evidence=by_evidence,
    )
    if entry := placing.entry:
        told = replace(
            told,
            reason=entry.reason,
            paths=entry.paths,
            path_shares=entry.path_shares,
            shareable=entry.shareable,
        )
    return told if told.paths else _with_unused_paths(told, walk, node)


def rank_in(listed: Sequence[Recommendation], item: str) -> int | None:
    for rank, entry in enumerate(listed, 1):
        if entry.item == item:
            return rank
    return None


def _in_the_list(walk: Walk, node: int, entry: Recommendation, rank: int) -> Placing:
    causes = _on_matching(entry)
    is_from_walk = entry.ranked_by in ("student", "policy")
    if entry.ranked_by in CAUSES_OF_KEPT_PLACES:
        causes.append(CAUSES_OF_KEPT_PLACES[entry.ranked_by])
    elif is_from_walk and entry.paths and not entry.path_shares and node not in walk.start.seen:
        causes.append("The walk reached it by these paths, but no single one adds to its score.")
    elif not entry.paths:
        if entry.ranked_by == "popularity":
            causes.append("Too few items were found, and it fills the list.")
        elif fame_of(walk.graph.compiled, np.int32(node)) != OBSCURE:
            causes.append("It is there for its popularity, and no path adds to its score.")
        else:
            causes.append("No single path adds to its score.")
    return Placing(rank, entry, f"Yes: it is number {rank}.", causes)


def _below(request: Request, node: int, listed: Sequence[Recommendation], route: str) -> Placing:
    """For a list in the order of the walk's scores, where every candidate has a rank."""
    walk = request.walk
    restrictions = request.with_repeats(request.restrictions())
    places, chances = ranking(walk, restrictions, len(walk.items))
    found = np.flatnonzero(walk.items[places] == node)
    if not len(found):
        return _unranked(walk, restrictions, node, route)

    own = found[:1]
    rank = int(own[0]) + 1
    paths = paths_of(walk, places[own])
    (entry,) = cited(walk, walk.items[places[own]], chances[own], paths, route)
    last_listed = walk.graph.nodes.number(f"item:{listed[-1].item}")
    last_chance = chances[min(len(listed), len(chances)) - 1]
    ratio = last_chance / max(chances[own[0]], 1e-12)
    causes = [_gap_to(listed, ratio), cause_of_gap(walk, node, last_listed, ratio)]
    verdict = f"No: it is number {rank:,}, and the list has {len(listed)}."
    return Placing(rank, entry, verdict, causes)


def _unranked(walk: Walk, restrictions: Restrictions, node: int, route: str) -> Placing:
    """Nothing bars the item, so either a cap passed it over or the walk did not reach it."""
    if restrictions.caps and node in walk.items:
        paths = paths_of(walk, walk.reach(np.array([node])))
        (entry,) = cited(walk, np.array([node]), np.zeros(1), paths, route)
        capped = " and ".join(restrictions.caps)
        return Placing(None, entry, f"No: the cap on {capped} is filled by better items.")
    lists = counted(len(walk.actions_read), "list")
    width = walk.environment.budget.width
    cause = f"It read {lists}, up to {width} items deep, and it is in none."
    return Placing(None, None, "No: the walk did not reach it.", [cause])


def _below_in_longer_list(
    request: Request, item: str, listed: Sequence[Recommendation], route: str
) -> Placing:
    """For a list that has a context or is arranged, where only a longer list can give a rank."""
    # A longer list draws on more candidates and may order them otherwise, so the items of the list
    # itself keep their places.
    taken = {entry.item for entry in listed}
    from_the_top = replace(request.options, offset=0)
    more = items_for(request.having(options=from_the_top), RANKS_SEARCHED, route)
    longer = [*listed, *(entry for entry in more if entry.item not in taken)]
    if rank := rank_in(longer, item):
        entry = longer[rank - 1]
        causes = _on_matching(entry)
        if listed[-1].matches and not entry.matches:
            causes.append("Every match comes before it.")
        elif request.options.arranges:
            causes.append("Its score alone does not decide, since the request rearranges the list.")
        elif listed[-1].score > entry.score > 0:
            causes.append(_gap_to(listed, listed[-1].score / entry.score))
        verdict = f"No: it is number {rank}, and the list has {len(listed)}."
        return Placing(rank, entry, verdict, causes)

    # Asking for the item alone shows whether it could be listed at all.
    only_this = replace(from_the_top, only=[item], cap=())
    alone = items_for(request.having(options=only_this), 1, route)
    if alone:
        verdict = f"No: it is not among the first {len(longer)}."
        return Placing(None, None, verdict, _on_matching(alone[0]))
    if request.options.query is not None:
        return Placing(None, None, "No: the user already has it, and it does not match the search.")
    verdict = "No: no shared users, words or labels link it closely to the viewed item."
    return Placing(None, None, verdict)


def _on_matching(entry: Recommendation) -> list[str]:
    if entry.matches is None:
        return []
    return ["It matches the search." if entry.matches else "It does not match the search."]


def _gap_to(listed: Sequence[Recommendation], ratio: float) -> str:
    times = f"{max(ratio, 1.01):.2f}" if ratio < 10 else f"{ratio:,.0f}"
    last = quoted(listed[-1].title or listed[-1].item)
    return f"It would need {times} times its score to pass number {len(listed)}, {last}."


def _with_unused_paths(told: Explanation, walk: Walk, node: int) -> Explanation:
    support = nearest_support(walk.graph, walk.user, node)
    if not support.paths:
        standing = f"{told.standing} No path of up to {MAX_HOPS} hops joins it to the user."
        return replace(told, standing=standing)
    (entry,) = cited(walk, np.array([node]), np.zeros(1), Paths.of([support]), told.route)
    return replace(told, unused_paths=entry.paths, unused_shareable=entry.shareable)
