"""Items with their reasons and the paths that they cite.

Hops get their names only when somebody reads them.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from connectionmind.answers.clauses import PATHS_CITED, clauses_of
from connectionmind.answers.discretion import shareable_paths
from connectionmind.answers.hops import Hop
from connectionmind.answers.paths import HOP, MOST_HOPS, Paths
from connectionmind.answers.reasons import Phrasebook
from connectionmind.answers.results import Recommendation, lazy_recommendation
from connectionmind.datasets.values import FIRST_DATE
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.paths import Path
from connectionmind.graphs.schema import FIRST_DIRECTED, NO_TIME
from connectionmind.support.arrays import as_nodes
from connectionmind.support.compiled import Array
from connectionmind.support.wording import Wording


class Citations:
    """The paths of one answer's items, which are all named when the first is read.

    It holds no file of the model, so an answer may outlive a refresh.
    """

    def __init__(self, graph: Graph, paths: Paths, shareable: Array, hops_skipped: int) -> None:
        self._nodes = graph.nodes
        self._hop_names = graph.hop_names
        self._paths = paths
        self._shareable = shareable
        self._hops_skipped = hops_skipped
        self.shown: list[tuple[int, ...]] = []
        """For each item, the paths that show its reason to be true."""
        self._fields: list[dict[str, object]] = []

    def of(self, item: int) -> dict[str, object]:
        """The lazy fields of the Recommendation at this place."""
        if not self._fields:
            self._fields = self._all_fields()
        return self._fields[item]

    def _all_fields(self) -> list[dict[str, object]]:
        lengths = self._paths.lengths.tolist()  # [items, paths]
        cited = list(map(_cited_among, lengths, self.shown))

        # The hops of all the cited paths are named at once, as one flat list. `places` are theirs
        # in the flattened array of [items, paths, MOST_HOPS].
        most_paths = len(lengths[0])
        places = []
        for item, paths in enumerate(cited):
            for path in paths:
                first_hop = (item * most_paths + path) * MOST_HOPS
                for hop in range(self._hops_skipped, lengths[item][path]):
                    places.append(first_hop + hop)
        records = self._paths.hops.take(places)
        hops = _named_hops(self._nodes, self._hop_names, records)
        title_of = self._nodes.titles.__getitem__
        source_titles = list(map(title_of, records["source"].tolist()))
        target_titles = list(map(title_of, records["target"].tolist()))

        # That list is then cut into each item's paths.
        fields = []
        end = 0
        rows = zip(
            cited, lengths, self._paths.shares.tolist(), self._shareable.tolist(), strict=True
        )
        for paths, own_lengths, shares, shareable in rows:
            first = end
            named_paths = []
            for path in paths:
                start = end
                end += own_lengths[path] - self._hops_skipped
                named_paths.append(hops[start:end])
            titles = {}
            for place in range(first, end):
                if target_titles[place]:
                    titles[hops[place].target] = target_titles[place]
            if paths and source_titles[first]:
                titles[hops[first].source] = source_titles[first]
            is_measured = shares[0] != 0
            own: dict[str, object] = {
                "paths": named_paths,
                "path_shares": [shares[path] for path in paths] if is_measured else [],
                "shareable": tuple([shareable[path] for path in paths]),
                "titles": titles,
            }
            fields.append(own)
        return fields


def _cited_among(lengths: list[int], shown: tuple[int, ...]) -> list[int]:
    """An item cites its best path, those that show its reason to be true, then the strongest."""
    count = len(lengths) - lengths.count(0)
    if count <= PATHS_CITED or not shown or max(shown) < PATHS_CITED:
        return list(range(min(count, PATHS_CITED)))
    by_priority = list(dict.fromkeys([0, *shown, *range(PATHS_CITED)]))
    return sorted(by_priority[:PATHS_CITED])


class Grounds(NamedTuple):
    """All that compiled code works out for some items."""

    items: Array
    """[items] their nodes."""
    scores: Array
    """[items]"""
    paths: Paths
    shareable: Array
    """[items, paths] whether the user may see each."""
    clauses: Array
    """[items, 2, CLAUSE_COLUMNS] what each reason says."""
    fames: Array
    """[items] OBSCURE, POPULAR or BEST_KNOWN."""


def cited(
    walk: Walk, items: Array, scores: Array, paths: Paths, ranked_by: str, hops_skipped: int = 0
) -> list[Recommendation]:
    """These items as recommendations, with their reasons and cited paths.

    The first `hops_skipped` hops of each path count for the reason, but are not shown.
    """
    if not len(items):
        return []
    graph = walk.graph
    user = np.int32(walk.user)
    shareable = shareable_paths(graph.compiled, user, paths.hops, paths.lengths)
    clauses, fames = clauses_of(graph.compiled, user, as_nodes(items), *paths, shareable)
    grounds = Grounds(items, scores.astype(np.float64).round(6), paths, shareable, clauses, fames)
    return worded(graph, walk.environment.wording, grounds, ranked_by, hops_skipped)


def worded(
    graph: Graph, wording: Wording, grounds: Grounds, ranked_by: str, hops_skipped: int = 0
) -> list[Recommendation]:
    """Turns the numbers into words, and leaves the paths to be named later."""
    book = Phrasebook.of(graph, wording)
    citations = Citations(graph, grounds.paths, grounds.shareable, hops_skipped)
    names = graph.nodes.names
    titles = graph.nodes.titles
    rows = zip(
        grounds.items.tolist(),
        grounds.scores.tolist(),
        grounds.clauses.tolist(),
        grounds.fames.tolist(),
        strict=True,
    )
    listed = []
    for number, (item, score, (first, second), fame) in enumerate(rows):
        said = book.reason(item, first, second, fame)
        if said is None:
            has_paths = grounds.paths.lengths[number, 0] > 0
            is_filler = ranked_by == "popularity"
            said = book.without_a_clause(graph.degree(item), has_paths, is_filler)
        reason, named, shown = said
        fields = {
            "item": names[item].removeprefix("item:"),
            "title": titles[item],
            "score": score,
            "reason": reason,
            "ranked_by": ranked_by,
            "named": [names[node] for node in named],
        }
        citations.shown.append(shown)
        listed.append(lazy_recommendation(fields, partial(citations.of, number)))
    return listed


def to_hops(graph: Graph, paths: Sequence[Path]) -> list[list[Hop]]:
    records = np.array([tuple(step) for path in paths for step in path], HOP)
    hops = iter(_named_hops(graph.nodes, graph.hop_names, records))
    return [list(islice(hops, len(path))) for path in paths]


def _named_hops(nodes: Nodes, hop_names: Mapping[int, str], records: Array) -> list[Hop]:
    """Names HOP records a column at a time, which takes a third as long as a hop at a time."""
    name_of = nodes.names.__getitem__
    relations = records["relation"]
    weights = records["weight"].astype(np.float64).round(3).tolist()
    is_reversed = (relations >= FIRST_DIRECTED) & (relations % 2 == 1)
    rows = zip(
        map(name_of, records["source"].tolist()),
        map(hop_names.__getitem__, relations.tolist()),
        map(name_of, records["target"].tolist()),
        [None if math.isnan(weight) else weight for weight in weights],
        _dates(records["time"]),
        is_reversed.tolist(),
        strict=True,
    )
    # This is Hop(*row) for each row, without a named tuple's slow constructor.
    return list(map(tuple.__new__, repeat(Hop), rows))


def _dates(milliseconds: Array) -> list[str | None]:
    """In ISO 8601. A small number is a position in a history, and no date."""
    is_date = (milliseconds != NO_TIME) & (np.abs(milliseconds) >= FIRST_DATE)
    if not is_date.any():
        return [None] * len(milliseconds)
    seconds = (milliseconds[is_date] // 1000).view("datetime64[s]")
    dates = np.full(len(milliseconds), None)
    dates[is_date] = np.datetime_as_string(seconds)
    return dates.tolist()
