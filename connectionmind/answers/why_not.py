"""Why an item is, or is not, in a user's answer, and what would change that."""

from dataclasses import replace

import numpy as np

from connectionmind.answers.citing import cited
from connectionmind.answers.clauses import OBSCURE, fame_of
from connectionmind.answers.listing import ranking
from connectionmind.answers.moves import move_in_words, ranks_by_evidence
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import PATHS_WEIGHED, Paths, Support, supports_of
from connectionmind.answers.results import Explanation
from connectionmind.exploration import Frontier, Walk
from connectionmind.exploration.frontier import STEP, actions_of, joined
from connectionmind.graphs.adjacency import list_keys
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import shortened
from connectionmind.graphs.paths import MAX_HOPS, Path, shortest_paths
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import UNCAPPED, Kind, Relation
from connectionmind.support.arrays import NONE
from connectionmind.support.compiled import Array

LISTS: dict[int, str] = {
    Relation.INTERACTED: "the items of {}",
    Relation.CO_ITEM: "what the fans of {} like",
    Relation.NEXT: "what is chosen after {}",
    Relation.PREVIOUS: "what is chosen before {}",
    Relation.NEARBY: "what is near {}",
    Relation.SEMANTIC: "what is described like {}",
    Relation.TAGGED: "what is tagged {}",
    Relation.IN_CATEGORY: "what is in {}",
}


def explanation(walk: Walk, item: int, k: int, route: str, fallback: str | None) -> Explanation:
    graph, user = walk.graph, walk.user
    own_id = graph.nodes.own_id
    blank = Explanation(own_id(user), own_id(item), graph.nodes.titles[item], route, None, "", "", [], fallback)
    if barred := why_barred(walk, item, blank):
        return barred
    ranked, chances = _ranked(walk)
    rank, support = _rank_of(item, walk.items[ranked]), Support([], [])
    by_evidence = ranks_by_evidence(walk).get(item)
    if rank:
        (support,), standing = supports_of(walk, ranked[rank - 1 : rank]), f"The {route} ranks it number {rank}."
        if rank > k:
            last = graph.nodes.label(walk.items[ranked[k - 1]])
            standing += gap_to(k, last, chances[k - 1] / max(chances[rank - 1], 1e-12))
        if not support.paths and fame_of(graph.compiled, np.int32(item)) != OBSCURE:
            standing += " It is there for its popularity, not for a path."
        if by_evidence:
            standing += move_in_words(rank, by_evidence, route)
    elif item in walk.start.seen:
        standing = "The user already has it, and answers leave out repeats unless they are asked for."
    else:
        standing = "The walk did not reach it."
    is_new, has_paths = item not in walk.start.seen, bool(support.paths)
    support = support if has_paths else nearest_support(graph, user, item)
    if is_new and (not has_paths or (rank or 0) > k):
        standing += _what_was_not_read(walk, item, rank) or ("" if rank else _beyond_the_start(walk, support))
    (entry,) = cited(walk, np.array([item]), np.zeros(1), Paths.of([support]), route)
    return replace(
        blank,
        rank=rank,
        standing=standing,
        reason=entry.reason,
        paths=entry.paths,
        shareable=entry.shareable,
        rank_by_evidence=by_evidence,
    )


def gap_to(k: int, title: str, ratio: float) -> str:
    times = f"{ratio:.2f}" if ratio < 10 else f"{ratio:,.0f}"
    return f" It would need {times} times its score to pass number {k}, “{shortened(title)}”."


def why_barred(walk: Walk, item: int, blank: Explanation) -> Explanation | None:
    """For an item that no kind of answer would offer this user."""
    graph, node = walk.graph, np.array([item])
    if off_limits(graph, walk.user, node)[0]:
        standing = "It is a private place that the user does not regularly go to, so it is never offered."
        return replace(blank, title=None, standing=standing, reason="Not offered")
    if not graph.has(node)[0]:
        return replace(blank, standing="This what-if switches it off.", reason="Not offered")
    if not graph.offers(node)[0]:
        return replace(blank, standing="It is marked as not available.", reason="Not offered")
    if item in graph.seen_items(walk.user, with_liked=False):
        standing = "The user has met it without liking it, so it is not recommended."
        return replace(blank, standing=standing, reason="You have seen it")
    return None


def nearest_support(graph: Graph, user: int, item: int) -> Support:
    """The shortest paths, for an item that has none from the walk."""
    paths = shortest_paths(graph, user, item, 4 * PATHS_WEIGHED)
    stops = (np.array([step.target for step in path]) for path in paths)
    return Support(
        [path for path, each in zip(paths, stops, strict=True) if not off_limits(graph, user, each).any()], []
    )


def _ranked(walk: Walk) -> tuple[Array, Array]:
    return ranking(walk, Restrictions(), len(walk.items))


def _rank_of(item: int, ranked: Array) -> int | None:
    return next((int(place) + 1 for place in np.flatnonzero(ranked == item)), None)


def _rank_with(walk: Walk, lists: Frontier, item: int) -> int | None:
    """Had the walk read these lists too."""
    wider = walk.with_also_read(lists)
    return _rank_of(item, wider.items[_ranked(wider)[0]])


def _what_was_not_read(walk: Walk, item: int, rank: int | None) -> str:
    """Of the lists that the walk could have read: those that it passed over, or else one that it cut short."""
    graph, budget, read = walk.graph, walk.environment.budget, walk.lists
    lists = Frontier.join(
        [walk.frontier_of(walk.start.actions, walk.steps), *(each.offered for each in walk.rounds[1:])]
    )
    lists = lists.take(np.unique(_keys(lists), return_index=True)[1])
    lists = lists.take(np.flatnonzero(~lists.is_detour))
    action, edges = graph.read(lists.node, lists.relation, np.full(lists.size, UNCAPPED))
    found = np.flatnonzero(edges.target == item)
    holders, places = action[found], found - action.searchsorted(action[found]) + 1
    passed_over = holders[(places <= budget.width) & ~np.isin(_keys(lists)[holders], _keys(read))]
    if len(passed_over):
        then = _rank_with(walk, lists.take(passed_over), item)
        best = _list_name(walk, lists, passed_over[lists.prior[passed_over].argmax()])
        which = (
            f"{best}, a list" if len(passed_over) == 1 else f"{best}, one of {len(passed_over)} lists that hold it and"
        )
        outcome = f"it would rank number {then}" if then != rank else "its rank would be the same"
        return (
            f" It is among {which} that the budget of {budget.expansions} was not spent on."
            f" With {'that' if len(passed_over) == 1 else 'those'} read as well, {outcome}."
        )
    if len(cut := np.flatnonzero(places > budget.width)):
        nearest = cut[places[cut].argmin()]
        return (
            f" It is number {places[nearest]:,} among {_list_name(walk, lists, holders[nearest])}, and only the first"
            f" {budget.width} of a list are read; the setting `width` is that cap."
        )
    return ""


def _beyond_the_start(walk: Walk, support: Support) -> str:
    """For an item that is in no list of the walk's frontier."""
    if not support.paths:
        return f" No path of up to {MAX_HOPS} hops leads to it, so it needs users, tags or text that link it."
    path, graph = support.paths[0], walk.graph
    starts = walk.start.actions
    if path[0].target not in starts["node"]:
        count = len(set(starts["node"][starts["arrival"] == path[0].relation].tolist()))
        origin = _person_or_label(walk, path[0].target, path[0].relation)
        cause = f" Its shortest path goes through {origin}, and a walk starts from only {count} of those."
        if len(path) == 2 and (then := _rank_from_there_too(walk, path, count)):
            return f"{cause} Had it read that list as well, it would rank number {then}."
        return f"{cause} One of them would have to lead to it."
    if len(path) == 2:
        return f" It is not among the strongest edges that {_label(graph, path[0].target)} keeps."
    rounds = "a second round (`--depth 2` in training)" if walk.environment.budget.depth == 1 else "a larger budget"
    return f" Its shortest path has {len(path)} hops, and is in no list that a round was offered; that takes {rounds}."


def _rank_from_there_too(walk: Walk, path: Path, position: int) -> int | None:
    """With the list of a two-hop path, whose first stop counts as the weakest of its kind in the start."""
    source, relation, stop, weight, time = path[0]
    strength = walk.start.steps["strength"][walk.start.steps["relation"] == relation].min(initial=1)
    step = np.zeros(1, STEP)
    step[["source", "relation", "target", "weight", "time"]] = source, relation, stop, weight, time
    step[["strength", "parent", "position", "hops"]] = strength, NONE, position, 1
    steps = joined([walk.steps, step])
    lists = walk.frontier_of(actions_of(walk.graph.compiled, steps, np.array([len(walk.steps)])), steps)
    lists = lists.take(np.flatnonzero(lists.relation == path[-1].relation))
    return _rank_with(walk, lists, path[-1].target) if lists.size else None


def _keys(lists: Frontier) -> Array:
    return list_keys(lists.node, lists.relation)


def _list_name(walk: Walk, lists: Frontier, action: int) -> str:
    arrival = lists.arrival[action] if lists.hops[action] == 1 else Relation.OTHER
    return LISTS.get(lists.relation[action], "what is linked to {}").format(
        _person_or_label(walk, lists.node[action], arrival)
    )


def _person_or_label(walk: Walk, node: int, arrival: int) -> str:
    """A standing may be shown to the user, so it names no stranger."""
    if walk.graph.kinds[node] != Kind.USER:
        return _label(walk.graph, node)
    if arrival == Relation.FRIEND:
        return f"their friend {_label(walk.graph, node)}"
    return "a similar user" if arrival == Relation.SIMILAR_USER else "another user"


def _label(graph: Graph, node: int) -> str:
    return f"“{shortened(graph.nodes.label(node))}”"
