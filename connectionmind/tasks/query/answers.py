"""Answers for a typed query: its matches, and then suggestions. Paths may open with the request's own hop."""

import numpy as np

from connectionmind.answers.answering import filled, placed
from connectionmind.answers.listing import in_context
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import Support
from connectionmind.answers.request import Request
from connectionmind.answers.results import Recommendation
from connectionmind.answers.similar import leading, paths_from
from connectionmind.exploration.terms import LABELS
from connectionmind.graphs.paths import Path, Step, steps_of
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import NO_TIME, QUERY
from connectionmind.tasks.query.search import Fit, Search

TERMS_CITED, STARTING_MATCHES, KIN_RANKED = 2, 5, 24


def for_query(search: Search, request: Request, k: int) -> list[Recommendation]:
    walk, restrictions = request.walk, request.restrictions()
    listed = filled(_ranked(search, request, restrictions, k), walk, restrictions, k, matches=False)
    # The distance from the user's latest place tells a chain's branches apart.
    history = walk.profile.items
    return placed(
        listed, walk, int(history[0]) if walk.graph.is_ordered and len(history) else walk.user
    )


def _ranked(
    search: Search, request: Request, restrictions: Restrictions, k: int
) -> list[Recommendation]:
    """Where the matches are too few for a list, a walk from them finds their kin."""
    walk, text = request.walk, request.options.query or ""
    graph, user = walk.graph, walk.user
    query = search.understand(graph, text, k)
    matches = search.matches(walk, query)
    few = (
        matches.items[graph.has(matches.items) & ~off_limits(graph, user, matches.items)]
        if len(matches.items) < k
        else matches.items[:0]
    )
    onward = request.walk_from(few[:STARTING_MATCHES].tolist()) if len(few) else None
    kin = leading(onward, KIN_RANKED) if onward else few
    items, scores, fits = search.ranked(walk, restrictions, query, matches, kin, k)
    matched = {node: term.cosine for term in search.matched_terms(query) for node in term.nodes}

    def hop(node: int) -> Step:
        cosine = matched.get(node) or float(
            search.index.vectors_of(np.array([node]))[0] @ query.vector
        )
        return Step(user, QUERY, node, cosine, NO_TIME)

    def of_match(item: int, fit: int) -> list[Path]:
        labels = graph.stored_edges(np.array([item]), LABELS).reversed()
        steps = steps_of(labels.take(np.isin(labels.source, list(matched))))
        found: list[Path] = [
            (hop(step.source), step)
            for step in sorted(steps, key=lambda step: -matched[step.source])
        ]
        return ([(hop(item),), *found] if fit == Fit.NAME or not found else found)[:TERMS_CITED]

    of_kin = paths_from(onward, items, hop) if onward else [Support([], [])] * len(items)
    own = [
        of_match(item, fit) if fit >= Fit.MET else paths[:1]
        for item, fit, (paths, _) in zip(items.tolist(), fits, of_kin, strict=True)
    ]
    listed, say = [], walk.environment.wording.say
    for entry, fit in zip(in_context(walk, items, scores, own, "query"), fits, strict=True):
        if fit == Fit.LIKE_CHOSEN or (fit == Fit.NEAR and not entry.named):
            entry = entry.having(
                reason=say("near_search" if fit == Fit.NEAR else "like_chosen"), named=[]
            )
        listed.append(entry.having(matches=fit >= Fit.MET))
    return listed
