"""Every method's top 50 for the test users."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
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
from connectionmind.graphs.schema import Kind
from connectionmind.policies.examples import Example
from connectionmind.recommender import Recommender
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.support.metrics import CUTOFFS, ranking_metrics
from connectionmind.support.progress import log, track
from connectionmind.training.folds import label_splits, resolved

Rankings = list[list[str]]
"""Each user's item ids, best first."""
ITEMS_RANKED = max(CUTOFFS)
TUNING_USERS = 4000
SCORES_AT_ONCE = 4_000_000
UNKNOWN_ITEM = -2
"""The number of a hidden item that the graph lacks. No walk reaches it, so it counts as missed."""
PATIENCE = 2
LEAST_GAIN = 0.01
"""A run ends when PATIENCE checks have not added this share to its best score."""


class HeldOut:
    """A graph, and what a sample of its users went on to like."""

    def __init__(self, split: Split, most_users: int) -> None:
        self.graph = build_graph(split.train)
        scored = scorable(self.graph, split.test)
        self.left_out = scored.left_out
        relevant = sorted(scored.relevant.items())
        sample = np.sort(np.random.default_rng(0).permutation(len(relevant))[:most_users])
        self.relevant: Mapping[str, set[str]] = dict(relevant[place] for place in sample)
        self.nodes = np.array(self.graph.nodes.known("user", list(self.relevant)))
        """The graph numbers of the users of `relevant`, in the same order."""

    def examples(self, environment: Environment) -> list[Example]:
        nodes = environment.graph.nodes
        examples = []
        for user, items in zip(self.nodes.tolist(), self.relevant.values(), strict=True):
            hidden = [nodes.find(f"item:{item}") or UNKNOWN_ITEM for item in items]
            examples.append(Example(environment, user, np.array(hidden, np.int32)))
        return examples

    def metrics(self, rankings: Rankings) -> list[dict[str, float]]:
        pairs = zip(rankings, self.relevant.values(), strict=True)
        return [ranking_metrics(ranking, wanted) for ranking, wanted in pairs]

    def ndcg(self, rankings: Rankings) -> Array:
        return np.array([metrics["ndcg@10"] for metrics in self.metrics(rankings)])


def validation_of(train: Dataset, predict: Predict | None) -> HeldOut:
    """The first label fold, so that baselines are tuned for what the model is trained for."""
    splits = label_splits(train, resolved(predict, train), seed=0)
    return HeldOut(next(splits), TUNING_USERS)


def tuned_baseline(baseline: Baseline, validation: HeldOut, test: HeldOut) -> dict[str, Any] | None:
    """The setting that does best on validation, fitted again on all the training data."""
    runs: dict[str, list[tuple[float, dict[str, Any]]]] = defaultdict(list)
    for settings, fit in baseline(validation.graph):
        # Settings that differ only in their steps are checks of one run.
        run = runs[repr(settings | {"steps": None})]
        if _is_improving([score for score, _ in run]):
            score = float(validation.ndcg(_ranked(validation, fit())).mean())
            run.append((score, settings))
            log.info("  %s: validation NDCG@10 %.4f", settings, score)
    if not runs:
        return None

    best_score, best = max(chain(*runs.values()), key=lambda trial: trial[0])
    fits = [fit for settings, fit in baseline(test.graph) if settings == best]
    if not fits:
        return None
    scorer = fits[0]()
    return {"settings": best, "validation": best_score, "rankings": _ranked(test, scorer)}


def _is_improving(scores: Sequence[float]) -> bool:
    if len(scores) <= PATIENCE:
        return True
    return max(scores[-PATIENCE:]) > (1 + LEAST_GAIN) * max(scores[:-PATIENCE])


def _ranked(held_out: HeldOut, scorer: Scorer) -> Rankings:
    graph = held_out.graph
    items = graph.of_kind(Kind.ITEM)
    batch_size = max(SCORES_AT_ONCE // len(items), 1)
    rankings = []
    for start in range(0, len(held_out.nodes), batch_size):
        users = held_out.nodes[start : start + batch_size]
        all_scores = np.ascontiguousarray(scorer(users))  # [users, items]
        for user, scores in zip(users, all_scores, strict=True):
            seen = set(graph.seen_items(user).tolist())
            best = items[strongest(scores, ITEMS_RANKED + len(seen))].tolist()
            unseen = [item for item in best if item not in seen]
            rankings.append([graph.nodes.own_id(item) for item in unseen[:ITEMS_RANKED]])
    return rankings


def model_rankings(model: Recommender, users: Sequence[str], route: Route) -> Rankings:
    answers = track(model.recommend_many(users, ITEMS_RANKED, route), "users", len(users))
    return [[entry.item for entry in answer] for answer in answers]
