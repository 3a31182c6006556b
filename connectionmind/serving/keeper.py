"""The model that a server answers with: it takes up a new one from the folder, and has the journal folded in."""

import gc
import os
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable

from connectionmind.answers.router import is_instant
from connectionmind.exploration.environment import SHORTLISTED_PLACES
from connectionmind.recommender import Recommender
from connectionmind.support.folders import StoredParts, read_manifest
from connectionmind.support.progress import log

LOOK_SECONDS = 2.0


class Keeper:
    """A request takes `model` once, and keeps that one to its end."""

    def __init__(self, model: Recommender) -> None:
        self.model, self.refusal = model, ""
        """Why the folder's newest model is not the one being served."""
        self._refused = ""
        self._replaced: weakref.WeakValueDictionary[str, StoredParts] = (
            weakref.WeakValueDictionary()
        )
        self._refreshing: subprocess.Popen[bytes] | None = None

    def take_up(self) -> bool:
        """Switch to the folder's model, if it is another one that opens, answers and has forgotten nobody."""
        old = self.model
        assert old.model.stored
        folder, version = old.model.stored.folder, ""
        try:
            if (version := read_manifest(folder)["parts"]) in (old.model_version, self._refused):
                return False
            new = warmed(old.reopened())
            # The old journal is still open, even if the folder was replaced, so this is everyone who was removed.
            if back := len(old.removed - new.removed):
                raise LookupError(
                    f"it lacks {back} deletions of the model being served; train it with --journal-of"
                )
        except Exception as error:  # whatever is wrong with it, the old model goes on
            if str(error) != self.refusal:
                log.warning("The model in %s is not taken up: %s", folder, error)
            # A folder that is still being copied is tried again.
            self.refusal, self._refused = (
                str(error),
                version if isinstance(error, LookupError) else "",
            )
            return False
        self.model, self.refusal = new, ""
        self._replaced[old.model_version] = old.model.stored
        log.info("Now serving %s, trained %s", new.model_version, new.model.trained)
        return True

    def release_replaced(self) -> None:
        """Close the files of replaced models whose last request has ended. They may hold users deleted since."""
        if self._replaced:
            gc.collect()

    def refresh_if_due(self) -> None:
        """In a process of its own, so that answers do not share the interpreter with it."""
        stored = self.model.model.stored
        if not stored or not os.access(stored.folder, os.W_OK) or self.refusal:
            return
        if (
            self._refreshing is None or self._refreshing.poll() is not None
        ) and self.model.is_refresh_due:
            command = [sys.executable, "-m", "connectionmind", "refresh", os.fspath(stored.folder)]
            self._refreshing = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def watch(self, refresh_seconds: float) -> Callable[[], None]:
        """Until the returned function is called. With 0 seconds it only takes new models up."""
        stop = threading.Event()

        def run() -> None:
            last = time.monotonic()
            while not stop.wait(LOOK_SECONDS):
                self.take_up()
                self.release_replaced()
                if refresh_seconds and time.monotonic() - last >= refresh_seconds:
                    last = time.monotonic()
                    try:
                        self.refresh_if_due()
                    except Exception as error:
                        log.warning("No refresh was started: %s", error)

        def end() -> None:
            stop.set()
            if self._refreshing:
                self._refreshing.terminate()  # the folder changes all at once, so this leaves it as it was

        threading.Thread(target=run, daemon=True).start()
        return end


def warmed(model: Recommender) -> Recommender:
    """Loads the networks and compiles the kernels now, and not in the first user's request."""
    policy = model.load_policy()
    model.load_stages()
    for k in (SHORTLISTED_PLACES, SHORTLISTED_PLACES + 1):  # in one call, and step by step
        model.recommend(model.graph.nodes.own_id(0), k, "student", allow_unknown=True)
        if is_instant(policy):
            model.recommend(model.graph.nodes.own_id(0), k, "policy", allow_unknown=True)
    return model
