"""The results as one HTML file with its plots inside, and the hybrid's chart as an SVG file."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from connectionmind.support.metrics import CUTOFFS

OUR_COLOUR = "#2f5fd0"
BASELINE_COLOUR = "#8793a6"


def write_report(results: dict[str, Any], path: Path) -> None:
    plots = {"quality": _quality_plot(results)}
    if "hybrid" in results:
        trained_budget = results["training"][0]["settings"]["budget"]
        plots["shares"] = _shares_plot(results["hybrid"], trained_budget)
        plots["hybrid"] = _hybrid_plot(results["hybrid"])
    images = {name: _embedded(figure) for name, figure in plots.items()}
    if "shares" in plots:
        plots["shares"].savefig(path.with_name("hybrid.svg"), metadata={"Date": None})

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True)
    template = templates.get_template("report.html.jinja")
    path.write_text(template.render(results, plots=images, cutoffs=CUTOFFS), encoding="utf-8")


def _quality_plot(results: dict[str, Any]) -> Figure:
    """Each method's NDCG@10 on the left, and its difference from the best baseline on the right."""
    quality = results["quality"]
    figure = Figure((10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for name, row in quality["methods"].items():
        colour = BASELINE_COLOUR if name in results["baseline_settings"] else OUR_COLOUR
        bar = left.barh(name, row["ndcg@10"], color=colour)
        left.bar_label(bar, fmt="%.4f", padding=3)
        gap = row["against_best_baseline"]
        right.plot([gap["low"], gap["high"]], [name, name], color=colour)
        right.plot(gap["mean"], name, "o", color=colour, markersize=4)
    left.invert_yaxis()
    left.margins(x=0.18)
    left.set_xlabel("NDCG@10")
    right.axvline(0, color="black", linewidth=0.6)
    right.set_xlabel(f"Difference from {quality['best_baseline']}, with its 95% interval")
    return figure


def _shares_plot(rows: list[dict[str, Any]], budget: int) -> Figure:
    """Quality against time, as the policy's share of the users goes from none to all."""
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    at_budget = [row for row in rows if row["budget"] == budget]
    at_random = [row for row in at_budget if row["routing"] == "random"]
    by_activity = [row for row in at_budget if row["routing"] == "activity"]
    lines = [
        (at_random, "Users at random", BASELINE_COLOUR),
        (by_activity, "The heaviest users first", OUR_COLOUR),
    ]
    for points, label, colour in lines:
        times = [row["mean_ms"] for row in points]
        scores = [row["ndcg@10"] for row in points]
        axes.plot(times, scores, "o-", label=label, color=colour, markersize=4)
    for row in by_activity:
        label = f"{row['share']:.0%}"
        point = (row["mean_ms"], row["ndcg@10"])
        axes.annotate(label, point, (5, -11), textcoords="offset points", color=OUR_COLOUR)
    axes.margins(0.08)
    axes.set_xlabel("Milliseconds for an explained top 10, as a mean")
    axes.set_ylabel("NDCG@10")
    axes.legend(title="Who goes to the policy", frameon=False)
    return figure


def _hybrid_plot(rows: list[dict[str, Any]]) -> Figure:
    """A line for each share of users, through its budgets."""
    figure = Figure((10, 3.2), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    costs = {"edges": "Edges read", "tokens": "Tokens read", "mean_ms": "Milliseconds"}
    by_activity = [row for row in rows if row["routing"] == "activity"]
    for axes, (cost, label) in zip(panels, costs.items(), strict=True):
        for share in sorted({row["share"] for row in rows}):
            points = [row for row in by_activity if row["share"] == share]
            amounts = [row[cost] for row in points]
            scores = [row["ndcg@10"] for row in points]
            axes.plot(amounts, scores, "o-", label=f"{share:.0%}", markersize=4)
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
