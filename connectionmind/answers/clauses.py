"""What the reason of each item says, as numbers: one or two clauses, each about paths of one shape.

A clause that names all that it speaks of goes before a vaguer one. Among the paths that matter, those through nodes
which the list has not yet named go first, so that each reason tells what is particular to its item.
"""

import numpy as np

from connectionmind.answers.clause_nodes import (
    BY_INTEREST,
    BY_SIMILAR_USER,
    COLUMNS,
    FIRST,
    FOLLOWS_ON,
    OTHER_FIRST,
    OTHER_PATH,
    OWN_RECORD,
    PATH,
    RELATION_BITS,
    RELATION_OFFSET,
    SECOND,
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
from connectionmind.graphs.schema import Kind, Relation
from connectionmind.graphs.snapshot import Snapshot, degree_of
from connectionmind.support.arrays import NONE, i64, new_table
from connectionmind.support.compiled import Array, compiled, inner

MATTERS = 0.1
"""A clause is said only if its paths add this share of what the strongest clause's paths add."""
PATHS_CITED = 3
POPULAR_RANKS = 100
BEST_KNOWN_RANKS = 5
ITEM = Kind.ITEM.value
PREVIOUS = Relation.PREVIOUS.value

# How an item stands to popularity.
OBSCURE, POPULAR, BEST_KNOWN = range(3)
# How much of a clause can be named.
NOTHING, SOMETHING, EVERYTHING = range(3)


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
    """[items, 2, COLUMNS], with NONE as the SHAPE of no clause; and [items] how each stands to popularity."""
    most = hops.shape[1]
    said = np.full((len(items), 2, COLUMNS), NONE, np.int64)
    fames = np.empty(len(items), np.int64)
    namings = new_table(4 * len(items))
    interests = namings[:0]  # made when they are first needed
    candidates = np.empty((most, COLUMNS), np.int64)
    precisions = np.empty(most, np.int64)
    shapes = np.empty(most, np.int64)
    weights = np.empty(most)
    groups = np.empty(most, np.int64)
    totals = np.empty(most)
    for number in range(len(items)):
        item = items[number]
        paths = hops[number]
        count = 0
        while count < most and lengths[number, count]:
            count += 1
        fames[number] = fame_of(graph, item)
        if (
            count and paths[0, 0].relation < 0
        ):  # the request itself is the reason, however popular the item is
            fames[number] = min(fames[number], POPULAR)

        # Unmeasured paths all matter, and keep their order.
        is_measured = count > 0 and shares[number, 0] > 0
        for path in range(count):
            weights[path] = shares[number, path] if is_measured else 0.25**path
        _group(paths, lengths[number], shareable[number], weights[:count], shapes, groups, totals)
        least = 0.0
        for group in range(count):
            least = max(least, MATTERS * totals[group] * is_measured)
        for group in range(count):
            if groups[group] != group or shapes[group] == NONE or totals[group] < least:
                totals[group] = NONE
            elif is_measured:
                totals[group] *= _best_novelty(paths, group, groups[:count], weights, namings)

        made = precise = 0
        for _ in range(count):
            group = _strongest(totals[:count])
            if group == NONE:
                break
            totals[group] = NONE
            # Finding what similar users share takes long, and is needless after two good clauses.
            if shapes[group] == BY_SIMILAR_USER and precise >= 2:
                continue
            clause = candidates[made]
            for column in range(COLUMNS):
                clause[column] = NONE
            clause[SHAPE] = shapes[group]
            clause[PATH] = group
            if shapes[group] == BY_SIMILAR_USER:
                fill_by_similar_users(clause, graph, user, paths, groups[:count], weights, namings)
            else:
                _choose_paths(clause, graph, paths, groups[:count], weights, namings, is_measured)
                fill_stops(clause, graph, user, paths, lengths[number])
            precisions[made] = precision_of(clause, graph, item)
            precise += precisions[made] == EVERYTHING
            made += 1

        precision = NOTHING
        if made:
            precision = _choose_clauses(
                said[number], graph, candidates[:made], precisions, is_measured, fames[number]
            )
        if precision == NOTHING and count and paths[0, 0].relation >= 0:
            interests = interests if len(interests) else interests_of(graph, user)
            for path in range(count):
                tag = interest_on(graph, user, paths[path, : lengths[number, path]], interests)
                if tag != NONE and weights[path] >= MATTERS * weights[0]:
                    _set_interest(said[number], path, tag)
                    break
        for clause in said[number]:
            count_naming(namings, clause)
            drop_nameless(clause, graph)
    return said, fames


@compiled
def fame_of(graph: Snapshot, item: np.int32) -> int:
    popular = graph.popular
    for rank in range(min(POPULAR_RANKS, len(popular) // 2 + 1, len(popular))):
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
    """Sets each path's shape, or NONE if nothing may be said of it; the first path of that shape; and their weight."""
    for path in range(len(weights)):
        shapes[path] = 0 if shareable[path] else NONE
        for place in range(lengths[path] * shareable[path]):
            shapes[path] += (paths[path, place].relation + RELATION_OFFSET) << (
                RELATION_BITS * place
            )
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
    best = 0.0
    for path in range(group, len(groups)):
        if groups[path] == group and weights[path] >= MATTERS * weights[group]:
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
    """Of the clause's group, the two paths with most weight · novelty whose first nodes differ in name."""
    group = clause[PATH]
    codes = graph.name_codes
    for column in (PATH, OTHER_PATH):
        best = 0.0
        for path in range(group, len(groups)):
            if groups[path] != group or weights[path] < MATTERS * weights[group] * is_measured:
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
    """`made` are in the order of their strength. Returns the precision of the first that is said."""
    first = 0
    for number in range(len(made) * is_measured):
        first = number if precisions[number] > precisions[first] else first
    _copy(made[first], said[0])
    # The user needs no reason for what is theirs, and a best-known item's reason begins with its popularity.
    if said[0, SHAPE] != OWN_RECORD and fame != BEST_KNOWN:
        for number in range(len(made)):
            if (
                number != first
                and precisions[number] == EVERYTHING
                and _can_follow(made[number], said[0], graph)
            ):
                _copy(made[number], said[1])
                break
    return precisions[first]


@inner
def _set_interest(said: Array, path: int, tag: int) -> None:
    """As the only clause, or after one that names nothing if its path can be cited too."""
    clause = said[0] if said[0, SHAPE] == NONE else said[1]
    if said[1, SHAPE] == NONE:
        clause[PATH] = NONE if path == said[0, PATH] or path == said[0, OTHER_PATH] else path
        if _paths_needed(said[0], said[1]) <= PATHS_CITED:
            clause[SHAPE] = BY_INTEREST
            clause[FIRST] = tag
        clause[PATH] = path


@inner
def _can_follow(clause: Array, first: Array, graph: Snapshot) -> bool:
    """Whether it names nothing again, and the paths of both can be cited. It is trimmed to fit if that helps."""
    if _paths_needed(first, clause) > PATHS_CITED and clause[SHAPE] != BY_SIMILAR_USER:
        clause[OTHER_PATH] = clause[OTHER_FIRST] = NONE
    if _paths_needed(first, clause) > PATHS_CITED:
        return False
    repeats = False
    for ours in range(FIRST, OTHER_FIRST + 1):
        for theirs in range(FIRST, OTHER_FIRST + 1):
            repeats |= clause[ours] != NONE and clause[ours] == first[theirs]
    if not repeats:
        return clause[STAND_IN] == NONE or clause[STAND_IN] != first[STAND_IN]

    # Where both open with the same node, the second can go on from it, straight to the item or through a label.
    clause[OTHER_PATH] = clause[OTHER_FIRST] = NONE
    clause[FOLLOWS_ON] = 1
    is_by_similar_users = clause[SHAPE] == BY_SIMILAR_USER or first[SHAPE] == BY_SIMILAR_USER
    names_only_that = (
        first[FIRST] == clause[FIRST] and first[OTHER_FIRST] == NONE and first[SECOND] == NONE
    )
    is_straight = (
        clause[SECOND] == NONE and (clause[SHAPE] >> RELATION_BITS) - RELATION_OFFSET != PREVIOUS
    )
    is_by_a_label = clause[SECOND] != NONE and graph.kinds[clause[SECOND]] > ITEM
    return names_only_that and not is_by_similar_users and (is_straight or is_by_a_label)


@inner
def _paths_needed(first: Array, second: Array) -> int:
    """An item cites its best path too."""
    count = 1
    for clause in (first, second):
        for column in (PATH, OTHER_PATH):
            count += clause[column] > 0
    return count


@inner
def _copy(clause: Array, into: Array) -> None:
    for column in range(i64(COLUMNS)):
        into[column] = clause[column]
