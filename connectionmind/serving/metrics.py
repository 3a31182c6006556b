"""Prometheus metrics. No label holds an id."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram

from connectionmind.results import Answer

SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._answers = Counter("connectionmind_answers", "Answers given.", ["route"], registry=registry)
        self._seconds = Histogram(
            "connectionmind_answer_seconds",
            "Time to answer one user, batches aside.",
            ["route"],
            buckets=SECONDS,
            registry=registry,
        )
        self._fallbacks = Counter(
            "connectionmind_fallbacks", "Answers that the student gave for the policy.", registry=registry
        )
        self._actions = Counter(
            "connectionmind_actions", "Actions that the policy wrote.", ["valid"], registry=registry
        )
        self.changes = Counter("connectionmind_changes", "Changes stored.", ["type"], registry=registry)
        self.errors = Counter(
            "connectionmind_errors", "Requests that the model refused or failed.", ["status"], registry=registry
        )

    def answered(self, answers: Sequence[Answer], seconds: float | None = None) -> None:
        for answer in answers:
            self._answers.labels(answer.route).inc()
            self._fallbacks.inc(bool(answer.fallback))
            self._actions.labels("true").inc(answer.actions - answer.bad_actions)
            self._actions.labels("false").inc(answer.bad_actions)
            if seconds is not None:
                self._seconds.labels(answer.route).observe(seconds)
