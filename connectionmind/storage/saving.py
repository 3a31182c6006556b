"""Saving a model into a folder that may hold another, with a journal and optional tasks that must not be lost."""

import tempfile
from pathlib import Path

from connectionmind.cache import Cache
from connectionmind.folders import MANIFEST, check_destination, read_manifest
from connectionmind.graphs.schema import Kind
from connectionmind.progress import log
from connectionmind.storage.absorbing import already_exported, deleted_users, strengths_of, without_users
from connectionmind.storage.formats import save_model
from connectionmind.storage.journal import Journal
from connectionmind.storage.live import LiveState
from connectionmind.tasks import TASKS
from connectionmind.training.model import Model


def stored_report(folder: Path) -> dict:
    """Of the model in the folder; empty if there is none yet."""
    return read_manifest(folder)["report"] if (folder / MANIFEST).exists() else {}


def tasks_in(report: dict) -> list[str]:
    return [name for name in TASKS if name in report]


def save(live: LiveState, folder: Path) -> LiveState:
    """Returns the state to go on with, whose changes go to `folder`."""
    check_destination(folder)
    live.catch_up()
    model, journal, own = live.model, Journal(folder), live.journal.entries()
    theirs, before = journal.entries(), (model.environment, model.absorbed)
    if unseen := {entry.key for entry in theirs} - live.applied:
        model.absorbed |= already_exported(model.dataset, theirs, strengths_of(model.dataset, theirs)) & unseen
    graph = model.environment.graph
    if deleted := [user for user in deleted_users([*own, *theirs]) if f"user:{user}" in graph.nodes.numbers]:
        model = _without(model, deleted)
    _train_missing_tasks(model, stored_report(folder))
    save_model(model, folder, lambda: journal.adopt(own))
    if (model.environment, model.absorbed) != before:
        return LiveState(model, journal, live.environment.wording)
    live.journal, live.entries_read = journal, 0
    return live


def _without(model: Model, users: list[str]) -> Model:
    from connectionmind.training.optional import rebuilt

    log.info("Rebuilding the graph without %d deleted users", len(users))
    graph = model.environment.graph
    items = list(map(graph.nodes.own_id, graph.of_kind(Kind.ITEM).tolist())) if model.tasks else []
    with tempfile.TemporaryDirectory() as scratch:
        return rebuilt(model, without_users(model.dataset, users, items), Path(scratch))


def _train_missing_tasks(model: Model, report: dict) -> None:
    if missing := [name for name in tasks_in(report) if name not in (*model.tasks, *model.report.get("dropped", []))]:
        from connectionmind.training.optional import add_task, check_tasks, with_stored_settings
        from connectionmind.training.settings import Settings

        log.warning("Training the stages that the folder has and this model lacks: %s", ", ".join(missing))
        check_tasks(missing, model.dataset)
        settings = with_stored_settings(Settings(), report)
        for name in missing:
            add_task(model, name, getattr(settings, name), Cache(None))
