"""Progress of long work, reported through the `connectionmind` logger."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

log = logging.getLogger("connectionmind")

T = TypeVar("T")
SECONDS_BETWEEN_REPORTS = 10


class Ticker:
    """Logs how far a job has come, rarely enough to suit a terminal and a log file alike."""

    def __init__(self, job: str, total: int) -> None:
        self.job, self.total = job, total
        self._reported = time.monotonic()

    def at(self, done: int) -> None:
        if time.monotonic() - self._reported >= SECONDS_BETWEEN_REPORTS:
            log.info("  %s: %s of %s", self.job, f"{done:,}", f"{self.total:,}")
            self._reported = time.monotonic()


def track(things: Iterable[T], job: str, total: int) -> Iterator[T]:
    ticker = Ticker(job, total)
    for done, thing in enumerate(things):
        ticker.at(done)
        yield thing
