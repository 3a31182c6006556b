"""Progress of long work: a bar on a terminal, and elsewhere plain lines in the log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger("connectionmind")

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 10
SECONDS_BEFORE_A_BAR = 0.5


class AboveBars(logging.StreamHandler):
    """Writes each line without breaking a bar that is being shown."""

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(self.stream):
            super().emit(record)


class Ticker:
    """Reports how much of a job is done. It shows nothing unless the logger takes INFO."""

    def __init__(self, job: str, total: int) -> None:
        self._job = job
        self._total = total
        self._reported = time.monotonic()
        self._bar = None
        if log.isEnabledFor(logging.INFO) and sys.stderr and sys.stderr.isatty():
            self._bar = tqdm(
                desc=f"  {job}",
                total=total,
                leave=False,
                delay=SECONDS_BEFORE_A_BAR,
                dynamic_ncols=True,
            )

    def at(self, done: int) -> None:
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif time.monotonic() - self._reported >= SECONDS_BETWEEN_LINES:
            log.info("  %s: %s of %s", self._job, f"{done:,}", f"{self._total:,}")
            self._reported = time.monotonic()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def track(things: Iterable[T], job: str, total: int) -> Iterator[T]:
    ticker = Ticker(job, total)
    try:
        for done, thing in enumerate(things):
            ticker.at(done)
            yield thing
    finally:
        ticker.close()
