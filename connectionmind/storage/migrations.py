"""Upgrading a folder of format 1 or 2.

The rankers of those formats cannot be converted, so the model is trained again from the folder's
own tables and journal.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from connectionmind.errors import ModelError
from connectionmind.storage.formats import read_facts, save_model
from connectionmind.storage.journal import Journal
from connectionmind.support.cache import Cache
from connectionmind.support.folders import JOURNAL, UPGRADING, StoredParts, open_parts
from connectionmind.support.progress import log
from connectionmind.training.model import Model, read_tables
from connectionmind.training.settings import DEFAULT_POLICY, Settings, is_pretrained
from connectionmind.training.stages import TASKS, Trained, task_named

FIRST_FORMAT_OPENED = 3
SETTINGS_KEPT = ("folds", "examples", "fewest_steps", "lora_rank", "titles")
"""The stored settings that still mean what they did."""


def is_outdated(stored: StoredParts) -> bool:
    return stored.manifest["format_version"] < FIRST_FORMAT_OPENED


def upgrade(folder: Path) -> bool:
    """Whether there was anything to do. The old parts and their manifest stay in the folder."""
    if not is_outdated(open_parts(folder)):
        return False
    with FileLock(folder / UPGRADING):  # several servers may start at once
        stored = open_parts(folder)
        if not is_outdated(stored):
            return False
        journal = Journal(folder)
        model = retrained(stored, journal)
        # Any write upgrades the journal, even one of no entries.
        save_model(model, folder, lambda: journal.adopt([]), is_upgrade=True)
    return True


def can_upgrade(folder: Path) -> bool:
    return os.access(folder, os.W_OK)


def retrained(stored: StoredParts, journal: Journal) -> Model:
    """Deleted users leave the tables. Every other change stays in the journal, to be replayed."""
    from connectionmind.training.method import Method
    from connectionmind.training.pipeline import Training
    from connectionmind.training.rebuilding import attach

    report = stored.manifest["report"]
    absorbed = frozenset(read_facts(stored)["absorbed"])
    if absorbed and not (stored.folder / JOURNAL).exists():
        raise ModelError(
            f"{stored.folder / JOURNAL}: it is missing, and it records who was deleted; restore it"
        )
    dataset = read_tables(stored)
    deleted = journal.removals().users_among(dataset.ids("user"))
    dataset = dataset.without_nodes(deleted, [])
    # A pretrained policy's folder holds its whole weights, so nothing is downloaded.
    policy = str(stored.checked("policy")) if is_pretrained(report["policy"]) else DEFAULT_POLICY
    kept_settings = {name: report["settings"][name] for name in SETTINGS_KEPT}
    settings = replace(Settings.of(None, policy), **kept_settings)

    with _showing_progress():
        version = stored.manifest["format_version"]
        log.info("%s is of format %d, and is trained again once", stored.folder, version)
        model = Training(dataset, Method(policy), settings, report["seed"], Cache(None)).model()
        model.absorbed = absorbed.intersection(entry.key for entry in journal.entries())
        if is_pretrained(policy):
            model.report["policy"] = report["policy"]
        for name in filter(stored.has, TASKS):
            part, task_report = task_named(name).from_earlier_format(
                stored.checked(name), model, getattr(settings, name)
            )
            attach(model, name, Trained(part, report.get(name, {}) | task_report))
    return model


@contextmanager
def _showing_progress() -> Iterator[None]:
    """A program that has set up no logging would otherwise seem to hang in `load` for minutes."""
    handler = logging.NullHandler() if log.hasHandlers() else logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
