"""Edges between items that the logs imply. Each item keeps only its strongest few."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from connectionmind.compiled import Array, compiled, strongest_few
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.schema import Relation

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


def co_item_edges(likes: Edges, degree: Array) -> Edges:
    """strength(a, b) = Σ degree(user)^-½ over their shared users / ((degree(a) + 2)^0.7 · (degree(b) + 2)^0.3)"""
    size = len(degree), len(degree)
    to_users = strongest_in_rows(likes.target, likes.source, likes.strength, size, USERS_SEARCHED)
    to_items = strongest_in_rows(likes.source, likes.target, likes.strength, size, ITEMS_SEARCHED)
    searched = to_users.getnnz(axis=1)
    to_users.data = np.repeat(degree / np.maximum(searched, 1) * (degree + 2) ** -0.7, searched)
    to_users.data *= degree[to_users.indices] ** -0.5
    to_items.data = (degree[to_items.indices] + 2) ** -0.3
    source, target, shared, strength = strongest_products(to_users, to_items, PER_ITEM, MIN_SHARED_USERS)
    return Edges.of(source, Relation.CO_ITEM, target, shared, strength)


def next_edges(events: pl.DataFrame, degree: Array) -> Edges:
    """From an item to those that its users liked within five steps after it, and the same edges reversed.

    strength(a, b) = Σ 0.6^(steps - 1) over those users / ((degree(a) + 2)^0.7 · (degree(b) + 2)^0.15)
    `events` has source, target, time and liked, in the file's order.
    """
    ordered = events.drop_nulls("time").sort("source", "time", maintain_order=True).lazy()
    user, item, liked = pl.col("source"), pl.col("target"), pl.col("liked")
    moves = pl.concat(
        ordered.select(
            user,
            "time",
            before=item.shift(steps),
            after=item,
            pull=NEXT_FADE ** (steps - 1),
            counts=(user == user.shift(steps)) & (item != item.shift(steps)) & liked & liked.shift(steps),
        ).filter("counts")
        for steps in range(1, NEXT_WITHIN_STEPS + 1)
    )
    by_user = moves.group_by("before", "after", "source").agg(pl.col("pull", "time").max())
    # Rounded, because the order of a parallel sum is not fixed, and the same data must give the same files.
    pairs = by_user.group_by("before", "after").agg(pl.col("pull").sum().round(6), pl.col("time").max(), users=pl.len())
    before, after, pull, time, users = (column.to_numpy() for column in pairs.sort("before", "after").collect())
    lists = []
    for source, relation, target in ((before, Relation.NEXT, after), (after, Relation.PREVIOUS, before)):
        strength = pull * (degree[source] + 2) ** -0.7 * (degree[target] + 2) ** -0.15
        edges = Edges.of(source, relation, target, users, strength, time)
        lists.append(edges.take(places_in_groups(source, strength) < PER_ITEM))
    return Edges.join(lists)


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


def strongest_in_rows(rows: Array, columns: Array, values: Array, shape: tuple[int, int], most: int) -> csr_matrix:
    from scipy.sparse import csr_matrix

    kept = places_in_groups(rows, values) < most
    return csr_matrix((values[kept], (rows[kept], columns[kept])), shape)


def strongest_products(left: csr_matrix, right: csr_matrix, most: int, fewest_terms: int = 1) -> tuple[Array, ...]:
    """The largest entries off the diagonal in each row of left @ right: row, column, number of terms, and value.

    Compiled, because the whole product, which scipy would make first, does not fit in memory for a large log.
    """
    rows = [(matrix.indptr, matrix.indices, matrix.data.astype(np.float64)) for matrix in (left, right)]
    return _strongest_products(rows[0], rows[1], right.shape[1], most, fewest_terms)


@compiled
def _strongest_products(left: tuple, right: tuple, width: int, most: int, fewest_terms: int) -> tuple[Array, ...]:
    (left_starts, middles, left_values), (right_starts, ends, right_values) = left, right
    room = np.count_nonzero(np.diff(left_starts)) * most
    rows, columns = np.empty(room, np.int32), np.empty(room, np.int32)
    counts, values = np.empty(room, np.int32), np.empty(room, np.float32)
    sums, terms, touched, filled = np.zeros(width), np.zeros(width, np.int32), np.empty(width + 1, np.int32), 0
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
            rows[filled], columns[filled], counts[filled], values[filled] = row, column, terms[column], sums[column]
            filled += 1
        sums[reached], terms[reached] = 0, 0
    return rows[:filled], columns[:filled], counts[:filled], values[:filled]
