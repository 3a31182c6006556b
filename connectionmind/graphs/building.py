"""Tables to graph."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.meanings import is_liked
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
from connectionmind.graphs.name_codes import STAND_IN_ID_LENGTH
from connectionmind.graphs.nodes import BUILT_IN_TYPES, Nodes
from connectionmind.graphs.privacy import mark_private
from connectionmind.graphs.schema import NO_TIME, Kind, Relation, Stat, relation_names
from connectionmind.graphs.weights import Clock, like_strengths, node_stats, within_range
from connectionmind.support.compiled import Array
from connectionmind.support.memory import release_freed

ROWS_AT_ONCE = 1_000_000
UNUSED_ITEMS_LISTED, LISTED_AS_PLACE = 4, 16
"""A long list of an attribute's items lends a few places near its head to items that nobody has used yet."""


def build_graph(
    dataset: Dataset,
    as_of: int | None = None,
    *,
    nodes_of: Dataset | None = None,
    semantic: Edges | None = None,
    codes_of: Graph | None = None,
) -> Graph:
    """The graph of `dataset`, or of what it held just before the instant `as_of` (milliseconds).

    With `nodes_of`, a larger data set, nodes and relations are numbered as in that one's graph.
    `semantic` edges, in those numbers, take the place of the ones that the items' words would give.
    `codes_of` is a graph whose relations and node types this one takes, so that the same networks fit it.
    """
    if as_of is not None:
        dataset = dataset.as_of(as_of)
    table, types = _node_table(nodes_of or dataset, codes_of.types if codes_of else None)
    nodes = Nodes(table.select("name", "title"))
    own_relations = (nodes_of or dataset).edges["relation"].unique().sort().to_list()
    relations = codes_of.relations if codes_of else relation_names(own_relations)
    visitor = pl.DataFrame({"kind": [Kind.USER.value]}, {"kind": pl.Int32})
    table = pl.concat([table.select("kind", "latitude", "longitude"), visitor], how="diagonal")
    kinds = table["kind"].to_numpy(
        writable=True
    )  # numba would compile everything again for a read-only array
    places = to_places(table["latitude"].to_numpy(), table["longitude"].to_numpy())
    clock = (
        Clock.of(dataset.interactions["time"].drop_nulls().to_numpy())
        if has_dates(dataset)
        else None
    )

    likes, seen, stats, moves = _from_log(dataset, nodes, clock)
    if semantic is None:
        from connectionmind.graphs.words import Words

        semantic = Words(dataset, nodes).edges()
    recorded = [
        likes,
        likes.reversed(),
        seen,
        _most_used_first(_side_edges(dataset, nodes, relations), kinds, stats),
    ]
    derived = [
        co_item_edges(likes, stats[:, Stat.DEGREE].astype(np.float64)),
        nearby_edges(places),
        *moves,
        semantic,
    ]
    release_freed(dataset.interactions.height)
    for part in recorded:
        stats[kinds > Kind.ITEM, Stat.DEGREE] += np.bincount(part.source, minlength=len(kinds))[
            kinds > Kind.ITEM
        ]
    adjacency = Adjacency.from_edges(recorded + derived, kinds, stats)
    graph = Graph.of(nodes, types, relations, kinds, places, adjacency, dataset.has_times, clock)
    mark_private(graph)
    return graph


def build_nodes(dataset: Dataset) -> Nodes:
    """The nodes of the data's graph, without the work of its edges."""
    return Nodes(_node_table(dataset)[0].select("name", "title"))


def _from_log(
    dataset: Dataset, nodes: Nodes, clock: Clock | None
) -> tuple[Edges, Edges, Array, list[Edges]]:
    """The likes, the other pairs, the nodes' statistics, and the `next` edges."""
    log, pairs = _merge_events(dataset, nodes)
    release_freed(dataset.interactions.height)
    liked, seen = pairs.filter("liked"), _edges(pairs.filter(~pl.col("liked")), Relation.SEEN)
    likes = _edges(liked, Relation.INTERACTED)
    steps_back = (
        places_in_groups(likes.source, liked["turn"].to_numpy()) if dataset.has_times else 0
    )
    likes = likes._replace(strength=like_strengths(likes.source, likes.weight, steps_back))
    stats = node_stats(likes, liked["first_time"].fill_null(NO_TIME).to_numpy(), clock, len(nodes))
    stats[:, Stat.DISLIKES] = np.bincount(seen.target, minlength=len(nodes))
    return likes, seen, stats, next_edges(log, stats[:, Stat.DEGREE].astype(np.float64))


def _merge_events(dataset: Dataset, nodes: Nodes) -> tuple[Log, pl.DataFrame]:
    """The log, and one row for each user and item. A pair's weight is its rows' summed strength."""
    events = _between(
        dataset.interactions.select("user", "item", "time", "strength"), nodes, "user", "item"
    )
    strength, ends, pairs, logs = pl.col("strength"), ["source", "target"], [], []
    for part in _in_parts(events):
        # Rows with equal times keep the file's order.
        in_turn = part.sort("source", "time", maintain_order=True).with_row_index("turn")
        merged = in_turn.group_by(ends).agg(
            pl.col("time", "turn").max(),
            weight=pl.when(is_liked())
            .then(strength.sum())
            .otherwise(strength.sum().clip(upper_bound=0)),
            first_time=pl.col("time").min(),
            liked=is_liked(),
        )
        pairs.append(merged.sort(ends))
        flagged = in_turn.join(merged.select(*ends, "liked"), on=ends, maintain_order="left")
        logs.append(flagged.select(*ends, "time", "liked").drop_nulls())
    return Log(*(column.to_numpy(writable=True) for column in pl.concat(logs))), pl.concat(pairs)


def _in_parts(events: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Whole users, in order. Grouping a long log at once would take ten times its size."""
    parts, users = (
        events.height // ROWS_AT_ONCE + 1,
        events.select(pl.col("source").max()).item() or 0,
    )
    part = pl.col("source") // (users // parts + 1)
    return (events.filter(part == number) for number in range(parts))


def _node_table(dataset: Dataset, types: list[str] | None = None) -> tuple[pl.DataFrame, list[str]]:
    """Every node, sorted by type and id so that row order in the files changes nothing; and the types."""
    mentions = [
        frame.lazy()
        .select(id=column)
        .unique()
        .select(type=pl.lit("user" if column == "friend" else column), id="id")
        for frame in dataset.tables.values()
        for column in ("user", "friend", "item", "tag", "category")
        if column in frame.columns
    ]
    mentions += [
        dataset.edges.lazy().select(type=f"{end}_type", id=end) for end in ("source", "target")
    ]
    described = pl.col("title", "category", "latitude", "longitude").drop_nulls().first()
    # An item without a title is easier to tell by its category than by a long id.
    stand_in = pl.format("{} #{}", "category", pl.col("item").str.tail(STAND_IN_ID_LENGTH))
    details = (
        dataset.items.group_by("item")
        .agg(described)
        .with_columns(pl.col("title").fill_null(stand_in))
    )
    named = pl.concat(mentions).drop_nulls().unique().collect(engine="streaming")
    types = types or [*BUILT_IN_TYPES, *sorted(set(named["type"].unique()) - set(BUILT_IN_TYPES))]
    table = named.select(
        kind=pl.col("type").replace_strict(types, range(len(types)), return_dtype=pl.Int32),
        name=pl.format("{}:{}", "type", "id"),
    ).join(details.with_columns(name="item:" + pl.col("item")), on="name", how="left")
    entities = dataset.entities.filter(
        ~pl.col("entity_type").str.to_lowercase().is_in(["user", "item"])
    )
    titles = pl.concat(
        [
            dataset.users.select(name="user:" + pl.col("user"), given="title"),
            entities.select(name=pl.format("{}:{}", "entity_type", "entity"), given="title"),
        ]
    )
    table = table.join(titles.drop_nulls().unique("name", keep="first"), on="name", how="left")
    return table.with_columns(pl.col("title").fill_null(pl.col("given"))).sort(
        "kind", "name"
    ), types


def _between(frame: pl.DataFrame, nodes: Nodes, source: str, target: str) -> pl.DataFrame:
    """The frame with the node numbers of two of its id columns, as `source` and `target`."""
    for end, column in (("source", source), ("target", target)):
        node_type = (
            pl.col(f"{end}_type") if column == end else "user" if column == "friend" else column
        )
        frame = nodes.numbered(frame, column, node_type).rename({column: end})
    return frame


def _side_edges(dataset: Dataset, nodes: Nodes, relations: list[str]) -> Edges:
    """Friendships, tags, categories and the user's own relations, from both ends."""
    tags = dataset.tags.group_by("user", "item", "tag").agg(pl.col("time").max())
    friends = _between(dataset.friends, nodes, "user", "friend")
    ends = "source", "target"
    frames: dict[int, pl.DataFrame] = {
        Relation.FRIEND: friends.with_columns(
            source=pl.min_horizontal(ends), target=pl.max_horizontal(ends)
        ),
        Relation.TAGGED: _between(tags, nodes, "item", "tag"),
        Relation.USES_TAG: _between(tags, nodes, "user", "tag"),
        Relation.IN_CATEGORY: _between(dataset.items, nodes, "item", "category").with_columns(
            time=pl.lit(None, pl.Int64)
        ),
    }
    for (name,), rows in _between(dataset.edges, nodes, *ends).group_by(
        "relation", maintain_order=True
    ):
        frames[relations.index(name)] = rows
    edges = []
    for relation, frame in frames.items():
        if relation in (Relation.FRIEND, Relation.IN_CATEGORY):
            weight = pl.lit(1.0)
        else:
            weight = pl.col("weight").fill_null(1).sum() if "weight" in frame.columns else pl.len()
        recorded = _edges(
            frame.group_by(ends).agg(pl.col("time").max(), weight=weight).sort(ends), relation
        )
        edges.append(recorded._replace(strength=np.log2(1 + recorded.weight)).both_ways())
    return Edges.join(edges)


def _most_used_first(edges: Edges, kinds: Array, stats: Array) -> Edges:
    """From a tag, category or entity, an item's strength is its share of the use that all their items have of late."""
    listed = np.flatnonzero((kinds[edges.source] > Kind.ITEM) & (kinds[edges.target] == Kind.ITEM))
    items = edges.target[listed]
    lists = np.unique(list_keys(edges.source[listed], edges.relation[listed]), return_inverse=True)[
        1
    ]
    use = edges.strength[listed] * (stats[items, Stat.RECENT].astype(np.float64) + 0.1)
    lent = np.bincount(lists, use * (places_in_groups(lists, use) == LISTED_AS_PLACE))[lists]
    is_unused = stats[items, Stat.DEGREE] == 0
    is_listed = is_unused & (places_in_groups(lists, use * is_unused) < UNUSED_ITEMS_LISTED)
    use = np.where(is_listed, np.maximum(use, lent), use)
    edges.strength[listed] = use / np.bincount(lists, use)[lists]
    return edges


def _edges(frame: pl.DataFrame, relation: int) -> Edges:
    source, target, weight = (frame[column].to_numpy() for column in ("source", "target", "weight"))
    return Edges.of(
        source,
        relation,
        target,
        within_range(weight),
        time=frame["time"].fill_null(NO_TIME).to_numpy(),
    )
