"""A model's answers against held-out interactions."""

from collections import Counter
from pathlib import Path
from typing import Any

import polars as pl

from connectionmind.datasets import ReadOptions, read_interactions
from connectionmind.errors import DataError
from connectionmind.graphs.graph import Graph
from connectionmind.metrics import CUTOFFS, mean_metrics, ranking_metrics, relevant_items
from connectionmind.progress import track
from connectionmind.recommender import Recommender
from connectionmind.router import Route


def scorable(graph: Graph, test: pl.DataFrame) -> dict[str, set[str]]:
    """The test items of each user who has history in the graph."""
    numbers = graph.nodes.numbers
    relevant = {
        user: items
        for user, items in relevant_items(test.select(pl.col("user", "item").cast(pl.String))).items()
        if f"user:{user}" in numbers and len(graph.met_items(numbers[f"user:{user}"]))
    }
    if not relevant:
        raise DataError("no user of the test data has any history in the model")
    return relevant


def evaluate(
    model: Recommender,
    test: str | Path | pl.DataFrame,
    route: Route = "auto",
    *,
    repeats: bool = False,
    budget: int | None = None,
    options: ReadOptions | None = None,
) -> dict[str, Any]:
    """Mean metrics over the test users who have history. Items that the model has never seen count as missed."""
    pairs = test if isinstance(test, pl.DataFrame) else read_interactions(test, options)
    with model.reading() as graph:
        relevant = scorable(graph, pairs)
    per_user, routes = [], Counter[str]()
    shown = with_path = 0
    answers = model.recommend_many(relevant, max(CUTOFFS), route, repeats=repeats, budget=budget)
    for answer, wanted in zip(track(answers, "users", len(relevant)), relevant.values(), strict=True):
        per_user.append(ranking_metrics([entry.item for entry in answer.items], wanted))
        routes[answer.route] += 1
        shown += len(answer.items[:10])
        with_path += sum(bool(entry.paths) for entry in answer.items[:10])
    return {
        "users": len(relevant),
        **{name: round(value, 4) for name, value in mean_metrics(per_user).items()},
        "routes": dict(routes),
        "top10_with_path": round(with_path / max(shown, 1), 4),
    }
