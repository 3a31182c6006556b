"""A model's answers against held-out interactions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from connectionmind.answers.results import Answer
from connectionmind.answers.router import Route
from connectionmind.datasets import Dataset, ReadOptions, read_dataset
from connectionmind.datasets.dataset import without_formulas
from connectionmind.datasets.frames import raw_frame
from connectionmind.errors import DataError, OptionError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind
from connectionmind.recommender import Recommender
from connectionmind.support.metrics import CUTOFFS, mean_metrics, ranking_metrics, relevant_items
from connectionmind.support.progress import track


class Scorable(NamedTuple):
    relevant: dict[str, set[str]]
    """The items that each scored user should be offered."""
    left_out: dict[str, int]
    unknown_items: int
    """The scored pairs whose item the graph lacks, so that no model of this data can find it."""


def evaluate(
    model: Recommender,
    test: object,
    route: Route = "auto",
    *,
    k: int | Sequence[int] = CUTOFFS,
    repeats: bool = False,
    budget: int | None = None,
    diversity: float = 0,
    new_share: float = 0,
    options: ReadOptions | None = None,
    per_user: str | Path | None = None,
) -> dict[str, Any]:
    """Score a model's recommendations against held-out interactions.

    The liked pairs of the test data are scored, for the users who have a history in the model.
    Its ratings and kinds mean what they did in the training data.

    Args:
        model: The model that is scored.
        test: The held-out interactions, as the path of a file or as a polars or pandas frame.
        route: Who answers: `"policy"`, `"student"`, or `"auto"` to let the router choose.
        k: The length of the list that is scored, or several lengths.
        repeats: Whether items that the user already likes may be recommended and scored.
        budget: The number of lists that a walk may read, in place of the model's own budget.
        diversity: How far an item is moved down for being like one above it, from 0 to 1.
        new_share: The share of the places that go to items which few have tried, from 0 to 1.
        options: How to read the test data, where that differs from the training data.
        per_user: The path of a `.csv` file in which to write each user's scores.

    Returns:
        A dictionary that can be written as JSON. For each `k` it has `ndcg@k`, `recall@k`,
            `precision@k`, `hit_rate@k` and `mrr@k` as means over the users, and `coverage@k`.
            `users`, `pairs` and `pairs_of_unknown_items` count what was scored, and `left_out`
            counts what was not. `routes` and `fallbacks` say who answered, and
            `top10_with_path` is the share of the top 10 items that have a path. If a policy
            wrote its actions, `valid_actions` is the share of them that were valid.

    Raises:
        OptionError: An argument is out of range. `per_user` is not a `.csv` file in an existing
            folder, or is the test file itself.
        DataError: The test data cannot be read, has ratings whose scale is unknown, or leaves
            nothing to score.
        ModelError: `route` is `"policy"`, and the policy fails.
    """
    cutoffs = sorted(set(k)) if isinstance(k, Iterable) else [k]
    if not cutoffs or cutoffs[0] < 1:
        raise OptionError(f"k must be one or more numbers from 1 up, not {k}")
    if per_user:
        _check_scores_file(per_user, test)

    held_out = read_test(test, model.model.dataset, options)
    pairs = held_out.liked_pairs()
    if pairs.is_empty():
        raise DataError(
            "the test data leaves nothing to score: "
            "by the training data's ratings and kinds, it has no liking"
        )
    graph = model.graph
    relevant, left_out, unknown_items = scorable(graph, pairs, repeats)
    all_pairs = held_out.interactions.select("user", "item").n_unique()
    left_out["pairs_not_liked"] = all_pairs - pairs.height
    left_out["unreadable_rows"] = sum(held_out.dropped.values())
    catalogue_size = int(graph.has(graph.of_kind(Kind.ITEM)).sum())

    answers = model.recommend_many(
        relevant,
        max(*cutoffs, 10),
        route,
        repeats=repeats,
        budget=budget,
        diversity=diversity,
        new_share=new_share,
    )
    tally = _Tally(cutoffs)
    tracked = track(answers, "users", len(relevant))
    for answer, wanted in zip(tracked, relevant.values(), strict=True):
        tally.add(answer, wanted)

    if per_user:
        counts = [len(items) for items in relevant.values()]
        users = pl.DataFrame({"user": list(relevant), "route": tally.routes, "test_items": counts})
        without_formulas(users.hstack(pl.DataFrame(tally.scores))).write_csv(per_user)
    return {
        "users": len(relevant),
        "pairs": sum(len(items) for items in relevant.values()),
        "pairs_of_unknown_items": unknown_items,
        "left_out": left_out,
        **tally.summary(catalogue_size),
    }


def read_test(test: object, train: Dataset, options: ReadOptions | None = None) -> Dataset:
    """Reads a file or a frame, whose ratings and kinds mean what they did in `train`.

    It need not have all the columns that `train` had.
    """
    options = train.meanings.completing(options or ReadOptions())
    if isinstance(test, str | Path):
        held_out = read_dataset(test, options, strict=False)
    else:
        tables = {"interactions": raw_frame(test, "test")}
        held_out = Dataset.from_raw(tables, options, strict=False)
    # A few test rows do not show their scale: a lone 1 may be one star or a thumb up.
    if options.min_rating is None and held_out.interactions["rating"].count():
        raise DataError(
            "the test data has ratings, and the training data had none to give their scale; "
            "give the lowest liking with --min-rating "
            "(in Python, options=ReadOptions(min_rating=...)), or --column rating= to ignore them"
        )
    return held_out


def scorable(graph: Graph, test: pl.DataFrame, repeats: bool = False) -> Scorable:
    """The liked pairs in `test` whose user has a history, and whose item an answer may offer."""
    nodes = graph.nodes
    relevant: dict[str, set[str]] = {}
    left_out = {
        "users_without_history": 0,
        "their_pairs": 0,
        "pairs_in_training": 0,
        "users_with_only_those": 0,
    }
    pairs = test.select(pl.col("user", "item").cast(pl.String))
    for user, items in relevant_items(pairs).items():
        known = nodes.known("user", [user])
        if not known or not len(graph.seen_items(known[0])):
            left_out["users_without_history"] += 1
            left_out["their_pairs"] += len(items)
            continue
        never_offered = graph.seen_items(known[0], with_liked=not repeats)
        new = items - {nodes.own_id(item) for item in never_offered.tolist()}
        left_out["pairs_in_training"] += len(items) - len(new)
        if new:
            relevant[user] = new
        else:
            left_out["users_with_only_those"] += 1
    if not relevant:
        raise DataError(
            "the test data leaves nothing to score: "
            f"{left_out['users_without_history']:,} users have no history in the model, "
            f"and {left_out['pairs_in_training']:,} pairs are in its training data"
        )
    unknown = sum(len(items) - len(nodes.known("item", list(items))) for items in relevant.values())
    return Scorable(relevant, left_out, unknown)


def _check_scores_file(per_user: str | Path, test: object) -> None:
    path = Path(per_user)
    if path.suffix != ".csv" or not path.parent.is_dir():
        raise OptionError(f"{per_user}: not a .csv file in an existing folder")
    if isinstance(test, str | Path) and path.resolve() == Path(test).resolve():
        raise OptionError(f"{per_user}: the scores would replace the test file")


class _Tally:
    """What the answers add up to, so that they need not all be kept."""

    def __init__(self, cutoffs: Sequence[int]) -> None:
        self._cutoffs = cutoffs
        self.scores: list[dict[str, float]] = []
        self.routes: list[str] = []
        self._fallbacks = Counter[str]()
        self._best_ranks: dict[str, int] = {}
        """The highest place that each item had in any answer, from 0."""
        self._has_path: list[bool] = []
        self._actions = 0
        self._bad_actions = 0

    def add(self, answer: Answer, wanted: set[str]) -> None:
        items = [entry.item for entry in answer.items]
        self.scores.append(ranking_metrics(items, wanted, self._cutoffs))
        self.routes.append(answer.route)
        if answer.fallback:
            self._fallbacks[answer.fallback] += 1
        for rank, item in enumerate(items):
            self._best_ranks[item] = min(rank, self._best_ranks.get(item, rank))
        self._has_path += [bool(entry.paths) for entry in answer.items[:10]]
        self._actions += answer.actions
        self._bad_actions += answer.bad_actions

    def summary(self, catalogue_size: int) -> dict[str, Any]:
        metrics = mean_metrics(self.scores)
        for k in self._cutoffs:
            offered = sum(rank < k for rank in self._best_ranks.values())
            metrics[f"coverage@{k}"] = offered / catalogue_size

        summary: dict[str, Any] = {name: round(value, 4) for name, value in metrics.items()}
        summary["routes"] = dict(Counter(self.routes))
        summary["fallbacks"] = dict(self._fallbacks)
        if self._actions:
            summary["valid_actions"] = round(1 - self._bad_actions / self._actions, 4)
        summary["top10_with_path"] = round(sum(self._has_path) / max(len(self._has_path), 1), 4)
        return summary
