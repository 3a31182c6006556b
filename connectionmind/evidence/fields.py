"""The numbers that describe each row of a scene, and their quantile levels."""

from collections.abc import Sequence

import numba
import numpy as np

from connectionmind.evidence.layout import Layout
from connectionmind.evidence.masses import Channel
from connectionmind.evidence.pool import SIGNALS, Pool
from connectionmind.evidence.scene import Role
from connectionmind.graphs.adjacency import relabel
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Array, Kind, Relation, Stat, fan_out

ITEM_FIELDS = (
    *SIGNALS, "prior", "rank", "relative_ridge", "relative_factors", "paths", "strongest_path",
    "degree", "trend", "mean_weight", "mean_strength", "last_use", "first_use",
    "tag_overlap", "attribute_overlap", "nearest_km", "typical_km", "user_degree",
)  # fmt: skip
STEP_FIELDS = (
    "carried", "items_reached", "degree", "liked", "similarity", "friend", "affinity", "ridge", "walk", "last_use",
)  # fmt: skip
FIELDS = len(ITEM_FIELDS)
LEVELS, KNOTS = 48, 7
# Finer towards the top, where the order of the best few items is decided.
QUANTILES = 1 - (1 - np.arange(1, LEVELS) / LEVELS) ** 1.5
ATTRIBUTES = fan_out({Kind.ITEM: {Relation.TAGGED: 16, Relation.IN_CATEGORY: 4, Relation.OTHER: 8}})


def describe(graph: Graph, pool: Pool, layout: Layout) -> Array:
    """[rows, FIELDS] raw values: STEP_FIELDS for the user and the steps, ITEM_FIELDS for the items."""
    values = np.zeros((len(layout.roles), FIELDS), np.float32)
    values[: len(layout.steps), : len(STEP_FIELDS)] = _describe_steps(graph, pool, layout)
    values[len(layout.steps) :] = _describe_items(graph, pool, layout)
    return values


def _describe_steps(graph: Graph, pool: Pool, layout: Layout) -> Array:
    masses, steps = pool.masses, layout.steps
    direct, stats = masses.direct[:, steps], graph.stats[masses.subgraph.nodes[steps]]
    # The user's own row sums up their neighbourhood in the same columns.
    direct[:, 0] = masses.direct.sum(axis=1)
    columns = (
        layout.carried,
        np.bincount(layout.edges.source, minlength=len(steps)),
        stats[:, Stat.DEGREE],
        direct[Relation.INTERACTED],
        direct[Relation.SIMILAR_USER],
        direct[Relation.FRIEND],
        masses.affinity[steps],
        masses.sent[steps, Channel.SOFT_RIDGE],
        masses.sent[steps, Channel.WALK],
        stats[:, Stat.LAST_USE],
    )
    return np.array(columns).T


def _describe_items(graph: Graph, pool: Pool, layout: Layout) -> Array:
    items, signals = pool.items[layout.shortlist], pool.signals[layout.shortlist]
    stats, relative = graph.stats[items], signals * pool.scale
    strongest_path = np.zeros(len(layout.roles), np.float32)
    np.maximum.at(strongest_path, layout.edges.target, layout.edges.strength)
    columns = (
        *signals.T,
        layout.prior,
        -np.arange(len(items)),
        relative[:, Channel.SOFT_RIDGE],
        relative[:, SIGNALS.index("factors")],
        layout.arrivals,
        strongest_path[len(layout.steps) :],
        stats[:, Stat.DEGREE],
        stats[:, Stat.LATEST] / (stats[:, Stat.DEGREE] + 3),
        *stats[:, [Stat.MEAN_WEIGHT, Stat.MEAN_STRENGTH, Stat.LAST_USE, Stat.FIRST_USE]].T,
        *_overlaps(graph, pool, items),
        *_distances(graph, pool, items),
        np.full(len(items), graph.stats[pool.masses.subgraph.nodes[0], Stat.DEGREE]),
    )
    return np.array(columns).T


def _overlaps(graph: Graph, pool: Pool, items: Array) -> list[Array]:
    """Cosines between the user's and each item's tags, then their categories and entities."""
    masses, owned = pool.masses, graph.stored_edges(items, ATTRIBUTES)
    attributes = np.flatnonzero(masses.kinds > Kind.ITEM)
    nodes, places = relabel(np.concatenate([masses.subgraph.nodes[attributes], owned.target]))
    attribute = places[len(attributes) :]
    item = relabel(np.concatenate([items, owned.source]))[1][len(items) :]
    rarity = np.log1p(len(graph.popular) / np.maximum(graph.stats[nodes, Stat.DEGREE], 1))
    profile = np.zeros(len(nodes))
    profile[: len(attributes)] = np.sqrt(masses.affinity[attributes])
    profile *= rarity
    kinds, value = graph.kinds[nodes], owned.strength * rarity[attribute]
    overlaps = []
    for family in (kinds == Kind.TAG, kinds > Kind.TAG):
        own = value * family[attribute]
        lengths = np.sqrt(np.bincount(item, own**2, len(items)) * (profile[family] ** 2).sum())
        overlaps.append(np.bincount(item, own * profile[attribute], len(items)) / (lengths + 1e-9))
    return overlaps


def _distances(graph: Graph, pool: Pool, items: Array) -> tuple[Array, Array]:
    """Kilometres to the user's nearest place, and to their places typically; -1 where unknown."""
    history = graph.places[pool.masses.subgraph.nodes[pool.masses.direct[Relation.INTERACTED] > 0]]
    history = history[~np.isnan(history[:, 0])]
    if not len(history):
        return np.full(len(items), -1), np.full(len(items), -1)
    km = np.sqrt(np.square(graph.places[items, None] - history).sum(axis=2))
    return np.nan_to_num(km.min(axis=1), nan=-1), np.nan_to_num(1 / (1 / (km + 0.3)).mean(axis=1), nan=-1)


def level_ramps() -> Array:
    """[LEVELS, KNOTS] how far each level has come along each of a few equal segments, from -½ to ½."""
    return (np.clip(np.linspace(0, KNOTS, LEVELS)[:, None] - np.arange(KNOTS), 0, 1) - 0.5).astype(np.float32)


def fit_thresholds(described: Sequence[tuple[Array, Array]]) -> Array:
    """[Role, FIELDS, LEVELS - 1] quantiles, from the (roles, values) of some users' scenes."""
    roles, values = map(np.concatenate, zip(*described, strict=True))
    thresholds = np.zeros((len(Role), FIELDS, LEVELS - 1), np.float32)
    for role in np.unique(roles):
        thresholds[role] = np.quantile(values[roles == role], QUANTILES, axis=0).T
    return thresholds


@numba.njit(cache=True, nogil=True)
def to_levels(values: Array, roles: Array, thresholds: Array) -> Array:
    levels = np.empty(values.shape, np.uint8)
    for row in range(values.shape[0]):
        for field in range(values.shape[1]):
            # A value shared by many rows takes the middle of their levels, which moves little between graphs.
            below = up_to = 0
            for threshold in thresholds[roles[row], field]:
                below += threshold < values[row, field]
                up_to += threshold <= values[row, field]
            levels[row, field] = (below + up_to) // 2
    return levels
