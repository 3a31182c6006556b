"""Answers for a typed query: its matches, and then suggestions.

A path may open with a `query` hop, from the user to a tag, category or item that matched.
"""

import numpy as np

from connectionmind.answers.answering import filled, with_category_and_km
from connectionmind.answers.listing import in_context
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import Support
from connectionmind.answers.request import Request
from connectionmind.answers.results import Recommendation
from connectionmind.answers.similar import leading, paths_from
from connectionmind.exploration.terms import ITEM_TO_ALL_LABELS
from connectionmind.graphs.paths import Path, Step, steps_of
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import NO_TIME, QUERY
from connectionmind.tasks.query.candidates import NO_ITEMS, Query
from connectionmind.tasks.query.fits import Fit
from connectionmind.tasks.query.search import Search

QUERY_PATHS_CITED = 2
STARTING_MATCHES = 5
RELATED_ITEMS_RANKED = 24


def for_query(search: Search, request: Request, k: int) -> list[Recommendation]:
    walk = request.walk
    restrictions = request.restrictions()
    listed = _ranked(search, request, restrictions, k)
    listed = filled(listed, walk, restrictions, k, matches=False)

    # The distance from the user's latest place tells a chain's branches apart.
    latest_first = walk.profile.items
    origin = int(latest_first[0]) if walk.graph.is_ordered and len(latest_first) else walk.user
    return with_category_and_km(listed, walk, origin)


def _ranked(
    search: Search, request: Request, restrictions: Restrictions, k: int
) -> list[Recommendation]:
    walk = request.walk
    graph = walk.graph
    query = search.understand(graph, request.options.query or "", k)
    matches = search.matches(walk, query)

    # Where the matches are too few for a list, a walk from them finds related items.
    from_matches = None
    related = NO_ITEMS
    if len(matches.items) < k:
        can_start = graph.has(matches.items) & ~off_limits(graph, walk.user, matches.items)
        starts = matches.items[can_start][:STARTING_MATCHES]
        if len(starts):
            from_matches = request.walk_from(starts.tolist())
            related = leading(from_matches, RELATED_ITEMS_RANKED)
    items, scores, fits = search.ranked(walk, restrictions, query, matches, related, k)

    query_paths = QueryPaths(search, request, query)
    supports = [Support([], [])] * len(items)
    if from_matches is not None:
        supports = paths_from(from_matches, items, query_paths.hop_to)
    openings = [
        query_paths.of_match(item, fit) if fit >= Fit.KNOWN else support.paths[:1]
        for item, fit, support in zip(items.tolist(), fits, supports, strict=True)
    ]

    say = walk.environment.wording.say
    listed = []
    for entry, fit in zip(in_context(walk, items, scores, openings, "query"), fits, strict=True):
        if fit == Fit.LIKE_CHOSEN:
            entry = entry.having(reason=say("like_chosen"), named=[])
        elif fit == Fit.NEAR and not entry.named:
            entry = entry.having(reason=say("near_search"), named=[])
        listed.append(entry.having(matches=fit >= Fit.KNOWN))
    return listed


class QueryPaths:
    """The paths that open with one request's `query` hop."""

    def __init__(self, search: Search, request: Request, query: Query) -> None:
        self._index = search.index
        self._graph = request.walk.graph
        self._user = request.walk.user
        self._query = query
        self._label_cosines = {
            node: term.cosine for term in search.matched_terms(query) for node in term.nodes
        }

    def hop_to(self, node: int) -> Step:
        """To a matched label or to an item. Its weight is that node's cosine with the query."""
        cosine = self._label_cosines.get(node)
        if not cosine:
            vector = self._index.vectors_of(np.array([node]))[0]
            cosine = float(vector @ self._query.vector)
        return Step(self._user, QUERY, node, cosine, NO_TIME)

    def of_match(self, item: int, fit: int) -> list[Path]:
        """Through the item's closest labels. One that was named, or has none, is led to at once."""
        from_labels = self._graph.capped_edges(np.array([item]), ITEM_TO_ALL_LABELS).reversed()
        is_matched = np.isin(from_labels.source, list(self._label_cosines))
        steps = steps_of(from_labels.take(is_matched))
        closest_first = sorted(steps, key=lambda step: -self._label_cosines[step.source])
        paths: list[Path] = [(self.hop_to(step.source), step) for step in closest_first]
        if fit == Fit.NAME or not paths:
            paths = [(self.hop_to(item),), *paths]
        return paths[:QUERY_PATHS_CITED]
