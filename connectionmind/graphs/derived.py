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

EDGES_PER_ITEM = 64
"""Of `co_item`, and of `next` in each direction."""
EARTH_RADIUS_KM = 6371.0
NEARBY_KM = 1.98
"""The promise is 2 km. The margin keeps it under any common formula for distance."""
NEARBY_PER_ITEM = 16
MIN_SHARED_USERS = 2
"""With one shared user, "people who like this also like that" would quote a single stranger."""
USERS_SEARCHED = 1000
"""`co_item` edges are looked for through so many of each item's strongest users."""
ITEMS_SEARCHED = 400
"""And from there through so many of each user's strongest items."""
NEXT_WITHIN_STEPS = 5
NEXT_FADE = 0.6
"""Each further step between two items multiplies the weight of the move by this."""


class Log(NamedTuple):
    """The interactions that have a time, by user and then by time."""

    users: Array
    items: Array
    times: Array
    is_liked: Array


def co_item_edges(likes: Edges, degree: Array) -> Edges:
    """Edges between items that the same users like.

    strength(a, b) = Σ degree(user)^-½ over their shared users
                     / ((degree(a) + 2)^0.7 · (degree(b) + 2)^0.3)

    That is the product of two sparse matrices, from items to users and from users to items.
    """
    size = len(degree), len(degree)
    to_users = strongest_in_rows(likes.target, likes.source, likes.strength, size, USERS_SEARCHED)
    to_items = strongest_in_rows(likes.source, likes.target, likes.strength, size, ITEMS_SEARCHED)
    # Where only some of an item's users are searched, each stands for several.
    users_searched = to_users.getnnz(axis=1)
    item_factors = degree / np.maximum(users_searched, 1) * (degree + 2) ** -0.7
    to_users.data = np.repeat(item_factors, users_searched)
    to_users.data *= degree[to_users.indices] ** -0.5
    to_items.data = (degree[to_items.indices] + 2) ** -0.3
    source, target, shared, strength = strongest_products(
        to_users, to_items, EDGES_PER_ITEM, MIN_SHARED_USERS
    )
    return Edges.of(source, Relation.CO_ITEM, target, shared, strength)


def next_edges(log: Log, degree: Array) -> list[Edges]:
    """From an item to those that its users liked within five steps after it, and before it.

    strength(a, b) = Σ 0.6^(steps - 1) over those users
                     / ((degree(a) + 2)^0.7 · (degree(b) + 2)^0.15)
    """
    rows = np.flatnonzero(log.is_liked)
    rows = rows[np.argsort(log.items[rows], kind="stable")]
    rows_per_item = np.bincount(log.items[rows], minlength=len(degree))
    starts = np.append(0, rows_per_item.cumsum())
    parts = []
    for relation, direction in ((Relation.NEXT, 1), (Relation.PREVIOUS, -1)):
        source, target, weight, strength, time = _moves(log, rows, starts, direction, degree)
        relations = np.broadcast_to(np.int16(relation), len(source))
        parts.append(Edges(source, relations, target, weight, strength, time))
    return parts


@compiled
def _moves(
    log: Log, rows: Array, starts: Array, direction: int, degree: Array
) -> tuple[Array, ...]:
    """The columns of Edges, except for the relation.

    An item's rows of the log are rows[starts[item] : starts[item + 1]]. This is compiled, because
    a table of all moves would be five times as long as the log.
    """
    room = np.minimum(NEXT_WITHIN_STEPS * np.diff(starts), EDGES_PER_ITEM).sum()
    source = np.empty(room, np.int32)
    target = np.empty(room, np.int32)
    weight = np.empty(room, np.float32)
    strength = np.empty(room, np.float32)
    time = np.empty(room, np.int64)
    filled = 0

    # Of the moves from the current item, by the item that they lead to.
    node_count = len(degree)
    user_count = np.zeros(node_count, np.int32)
    total = np.zeros(node_count)  # Σ 0.6^(steps - 1)
    latest = np.zeros(node_count, np.int64)
    last_user = np.zeros(node_count, np.int32)
    last_users_share = np.zeros(node_count)  # what that user has added to the total
    touched = np.empty(node_count, np.int32)

    for item in np.flatnonzero(np.diff(starts)):
        touched_count = 0
        for row in rows[starts[item] : starts[item + 1]]:
            user = log.users[row]
            for steps in range(1, NEXT_WITHIN_STEPS + 1):
                other_row = row + direction * steps
                if not 0 <= other_row < len(log.users) or log.users[other_row] != user:
                    break
                other = log.items[other_row]
                if other == item or not log.is_liked[other_row]:
                    continue
                when = log.times[max(row, other_row)]
                if not user_count[other]:
                    touched[touched_count] = other
                    touched_count += 1
                    latest[other] = when
                    total[other] = 0
                if not user_count[other] or last_user[other] != user:
                    user_count[other] += 1
                    last_user[other] = user
                    last_users_share[other] = 0
                # A user who made a move several times counts once, with their shortest.
                gain = max(NEXT_FADE ** (steps - 1) - last_users_share[other], 0)
                total[other] += gain
                last_users_share[other] += gain
                latest[other] = max(latest[other], when)

        reached = np.sort(touched[:touched_count])
        strengths = total[reached] * (degree[item] + 2) ** -0.7 * (degree[reached] + 2) ** -0.15
        # They are ranked as they will be stored, in float32.
        rounded = strengths.astype(np.float32).astype(np.float64)
        for place in strongest_few(rounded, EDGES_PER_ITEM):
            other = reached[place]
            source[filled] = item
            target[filled] = other
            weight[filled] = user_count[other]
            strength[filled] = strengths[place]
            time[filled] = latest[other]
            filled += 1
        user_count[reached] = 0
    return source[:filled], target[:filled], weight[:filled], strength[:filled], time[:filled]


def to_places(latitude: Array, longitude: Array) -> Array:
    """[points, 3] kilometres from the Earth's centre.

    At the scale of a city, the straight line between two is as long as the way over the ground.
    """
    north = np.radians(latitude)
    east = np.radians(longitude)
    direction = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    return (EARTH_RADIUS_KM * np.stack(direction, axis=1)).astype(np.float32)


def nearby_edges(places: Array) -> Edges:
    from scipy.spatial import KDTree

    located = np.flatnonzero(~np.isnan(places).any(axis=1))
    points = places[located]
    # Both are [located, NEARBY_PER_ITEM + 1]. A point also finds itself, and km is inf for none.
    km, found = KDTree(points).query(points, NEARBY_PER_ITEM + 1, distance_upper_bound=NEARBY_KM)
    is_itself = found == np.arange(len(located))[:, None]
    row, column = np.nonzero(np.isfinite(km) & ~is_itself)
    km = km[row, column]
    targets = located[found[row, column]]
    return Edges.of(located[row], Relation.NEARBY, targets, km, nearness(km))


def nearness(km: Array) -> Array:
    return 1 / (1 + 3 * km)


def places_in_groups(groups: Array, values: Array) -> Array:
    """Each value's place within its group, from 0 for the largest; the earlier one wins a tie."""
    rank = pl.col("value").rank("ordinal", descending=True).over("group")
    frame = pl.DataFrame({"group": groups, "value": values})
    return frame.select(rank - 1).to_series().to_numpy()


def strongest_in_rows(
    rows: Array, columns: Array, values: Array, shape: tuple[int, int], most: int
) -> csr_matrix:
    """A sparse matrix of these entries, with only the `most` largest of each row."""
    from scipy.sparse import csr_matrix

    kept = places_in_groups(rows, values) < most
    return csr_matrix((values[kept], (rows[kept], columns[kept])), shape)


def strongest_products(
    left: csr_matrix, right: csr_matrix, most: int, fewest_terms: int = 1
) -> tuple[Array, ...]:
    """The largest entries in each row of left @ right, without the diagonal.

    Gives each one's row, column, number of summed terms, and value. This is compiled, because
    scipy would first make the whole product, which for a large log does not fit in memory.
    """
    left_arrays = left.indptr, left.indices, left.data.astype(np.float64)
    right_arrays = right.indptr, right.indices, right.data.astype(np.float64)
    return _strongest_products(left_arrays, right_arrays, right.shape[1], most, fewest_terms)


@compiled
def _strongest_products(
    left: tuple, right: tuple, width: int, most: int, fewest_terms: int
) -> tuple[Array, ...]:
    left_starts, left_columns, left_values = left
    right_starts, right_columns, right_values = right
    room = np.count_nonzero(np.diff(left_starts)) * most
    rows = np.empty(room, np.int32)
    columns = np.empty(room, np.int32)
    counts = np.empty(room, np.int32)
    values = np.empty(room, np.float32)
    filled = 0

    # One row of the product at a time.
    sums = np.zeros(width)
    terms = np.zeros(width, np.int32)
    touched = np.empty(width + 1, np.int32)
    for row in range(len(left_starts) - 1):
        touched_count = 0
        for left_entry in range(left_starts[row], left_starts[row + 1]):
            middle = left_columns[left_entry]
            for right_entry in range(right_starts[middle], right_starts[middle + 1]):
                column = right_columns[right_entry]
                touched[touched_count] = column
                is_first_term = terms[column] == 0
                touched_count += is_first_term  # keeps it without a branch
                terms[column] += 1
                sums[column] += left_values[left_entry] * right_values[right_entry]
        reached = touched[:touched_count]
        allowed = reached[(terms[reached] >= fewest_terms) & (reached != row)]
        for column in allowed[strongest_few(sums[allowed], most)]:
            rows[filled] = row
            columns[filled] = column
            counts[filled] = terms[column]
            values[filled] = sums[column]
            filled += 1
        sums[reached] = 0
        terms[reached] = 0
    return rows[:filled], columns[:filled], counts[:filled], values[:filled]
