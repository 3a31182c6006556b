"""Answers for a viewed item or a typed query, with paths that may open with the request's own hop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from connectionmind.answers.listing import PATHS_CITED, Case, to_hops
from connectionmind.answers.reasons import reason
from connectionmind.answers.types import Recommendation
from connectionmind.compiled import Array
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.derived import NEARBY_KM
from connectionmind.graphs.graph import ALL_LIKES, Graph
from connectionmind.graphs.paths import Path, Step, step_at
from connectionmind.graphs.schema import NO_TIME, QUERY, UNCAPPED, VIEWING, Kind, Relation, fan_out
from connectionmind.graphs.visits import History

if TYPE_CHECKING:
    from connectionmind.context.query.search import Search
    from connectionmind.context.viewing.cascade import Cascade

R = Relation
BETWEEN_ITEMS = (R.NEXT, R.CO_ITEM, R.SEMANTIC)
"""In the order in which they are cited."""
FROM_TRIGGER = fan_out({Kind.ITEM: dict.fromkeys(BETWEEN_ITEMS, 5000)})
ATTRIBUTES = fan_out({Kind.ITEM: dict.fromkeys([R.TAGGED, R.IN_CATEGORY, R.OTHER], UNCAPPED)})
TERMS_CITED = 2


def for_viewing(
    cascade: Cascade, case: Case, history: History, trigger: int, time: float, k: int
) -> list[Recommendation]:
    graph, user = case.surveyor.graph, case.user
    items, scores = cascade.ranked(graph, user, history, trigger, time, k, case.restrictions)
    viewing, origin = Step(user, VIEWING, trigger, np.nan, NO_TIME), np.array([trigger])
    linked, its_own = graph.stored_edges(origin, FROM_TRIGGER), graph.stored_edges(origin, ATTRIBUTES)
    likes = graph.stored_edges(np.array([user]), ALL_LIKES)

    def paths(item: int) -> Iterator[Path]:
        # One stranger's move from here to there is theirs alone, and no reason to show to others.
        is_shared = (linked.relation != R.NEXT) | (linked.weight > 1) | (item in likes.target)
        direct = sorted(
            _steps(linked, (linked.target == item) & is_shared), key=lambda step: BETWEEN_ITEMS.index(R(step.relation))
        )
        if (km := float(graph.kilometres(trigger, np.array([item]))[0])) <= NEARBY_KM:
            direct.insert(bool(direct), Step(trigger, R.NEARBY.value, item, km, NO_TIME))
        through = [(viewing, step) for step in direct]
        yield from through[:1]
        yield from ((step,) for step in _steps(likes, likes.target == item))
        yield from through[1:]
        theirs = graph.stored_edges(np.array([item]), ATTRIBUTES).reversed()
        for last in _steps(theirs, np.isin(theirs.source, its_own.target) & (graph.kinds[theirs.source] > Kind.ITEM)):
            yield viewing, next(_steps(its_own, its_own.target == last.source)), last

    return _cited(case, items, scores, [list(islice(paths(item), PATHS_CITED)) for item in items.tolist()], "viewing")


def for_query(search: Search, case: Case, text: str, k: int) -> list[Recommendation]:
    graph, user = case.surveyor.graph, case.user
    query = search.understand(graph, text, k)
    items, scores = search.ranked(case.surveyor, user, case.restrictions, case.pool, query, k)
    matched = {node: term.cosine for term in search.matched_terms(query) for node in term.nodes}

    def paths(item: int, cosine: float) -> list[Path]:
        labels = graph.stored_edges(np.array([item]), ATTRIBUTES).reversed()
        steps = sorted(_steps(labels, np.isin(labels.source, list(matched))), key=lambda step: -matched[step.source])
        found: list[Path] = [(Step(user, QUERY, step.source, matched[step.source], NO_TIME), step) for step in steps]
        if item in query.titled or (not found and cosine >= search.matching_cosine):
            found.insert(0, (Step(user, QUERY, item, cosine, NO_TIME),))
        return found[:TERMS_CITED]

    cosines = search.index.vectors_of(items) @ query.vector
    return _cited(case, items, scores, list(map(paths, items.tolist(), cosines.tolist())), "query")


def _steps(edges: Edges, which: Array) -> Iterator[Step]:
    return (step_at(edges, index) for index in np.flatnonzero(which).tolist())


def _cited(
    case: Case, items: Array, scores: Array, paths: Sequence[list[Path]], ranked_by: str
) -> list[Recommendation]:
    """The request's own paths come first, and the user's usual evidence fills what room is left."""
    graph: Graph = case.surveyor.graph
    in_pool = np.flatnonzero(np.isin(case.pool.items, items))
    usual = dict(zip(case.pool.items[in_pool].tolist(), case.evidence_paths(in_pool), strict=True))
    recommendations = []
    for item, score, own in zip(items.tolist(), scores.tolist(), paths, strict=True):
        # A usual path through a node that the request already leads to would say the same thing twice.
        opened = {path[0].target for path in own}
        cited = [*own, *(path for path, _ in usual.get(item, []) if path[0].target not in opened)][:PATHS_CITED]
        sentence = reason(graph, item, cited, popular_first=not own) if cited else "A guess that no path supports"
        title, hops = graph.nodes.titles[item], to_hops(graph, cited)
        recommendations.append(
            Recommendation(graph.nodes.own_id(item), title, round(score, 6), sentence, hops, [], ranked_by)
        )
    return recommendations
