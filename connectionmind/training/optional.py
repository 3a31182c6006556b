"""A whole training: the plain model, and then the optional tasks that were asked for."""

import json
import math
import os
import time
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import DataError, OptionError
from connectionmind.support.cache import Cache, fingerprint
from connectionmind.support.fitting import noting_cuts
from connectionmind.support.progress import log
from connectionmind.training.method import Method
from connectionmind.training.model import Model
from connectionmind.training.pipeline import Training
from connectionmind.training.rebuilding import attach
from connectionmind.training.settings import Settings
from connectionmind.training.stages import TASKS, TaskSettings, Trained, task_named


def train_all(
    dataset: Dataset,
    method: Method,
    settings: Settings,
    seed: int,
    minutes: float | None,
    tasks: Collection[str],
    work: Path | None,
) -> Model:
    """Each optional task gets as much time as all the plain phases together.

    Finished phases are kept under `work`, so that a rerun resumes.
    """
    if minutes is not None and not minutes > 0:
        raise OptionError(f"minutes must be above zero, not {minutes}")
    check_tasks(tasks, dataset)
    seconds_each = math.inf if minutes is None else 60 * minutes / (1 + len(set(tasks)))

    cache = Cache(None)
    if work and method.is_built_in:
        tables = dataset.tables.values()
        run = fingerprint(*tables, dataset.predict, method.policy, settings, seed, minutes)
        cache = Cache(work / run)

    deadline = time.monotonic() + seconds_each
    model = Training(dataset, method, settings, seed, cache, deadline).model()
    for name in TASKS:
        if name in tasks:
            deadline += seconds_each
            add_task(model, name, getattr(settings, name), cache, deadline)
    return model


def check_tasks(names: Collection[str], dataset: Dataset) -> None:
    """Refuses what cannot be trained, before the other phases have taken their minutes."""
    for name in names:
        if "RANK" in os.environ:
            raise OptionError(
                "the optional stages train in one process; run train without accelerate launch"
            )
        try:
            task_named(name).check(dataset)
        except DataError as error:
            raise DataError(
                f"{error}. If the model has this stage already, --drop {name} goes without it"
            ) from error


def add_task(
    model: Model, name: str, settings: TaskSettings, cache: Cache, deadline: float = math.inf
) -> None:
    log.info("The %s stage", name)
    task = task_named(name)
    started = time.monotonic()

    def train() -> Trained:
        return task.train(model, settings, model.report["seed"], deadline)

    def write(trained: Trained, path: Path) -> None:
        trained.part.write_part(path)
        (path / "report.json").write_text(json.dumps(trained.report), encoding="utf-8")

    def read(path: Path) -> Trained:
        part = task.read(path, model, "transformers")
        return Trained(part, json.loads((path / "report.json").read_text("utf-8")))

    with noting_cuts(name, model.report.setdefault("cut_short", [])):
        part, report = cache.get(name, train, write, read)
    attach(model, name, Trained(part, report | {"settings": asdict(settings)}))
    model.report["seconds"][name] = round(time.monotonic() - started, 1)


def with_stored_settings(settings: Settings, report: Mapping[str, Any]) -> Settings:
    """Each optional task that `settings` leaves at its defaults takes its settings in `report`."""
    defaults = Settings()
    stored = {}
    for name in TASKS:
        is_at_defaults = getattr(settings, name) == getattr(defaults, name)
        if is_at_defaults and "settings" in report.get(name, {}):
            stored[name] = report[name]["settings"]
    return replace(settings, **stored)
