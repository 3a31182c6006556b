"""Ranking metrics with binary relevance."""

from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from connectionmind.support.compiled import Array

CUTOFFS = (5, 10, 20, 50)


def ndcg(hits: ArrayLike, relevant_count: ArrayLike, k: int = 10) -> Array:
    """Of one ranked list of hits, or of each row of them."""
    discounts = 1 / np.log2(2 + np.arange(k))  # [k] 1 / log₂(1 + rank)
    top = np.asarray(hits, float)[..., :k]
    dcg = top @ discounts[: top.shape[-1]]
    # The ideal list has a hit in each of its first places.
    ideal_hits = np.clip(relevant_count, 1, k)
    ideal_dcg = discounts.cumsum()[ideal_hits - 1]
    return dcg / ideal_dcg


def ranking_metrics(
    ranked: Sequence[Hashable], relevant: Collection[Hashable], cutoffs: Sequence[int] = CUTOFFS
) -> dict[str, float]:
    """Recall divides by the number of relevant items, and precision by k.

    MRR is 1 / the rank of the first hit.
    """
    hits = [item in relevant for item in ranked]
    metrics = {}
    for k in cutoffs:
        found = sum(hits[:k])
        metrics[f"ndcg@{k}"] = float(ndcg(hits, len(relevant), k))
        metrics[f"recall@{k}"] = found / len(relevant)
        metrics[f"precision@{k}"] = found / k
        metrics[f"hit_rate@{k}"] = float(found > 0)
        metrics[f"mrr@{k}"] = 1 / (hits.index(True) + 1) if found else 0.0
    return metrics


def mean_metrics(per_user: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: sum(user[name] for user in per_user) / len(per_user) for name in per_user[0]}


def relevant_items(pairs: pl.DataFrame) -> dict[str, set[str]]:
    grouped = pairs.group_by("user", maintain_order=True).agg("item")
    return {user: set(items) for user, items in grouped.iter_rows()}
