"""A training's report in sentences, for the terminal and for the page."""

from collections.abc import Mapping
from typing import Any

WHAT_IS_HIDDEN = {
    "later": "what users chose after a cutoff in time",
    "next": "each user's last item",
    "rest": "the last fifth of each user's history",
    "any": "a random fifth of each user's items",
}
FEW_EXAMPLES = 500
STANDARD_ERRORS_FOR_95 = 1.96
"""A 95% interval reaches this many standard errors to each side of the mean."""


def protocol(report: Mapping[str, Any]) -> list[str]:
    """Which labels were used, on how many examples, and what the scores can be compared with."""
    predict = report["settings"]["predict"]
    examples = report["examples"]
    sentences = [
        f"The hidden labels were {WHAT_IS_HIDDEN[predict]} (--predict {predict}).",
        f"It learned from {examples['training']:,} examples.",
        f"It was validated on {examples['validation']:,} examples of other users.",
    ]
    if examples["validation"] < FEW_EXAMPLES:
        sentences.append("That is few, so the scores are rough.")
    sentences.append(
        "Compare these scores only with each other: validation has less data than the saved model."
    )
    if predict == "later":
        sentences.append(
            "A random split, as in many published figures, "
            "can score many times higher than a cutoff."
        )
    return sentences


def limits(report: Mapping[str, Any]) -> list[str]:
    """What the time limit cut short, and which optional stages learned nothing."""
    sentences = []
    cut_short = report.get("cut_short")
    if cut_short:
        sentences.append(f"The time limit cut these phases short: {', '.join(cut_short)}.")
    for stage in ("viewing", "query", "plans"):
        if not report.get(stage, {}).get("learned", True):
            sentences.append(
                f"The {stage} stage learned nothing, and will not answer. "
                "Train it for longer, or on more data."
            )
    return sentences


def intervals(report: Mapping[str, Any]) -> dict[str, tuple[float, float, float]]:
    """Each route's and each baseline's NDCG@10, and the ends of its 95% interval.

    A model of an earlier release has none.
    """
    rows = {}
    for name, (mean, standard_error) in report.get("compared", {}).items():
        margin = STANDARD_ERRORS_FOR_95 * standard_error
        rows[name] = (mean, max(mean - margin, 0.0), mean + margin)
    return rows


def checkpoints(report: Mapping[str, Any]) -> dict[str, tuple[float, str]]:
    """Each one's NDCG@10, and what it was kept as. Of those in `intervals`, only any kept."""
    rows = {}
    for name, score in report["validation_ndcg@10"].items():
        roles = [role for role, kept in report["kept"].items() if kept == name]
        if roles:
            rows[name] = (score, f"kept as the {' and the '.join(roles)}")
        elif name not in report.get("compared", {}):
            rows[name] = (score, "")
    for stage in ("viewing", "query"):
        for name, score in report.get(stage, {}).get("validation_ndcg@10", {}).items():
            rows[name] = (score, "")
    return rows
