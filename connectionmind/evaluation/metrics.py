"""Ranking metrics with binary relevance."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence

import polars as pl

CUTOFFS = (5, 10, 20, 50)
DISCOUNTS = [1 / math.log2(rank + 2) for rank in range(100)]


def ndcg(hits: Sequence[bool], relevant_count: int, k: int = 10) -> float:
    gain = sum(discount for hit, discount in zip(hits[:k], DISCOUNTS, strict=False) if hit)
    return gain / sum(DISCOUNTS[: min(k, relevant_count)])


def ranking_metrics(ranked: Sequence[Hashable], relevant: Collection[Hashable]) -> dict[str, float]:
    """Recall divides by the number of relevant items, precision by k."""
    hits = [item in relevant for item in ranked]
    metrics = {}
    for k in CUTOFFS:
        metrics[f"ndcg@{k}"] = ndcg(hits, len(relevant), k)
        metrics[f"recall@{k}"] = sum(hits[:k]) / len(relevant)
        metrics[f"precision@{k}"] = sum(hits[:k]) / k
    return metrics


def mean_metrics(per_user: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: sum(user[name] for user in per_user) / len(per_user) for name in per_user[0]}


def relevant_items(pairs: pl.DataFrame) -> dict[str, set[str]]:
    grouped = pairs.group_by("user", maintain_order=True).agg("item")
    return {user: set(items) for user, items in grouped.iter_rows()}
