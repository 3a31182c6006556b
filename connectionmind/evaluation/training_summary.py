"""A training's report in sentences, for the terminal and for the page."""

from collections.abc import Mapping
from typing import Any

LABELS = {
    "later": "what users chose after a cutoff in time",
    "next": "each user's last item",
    "rest": "the last fifth of each user's history",
    "any": "a random fifth of each user's items",
}
FEW_EXAMPLES = 500
Z = 1.96


def protocol(report: Mapping[str, Any]) -> list[str]:
    """Which labels were used, on how many examples, and what the scores can be compared with."""
    predict = report["settings"]["predict"]
    examples = report["examples"]
    sentences = [
        f"The hidden labels were {LABELS[predict]} (--predict {predict}).",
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
            "A random split, as in many published figures, can score many times higher than a cutoff."
        )
    return sentences


def limits(report: Mapping[str, Any]) -> list[str]:
    """What the time limit cut short, and which optional stages learned nothing."""
    cut = report.get("cut_short")
    sentences = [f"The time limit cut these phases short: {', '.join(cut)}."] if cut else []
    return sentences + [
        f"The {name} stage learned nothing, and will not answer. Train it for longer, or on more data."
        for name in ("viewing", "query", "plans")
        if not report.get(name, {}).get("learned", True)
    ]


def intervals(report: Mapping[str, Any]) -> dict[str, tuple[float, float, float]]:
    """Each route's and each baseline's NDCG@10, and the ends of its 95% interval. An earlier release stored none."""
    return {
        name: (mean, max(mean - Z * error, 0.0), mean + Z * error)
        for name, (mean, error) in report.get("compared", {}).items()
    }


def checkpoints(report: Mapping[str, Any]) -> dict[str, tuple[float, str]]:
    """Each one's NDCG@10, and what it was kept as."""
    rows = {}
    for name, score in report["validation_ndcg@10"].items():
        roles = [role for role, kept in report["kept"].items() if kept == name]
        if roles or name not in report.get("compared", {}):
            rows[name] = score, f"kept as the {' and the '.join(roles)}" if roles else ""
    for stage in ("viewing", "query"):
        rows |= {
            name: (score, "")
            for name, score in report.get(stage, {}).get("validation_ndcg@10", {}).items()
        }
    return rows
