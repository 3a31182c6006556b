"""Prometheus metrics. No label holds an id."""

import os
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from connectionmind.answers.clicks import GROUPS, ClickThrough
from connectionmind.answers.results import Answer
from connectionmind.serving.keeper import Keeper

LATENCY_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
CLICK_GAUGES = {
    "impressions": "Impressions in the log.",
    "clicks": "Those of them that were clicked.",
    "rate": "Clicks for each impression.",
    "low": "The lower end of its 95% interval.",
    "high": "The upper end of its 95% interval.",
}


class Metrics:
    def __init__(self, keeper: Keeper | None) -> None:
        self._keeper = keeper
        registry = CollectorRegistry()
        self.registry = registry
        self._answers = Counter(
            "connectionmind_answers", "Answers given.", ["route"], registry=registry
        )
        self._seconds = Histogram(
            "connectionmind_answer_seconds",
            "Time to answer one user, batches aside.",
            ["route"],
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )
        self._fallbacks = Counter(
            "connectionmind_fallbacks",
            "Answers that the student gave for the policy.",
            registry=registry,
        )
        self._actions = Counter(
            "connectionmind_actions", "Actions that the policy wrote.", ["valid"], registry=registry
        )
        self.changes = Counter(
            "connectionmind_changes", "Changes stored.", ["type"], registry=registry
        )
        self.errors = Counter(
            "connectionmind_errors",
            "Requests that the model refused or failed.",
            ["status"],
            registry=registry,
        )

    def text(self) -> bytes:
        """Of all the service's processes, which count into files if there are several."""
        counted = self.registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            counted = CollectorRegistry()
            MultiProcessCollector(counted)
        return generate_latest(counted) + generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """The metrics that are read from the model when Prometheus asks, and are not counted."""
        if not self._keeper:
            return
        model = self._keeper.model
        yield InfoMetricFamily(
            "connectionmind_model", "The model being served.", {"version": model.model_version}
        )
        yield GaugeMetricFamily(
            "connectionmind_model_age_seconds", "Since it was trained.", model.model.age
        )
        if model.model.stored:
            yield from _click_metrics(model.click_through())

    def answered(self, answers: Sequence[Answer], seconds: float | None = None) -> None:
        for answer in answers:
            self._answers.labels(answer.route).inc()
            if answer.fallback:
                self._fallbacks.inc()
            if answer.actions:
                self._actions.labels("true").inc(answer.actions - answer.bad_actions)
                self._actions.labels("false").inc(answer.bad_actions)
            if seconds is not None:
                self._seconds.labels(answer.route).observe(seconds)


def _click_metrics(clicks: ClickThrough) -> Iterator[Metric]:
    """Gauges, since the log lets go of its oldest impressions."""
    for name, meaning in CLICK_GAUGES.items():
        gauge = GaugeMetricFamily(f"connectionmind_click_through_{name}", meaning, labels=GROUPS)
        for group, rate in clicks.rates.items():
            gauge.add_metric(group, getattr(rate, name))
        yield gauge
    gains = GaugeMetricFamily(
        "connectionmind_policy_gain",
        "The click-through of the policy's users less the control's, and its 95% interval.",
        labels=["model_trained", "value"],
    )
    for gain in clicks.gains:
        for value in ("difference", "low", "high"):
            gains.add_metric([gain.model_trained, value], getattr(gain, value))
    yield gains
