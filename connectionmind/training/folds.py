"""Label folds: the data with some interactions hidden, and all else rebuilt without them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.schema import Predict
from connectionmind.datasets.splits import (
    Split,
    has_dates,
    split_by_time,
    split_last,
    split_per_user,
)
from connectionmind.errors import OptionError
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.building import build_graph
from connectionmind.graphs.graph import Graph
from connectionmind.support.compiled import Array
from connectionmind.support.memory import release_freed

HIDDEN_SHARE = 0.2
CUTOFF_STEP = 0.06
"""With dates, each fold's cutoff lies this share of the log before the previous fold's."""
EARLIEST_CUTOFF = 0.3
"""A fold keeps at least this share of the log."""
TRACE_SHARE = 0.95
"""A relation only mirrors the interactions if this share of its pairs are interactions too."""
MOST_USERS = 100_000
MOST_NEWCOMERS = 1000


@dataclass(frozen=True)
class Fold:
    graph: Graph
    """Its nodes have the same numbers as in the graph of all the data."""
    hidden: dict[int, Array]
    """The hidden items of each user who has history left, in a shuffled order of users."""
    newcomers: dict[int, Array]
    """With a cutoff: the likes of some users who came only after it."""


def resolved(predict: Predict | None, dataset: Dataset) -> Predict:
    """What the labels ask: as told, or else as the data's split or its times suggest."""
    predict = predict or dataset.predict
    if not predict:
        if has_dates(dataset):
            predict = "later"
        elif dataset.has_times:
            predict = "next"
        else:
            predict = "any"
    if not dataset.has_times and predict != "any":
        raise OptionError(f"--predict {predict} needs a time column, of dates or of positions")
    return predict


def label_folds(
    dataset: Dataset, semantic: Edges, predict: Predict, count: int, seed: int
) -> Iterator[Fold]:
    """Up to `count` folds, each made when it is asked for."""
    interactions = dataset.interactions.select("user", "item", "time", "strength")
    dataset = replace(dataset, interactions=interactions)
    has_cutoff = predict == "later" and has_dates(dataset)
    is_timeless = pl.col("time").is_null() | (predict == "any")
    is_standing = pl.col("relation").is_in(_standing_relations(dataset)) & is_timeless

    def fold_of(number: int, split: Split) -> Fold:
        # Standing edges come from all the data, whatever the split hid.
        edges = pl.concat(
            [split.train.edges.filter(~is_standing), dataset.edges.filter(is_standing)]
        )
        graph = build_graph(replace(split.train, edges=edges), nodes_of=dataset, semantic=semantic)
        release_freed(dataset.interactions.height)

        has_history = pl.col("user").is_in(split.train.interactions["user"].unique().implode())
        has_several_likes = pl.len().over("user") > 1
        of_known_users = split.test.filter(has_history)
        of_newcomers = split.test.filter(~has_history & has_cutoff & has_several_likes)
        return Fold(
            graph,
            hidden=_items_by_user(of_known_users, graph, MOST_USERS, [seed, number]),
            newcomers=_items_by_user(of_newcomers, graph, MOST_NEWCOMERS, [seed, number]),
        )

    # A split is a copy of most of the log. `map` frees it at once, where a loop's variable would
    # hold it for as long as its fold is in use.
    folds = map(fold_of, range(count), label_splits(dataset, predict, seed))
    return (fold for fold in folds if fold.hidden or fold.newcomers)


def label_splits(dataset: Dataset, predict: Predict, seed: int) -> Iterator[Split]:
    """Each hides other interactions. They go on without end, unless a cutoff runs out of log."""
    for number in itertools.count():
        if predict == "next":
            yield split_last(dataset, 1, number)
        elif predict == "rest" or (predict == "later" and not has_dates(dataset)):
            hidden_count = (HIDDEN_SHARE * pl.len().over("user")).ceil()
            yield split_last(dataset, hidden_count, number)
        elif predict == "later":
            cutoff = 1 - HIDDEN_SHARE / 2 - CUTOFF_STEP * number
            if cutoff < EARLIEST_CUTOFF:
                return
            yield split_by_time(dataset, cutoff, cutoff + HIDDEN_SHARE)
        else:
            # As in cross-validation, the parts of one shuffle hide each like once.
            shuffle, part = divmod(number, round(1 / HIDDEN_SHARE))
            start = part * HIDDEN_SHARE
            end = (part + 1) * HIDDEN_SHARE
            yield split_per_user(dataset, start, end, seed + shuffle)


def _items_by_user(
    pairs: pl.DataFrame, graph: Graph, most_users: int, seed: list[int]
) -> dict[int, Array]:
    """As graph numbers, in a shuffled order of users."""
    pairs = graph.nodes.numbered(pairs, "user")
    pairs = graph.nodes.numbered(pairs, "item")
    users = pairs.sort("user", "item").group_by("user", maintain_order=True).agg("item")
    sample = np.random.default_rng(seed).permutation(users.height)[:most_users]
    return {user: np.array(items, np.int32) for user, items in users[sample].iter_rows()}


def _standing_relations(dataset: Dataset) -> list[str]:
    """The data's own user-item relations that exist apart from interactions, as a wish does.

    A split hides a pair's edges with the pair. That is right for `reviewed`, which would give the
    pair away. But it would teach the ranker that nobody ever buys what they wished for.
    """
    from_users = dataset.edges.filter(source_type="user", target_type="item")
    from_items = dataset.edges.filter(source_type="item", target_type="user")
    links = pl.concat(
        [
            from_users.select("relation", user="source", item="target"),
            from_items.select("relation", user="target", item="source"),
        ]
    )
    pair = ["user", "item"]
    interactions = dataset.interactions.select(*pair, interacted=True)
    linked_interactions = interactions.join(links, on=pair, how="semi").unique()
    shares = (
        links.join(linked_interactions, on=pair, how="left")
        .group_by("relation")
        .agg(share=pl.col("interacted").is_not_null().mean())
    )
    return shares.filter(pl.col("share") < TRACE_SHARE)["relation"].to_list()
