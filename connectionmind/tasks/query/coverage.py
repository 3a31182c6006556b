"""A check before the ranker is trained: is the cosine there, and do choices rise with it?"""

from itertools import pairwise
from typing import Any

import torch

from connectionmind.support.compiled import Array
from connectionmind.tasks.lists import CandidateLists
from connectionmind.tasks.query.ranker import (
    BUCKETS,
    LEAST_COVERAGE,
    BucketedCosine,
    cross_count_coverage,
)


def coverage_report(
    lists: CandidateLists, query_vectors: Array, item_vectors: Array
) -> dict[str, Any]:
    bucketed = BucketedCosine()
    bucketed.fit(lists)
    present = lists.items >= 0
    buckets = bucketed.buckets(lists.features)[present]  # one for each pair of query and item

    # [BUCKETS + 1], where the last counts the pairs without a vector.
    pairs = torch.bincount(buckets, minlength=BUCKETS + 1)
    positives = torch.bincount(buckets[lists.relevant[present]], minlength=BUCKETS + 1)
    is_used = pairs[:BUCKETS] > 0
    rates = (positives / pairs)[:BUCKETS][is_used].tolist()
    return {
        "with_vector": {
            "queries": float(query_vectors.any(axis=1).mean()),
            "items": float(item_vectors.any(axis=1).mean()),
            "pairs": 1 - int(pairs[BUCKETS]) / len(buckets),
        },
        "positive_rate_by_cosine": rates,
        "monotonic": all(lower <= higher for lower, higher in pairwise(rates)),
        "cross_counts": cross_count_coverage(lists),
    }


def coverage_text(report: dict[str, Any]) -> str:
    shares = ", ".join(f"{share:.1%} of {name}" for name, share in report["with_vector"].items())
    rates = " ".join(f"{rate:.2%}" for rate in report["positive_rate_by_cosine"])
    trend = "rising throughout" if report["monotonic"] else "not rising throughout"
    too_rare = [name for name, share in report["cross_counts"].items() if share < LEAST_COVERAGE]
    return (
        f"With a vector: {shares}\n"
        f"Chosen, from the lowest cosines to the highest: {rates} ({trend})\n"
        f"Cross counts too rare to use: {', '.join(too_rare) or 'none'}"
    )
