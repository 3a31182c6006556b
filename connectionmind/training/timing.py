"""How a training's time limit is shared among its phases, and how long each one took."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from connectionmind.support.fitting import noting_cuts, share_of

TIME_SHARES = {
    "examples": 0.2,
    "ranker": 0.3,
    "comparison": 0.15,
    "pretraining": 0.45,
    "sft": 0.25,
    "grpo": 0.35,
    "student": 0.5,
    "catching up": 0.8,
}
"""With a time limit, the share of the remaining time that each phase may take."""


class PhaseTimer:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.seconds: dict[str, float] = {}
        self.cut_short: list[str] = []
        """The phases that left work out to meet their deadline."""

    @contextmanager
    def phase(self, name: str) -> Iterator[float]:
        """Gives the phase's deadline, and records how long it took."""
        started = time.monotonic()
        # A walk's matrix products are too small to gain from threads.
        with threadpool_limits(1, "blas"), noting_cuts(name, self.cut_short):
            yield share_of(self.deadline, TIME_SHARES.get(name, 1))
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - started, 1)
