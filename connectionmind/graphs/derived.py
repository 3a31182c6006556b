"""Edges between items that the logs imply. Each item keeps only its strongest few."""

import numpy as np
import polars as pl

from connectionmind.compiled import Array, compiled
from connectionmind.graphs.adjacency import Adjacency, Edges
from connectionmind.graphs.schema import Relation

EARTH_RADIUS_KM = 6371.0
# The promise is 2 km; the margin keeps it under any common formula for distance.
NEARBY_KM = 1.98
NEARBY_PER_ITEM = 10
CO_ITEMS_PER_ITEM = 48
# With one shared user, "people who like this also like that" would quote a single stranger.
MIN_SHARED_USERS = 2
USERS_SEARCHED, ITEMS_SEARCHED = 1000, 200
NEXT_WITHIN_MS = 24 * 3600 * 1000


def co_item_edges(likes: Edges, node_count: int, items: Array) -> Edges:
    """Items with users in common, by shrunk cosine."""
    rows = Adjacency.from_edges(likes.both_ways(), node_count)
    source, target, shared, cosine = _co_items(rows.row_starts, rows.target, items)
    return Edges.of(source, Relation.CO_ITEM, target, shared, cosine)


@compiled
def _co_items(row_starts: Array, neighbours: Array, items: Array) -> tuple[Array, Array, Array, Array]:
    room = len(items) * CO_ITEMS_PER_ITEM
    source, target = np.empty(room, np.int32), np.empty(room, np.int32)
    shared, cosine = np.empty(room, np.float32), np.empty(room, np.float32)
    degree = row_starts[1:] - row_starts[:-1]
    counts, touched = np.zeros(len(degree), np.int32), np.empty(len(degree), np.int32)
    filled = 0
    for item in items:
        found = 0
        searched = min(degree[item], USERS_SEARCHED)
        for user in neighbours[row_starts[item] : row_starts[item] + searched]:
            for other in neighbours[row_starts[user] : row_starts[user] + min(degree[user], ITEMS_SEARCHED)]:
                if counts[other] == 0:
                    touched[found] = other
                    found += 1
                counts[other] += 1
        counts[item] = 0
        others = touched[:found][counts[touched[:found]] >= MIN_SHARED_USERS]
        scores = np.empty(len(others), np.float32)
        for number, other in enumerate(others):
            scores[number] = counts[other] * degree[item] / searched / (np.sqrt(degree[item] * degree[other]) + 5)
        for best in np.argsort(-scores, kind="mergesort")[:CO_ITEMS_PER_ITEM]:
            source[filled], target[filled] = item, others[best]
            shared[filled], cosine[filled] = counts[others[best]], scores[best]
            filled += 1
        counts[touched[:found]] = 0
    return source[:filled], target[:filled], shared[:filled], cosine[:filled]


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


def next_edges(events: pl.DataFrame) -> Edges:
    """Items that one user liked back to back within a day. `events`: source, target, time, liked."""
    ordered = events.drop_nulls("time").sort("source", "time", maintain_order=True)
    steps = (
        ordered.with_columns(pl.all().shift().name.prefix("last_"))
        .filter(
            pl.col("source") == pl.col("last_source"),
            pl.col("target") != pl.col("last_target"),
            pl.col("liked") & pl.col("last_liked"),
            (pl.col("time") - pl.col("last_time")).is_between(1, NEXT_WITHIN_MS),
        )
        .group_by(a=pl.min_horizontal("target", "last_target"), b=pl.max_horizontal("target", "last_target"))
        .agg(pl.col("source").n_unique().alias("users"), pl.col("time").max())
    )
    a, b, users, time = (column.to_numpy() for column in steps)
    return Edges.of(a, Relation.NEXT, b, users, users, time).both_ways()
