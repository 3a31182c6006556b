"""A model's answers against held-out interactions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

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
    """Of the scored pairs, those that no model of this data can find."""


def scorable(graph: Graph, test: pl.DataFrame, repeats: bool = False) -> Scorable:
    """Of the liked pairs in `test`, those of users with history, and not those that answers leave out as met."""
    nodes, relevant = graph.nodes, dict[str, set[str]]()
    left_out = dict.fromkeys(
        ["users_without_history", "their_pairs", "pairs_in_training", "users_with_only_those"], 0
    )
    for user, items in relevant_items(test.select(pl.col("user", "item").cast(pl.String))).items():
        known = nodes.known("user", [user])
        if not known or not len(graph.seen_items(known[0])):
            left_out["users_without_history"] += 1
            left_out["their_pairs"] += len(items)
            continue
        new = items - set(
            map(nodes.own_id, graph.seen_items(known[0], with_liked=not repeats).tolist())
        )
        left_out["pairs_in_training"] += len(items) - len(new)
        left_out["users_with_only_those"] += not new
        relevant |= {user: new} if new else {}
    if not relevant:
        raise DataError(
            "the test data leaves nothing to score: "
            f"{left_out['users_without_history']:,} users have no history in the model, "
            f"and {left_out['pairs_in_training']:,} pairs are in its training data"
        )
    unknown = sum(len(items) - len(nodes.known("item", list(items))) for items in relevant.values())
    return Scorable(relevant, left_out, unknown)


def read_test(test: Any, train: Dataset, options: ReadOptions | None = None) -> Dataset:
    """A file or a frame, whose ratings and kinds mean what they did in `train`. It need not have all their columns."""
    options = train.meanings.completing(options or ReadOptions())
    if isinstance(test, str | Path):
        held_out = read_dataset(test, options, strict=False)
    else:
        held_out = Dataset.from_raw(
            {"interactions": raw_frame(test, "test")}, options, strict=False
        )
    # A few test rows do not show their scale: a lone 1 may be one star or a thumb up.
    if options.min_rating is None and held_out.interactions["rating"].count():
        raise DataError(
            "the test data has ratings, and the training data had none to give their scale; give the lowest liking "
            "with --min-rating (in Python, options=ReadOptions(min_rating=...)), or --column rating= to ignore them"
        )
    return held_out


def evaluate(
    model: Recommender,
    test: Any,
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
    """Mean metrics at each `k`, and who and what was left out. `test` is a file, or a polars or pandas frame.

    `per_user` names a CSV file for each user's scores.
    """
    cutoffs = sorted(set(k) if isinstance(k, Iterable) else {k})
    if not cutoffs or cutoffs[0] < 1:
        raise OptionError(f"k must be one or more numbers from 1 up, not {k}")
    if per_user and (Path(per_user).suffix != ".csv" or not Path(per_user).parent.is_dir()):
        raise OptionError(f"{per_user}: not a .csv file in an existing folder")
    if (
        per_user
        and isinstance(test, str | Path)
        and Path(per_user).resolve() == Path(test).resolve()
    ):
        raise OptionError(f"{per_user}: the scores would replace the test file")
    held_out = read_test(test, model.model.dataset, options)
    if (pairs := held_out.liked_pairs()).is_empty():
        raise DataError(
            "the test data leaves nothing to score: by the training data's ratings and kinds, it has no liking"
        )
    graph = model.graph
    relevant, left_out, unknown = scorable(graph, pairs, repeats)
    catalogue = int(graph.has(graph.of_kind(Kind.ITEM)).sum())
    left_out["pairs_not_liked"] = (
        held_out.interactions.select("user", "item").n_unique() - pairs.height
    )
    left_out["unreadable_rows"] = sum(held_out.dropped.values())

    scores, routes, fallbacks, best_ranks, with_path = [], [], Counter[str](), dict[str, int](), []
    actions = bad_actions = 0
    answers = model.recommend_many(
        relevant,
        max(*cutoffs, 10),
        route,
        repeats=repeats,
        budget=budget,
        diversity=diversity,
        new_share=new_share,
    )
    for answer, wanted in zip(
        track(answers, "users", len(relevant)), relevant.values(), strict=True
    ):
        scores.append(ranking_metrics([entry.item for entry in answer.items], wanted, cutoffs))
        actions, bad_actions = actions + answer.actions, bad_actions + answer.bad_actions
        routes.append(answer.route)
        fallbacks.update([answer.fallback] if answer.fallback else [])
        with_path += [bool(entry.paths) for entry in answer.items[:10]]
        for rank, entry in enumerate(answer.items):
            best_ranks[entry.item] = min(rank, best_ranks.get(entry.item, rank))
    if per_user:
        users = pl.DataFrame(
            {"user": list(relevant), "route": routes, "test_items": map(len, relevant.values())}
        )
        without_formulas(users.hstack(pl.DataFrame(scores))).write_csv(per_user)
    coverage = {
        f"coverage@{k}": sum(rank < k for rank in best_ranks.values()) / catalogue for k in cutoffs
    }
    return {
        "users": len(relevant),
        "pairs": sum(map(len, relevant.values())),
        "pairs_of_unknown_items": unknown,
        "left_out": left_out,
        **{name: round(value, 4) for name, value in (mean_metrics(scores) | coverage).items()},
        "routes": dict(Counter(routes)),
        "fallbacks": dict(fallbacks),
        **({"valid_actions": round(1 - bad_actions / actions, 4)} if actions else {}),
        "top10_with_path": round(sum(with_path) / max(len(with_path), 1), 4),
    }
