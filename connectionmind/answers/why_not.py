"""Why an item is, or is not, in a list. It is judged by the very list that the same request gives."""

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
PLACED = {
    "pin": "The request pins it there.",
    "new": "It has one of the places that are kept for new items.",
}


class Placing(NamedTuple):
    """Where an item stands, and the sentences that say why."""

    rank: int | None
    entry: Recommendation | None
    verdict: str
    causes: Sequence[str] = ()


def explanation(request: Request, item: str, k: int, by: str) -> Explanation:
    """`request` has a finished walk, which `by` took."""
    walk = request.walk
    graph = walk.graph
    node = graph.nodes.number(f"item:{item}")
    told = Explanation(
        user=request.user or "",
        item=item,
        title=graph.nodes.titles[node],
        route=request.options.context or by,
        rank=None,
        standing="",
        reason="Not recommended",
        paths=[],
    )
    listed = items_for(request, k, by)
    if rank := rank_in(listed, item):
        placing = _in_the_list(walk, node, listed[rank - 1], rank)
    elif bar := bar_to(request, node):
        verdict = f"No: {bar.cause}."
        return replace(told, verdict=verdict, standing=verdict, reason=bar.reason, title=bar.title)
    elif not request.options.is_by_score:
        placing = _below_in_longer_list(request, item, listed, by)
    else:
        placing = _below(request, node, listed, by)

    sentences = [placing.verdict, *placing.causes]
    by_evidence = None
    if placing.rank and request.options.is_by_score:
        by_evidence = ranks_by_evidence(walk, request.with_repeats(request.restrictions())).get(
            node
        )
    if placing.rank and by_evidence:
        sentences.append(move_in_words(placing.rank, by_evidence, by))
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
    return next((rank for rank, entry in enumerate(listed, 1) if entry.item == item), None)


def _in_the_list(walk: Walk, node: int, entry: Recommendation, rank: int) -> Placing:
    causes = _on_matching(entry)
    if entry.ranked_by in PLACED:
        causes.append(PLACED[entry.ranked_by])
    elif (
        entry.paths
        and not entry.path_shares
        and entry.ranked_by in ("student", "policy")
        and node not in walk.start.seen
    ):
        causes.append("The walk reached it by these paths, but no single one adds to its score.")
    elif not entry.paths:
        if entry.ranked_by == "popularity":
            causes.append("Too few items were found, and it fills the list.")
        elif fame_of(walk.graph.compiled, np.int32(node)) != OBSCURE:
            causes.append("It is there for its popularity, and no path adds to its score.")
        else:
            causes.append("No single path adds to its score.")
    return Placing(rank, entry, f"Yes: it is number {rank}.", causes)


def _below(request: Request, node: int, listed: Sequence[Recommendation], by: str) -> Placing:
    walk = request.walk
    restrictions = request.with_repeats(request.restrictions())
    places, chances = ranking(walk, restrictions, len(walk.items))
    ranks = np.flatnonzero(walk.items[places] == node)
    if not len(ranks):
        if restrictions.caps and node in walk.items:
            (entry,) = cited(
                walk,
                np.array([node]),
                np.zeros(1),
                paths_of(walk, walk.reach(np.array([node]))),
                by,
            )
            return Placing(
                None,
                entry,
                f"No: the cap on {' and '.join(restrictions.caps)} is filled by better items.",
            )
        lists = counted(len(walk.actions_read), "list")
        width = walk.environment.budget.width
        return Placing(
            None,
            None,
            "No: the walk did not reach it.",
            [f"It read {lists}, up to {width} items deep, and it is in none."],
        )

    own = ranks[:1]
    rank = int(own[0]) + 1
    (entry,) = cited(walk, walk.items[places[own]], chances[own], paths_of(walk, places[own]), by)
    last = walk.graph.nodes.number(f"item:{listed[-1].item}")
    ratio = chances[min(len(listed), len(chances)) - 1] / max(chances[own[0]], 1e-12)
    causes = [_gap_to(listed, ratio), cause_of_gap(walk, node, last, ratio)]
    return Placing(
        rank, entry, f"No: it is number {rank:,}, and the list has {len(listed)}.", causes
    )


def _below_in_longer_list(
    request: Request, item: str, listed: Sequence[Recommendation], by: str
) -> Placing:
    # A longer list draws on more candidates and may order them otherwise, so the list itself keeps its places.
    taken = {entry.item for entry in listed}
    from_the_top = request.having(options=replace(request.options, offset=0))
    longer = [
        *listed,
        *(
            entry
            for entry in items_for(from_the_top, RANKS_SEARCHED, by)
            if entry.item not in taken
        ),
    ]
    if rank := rank_in(longer, item):
        entry = longer[rank - 1]
        causes = _on_matching(entry)
        if listed[-1].matches and not entry.matches:
            causes.append("Every match comes before it.")
        elif request.options.arranges:
            causes.append("Its score alone does not decide, since the request rearranges the list.")
        elif listed[-1].score > entry.score > 0:
            causes.append(_gap_to(listed, listed[-1].score / entry.score))
        return Placing(
            rank, entry, f"No: it is number {rank}, and the list has {len(listed)}.", causes
        )

    alone = items_for(
        request.having(options=replace(from_the_top.options, only=[item], cap=())), 1, by
    )
    if not alone and request.options.query is not None:
        return Placing(None, None, "No: the user already has it, and it does not match the search.")
    if not alone:
        return Placing(
            None, None, "No: no shared users, words or labels link it closely to the viewed item."
        )
    return Placing(
        None, None, f"No: it is not among the first {len(longer)}.", _on_matching(alone[0])
    )


def _on_matching(entry: Recommendation) -> list[str]:
    if entry.matches is None:
        return []
    return ["It matches the search." if entry.matches else "It does not match the search."]


def _gap_to(listed: Sequence[Recommendation], ratio: float) -> str:
    times = f"{max(ratio, 1.01):.2f}" if ratio < 10 else f"{ratio:,.0f}"
    last = listed[-1]
    return f"It would need {times} times its score to pass number {len(listed)}, {quoted(last.title or last.item)}."


def _with_unused_paths(told: Explanation, walk: Walk, node: int) -> Explanation:
    support = nearest_support(walk.graph, walk.user, node)
    if not support.paths:
        return replace(
            told, standing=f"{told.standing} No path of up to {MAX_HOPS} hops joins it to the user."
        )
    (entry,) = cited(walk, np.array([node]), np.zeros(1), Paths.of([support]), told.route)
    return replace(told, unused_paths=entry.paths, unused_shareable=entry.shareable)
