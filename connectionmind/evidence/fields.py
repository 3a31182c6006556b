"""The numbers that describe each row of a scene, and their quantile levels."""

from collections.abc import Sequence

import numpy as np

from connectionmind.compiled import Array, compiled, relabel
from connectionmind.evidence.layout import Layout
from connectionmind.evidence.masses import Channel
from connectionmind.evidence.pool import FACTORS, SIGNALS, Pool
from connectionmind.evidence.scene import Role
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, Stat, fan_out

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
    masses, nodes, steps = pool.masses, pool.masses.subgraph.nodes, layout.steps
    items, signals = pool.items[layout.shortlist], pool.signals.take(layout.shortlist, axis=0)
    owned = graph.stored_edges(items, ATTRIBUTES)
    overlaps = _overlaps(items, owned, nodes, masses.affinity, graph.kinds, graph.stats, len(graph.popular))
    distances = _distances(items, nodes, masses.direct[Relation.INTERACTED], graph.places)
    values = np.zeros((len(layout.roles), FIELDS), np.float32)
    _describe_steps(
        values, steps, layout.carried, layout.edges, masses.direct, masses.affinity, masses.sent, nodes, graph.stats
    )
    of_items = values[len(steps) :]
    of_items[:, : len(SIGNALS)] = signals
    _describe_items(of_items, items, layout.prior, layout.arrivals, layout.edges, len(steps), pool.scale, graph.stats)
    of_items[:, -5:-3], of_items[:, -3:-1], of_items[:, -1] = overlaps, distances, graph.stats[nodes[0], Stat.DEGREE]
    return values


@compiled
def _describe_steps(
    values: Array,
    steps: Array,
    carried: Array,
    edges: Edges,
    direct: Array,
    affinity: Array,
    sent: Array,
    nodes: Array,
    stats: Array,
) -> None:
    onward = np.zeros(len(steps))
    for source in edges.source:
        onward[source] += 1
    for row, step in enumerate(steps):
        # The user's own row sums up their neighbourhood in the same columns.
        span = direct[:, step : step + 1] if row else direct[:, :]
        columns = [
            carried[row],
            onward[row],
            stats[nodes[step], Stat.DEGREE.value],
            span[Relation.INTERACTED.value].sum(),
            span[Relation.SIMILAR_USER.value].sum(),
            span[Relation.FRIEND.value].sum(),
            affinity[step],
            sent[step, Channel.SOFT_RIDGE.value],
            sent[step, Channel.WALK.value],
            stats[nodes[step], Stat.LAST_USE.value],
        ]
        for field, value in enumerate(columns):
            values[row, field] = value


@compiled
def _describe_items(
    values: Array, items: Array, prior: Array, arrivals: Array, edges: Edges, first_row: int, scale: Array, stats: Array
) -> None:
    """The fields from `prior` to `first_use`; the signals are already in `values`."""
    strongest_path = np.zeros(first_row + len(items), np.float32)
    for edge, target in enumerate(edges.target):
        strongest_path[target] = max(strongest_path[target], edges.strength[edge])
    for rank, item in enumerate(items):
        columns = [
            prior[rank],
            -rank,
            values[rank, Channel.SOFT_RIDGE.value] * scale[Channel.SOFT_RIDGE.value],
            values[rank, FACTORS] * scale[FACTORS],
            arrivals[rank],
            strongest_path[first_row + rank],
            stats[item, Stat.DEGREE.value],
            stats[item, Stat.LATEST.value] / (stats[item, Stat.DEGREE.value] + np.float32(3)),
            stats[item, Stat.MEAN_WEIGHT.value],
            stats[item, Stat.MEAN_STRENGTH.value],
            stats[item, Stat.LAST_USE.value],
            stats[item, Stat.FIRST_USE.value],
        ]
        for field, value in enumerate(columns):
            values[rank, len(scale) + field] = value


@compiled
def _overlaps(
    items: Array, owned: Edges, nodes: Array, affinity: Array, kinds: Array, stats: Array, catalogue: int
) -> Array:
    """[items, 2] cosines between the user's and each item's tags, then their categories and entities."""
    reached = np.array([place for place, node in enumerate(nodes) if kinds[node] > Kind.ITEM.value])
    attributes, places = relabel(np.concatenate((nodes[reached], owned.target)))
    rarity, profile, profile_length = np.empty(len(attributes)), np.zeros(len(attributes)), np.zeros(2)
    for place, attribute in enumerate(attributes):
        rarity[place] = np.log1p(catalogue / max(stats[attribute, Stat.DEGREE.value], 1))
        if place < len(reached):
            profile[place] = np.sqrt(affinity[reached[place]]) * rarity[place]
            profile_length[int(kinds[attribute] > Kind.TAG.value)] += profile[place] ** 2
    products, lengths = np.zeros((len(items), 2)), np.zeros((len(items), 2))
    owners = relabel(np.concatenate((items, owned.source)))[1]
    for edge, attribute in enumerate(owned.target):
        if kinds[attribute] > Kind.ITEM.value:
            item, place = owners[len(items) + edge], places[len(reached) + edge]
            family, value = int(kinds[attribute] > Kind.TAG.value), owned.strength[edge] * rarity[place]
            products[item, family] += value * profile[place]
            lengths[item, family] += value**2
    for item in range(len(items)):
        for family in range(2):
            products[item, family] /= np.sqrt(lengths[item, family] * profile_length[family]) + 1e-9
    return products


@compiled
def _distances(items: Array, nodes: Array, liked: Array, places: Array) -> Array:
    """[items, 2] kilometres to the user's nearest place, and to their places typically; -1 where unknown."""
    history = [node for place, node in enumerate(nodes) if liked[place] > 0 and not np.isnan(places[node, 0])]
    distances = np.full((len(items), 2), -1.0)
    for number, item in enumerate(items):
        if history and not np.isnan(places[item, 0]):
            nearest, closeness = np.inf, 0.0
            for node in history:
                squared = 0.0
                for axis in range(3):
                    squared += (places[item, axis] - places[node, axis]) ** 2
                nearest, closeness = min(nearest, np.sqrt(squared)), closeness + 1 / (np.sqrt(squared) + 0.3)
            distances[number, 0], distances[number, 1] = nearest, len(history) / closeness
    return distances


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


@compiled
def to_levels(values: Array, roles: Array, thresholds: Array) -> Array:
    """Rows must be sorted by role."""
    levels, by_field = np.empty(values.shape, np.uint8), np.ascontiguousarray(values.T)
    for role in range(len(thresholds)):
        start, end = np.searchsorted(roles, role), np.searchsorted(roles, role + 1)
        halves = np.empty(end - start, np.int32)
        for field in range(values.shape[1]):
            # A value shared by many rows takes the middle of their levels, which moves little between graphs.
            halves[:], column = 0, by_field[field, start:end]
            for threshold in thresholds[role, field]:
                for row in range(len(column)):
                    halves[row] += np.int32(threshold < column[row]) + np.int32(threshold <= column[row])
            for row in range(len(column)):
                levels[start + row, field] = halves[row] // 2
    return levels
