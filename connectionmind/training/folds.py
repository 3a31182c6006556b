"""Label folds: the data with some interactions hidden and everything derived rebuilt without them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.splits import split_by_time, split_per_user
from connectionmind.evaluation.metrics import relevant_items
from connectionmind.graphs.building import build_graph
from connectionmind.graphs.graph import Graph

HIDDEN_SHARE = 0.2
CUTOFF_STEP = 0.06
"""Where there are times, each fold's cutoff lies this share of the log before the last one's."""
MOST_USERS = 100_000


@dataclass(frozen=True)
class Fold:
    graph: Graph
    hidden: dict[int, Array]
    """Each user's hidden items, in a shuffled order of users; -1 for an item the graph has never seen."""


def label_folds(dataset: Dataset, count: int | None, seed: int) -> Iterator[Fold]:
    per_round = round(1 / HIDDEN_SHARE)
    for number in itertools.islice(itertools.count(), count):
        if dataset.has_times:
            start = 1 - HIDDEN_SHARE / 2 - CUTOFF_STEP * number
            if start < 0.3:
                return
            split = split_by_time(dataset, start, start + HIDDEN_SHARE)
        else:
            start = number % per_round * HIDDEN_SHARE
            split = split_per_user(dataset, start, start + HIDDEN_SHARE, seed + number // per_round)
        graph = build_graph(split.train)
        numbers = graph.nodes.numbers
        wanted = sorted(relevant_items(split.test).items())
        hidden = {}
        for index in np.random.default_rng([seed, number]).permutation(len(wanted))[:MOST_USERS]:
            user, items = wanted[index]
            if f"user:{user}" in numbers:
                hidden[numbers[f"user:{user}"]] = np.sort([numbers.get(f"item:{item}", -1) for item in items])
        if hidden:
            yield Fold(graph, hidden)
