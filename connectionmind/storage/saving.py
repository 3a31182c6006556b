"""Saving into a folder that may hold another model, whose posts and optional stages are kept."""

from pathlib import Path
from typing import Any

from connectionmind.graphs.changes import removals_in
from connectionmind.storage.absorbing import already_exported
from connectionmind.storage.formats import save_model
from connectionmind.storage.journal import Journal
from connectionmind.storage.live import LiveState
from connectionmind.storage.refreshing import folded
from connectionmind.storage.versions import check_not_smaller
from connectionmind.support.cache import Cache
from connectionmind.support.folders import (
    MANIFEST,
    check_destination,
    is_same_training,
    read_manifest,
)
from connectionmind.support.progress import log
from connectionmind.training.model import Model
from connectionmind.training.stages import TASKS


def stored_report(folder: Path) -> dict[str, Any]:
    """Of the model in the folder; empty if there is none yet."""
    return read_manifest(folder)["report"] if (folder / MANIFEST).exists() else {}


def tasks_in(report: dict[str, Any]) -> list[str]:
    return [name for name in TASKS if name in report]


def save(live: LiveState, folder: Path, allow_smaller: bool) -> tuple[Model, Journal]:
    """Returns what to go on with: the model as it was saved, and the folder's journal."""
    check_destination(folder)
    live.current()  # brings `live.applied` up to date
    model = live.model
    journal = Journal(folder)
    may_refuse = (folder / MANIFEST).exists() and not allow_smaller
    if may_refuse and not is_same_training(read_manifest(folder), model.training):
        exported_rows = model.report.get("rows", model.dataset.interactions.height)
        check_not_smaller(folder, model.dataset, exported_rows)

    own = live.journal.entries()
    theirs = journal.entries()
    # The folder's posts will be replayed on this model, but for those that its data holds already.
    unseen = {entry.key for entry in theirs} - live.applied
    if unseen:
        model.absorbed |= already_exported(model.dataset, theirs) & unseen

    entries = [*own, *theirs]
    nodes = model.environment.graph.nodes
    deleted = removals_in(entries).user_digests
    if any(nodes.user_with_digest(digest) is not None for digest in deleted):
        log.info("Rebuilding the graph without the deleted users")
        model = folded(model, [], entries)

    _train_missing_tasks(model, stored_report(folder))
    save_model(model, folder, lambda: journal.adopt(own))
    return model, journal


def _train_missing_tasks(model: Model, report: dict[str, Any]) -> None:
    settled = [*model.tasks, *model.report.get("dropped", [])]
    missing = [name for name in tasks_in(report) if name not in settled]
    if not missing:
        return
    from connectionmind.training.optional import add_task, check_tasks, with_stored_settings
    from connectionmind.training.settings import Settings

    log.warning(
        "Training the stages that the folder has and this model lacks: %s", ", ".join(missing)
    )
    check_tasks(missing, model.dataset)
    settings = with_stored_settings(Settings(), report)
    for name in missing:
        add_task(model, name, getattr(settings, name), Cache(None))
