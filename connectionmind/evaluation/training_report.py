"""One page on a trained model: its data, its protocol, its phases' curves, and some answers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from connectionmind.answers.results import Answer
from connectionmind.evaluation import training_summary
from connectionmind.recommender import Recommender
from connectionmind.support.compiled import Array
from connectionmind.training.stages import TASKS

CHART_WIDTH = 240
CHART_HEIGHT = 80
SAMPLE_USERS = {"The most active user": 0.0, "A typical user": 0.5, "A light user": 0.9}
"""Each one's place in the order of activity, as a share of the users."""
SAMPLE_ITEMS = 3


class Curve(NamedTuple):
    name: str
    points: str
    """As SVG's polyline takes them."""
    first: float
    last: float
    steps: int


def write_training_report(model: Recommender, path: Path) -> None:
    report = model.report
    curves = dict(report["curves"])
    for stage in TASKS:
        for name, curve in report.get(stage, {}).get("curves", {}).items():
            curves[f"{stage}: {name}"] = curve
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True)
    page = templates.get_template("training_report.html.jinja").render(
        report=report,
        trained=model.model.trained,
        version=model.model_version,
        protocol=training_summary.protocol(report),
        limits=training_summary.limits(report),
        intervals=training_summary.intervals(report),
        checkpoints=training_summary.checkpoints(report),
        curves={phase: _curves_of(points) for phase, points in curves.items()},
        size=(CHART_WIDTH, CHART_HEIGHT),
        samples=_samples(model),
    )
    path.write_text(page, encoding="utf-8")


def _curves_of(points: Sequence[Mapping[str, float]]) -> list[Curve]:
    """One for each quantity that a phase logged more than once."""
    names = dict.fromkeys(name for point in points for name in point if name != "step")
    curves = []
    for name in names:
        logged = [point for point in points if name in point]
        steps = np.array([point["step"] for point in logged], float)
        values = np.array([point[name] for point in logged], float)
        if len(steps) > 1 and np.isfinite(values).all():
            label = name.replace("_", " ")
            line = _polyline(steps, values)
            curves.append(Curve(label, line, values[0], values[-1], int(steps[-1])))
    return curves


def _polyline(steps: Array, values: Array) -> str:
    """Scaled to fill the chart. In SVG, y grows downwards."""
    xs = CHART_WIDTH * (steps - steps[0]) / np.ptp(steps)
    if np.ptp(values):
        ys = CHART_HEIGHT * (values.max() - values) / np.ptp(values)
    else:
        ys = np.full(len(xs), CHART_HEIGHT / 2)
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))


def _samples(model: Recommender) -> dict[str, Answer]:
    """In the end user's view, since a report gets passed around."""
    users = model.users()
    degrees = model.graph.degrees(model.graph.nodes.known("user", users))
    by_activity = np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]
    samples = {}
    for label, share in SAMPLE_USERS.items():
        user = users[by_activity[int(share * len(by_activity))]]
        samples[label] = model.recommend(user, SAMPLE_ITEMS).for_end_user()
    return samples
