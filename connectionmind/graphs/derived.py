"""Edges between items that the logs imply. Each item keeps only its strongest few."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.schema import Relation
from connectionmind.support.arrays import strongest_few
from connectionmind.support.compiled import Array, compiled

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

PER_ITEM = 64
EARTH_RADIUS_KM = 6371.0
# The promise is 2 km; the margin keeps it under any common formula for distance.
NEARBY_KM = 1.98
NEARBY_PER_ITEM = 16
# With one shared user, "people who like this also like that" would quote a single stranger.
MIN_SHARED_USERS = 2
USERS_SEARCHED, ITEMS_SEARCHED = 1000, 400
NEXT_WITHIN_STEPS, NEXT_FADE = 5, 0.6


class Log(NamedTuple):
    """The interactions that have a time, by user and then by time."""

    users: Array
    items: Array
    times: Array
    is_liked: Array


def co_item_edges(likes: Edges, degree: Array) -> Edges:
    """strength(a, b) = Σ degree(user)^-½ over their shared users / ((degree(a) + 2)^0.7 · (degree(b) + 2)^0.3)"""
    size = len(degree), len(degree)
    to_users = strongest_in_rows(likes.target, likes.source, likes.strength, size, USERS_SEARCHED)
    to_items = strongest_in_rows(likes.source, likes.target, likes.strength, size, ITEMS_SEARCHED)
    searched = to_users.getnnz(axis=1)
    to_users.data = np.repeat(degree / np.maximum(searched, 1) * (degree + 2) ** -0.7, searched)
    to_users.data *= degree[to_users.indices] ** -0.5
    to_items.data = (degree[to_items.indices] + 2) ** -0.3
    source, target, shared, strength = strongest_products(
        to_users, to_items, PER_ITEM, MIN_SHARED_USERS
    )
    return Edges.of(source, Relation.CO_ITEM, target, shared, strength)


def next_edges(log: Log, degree: Array) -> list[Edges]:
    """From an item to those that its users liked within five steps after it, and the same edges reversed.

    strength(a, b) = Σ 0.6^(steps - 1) over those users / ((degree(a) + 2)^0.7 · (degree(b) + 2)^0.15)
    """
    rows = np.flatnonzero(log.is_liked)
    rows = rows[np.argsort(log.items[rows], kind="stable")]
    starts = np.append(0, np.bincount(log.items[rows], minlength=len(degree)).cumsum())
    lists = []
    for relation, direction in ((Relation.NEXT, 1), (Relation.PREVIOUS, -1)):
        source, *columns = _moves(log, rows, starts, direction, degree)
        lists.append(Edges(source, np.broadcast_to(np.int16(relation), len(source)), *columns))
    return lists


@compiled
def _moves(
    log: Log, rows: Array, starts: Array, direction: int, degree: Array
) -> tuple[Array, ...]:
    """An item's rows of the log are rows[starts[item] : starts[item + 1]]. Gives Edges' columns, but the relation.

    Compiled, because a table of all moves would be five times as long as the log.
    """
    size, room = len(degree), np.minimum(NEXT_WITHIN_STEPS * np.diff(starts), PER_ITEM).sum()
    source, target, time = (
        np.empty(room, np.int32),
        np.empty(room, np.int32),
        np.empty(room, np.int64),
    )
    weight, strength, filled = np.empty(room, np.float32), np.empty(room, np.float32), 0
    pull, latest, people = np.zeros(size), np.zeros(size, np.int64), np.zeros(size, np.int32)
    # A user who made a move several times counts once, with their shortest.
    last_user, their_pull, touched = (
        np.zeros(size, np.int32),
        np.zeros(size),
        np.empty(size, np.int32),
    )
    for item in np.flatnonzero(np.diff(starts)):
        found = 0
        for row in rows[starts[item] : starts[item + 1]]:
            for steps in range(1, NEXT_WITHIN_STEPS + 1):
                other, user = row + direction * steps, log.users[row]
                if not 0 <= other < len(log.users) or log.users[other] != user:
                    break
                to, when = log.items[other], log.times[max(row, other)]
                if to == item or not log.is_liked[other]:
                    continue
                if not people[to]:
                    touched[found], latest[to], pull[to] = to, when, 0
                    found += 1
                if not people[to] or last_user[to] != user:
                    people[to], last_user[to], their_pull[to] = people[to] + 1, user, 0
                gain = max(NEXT_FADE ** (steps - 1) - their_pull[to], 0)
                pull[to], their_pull[to], latest[to] = (
                    pull[to] + gain,
                    their_pull[to] + gain,
                    max(latest[to], when),
                )
        reached = np.sort(touched[:found])
        strengths = pull[reached] * (degree[item] + 2) ** -0.7 * (degree[reached] + 2) ** -0.15
        for place in strongest_few(strengths.astype(np.float32).astype(np.float64), PER_ITEM):
            to = reached[place]
            source[filled], target[filled], time[filled] = item, to, latest[to]
            weight[filled], strength[filled] = people[to], strengths[place]
            filled += 1
        people[reached] = 0
    return source[:filled], target[:filled], weight[:filled], strength[:filled], time[:filled]


def to_places(latitude: Array, longitude: Array) -> Array:
    """Points in space, whose straight-line distance is the distance on the ground at city scale."""
    north, east = np.radians(latitude), np.radians(longitude)
    direction = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    return (EARTH_RADIUS_KM * np.stack(direction, axis=1)).astype(np.float32)


def nearby_edges(places: Array) -> Edges:
    from scipy.spatial import KDTree

    located = np.flatnonzero(~np.isnan(places).any(axis=1))
    points = places[located]
    km, found = KDTree(points).query(points, NEARBY_PER_ITEM + 1, distance_upper_bound=NEARBY_KM)
    row, column = np.nonzero(np.isfinite(km) & (found != np.arange(len(located))[:, None]))
    km = km[row, column]
    return Edges.of(located[row], Relation.NEARBY, located[found[row, column]], km, nearness(km))


def nearness(km: Array) -> Array:
    return 1 / (1 + 3 * km)


def places_in_groups(groups: Array, values: Array) -> Array:
    """Each value's place within its group, from 0 for the largest; the earlier one wins a tie."""
    rank = pl.col("value").rank("ordinal", descending=True).over("group")
    return pl.DataFrame({"group": groups, "value": values}).select(rank - 1).to_series().to_numpy()


def strongest_in_rows(
    rows: Array, columns: Array, values: Array, shape: tuple[int, int], most: int
) -> csr_matrix:
    from scipy.sparse import csr_matrix

    kept = places_in_groups(rows, values) < most
    return csr_matrix((values[kept], (rows[kept], columns[kept])), shape)


def strongest_products(
    left: csr_matrix, right: csr_matrix, most: int, fewest_terms: int = 1
) -> tuple[Array, ...]:
    """The largest entries off the diagonal in each row of left @ right: row, column, number of terms, and value.

    Compiled, because the whole product, which scipy would make first, does not fit in memory for a large log.
    """
    rows = [
        (matrix.indptr, matrix.indices, matrix.data.astype(np.float64)) for matrix in (left, right)
    ]
    return _strongest_products(rows[0], rows[1], right.shape[1], most, fewest_terms)


@compiled
def _strongest_products(
    left: tuple, right: tuple, width: int, most: int, fewest_terms: int
) -> tuple[Array, ...]:
    (left_starts, middles, left_values), (right_starts, ends, right_values) = left, right
    room = np.count_nonzero(np.diff(left_starts)) * most
    rows, columns = np.empty(room, np.int32), np.empty(room, np.int32)
    counts, values = np.empty(room, np.int32), np.empty(room, np.float32)
    sums, terms, touched, filled = (
        np.zeros(width),
        np.zeros(width, np.int32),
        np.empty(width + 1, np.int32),
        0,
    )
    for row in range(len(left_starts) - 1):
        found = 0
        for first in range(left_starts[row], left_starts[row + 1]):
            for second in range(right_starts[middles[first]], right_starts[middles[first] + 1]):
                column = touched[found] = ends[second]
                found += terms[column] == 0
                terms[column] += 1
                sums[column] += left_values[first] * right_values[second]
        reached = touched[:found]
        allowed = reached[(terms[reached] >= fewest_terms) & (reached != row)]
        for column in allowed[strongest_few(sums[allowed], most)]:
            rows[filled], columns[filled], counts[filled], values[filled] = (
                row,
                column,
                terms[column],
                sums[column],
            )
            filled += 1
        sums[reached], terms[reached] = 0, 0
    return rows[:filled], columns[:filled], counts[:filled], values[:filled]
