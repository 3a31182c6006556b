"""The check that comes before the ranker is trained: is the cosine there, and does it mean anything?"""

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
    bucketed, present = BucketedCosine(), lists.items >= 0
    bucketed.fit(lists)
    buckets = bucketed.buckets(lists.features)[present]
    rows = torch.bincount(buckets, minlength=BUCKETS + 1)
    positives = torch.bincount(buckets[lists.relevant[present]], minlength=BUCKETS + 1)
    rates = (positives / rows)[:BUCKETS][rows[:BUCKETS] > 0].tolist()
    return {
        "with_vector": {
            "queries": float(query_vectors.any(axis=1).mean()),
            "items": float(item_vectors.any(axis=1).mean()),
            "pairs": 1 - int(rows[BUCKETS]) / len(buckets),
        },
        "positive_rate_by_cosine": rates,
        "monotonic": all(lower <= higher for lower, higher in pairwise(rates)),
        "cross_counts": cross_count_coverage(lists),
    }


def coverage_text(report: dict[str, Any]) -> str:
    shares = ", ".join(f"{share:.1%} of {name}" for name, share in report["with_vector"].items())
    rates = " ".join(f"{rate:.2%}" for rate in report["positive_rate_by_cosine"])
    dropped = [name for name, share in report["cross_counts"].items() if share < LEAST_COVERAGE]
    return (
        f"With a vector: {shares}\nChosen, from the lowest cosines to the highest: {rates} "
        f"({'rising throughout' if report['monotonic'] else 'not rising throughout'})\n"
        f"Cross counts too rare to use: {', '.join(dropped) or 'none'}"
    )
