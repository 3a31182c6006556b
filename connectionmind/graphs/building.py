"""Building the graph from a data set's tables."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.meanings import is_liked
from connectionmind.datasets.schema import TYPE_OF_COLUMN
from connectionmind.datasets.splits import has_dates
from connectionmind.graphs.adjacency import Adjacency, Edges, list_keys
from connectionmind.graphs.derived import (
    Log,
    co_item_edges,
    nearby_edges,
    next_edges,
    places_in_groups,
    to_places,
)
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.node_table import node_table
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.privacy import mark_private
from connectionmind.graphs.schema import NO_TIME, Kind, Relation, Stat, relation_names
from connectionmind.graphs.weights import Clock, like_strengths, node_stats, within_range
from connectionmind.support.compiled import Array
from connectionmind.support.memory import release_freed

ROWS_AT_ONCE = 1_000_000

# A walk reads only the head of a tag's, category's or entity's list of items, which has the most
# used first. An item that nobody has used yet would lie at the end, where no walk reaches it.
PROMOTED_UNUSED_ITEMS = 4
"""In each such list, up to this many unused items are moved near the head."""
PROMOTED_TO_PLACE = 16
"""They are made as strong as the item at this place of the list, counting from 0."""


def build_graph(
    dataset: Dataset,
    as_of: int | None = None,
    *,
    nodes_of: Dataset | None = None,
    semantic: Edges | None = None,
    codes_of: Graph | None = None,
) -> Graph:
    """Builds the graph of a data set, with its recorded and its derived edges. It trains nothing.

    Args:
        dataset: The tables, as `read_dataset` gives them.
        as_of: A time in milliseconds since 1970. The graph then holds only what was known just
            before it. Rows without a time count as always known.
        nodes_of: A data set that includes `dataset`. The graph then has all of that one's nodes and
            relations, under the numbers that they have in its graph.
        semantic: The `semantic` edges to use, in this graph's numbers. By default they are derived
            from the items' words.
        codes_of: A graph whose node types and relations this one takes over with their codes, so
            that the same networks fit both. It must have every type and relation of the data.

    Returns:
        The graph, with its private venues marked.
    """
    if as_of is not None:
        dataset = dataset.as_of(as_of)
    whole = nodes_of or dataset
    table, types = node_table(whole, codes_of.types if codes_of else None)
    nodes = Nodes(table.select("name", "title"))
    own_relations = whole.edges["relation"].unique().sort().to_list()
    relations = codes_of.relations if codes_of else relation_names(own_relations)

    # The arrays have one more row than the table, for the visitor.
    visitor = pl.DataFrame({"kind": [Kind.USER.value]}, {"kind": pl.Int32})
    table = pl.concat([table.select("kind", "latitude", "longitude"), visitor], how="diagonal")
    # numba would compile everything again for a read-only array.
    kinds = table["kind"].to_numpy(writable=True)
    places = to_places(table["latitude"].to_numpy(), table["longitude"].to_numpy())
    clock = None
    if has_dates(dataset):
        clock = Clock.of(dataset.interactions["time"].drop_nulls().to_numpy())

    likes, seen, stats, moves = _from_log(dataset, nodes, clock)
    if semantic is None:
        from connectionmind.graphs.words import Words

        semantic = Words(dataset, nodes).edges()
    side_edges = _most_used_first(_side_edges(dataset, nodes, relations), kinds, stats)
    recorded = [likes, likes.reversed(), seen, side_edges]
    co_items = co_item_edges(likes, stats[:, Stat.DEGREE].astype(np.float64))
    derived = [co_items, nearby_edges(places), *moves, semantic]
    release_freed(dataset.interactions.height)

    # The degree of a tag, category or entity counts all its recorded edges.
    is_label = kinds > Kind.ITEM
    for part in recorded:
        stats[is_label, Stat.DEGREE] += np.bincount(part.source, minlength=len(kinds))[is_label]
    adjacency = Adjacency.from_edges(recorded + derived, kinds, stats)
    graph = Graph.of(nodes, types, relations, kinds, places, adjacency, dataset.has_times, clock)
    mark_private(graph)
    return graph


def build_nodes(dataset: Dataset) -> Nodes:
    """The nodes of the data's graph, without the work of its edges."""
    table, _ = node_table(dataset)
    return Nodes(table.select("name", "title"))


def _from_log(
    dataset: Dataset, nodes: Nodes, clock: Clock | None
) -> tuple[Edges, Edges, Array, list[Edges]]:
    """The `interacted` edges, the `seen` edges, the nodes' statistics, and the `next` edges."""
    log, pairs = _merge_events(dataset, nodes)
    release_freed(dataset.interactions.height)
    seen = _edges(pairs.filter(~pl.col("liked")), Relation.SEEN)
    liked = pairs.filter("liked")
    likes = _edges(liked, Relation.INTERACTED)
    steps_back: Array | int = 0  # from the user's latest like
    if dataset.has_times:
        steps_back = places_in_groups(likes.source, liked["turn"].to_numpy())
    likes = likes._replace(strength=like_strengths(likes.source, likes.weight, steps_back))

    first_times = liked["first_time"].fill_null(NO_TIME).to_numpy()
    stats = node_stats(likes, first_times, clock, len(nodes))
    stats[:, Stat.DISLIKES] = np.bincount(seen.target, minlength=len(nodes))
    moves = next_edges(log, stats[:, Stat.DEGREE].astype(np.float64))
    return likes, seen, stats, moves


def _merge_events(dataset: Dataset, nodes: Nodes) -> tuple[Log, pl.DataFrame]:
    """The log, and one row for each user and item. A pair's weight is its rows' summed strength."""
    rows = dataset.interactions.select("user", "item", "time", "strength")
    events = _between(rows, nodes, "user", "item")
    ends = ["source", "target"]
    total = pl.col("strength").sum()
    weight = pl.when(is_liked()).then(total).otherwise(total.clip(upper_bound=0))
    pairs = []
    logs = []
    for part in _in_parts(events):
        # Rows with equal times keep the file's order.
        in_turn = part.sort("source", "time", maintain_order=True).with_row_index("turn")
        merged = in_turn.group_by(ends).agg(
            pl.col("time", "turn").max(),
            weight=weight,
            first_time=pl.col("time").min(),
            liked=is_liked(),
        )
        pairs.append(merged.sort(ends))
        flagged = in_turn.join(merged.select(*ends, "liked"), on=ends, maintain_order="left")
        logs.append(flagged.select(*ends, "time", "liked").drop_nulls())
    log = Log(*(column.to_numpy(writable=True) for column in pl.concat(logs)))
    return log, pl.concat(pairs)


def _in_parts(events: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Whole users, in order. Grouping a long log at once would take ten times its size."""
    part_count = events.height // ROWS_AT_ONCE + 1
    last_user = events.select(pl.col("source").max()).item() or 0
    users_per_part = last_user // part_count + 1
    part = pl.col("source") // users_per_part
    return (events.filter(part == number) for number in range(part_count))


def _between(frame: pl.DataFrame, nodes: Nodes, source: str, target: str) -> pl.DataFrame:
    """The frame with the node numbers of two of its id columns, as `source` and `target`."""
    for end, column in (("source", source), ("target", target)):
        # In the table of the user's own edges, the rows name their types.
        node_type = pl.col(f"{end}_type") if column == end else TYPE_OF_COLUMN[column]
        frame = nodes.numbered(frame, column, node_type).rename({column: end})
    return frame


def _side_edges(dataset: Dataset, nodes: Nodes, relations: list[str]) -> Edges:
    """Friendships, tags, categories and the user's own relations, from both ends."""
    ends = "source", "target"
    tags = dataset.tags.group_by("user", "item", "tag").agg(pl.col("time").max())
    # A friendship that is recorded from both sides counts once.
    friends = _between(dataset.friends, nodes, "user", "friend")
    friends = friends.with_columns(source=pl.min_horizontal(ends), target=pl.max_horizontal(ends))
    categories = _between(dataset.items, nodes, "item", "category")
    frames: dict[int, pl.DataFrame] = {
        Relation.FRIEND: friends,
        Relation.TAGGED: _between(tags, nodes, "item", "tag"),
        Relation.USES_TAG: _between(tags, nodes, "user", "tag"),
        Relation.IN_CATEGORY: categories.with_columns(time=pl.lit(None, pl.Int64)),
    }
    own_edges = _between(dataset.edges, nodes, *ends)
    for (name,), rows in own_edges.group_by("relation", maintain_order=True):
        frames[relations.index(name)] = rows

    parts = []
    for relation, frame in frames.items():
        if relation in (Relation.FRIEND, Relation.IN_CATEGORY):
            weight = pl.lit(1.0)
        elif "weight" in frame.columns:
            weight = pl.col("weight").fill_null(1).sum()
        else:
            weight = pl.len()
        pairs = frame.group_by(ends).agg(pl.col("time").max(), weight=weight).sort(ends)
        edges = _edges(pairs, relation)
        edges = edges._replace(strength=np.log2(1 + edges.weight))
        parts.append(edges.both_ways())
    return Edges.join(parts)


def _most_used_first(edges: Edges, kinds: Array, stats: Array) -> Edges:
    """Sets, in place, the strengths of the edges from tags, categories and entities to items.

    use(item) = the edge's strength · (the item's recent users + 0.1)
    strength(item) = use(item) / Σ use over its list
    """
    rows = np.flatnonzero((kinds[edges.source] > Kind.ITEM) & (kinds[edges.target] == Kind.ITEM))
    items = edges.target[rows]
    keys = list_keys(edges.source[rows], edges.relation[rows])
    _, list_of_edge = np.unique(keys, return_inverse=True)
    use = edges.strength[rows] * (stats[items, Stat.RECENT].astype(np.float64) + 0.1)

    # A list that is too short to have that place promotes nothing, since its use there is 0.
    is_at_the_place = places_in_groups(list_of_edge, use) == PROMOTED_TO_PLACE
    use_at_the_place = np.bincount(list_of_edge, use * is_at_the_place)[list_of_edge]
    is_unused = stats[items, Stat.DEGREE] == 0
    place_among_unused = places_in_groups(list_of_edge, use * is_unused)
    is_promoted = is_unused & (place_among_unused < PROMOTED_UNUSED_ITEMS)
    use = np.where(is_promoted, np.maximum(use, use_at_the_place), use)

    edges.strength[rows] = use / np.bincount(list_of_edge, use)[list_of_edge]
    return edges


def _edges(frame: pl.DataFrame, relation: int) -> Edges:
    source = frame["source"].to_numpy()
    target = frame["target"].to_numpy()
    weight = within_range(frame["weight"].to_numpy())
    time = frame["time"].fill_null(NO_TIME).to_numpy()
    return Edges.of(source, relation, target, weight, time=time)
