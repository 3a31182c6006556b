"""Answers for a typed query, with paths that may open with the request's own hop."""

import numpy as np

from connectionmind.explanations.listing import in_context
from connectionmind.exploration import Walk
from connectionmind.exploration.terms import LABELS
from connectionmind.graphs.paths import Path, Step, steps_of
from connectionmind.graphs.schema import NO_TIME, QUERY
from connectionmind.options import Restrictions
from connectionmind.results import Recommendation
from connectionmind.tasks.query.search import Search

TERMS_CITED = 2


def for_query(search: Search, walk: Walk, restrictions: Restrictions, text: str, k: int) -> list[Recommendation]:
    graph, user = walk.graph, walk.user
    query = search.understand(graph, text, k)
    items, scores = search.ranked(walk, restrictions, query, k)
    matched = {node: term.cosine for term in search.matched_terms(query) for node in term.nodes}

    def paths(item: int, cosine: float) -> list[Path]:
        labels = graph.stored_edges(np.array([item]), LABELS).reversed()
        steps = sorted(
            steps_of(labels.take(np.isin(labels.source, list(matched)))), key=lambda step: -matched[step.source]
        )
        found: list[Path] = [(Step(user, QUERY, step.source, matched[step.source], NO_TIME), step) for step in steps]
        if item in query.titled or (not found and cosine >= search.matching_cosine):
            found.insert(0, (Step(user, QUERY, item, cosine, NO_TIME),))
        return found[:TERMS_CITED]

    cosines = search.index.vectors_of(items) @ query.vector
    return in_context(walk, items, scores, list(map(paths, items.tolist(), cosines.tolist())), "query")
