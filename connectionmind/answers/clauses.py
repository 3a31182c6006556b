"""What each item's reason says, as numbers: one or two clauses, each about paths of one shape.

A clause that names all that it speaks of goes before a vaguer one. Among the paths that matter,
those through nodes which the list has not yet named go first, so that each reason tells what is
particular to its item.

An item's paths of one shape are a group, which is known by the number of its first path.
"""

import numpy as np

from connectionmind.answers.clause_nodes import (
    BY_INTEREST,
    BY_SIMILAR_USER,
    CLAUSE_COLUMNS,
    EVERYTHING,
    FIRST_NODE,
    FOLLOWS_ON,
    ITEM,
    NOTHING,
    OTHER_FIRST_NODE,
    OTHER_PATH,
    OWN_RECORD,
    PATH,
    RELATION_BITS,
    RELATION_OFFSET,
    SECOND_NODE,
    SHAPE,
    STAND_IN,
    count_naming,
    drop_nameless,
    fill_by_similar_users,
    fill_stops,
    novelty_of,
    precision_of,
)
from connectionmind.answers.interests import interest_on, interests_of
from connectionmind.graphs.schema import Relation
from connectionmind.graphs.snapshot import Snapshot, degree_of
from connectionmind.support.arrays import NONE, i64, new_table
from connectionmind.support.compiled import Array, compiled, inner

LEAST_SHARE = 0.1
"""A clause is said only if its paths add this share of what the strongest clause's paths add."""
PATHS_CITED = 3
# The ranks in popularity up to which an item is POPULAR, or BEST_KNOWN.
POPULAR_RANKS = 100
BEST_KNOWN_RANKS = 5
PREVIOUS = Relation.PREVIOUS.value

# An item's fame.
OBSCURE, POPULAR, BEST_KNOWN = range(3)


@compiled
def clauses_of(
    graph: Snapshot,
    user: np.int32,
    items: Array,
    hops: Array,
    lengths: Array,
    shares: Array,
    shareable: Array,
) -> tuple[Array, Array]:
    """Each item's clauses and its fame. `hops`, `lengths` and `shares` are the fields of Paths.

    The clauses are [items, 2, CLAUSE_COLUMNS], and one that is not said has NONE as its SHAPE.
    """
    said = np.full((len(items), 2, CLAUSE_COLUMNS), NONE, np.int64)
    fames = np.empty(len(items), np.int64)
    namings = new_table(4 * len(items))
    interests = namings[:0]  # empty until they are first needed

    # Room for the work on one item, which the next one uses again.
    most_paths = hops.shape[1]
    candidates = np.empty((most_paths, CLAUSE_COLUMNS), np.int64)
    precisions = np.empty(most_paths, np.int64)
    shapes = np.empty(most_paths, np.int64)
    weights = np.empty(most_paths)
    groups = np.empty(most_paths, np.int64)
    totals = np.empty(most_paths)
    for number in range(len(items)):
        item = items[number]
        paths = hops[number]
        count = 0
        while count < most_paths and lengths[number, count]:
            count += 1
        fames[number] = fame_of(graph, item)
        # If a viewed item or a query leads to it, that is the reason, however popular it is.
        if count and paths[0, 0].relation < 0:
            fames[number] = min(fames[number], POPULAR)

        # Weigh the groups, and drop the slight ones. Unmeasured paths all count, in their order.
        is_measured = count > 0 and shares[number, 0] > 0
        for path in range(count):
            weights[path] = shares[number, path] if is_measured else 0.25**path
        _group(paths, lengths[number], shareable[number], weights[:count], shapes, groups, totals)
        least = 0.0
        if is_measured:
            for group in range(count):
                least = max(least, LEAST_SHARE * totals[group])
        for group in range(count):
            if groups[group] != group or shapes[group] == NONE or totals[group] < least:
                totals[group] = NONE
            elif is_measured:
                totals[group] *= _best_novelty(paths, group, groups[:count], weights, namings)

        # Make a candidate clause of each group that is left, the strongest first.
        made = 0
        precise = 0
        for _ in range(count):
            group = _strongest(totals[:count])
            if group == NONE:
                break
            totals[group] = NONE
            # Finding what similar users share takes long, and is needless after two good clauses.
            if shapes[group] == BY_SIMILAR_USER and precise >= 2:
                continue
            clause = candidates[made]
            for column in range(CLAUSE_COLUMNS):
                clause[column] = NONE
            clause[SHAPE] = shapes[group]
            clause[PATH] = group
            if shapes[group] == BY_SIMILAR_USER:
                fill_by_similar_users(clause, graph, user, paths, groups[:count], weights, namings)
            else:
                _choose_paths(clause, graph, paths, groups[:count], weights, namings, is_measured)
                fill_stops(clause, graph, user, paths, lengths[number])
            precisions[made] = precision_of(clause, graph, item)
            if precisions[made] == EVERYTHING:
                precise += 1
            made += 1

        # Say the best one or two. If they name nothing, try one of the user's own tags.
        precision = NOTHING
        if made:
            precision = _choose_clauses(
                said[number], graph, candidates[:made], precisions, is_measured, fames[number]
            )
        if precision == NOTHING and count and paths[0, 0].relation >= 0:
            if not len(interests):
                interests = interests_of(graph, user)
            for path in range(count):
                if weights[path] < LEAST_SHARE * weights[0]:
                    continue
                tag = interest_on(graph, user, paths[path, : lengths[number, path]], interests)
                if tag != NONE:
                    _set_interest(said[number], path, tag)
                    break
        for clause in said[number]:
            count_naming(namings, clause)
            drop_nameless(clause, graph)
    return said, fames


@compiled
def fame_of(graph: Snapshot, item: np.int32) -> int:
    popular = graph.popular
    upper_half = len(popular) // 2 + 1  # in a small catalogue, not every item is popular
    for rank in range(min(POPULAR_RANKS, upper_half, len(popular))):
        if popular[rank] == item and degree_of(graph, item) > 1:
            return BEST_KNOWN if rank < BEST_KNOWN_RANKS else POPULAR
    return OBSCURE


@inner
def _group(
    paths: Array,
    lengths: Array,
    shareable: Array,
    weights: Array,
    shapes: Array,
    groups: Array,
    totals: Array,
) -> None:
    """Sets each path's shape and group, and each group's total weight.

    A path of which nothing may be said has the shape NONE.
    """
    for path in range(len(weights)):
        shapes[path] = NONE
        if shareable[path]:
            shapes[path] = 0
            for place in range(lengths[path]):
                digit = paths[path, place].relation + RELATION_OFFSET
                shapes[path] += digit << (RELATION_BITS * place)
        group = 0
        while shapes[group] != shapes[path]:
            group += 1
        groups[path] = group
        totals[path] = 0
        totals[group] += weights[path]


@inner
def _strongest(totals: Array) -> int:
    best = NONE
    for group in range(len(totals)):
        if totals[group] >= 0 and (best == NONE or totals[group] > totals[best]):
            best = group
    return best


@inner
def _best_novelty(paths: Array, group: int, groups: Array, weights: Array, namings: Array) -> float:
    """The highest novelty among the first nodes of the group's paths, but for slight paths."""
    best = 0.0
    for path in range(group, len(groups)):
        if groups[path] == group and weights[path] >= LEAST_SHARE * weights[group]:
            best = max(best, novelty_of(namings, paths[path, 0].target))
    return best


@inner
def _choose_paths(
    clause: Array,
    graph: Snapshot,
    paths: Array,
    groups: Array,
    weights: Array,
    namings: Array,
    is_measured: bool,
) -> None:
    """Sets the group's two paths with most weight · novelty whose first nodes differ in name."""
    group = clause[PATH]
    codes = graph.name_codes
    least = LEAST_SHARE * weights[group] if is_measured else 0.0
    for column in (PATH, OTHER_PATH):
        best = 0.0
        for path in range(group, len(groups)):
            if groups[path] != group or weights[path] < least:
                continue
            node = paths[path, 0].target
            first = paths[clause[PATH], 0].target
            is_the_same = node == first or (codes[node] != 0 and codes[node] == codes[first])
            worth = weights[path] * (novelty_of(namings, node) if is_measured else 1.0)
            if worth > best and not (column == OTHER_PATH and is_the_same):
                best = worth
                clause[column] = path


@inner
def _choose_clauses(
    said: Array, graph: Snapshot, made: Array, precisions: Array, is_measured: bool, fame: int
) -> int:
    """Copies one or two of `made`, which are strongest first, to `said`.

    Returns the precision of the first that is said.
    """
    first = 0
    if is_measured:
        for number in range(len(made)):
            if precisions[number] > precisions[first]:
                first = number
    _copy(made[first], said[0])
    # No second clause is needed for what the user already has, and there is no room for one where
    # the reason begins with the item's popularity.
    if said[0, SHAPE] != OWN_RECORD and fame != BEST_KNOWN:
        for number in range(len(made)):
            if number == first or precisions[number] != EVERYTHING:
                continue
            if _can_follow(made[number], said[0], graph):
                _copy(made[number], said[1])
                break
    return precisions[first]


@inner
def _set_interest(said: Array, path: int, tag: int) -> None:
    """Names the user's tag in the only clause, or in a second one if its path can be cited too."""
    clause = said[0] if said[0, SHAPE] == NONE else said[1]
    if said[1, SHAPE] == NONE:
        # A path that the first clause cites already must not be counted twice.
        is_cited = path == said[0, PATH] or path == said[0, OTHER_PATH]
        clause[PATH] = NONE if is_cited else path
        if _paths_needed(said[0], said[1]) <= PATHS_CITED:
            clause[SHAPE] = BY_INTEREST
            clause[FIRST_NODE] = tag
        clause[PATH] = path


@inner
def _can_follow(clause: Array, first: Array, graph: Snapshot) -> bool:
    """Whether the clause names nothing again, and the paths of both can be cited.

    It loses its second path if that makes it fit.
    """
    if _paths_needed(first, clause) > PATHS_CITED and clause[SHAPE] != BY_SIMILAR_USER:
        clause[OTHER_PATH] = NONE
        clause[OTHER_FIRST_NODE] = NONE
    if _paths_needed(first, clause) > PATHS_CITED:
        return False
    repeats = False
    for ours in range(FIRST_NODE, OTHER_FIRST_NODE + 1):
        for theirs in range(FIRST_NODE, OTHER_FIRST_NODE + 1):
            repeats |= clause[ours] != NONE and clause[ours] == first[theirs]
    if not repeats:
        return clause[STAND_IN] == NONE or clause[STAND_IN] != first[STAND_IN]

    # If both open with the same node, the second can go on from it, either straight to the item or
    # through a label.
    clause[OTHER_PATH] = NONE
    clause[OTHER_FIRST_NODE] = NONE
    clause[FOLLOWS_ON] = 1
    is_by_similar_users = clause[SHAPE] == BY_SIMILAR_USER or first[SHAPE] == BY_SIMILAR_USER
    opens_alike = first[FIRST_NODE] == clause[FIRST_NODE]
    names_only_that = opens_alike and first[OTHER_FIRST_NODE] == NONE and first[SECOND_NODE] == NONE
    second_relation = (clause[SHAPE] >> RELATION_BITS) - RELATION_OFFSET  # of a path of two hops
    is_straight = clause[SECOND_NODE] == NONE and second_relation != PREVIOUS
    is_by_a_label = clause[SECOND_NODE] != NONE and graph.kinds[clause[SECOND_NODE]] > ITEM
    return names_only_that and not is_by_similar_users and (is_straight or is_by_a_label)


@inner
def _paths_needed(first: Array, second: Array) -> int:
    """How many paths an item with these clauses must cite. It always cites its best, number 0."""
    count = 1
    for clause in (first, second):
        for column in (PATH, OTHER_PATH):
            if clause[column] > 0:
                count += 1
    return count


@inner
def _copy(clause: Array, into: Array) -> None:
    for column in range(i64(CLAUSE_COLUMNS)):
        into[column] = clause[column]
