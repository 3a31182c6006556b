"""An open model and its folder: saving, refreshing and erasing, each of which may put another LiveState in place."""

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
    """A folder of an earlier format is upgraded. `own_parts` are the user's features, policy and student."""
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
    return read_model(
        stored, own_parts.get("features") or {}, own_parts.get("policy"), own_parts.get("student")
    )


class KeptModel:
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
            self.feedback.forget(
                [digest_of(change.user) for change in changes if isinstance(change, DeleteUser)]
            )
        return posted

    @property
    def feedback(self) -> FeedbackLog:
        return FeedbackLog(self._folder("impressions and clicks are kept in its folder"))

    def post_feedback(self, events: Sequence[Feedback]) -> int:
        removed = self.live.current().removed
        events = [event for event in events if f"user:{event.user}" not in removed]
        stored = self.feedback.add(events)
        # One of these users may have been deleted in between.
        self.feedback.forget((self.live.current().removed - removed).user_digests)
        return stored

    def save(self, folder: Path, allow_smaller: bool) -> None:
        with self._writing:
            self._go_on_with(*saving.save(self.live, folder, allow_smaller))
        self._tidy()

    def refresh(self) -> int:
        folder = self._folder("a refresh rewrites its folder")
        if count := refreshing.refresh(self.live.model, self.live.journal):
            self._reopen()
        if self.live.journal.removals().user_digests:
            erasure.drop_earlier_formats(folder)
        self._tidy()
        return count

    def is_refresh_due(self) -> bool:
        folder = self._folder("a refresh rewrites its folder")
        return bool(refreshing.due(self.live.model, self.live.journal)) or not erasure.is_tidy(
            folder, self.live.journal
        )

    def erase(self, deletion: DeleteUser) -> Receipt:
        folder = self._folder("erasing rewrites its folder")
        if read_manifest(folder)["parts"] != self.live.model.version:
            self._reopen()
        journal = self.live.journal
        is_unknown = f"user:{deletion.user}" not in self.live.current().graph.nodes
        if is_unknown and erasure.is_in_any_file(folder, journal, deletion.user):
            journal.append([deletion], self.live.model.meanings)  # only an earlier model knows them
            journal.announce()
        else:
            self.post([deletion])
        self.refresh()
        return erasure.finish_erasing(folder, journal, deletion.user)

    def previous(self) -> State:
        """What a rollback would answer from. It is not kept, so that an erasure can remove its files."""
        folder = self._folder("only a folder keeps the previous model")
        stored = versions.previous_parts(folder, read_manifest(folder))
        if migrations.is_outdated(stored):
            raise ModelError(
                f"{folder}: its previous model is of an earlier format, and would have to be trained again"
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
        """Leave no file in the folder that is out of use, or that holds a user whom the present model is rid of."""
        erasure.purge_previous(self._folder(), self.live.journal, self._opened)
        self.feedback.forget(self.live.journal.removals().user_digests)
        gc.collect()  # a replaced model holds its files open for as long as a cycle holds it
        sweep(self._folder())
