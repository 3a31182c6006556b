"""An open model and its folder: posting, saving, refreshing and erasing.

The last three rewrite the folder, and may then put another LiveState in place.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from connectionmind.errors import ModelError, OptionError
from connectionmind.graphs.changes import Change, DeleteUser
from connectionmind.graphs.removals import digest_of
from connectionmind.storage import erasure, migrations, refreshing, saving, versions
from connectionmind.storage.erasure import Receipt
from connectionmind.storage.feedback import Feedback, FeedbackLog
from connectionmind.storage.formats import read_model
from connectionmind.storage.journal import Journal, Posted
from connectionmind.storage.live import LiveState, State
from connectionmind.support.folders import StoredParts, open_parts, read_manifest, sweep
from connectionmind.support.progress import log
from connectionmind.support.wording import Wording
from connectionmind.training.model import Model


def open_model(folder: Path, own_parts: Mapping[str, Any]) -> tuple[Model, Journal]:
    """`own_parts` are the user's features, policy and student. An outdated folder is upgraded."""
    stored = open_parts(folder)
    if migrations.is_outdated(stored):
        if not migrations.can_upgrade(folder):
            log.warning(
                "%s cannot be written, so its upgrade lasts only as long as this process", folder
            )
            journal = Journal(folder)
            return migrations.retrained(stored, journal), journal
        migrations.upgrade(folder)
        stored = open_parts(folder)
    return _read(stored, own_parts), Journal(folder)


def _read(stored: StoredParts, own_parts: Mapping[str, Any]) -> Model:
    features = own_parts.get("features") or {}
    return read_model(stored, features, own_parts.get("policy"), own_parts.get("student"))


class KeptModel:
    """Readers take `live` without a lock. Writers take turns."""

    def __init__(
        self, model: Model, journal: Journal, wording: Wording, own_parts: Mapping[str, Any]
    ) -> None:
        self.live = LiveState(model, journal, wording)
        self.own_parts = own_parts
        self._writing = threading.Lock()

    def post(self, changes: Sequence[Change], skip_removed: bool = False) -> Posted:
        with self._writing:
            posted = self.live.post(changes, skip_removed)
        if self.live.model.stored:
            deleted = [change.user for change in changes if isinstance(change, DeleteUser)]
            self.feedback.forget([digest_of(user) for user in deleted])
        return posted

    @property
    def feedback(self) -> FeedbackLog:
        return FeedbackLog(self._folder("impressions and clicks are kept in its folder"))

    def post_feedback(self, events: Sequence[Feedback]) -> Posted:
        removed = self.live.current().removed
        kept = []
        skipped = []
        for place, event in enumerate(events):
            if event.user is not None and f"user:{event.user}" in removed:
                skipped.append(place)
            else:
                kept.append(event)
        stored = self.feedback.add(kept)
        # One of these users may have been deleted in between.
        removed_since = self.live.current().removed - removed
        self.feedback.forget(removed_since.user_digests)
        return Posted(stored, skipped)

    def save(self, folder: Path, allow_smaller: bool) -> None:
        with self._writing:
            model, journal = saving.save(self.live, folder, allow_smaller)
            self._go_on_with(model, journal)
        self._tidy()

    def refresh(self) -> int:
        folder = self._folder("a refresh rewrites its folder")
        count = refreshing.refresh(self.live.model, self.live.journal)
        if count:
            self._reopen()
        if self.live.journal.removals().user_digests:
            erasure.drop_earlier_formats(folder)
        self._tidy()
        return count

    def is_refresh_due(self) -> bool:
        folder = self._folder("a refresh rewrites its folder")
        if refreshing.due(self.live.model, self.live.journal):
            return True
        return not erasure.is_tidy(folder, self.live.journal)

    def erase(self, deletion: DeleteUser) -> Receipt:
        folder = self._folder("erasing rewrites its folder")
        if read_manifest(folder)["parts"] != self.live.model.version:
            self._reopen()
        journal = self.live.journal
        is_unknown = f"user:{deletion.user}" not in self.live.current().graph.nodes
        if is_unknown and erasure.is_in_any_file(folder, journal, deletion.user):
            # Only an earlier model knows the user, so `post` would refuse their id.
            journal.append([deletion], self.live.model.meanings)
            journal.announce()
        else:
            self.post([deletion])
        self.refresh()
        return erasure.finish_erasing(folder, journal, deletion.user)

    def previous(self) -> State:
        """What a rollback would answer from. It is not kept, so an erasure can remove its files."""
        folder = self._folder("only a folder keeps the previous model")
        stored = versions.previous_parts(folder, read_manifest(folder))
        if migrations.is_outdated(stored):
            raise ModelError(
                f"{folder}: its previous model is of an earlier format, "
                "and would have to be trained again"
            )
        return LiveState(self._opened(stored), self.live.journal, self.live.wording).current()

    def _folder(self, why: str = "it has no folder") -> Path:
        if self.live.model.stored is None:
            raise OptionError(f"save the model first: {why}")
        return self.live.model.stored.folder

    def _opened(self, stored: StoredParts) -> Model:
        return _read(stored, {**self.own_parts, "features": self.live.model.environment.features})

    def _reopen(self) -> None:
        model = self._opened(open_parts(self._folder()))
        with self._writing:
            self._go_on_with(model, self.live.journal)

    def _go_on_with(self, model: Model, journal: Journal) -> None:
        live = LiveState(model, journal, self.live.wording)
        live.current()  # before any reader has to wait for it
        self.live = live

    def _tidy(self) -> None:
        """Take deleted users out of the previous model and the feedback; remove unused files."""
        erasure.purge_previous(self._folder(), self.live.journal, self._opened)
        self.feedback.forget(self.live.journal.removals().user_digests)
        gc.collect()  # a replaced model in a reference cycle would keep its files open
        sweep(self._folder())
