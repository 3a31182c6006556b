"""Saving a model into a folder that may hold another, with a journal and optional tasks that must not be lost."""

from pathlib import Path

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


def stored_report(folder: Path) -> dict:
    """Of the model in the folder; empty if there is none yet."""
    return read_manifest(folder)["report"] if (folder / MANIFEST).exists() else {}


def tasks_in(report: dict) -> list[str]:
    return [name for name in TASKS if name in report]


def save(live: LiveState, folder: Path, allow_smaller: bool) -> tuple[Model, Journal]:
    """Returns what to go on with: the model as it was saved, and the folder's journal."""
    check_destination(folder)
    live.current()
    model = live.model
    journal = Journal(folder)
    if (
        (folder / MANIFEST).exists()
        and not allow_smaller
        and not is_same_training(read_manifest(folder), model.training)
    ):
        check_not_smaller(
            folder, model.dataset, model.report.get("rows", model.dataset.interactions.height)
        )
    own = live.journal.entries()
    theirs = journal.entries()
    if unseen := {entry.key for entry in theirs} - live.applied:
        model.absorbed |= already_exported(model.dataset, theirs) & unseen
    nodes = model.environment.graph.nodes
    if any(
        nodes.user_with_digest(digest) is not None
        for digest in removals_in([*own, *theirs]).user_digests
    ):
        log.info("Rebuilding the graph without the deleted users")
        model = folded(model, [], [*own, *theirs])
    _train_missing_tasks(model, stored_report(folder))
    save_model(model, folder, lambda: journal.adopt(own))
    return model, journal


def _train_missing_tasks(model: Model, report: dict) -> None:
    if missing := [
        name
        for name in tasks_in(report)
        if name not in (*model.tasks, *model.report.get("dropped", []))
    ]:
        from connectionmind.training.optional import add_task, check_tasks, with_stored_settings
        from connectionmind.training.settings import Settings

        log.warning(
            "Training the stages that the folder has and this model lacks: %s", ", ".join(missing)
        )
        check_tasks(missing, model.dataset)
        settings = with_stored_settings(Settings(), report)
        for name in missing:
            add_task(model, name, getattr(settings, name), Cache(None))
