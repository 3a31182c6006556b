"""Label folds: the data with some interactions hidden and everything derived rebuilt without them."""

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
"""With dates, each fold's cutoff lies this share of the log before the last one's."""
TRACE_SHARE = 0.95
"""A relation is a trace of interactions if this share of its pairs have one."""
MOST_USERS = 100_000
MOST_NEWCOMERS = 1000


@dataclass(frozen=True)
class Fold:
    graph: Graph
    """Numbered as the graph of all the data is."""
    hidden: dict[int, Array]
    """The hidden items of each user who has history left, in a shuffled order of users."""
    newcomers: dict[int, Array]
    """With a cutoff: the likes of some users who came only after it."""


def resolved(predict: Predict | None, dataset: Dataset) -> Predict:
    """What the labels ask: as told, or as the split that made the data does, or what its times allow."""
    predict = (
        predict
        or dataset.predict
        or ("later" if has_dates(dataset) else "next" if dataset.has_times else "any")
    )
    if not dataset.has_times and predict != "any":
        raise OptionError(f"--predict {predict} needs a time column, of dates or of positions")
    return predict


def label_folds(
    dataset: Dataset, semantic: Edges, predict: Predict, count: int, seed: int
) -> Iterator[Fold]:
    dataset = replace(
        dataset, interactions=dataset.interactions.select("user", "item", "time", "strength")
    )
    is_timeless = pl.col("time").is_null() | (predict == "any")
    has_cutoff = predict == "later" and has_dates(dataset)
    is_standing = pl.col("relation").is_in(_standing_relations(dataset)) & is_timeless

    def fold_of(number: int, split: Split) -> Fold:
        edges = pl.concat(
            [split.train.edges.filter(~is_standing), dataset.edges.filter(is_standing)]
        )
        graph = build_graph(replace(split.train, edges=edges), nodes_of=dataset, semantic=semantic)
        release_freed(dataset.interactions.height)
        has_history = pl.col("user").is_in(split.train.interactions["user"].unique().implode())
        hidden = _by_user(split.test.filter(has_history), graph, MOST_USERS, [seed, number])
        came_later = split.test.filter(~has_history & has_cutoff & (pl.len().over("user") > 1))
        return Fold(graph, hidden, _by_user(came_later, graph, MOST_NEWCOMERS, [seed, number]))

    # A loop would keep each split, which is a copy of most of the log, for as long as its fold is in use.
    folds = map(fold_of, range(count), label_splits(dataset, predict, seed))
    return (fold for fold in folds if fold.hidden or fold.newcomers)


def _by_user(
    pairs: pl.DataFrame, graph: Graph, most_users: int, seed: list[int]
) -> dict[int, Array]:
    """In a shuffled order of users."""
    numbered = graph.nodes.numbered(graph.nodes.numbered(pairs, "user"), "item")
    users = numbered.sort("user", "item").group_by("user", maintain_order=True).agg("item")
    users = users[np.random.default_rng(seed).permutation(users.height)[:most_users]]
    return {user: np.array(items, np.int32) for user, items in users.iter_rows()}


def _standing_relations(dataset: Dataset) -> list[str]:
    """The own relations between users and items that exist apart from interactions, as a wish does.

    A split hides a pair's edges with the pair. That is right for `reviewed`, which would give the pair away; but it
    would teach the ranker that nobody ever buys what they wished for.
    """
    links = pl.concat(
        dataset.edges.filter(**{f"{user}_type": "user", f"{item}_type": "item"}).select(
            "relation", user=user, item=item
        )
        for user, item in (("source", "target"), ("target", "source"))
    )
    met = (
        dataset.interactions.select("user", "item", met=True)
        .join(links, on=["user", "item"], how="semi")
        .unique()
    )
    shares = (
        links.join(met, on=["user", "item"], how="left")
        .group_by("relation")
        .agg(pl.col("met").is_not_null().mean())
    )
    return shares.filter(pl.col("met") < TRACE_SHARE)["relation"].to_list()


def label_splits(dataset: Dataset, predict: Predict, seed: int) -> Iterator[Split]:
    for number in itertools.count():
        if predict == "next":
            yield split_last(dataset, 1, number)
        elif predict == "rest" or (predict == "later" and not has_dates(dataset)):
            yield split_last(dataset, (HIDDEN_SHARE * pl.len().over("user")).ceil(), number)
        elif predict == "later":
            start = 1 - HIDDEN_SHARE / 2 - CUTOFF_STEP * number
            if start < 0.3:
                return
            yield split_by_time(dataset, start, start + HIDDEN_SHARE)
        else:
            round_number, fold = divmod(number, round(1 / HIDDEN_SHARE))
            yield split_per_user(
                dataset, fold * HIDDEN_SHARE, (fold + 1) * HIDDEN_SHARE, seed + round_number
            )
