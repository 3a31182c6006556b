"""The results as one HTML file with its plots inside, and the hybrid's chart as a file of its own."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from connectionmind.support.metrics import CUTOFFS

OURS, BASELINE = "#2f5fd0", "#8793a6"


def write_report(results: dict[str, Any], path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    plots = {"quality": _quality_plot(results)}
    if "hybrid" in results:
        plots["shares"] = _shares_plot(
            results["hybrid"], results["training"][0]["settings"]["budget"]
        )
        plots["hybrid"] = _hybrid_plot(results["hybrid"])
    images = {name: _embedded(figure) for name, figure in plots.items()}
    if "shares" in plots:
        plots["shares"].savefig(path.with_name("hybrid.svg"), metadata={"Date": None})
    path.write_text(
        templates.get_template("report.html.jinja").render(results, plots=images, cutoffs=CUTOFFS),
        encoding="utf-8",
    )


def _quality_plot(results: dict[str, Any]) -> Figure:
    methods, best = results["quality"]["methods"], results["quality"]["best_baseline"]
    figure = Figure((10, 3.6), layout="constrained")
    level, difference = figure.subplots(1, 2, sharey=True)
    for name, row in methods.items():
        colour, gap = (
            BASELINE if name in results["baseline_settings"] else OURS,
            row["against_best_baseline"],
        )
        level.bar_label(level.barh(name, row["ndcg@10"], color=colour), fmt="%.4f", padding=3)
        difference.plot([gap["low"], gap["high"]], [name, name], color=colour)
        difference.plot(gap["mean"], name, "o", color=colour, markersize=4)
    level.invert_yaxis()
    level.margins(x=0.18)
    level.set_xlabel("NDCG@10")
    difference.axvline(0, color="black", linewidth=0.6)
    difference.set_xlabel(f"Difference from {best}, with its 95% interval")
    return figure


def _shares_plot(rows: list[dict[str, Any]], budget: int) -> Figure:
    """Quality against time, as the policy's share of the users goes from none to all."""
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    routings = (
        ("random", "Users at random", BASELINE),
        ("activity", "The heaviest users first", OURS),
    )
    for routing, label, colour in routings:
        points = [row for row in rows if (row["routing"], row["budget"]) == (routing, budget)]
        times, scores = ([row[name] for row in points] for name in ("mean_ms", "ndcg@10"))
        axes.plot(times, scores, "o-", label=label, color=colour, markersize=4)
    for row, time, score in zip(points, times, scores, strict=True):
        axes.annotate(
            f"{row['share']:.0%}", (time, score), (5, -11), textcoords="offset points", color=OURS
        )
    axes.margins(0.08)
    axes.set_xlabel("Milliseconds for an explained top 10, as a mean")
    axes.set_ylabel("NDCG@10")
    axes.legend(title="Who goes to the policy", frameon=False)
    return figure


def _hybrid_plot(rows: list[dict[str, Any]]) -> Figure:
    """A line for each share of users, through its budgets."""
    figure = Figure((10, 3.2), layout="constrained")
    costs = {"edges": "Edges read", "tokens": "Tokens read", "mean_ms": "Milliseconds"}
    for axes, (cost, label) in zip(figure.subplots(1, 3, sharey=True), costs.items(), strict=True):
        for share in sorted({row["share"] for row in rows}):
            points = [
                (r[cost], r["ndcg@10"])
                for r in rows
                if (r["routing"], r["share"]) == ("activity", share)
            ]
            axes.plot(*zip(*points, strict=True), "o-", label=f"{share:.0%}", markersize=4)
        axes.set_xlabel(f"{label} for each user")
    figure.axes[0].set_ylabel("NDCG@10")
    figure.axes[0].legend(title="To the policy", frameon=False)
    return figure


def _embedded(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
