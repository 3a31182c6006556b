"""The model that a server answers with.

Its keeper takes up any new model in the folder, and has the journal folded in from time to time.
"""

import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from connectionmind.answers.router import is_instant
from connectionmind.exploration.environment import SHORTLISTED_PLACES
from connectionmind.recommender import Recommender
from connectionmind.support.folders import StoredParts, read_manifest
from connectionmind.support.progress import log

SECONDS_BETWEEN_LOOKS = 2.0


class Keeper:
    """A request takes `model` once, and keeps that one to its end."""

    def __init__(self, model: Recommender) -> None:
        self.model = model
        self.refusal = ""
        """Why the folder's newest model is not the one being served."""
        self._refused_version = ""
        self._replaced: WeakValueDictionary[str, StoredParts] = WeakValueDictionary()
        """The parts of the replaced models that are still in memory, by version."""
        self._refreshing: subprocess.Popen[bytes] | None = None

    def take_up(self) -> bool:
        """Switch to the folder's model if it is new, opens, answers, and lacks no deletion."""
        old = self.model
        assert old.model.stored
        folder = old.model.stored.folder
        version = ""
        try:
            version = read_manifest(folder)["parts"]
            if version in (old.model_version, self._refused_version):
                return False
            new = warmed(old.reopened())
            # The old journal stays open even if the folder is replaced, so it has every removal.
            lacking = len(old.removed - new.removed)
            if lacking:
                raise LookupError(
                    f"it lacks {lacking} deletions of the model being served; "
                    "train it with --journal-of"
                )
        except Exception as error:  # whatever is wrong with it, the old model goes on
            if str(error) != self.refusal:
                log.warning("The model in %s is not taken up: %s", folder, error)
            self.refusal = str(error)
            # After any other error it is tried again, since it may only be partly copied so far.
            self._refused_version = version if isinstance(error, LookupError) else ""
            return False
        self.model = new
        self.refusal = ""
        self._replaced[old.model_version] = old.model.stored
        log.info("Now serving %s, trained %s", new.model_version, new.model.trained)
        return True

    def release_replaced(self) -> None:
        """Close the files of replaced models whose last request has ended.

        Those files may hold users who were deleted since.
        """
        if self._replaced:
            gc.collect()

    def refresh_if_due(self) -> None:
        """In a process of its own, so that answers do not share the interpreter with it."""
        stored = self.model.model.stored
        if not stored or not os.access(stored.folder, os.W_OK) or self.refusal:
            return
        is_refreshing = self._refreshing is not None and self._refreshing.poll() is None
        if not is_refreshing and self.model.is_refresh_due:
            command = [sys.executable, "-m", "connectionmind", "refresh", os.fspath(stored.folder)]
            self._refreshing = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def watch(self, refresh_seconds: float) -> Callable[[], None]:
        """Watch the folder in a thread, until the returned function is called.

        With `refresh_seconds` of 0 it takes new models up, but starts no refresh.
        """
        stop = threading.Event()

        def run() -> None:
            last_refresh = time.monotonic()
            while not stop.wait(SECONDS_BETWEEN_LOOKS):
                self.take_up()
                self.release_replaced()
                if refresh_seconds and time.monotonic() - last_refresh >= refresh_seconds:
                    last_refresh = time.monotonic()
                    try:
                        self.refresh_if_due()
                    except Exception as error:
                        log.warning("No refresh was started: %s", error)

        def end() -> None:
            stop.set()
            if self._refreshing:
                # A refresh changes the folder all at once, so ending it does no harm.
                self._refreshing.terminate()

        threading.Thread(target=run, daemon=True).start()
        return end


def warmed(model: Recommender) -> Recommender:
    """Loads the networks and compiles the kernels now, and not in the first user's request."""
    policy = model.load_policy()
    model.load_stages()
    user = model.graph.nodes.own_id(0)
    # The shorter list is made in one compiled call, and the longer one step by step.
    for k in (SHORTLISTED_PLACES, SHORTLISTED_PLACES + 1):
        model.recommend(user, k, "student", allow_unknown=True)
        if is_instant(policy):
            model.recommend(user, k, "policy", allow_unknown=True)
    return model
