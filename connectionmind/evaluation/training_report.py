"""One page on a trained model: its data, its protocol, each phase with its curves, and some of its answers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from connectionmind.answers.results import Answer
from connectionmind.evaluation import training_summary
from connectionmind.recommender import Recommender
from connectionmind.training.stages import TASKS

WIDTH, HEIGHT = 240, 80
SAMPLES = {"The most active user": 0.0, "A typical user": 0.5, "A light user": 0.9}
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
        curves |= {
            f"{stage}: {name}": curve
            for name, curve in report.get(stage, {}).get("curves", {}).items()
        }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    page = templates.get_template("training_report.html.jinja").render(
        report=report,
        trained=model.model.trained,
        version=model.model_version,
        protocol=training_summary.protocol(report),
        limits=training_summary.limits(report),
        intervals=training_summary.intervals(report),
        checkpoints=training_summary.checkpoints(report),
        curves={phase: _curves_of(points) for phase, points in curves.items()},
        size=(WIDTH, HEIGHT),
        samples=_samples(model),
    )
    path.write_text(page, encoding="utf-8")


def _curves_of(points: Sequence[Mapping[str, Any]]) -> list[Curve]:
    curves = []
    for name in dict.fromkeys(name for point in points for name in point if name != "step"):
        steps, values = np.array(
            [(point["step"], point[name]) for point in points if name in point], float
        ).T
        if len(steps) > 1 and np.isfinite(values).all():
            xs = WIDTH * (steps - steps[0]) / np.ptp(steps)
            ys = (
                HEIGHT * (values.max() - values) / np.ptp(values)
                if np.ptp(values)
                else np.full(len(xs), HEIGHT / 2)
            )
            line = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
            curves.append(
                Curve(name.replace("_", " "), line, values[0], values[-1], int(steps[-1]))
            )
    return curves


def _samples(model: Recommender) -> dict[str, Answer]:
    """In the end user's view, since a report gets passed around."""
    users = model.users()
    degrees = model.graph.degrees(model.graph.nodes.known("user", users))
    by_activity = np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]
    chosen = {
        label: users[by_activity[int(share * len(by_activity))]] for label, share in SAMPLES.items()
    }
    return {
        label: model.recommend(user, SAMPLE_ITEMS).for_end_user() for label, user in chosen.items()
    }
