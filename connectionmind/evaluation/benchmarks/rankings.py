"""Every method's top 50 for the test users."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from connectionmind.answers.router import Route
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.schema import Predict
from connectionmind.datasets.splits import Split
from connectionmind.evaluation.baselines import Baseline, Scorer
from connectionmind.evaluation.scoring import scorable
from connectionmind.exploration import Environment
from connectionmind.graphs.building import build_graph
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind
from connectionmind.policies.examples import Example
from connectionmind.recommender import Recommender
from connectionmind.support.arrays import strongest
from connectionmind.support.metrics import CUTOFFS, ranking_metrics
from connectionmind.support.progress import log, track
from connectionmind.training.folds import label_splits, resolved

Rankings = list[list[str]]
DEPTH = max(CUTOFFS)
TUNING_USERS = 4000
UNKNOWN = -2
PATIENCE, LEAST_GAIN = 2, 0.01
"""A run ends when so many checks have not added this share to its best score."""


class HeldOut:
    """A graph, and what its users went on to like."""

    def __init__(self, split: Split, most_users: int) -> None:
        self.graph = build_graph(split.train)
        scored = scorable(self.graph, split.test)
        relevant, self.left_out = sorted(scored.relevant.items()), scored.left_out
        sample = np.sort(np.random.default_rng(0).permutation(len(relevant))[:most_users])
        self.relevant: Mapping[str, set[str]] = dict(relevant[index] for index in sample)
        self.nodes = np.array(self.graph.nodes.known("user", list(self.relevant)))

    def examples(self, environment: Environment) -> list[Example]:
        """A hidden item that the graph lacks counts as missed."""
        nodes = environment.graph.nodes
        hidden = (
            [nodes.find(f"item:{item}") or UNKNOWN for item in items]
            for items in self.relevant.values()
        )
        users = self.nodes.tolist()
        return [
            Example(environment, user, np.array(items, np.int32))
            for user, items in zip(users, hidden, strict=True)
        ]

    def metrics(self, rankings: Rankings) -> list[dict[str, float]]:
        return [
            ranking_metrics(*pair) for pair in zip(rankings, self.relevant.values(), strict=True)
        ]

    def ndcg(self, rankings: Rankings) -> np.ndarray:
        return np.array([metrics["ndcg@10"] for metrics in self.metrics(rankings)])


def validation_of(train: Dataset, predict: Predict | None) -> HeldOut:
    """It asks the question that the model is trained for."""
    return HeldOut(next(label_splits(train, resolved(predict, train), seed=0)), TUNING_USERS)


def tuned_baseline(baseline: Baseline, validation: HeldOut, test: HeldOut) -> dict[str, Any] | None:
    """The setting that does best on validation, fitted again on all the training data."""
    runs: dict[str, list[tuple[float, dict[str, Any]]]] = defaultdict(list)
    for settings, fit in baseline(validation.graph):
        run = runs[repr(settings | {"steps": None})]
        if _is_improving([score for score, _ in run]):
            run.append(
                (
                    float(
                        validation.ndcg(_ranked(validation.graph, validation.nodes, fit())).mean()
                    ),
                    settings,
                )
            )
            log.info("  %s: validation NDCG@10 %.4f", settings, run[-1][0])
    if not runs:
        return None
    score, best = max(chain(*runs.values()), key=lambda trial: trial[0])
    fits = [fit for settings, fit in baseline(test.graph) if settings == best]
    if not fits:
        return None
    return {
        "settings": best,
        "validation": score,
        "rankings": _ranked(test.graph, test.nodes, fits[0]()),
    }


def _is_improving(scores: Sequence[float]) -> bool:
    return len(scores) <= PATIENCE or max(scores[-PATIENCE:]) > (1 + LEAST_GAIN) * max(
        scores[:-PATIENCE]
    )


def _ranked(graph: Graph, users: np.ndarray, scorer: Scorer) -> Rankings:
    items, rankings = graph.of_kind(Kind.ITEM), []
    batch_size = max(4_000_000 // len(items), 1)
    for start in range(0, len(users), batch_size):
        batch = users[start : start + batch_size]
        for user, scores in zip(batch, np.ascontiguousarray(scorer(batch)), strict=True):
            seen = set(graph.seen_items(user).tolist())
            best = (
                item
                for item in items[strongest(scores, DEPTH + len(seen))].tolist()
                if item not in seen
            )
            rankings.append([graph.nodes.own_id(item) for item in islice(best, DEPTH)])
    return rankings


def model_rankings(model: Recommender, users: Sequence[str], route: Route) -> Rankings:
    answers = track(model.recommend_many(users, DEPTH, route), "users", len(users))
    return [[entry.item for entry in answer] for answer in answers]
