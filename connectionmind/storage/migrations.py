"""A folder of format 1 or 2, trained again from its own tables and journal. Their rankers have no counterpart."""

import json
import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from connectionmind.cache import Cache
from connectionmind.errors import ModelError
from connectionmind.folders import JOURNAL, UPGRADING, StoredParts, open_parts
from connectionmind.progress import log
from connectionmind.storage.formats import save_model
from connectionmind.storage.journal import Journal
from connectionmind.tasks import Trained
from connectionmind.training.model import Model, read_tables
from connectionmind.training.settings import Settings

FIRST_FORMAT_OPENED = 3
STILL_MEANT = ("folds", "examples", "fewest_steps", "lora_rank", "titles")


def is_outdated(stored: StoredParts) -> bool:
    return stored.manifest["format_version"] < FIRST_FORMAT_OPENED


def upgrade(folder: Path) -> bool:
    """Whether there was anything to do. The old parts and their manifest stay in the folder."""
    if not is_outdated(open_parts(folder)):
        return False
    with FileLock(folder / UPGRADING):  # several servers may start at once
        if not is_outdated(stored := open_parts(folder)):
            return False
        journal = Journal(folder)
        save_model(retrained(stored, journal), folder, lambda: journal.adopt([]), is_upgrade=True)
    return True


def can_upgrade(folder: Path) -> bool:
    return os.access(folder, os.W_OK)


def retrained(stored: StoredParts, journal: Journal) -> Model:
    """Deleted users leave the tables. Every other change stays in the journal, and is replayed as before."""
    from connectionmind.training.optional import add_task, attach
    from connectionmind.training.pipeline import Method, Training

    report, facts = stored.manifest["report"], json.loads(stored.checked("graph.json").read_text(encoding="utf-8"))
    if facts["absorbed"] and not (stored.folder / JOURNAL).exists():
        raise ModelError(f"{stored.folder / JOURNAL}: it is missing, and it records who was deleted; restore it")
    dataset = read_tables(stored)
    dataset = dataset.without_nodes(journal.removals().users_among(dataset.ids("user")), [])
    # A pretrained policy's folder holds its whole weights, so nothing is downloaded.
    policy = "compact" if report["policy"] == "compact" else str(stored.checked("policy"))
    settings = Settings() if policy == "compact" else Settings.read("small-llm")
    settings = replace(settings, **{name: report["settings"][name] for name in STILL_MEANT})
    with _showing_progress():
        log.info("%s is of format %d, and is trained again once", stored.folder, stored.manifest["format_version"])
        model = Training(dataset, Method(policy), settings, report["seed"], Cache(None)).model()
        model.absorbed = frozenset(facts["absorbed"]).intersection(entry.key for entry in journal.entries())
        model.report["policy"] = report["policy"]
        if stored.has("viewing"):
            add_task(model, "viewing", settings.viewing, Cache(None))
        if stored.has("query"):
            attach(model, "query", _with_stored_encoder(model, stored, settings))
        if stored.has("plans"):
            attach(model, "plans", _stored_planner(model, stored))
    return model


def _with_stored_encoder(model: Model, stored: StoredParts, settings: Settings) -> Trained:
    from connectionmind.tasks.query.encoder import Encoder
    from connectionmind.tasks.query.training import QueryTraining

    training = QueryTraining(model, settings.query, model.report["seed"])
    search = training.search(math.inf, Encoder.load(stored.checked("query") / "encoder"))
    return Trained(search, stored.manifest["report"]["query"] | training.report)


def _stored_planner(model: Model, stored: StoredParts) -> Trained:
    from connectionmind.tasks.plans.days import day_examples
    from connectionmind.tasks.plans.planner import EXAMPLES_CHECKED, Planner

    planner = Planner.read_part(stored.checked("plans"))
    planner.check_learning(day_examples(model.environment.graph, model.visits, planner.library, EXAMPLES_CHECKED, 0))
    return Trained(planner, planner.report)


@contextmanager
def _showing_progress() -> Iterator[None]:
    """A program that has set up no logging would otherwise seem to hang in `load` for minutes."""
    handler, level = logging.NullHandler() if log.hasHandlers() else logging.StreamHandler(), log.level
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
