"""Whether the service can store what is posted to it."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from connectionmind.errors import ModelError
from connectionmind.serving.keeper import Keeper

SECONDS_OF_DOUBT = 60
"""Writes are reported as failing for so long after one has failed, unless a later one succeeds.

A trial write is small, and may pass where a real one did not.
"""


class Health:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        stored = keeper.model.model.stored
        self._is_read_only = stored is not None and not os.access(stored.folder, os.W_OK)
        self._failed_at = -math.inf

    @contextmanager
    def watching_a_write(self) -> Iterator[None]:
        try:
            yield
        except (ModelError, OSError):
            self._failed_at = time.monotonic()
            raise
        self._failed_at = -math.inf

    def status(self) -> str:
        """A folder that could not be written at the start is taken to be read-only on purpose."""
        if self._is_read_only:
            return "read-only"
        try:
            self._keeper.model.try_writing()
        except ModelError:
            return "writes fail"
        failed_lately = time.monotonic() - self._failed_at < SECONDS_OF_DOUBT
        return "writes fail" if failed_lately else "ok"
