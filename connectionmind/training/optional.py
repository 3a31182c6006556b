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
from connectionmind.training.stages import TASKS, Trained, task_named


def train_all(
    dataset: Dataset,
    method: Method,
    settings: Settings,
    seed: int,
    minutes: float | None,
    tasks: Collection[str],
    work: Path | None,
) -> Model:
    """Each optional task gets as much time as all the plain phases. Finished ones are kept under `work`."""
    if minutes is not None and not minutes > 0:
        raise OptionError(f"minutes must be above zero, not {minutes}")
    check_tasks(tasks, dataset)
    share = math.inf if minutes is None else 60 * minutes / (1 + len(set(tasks)))
    run = (
        fingerprint(
            *dataset.tables.values(), dataset.predict, method.policy, settings, seed, minutes
        )
        if work
        else ""
    )
    cache, deadline = (
        Cache(work / run if work and method.is_built_in else None),
        time.monotonic() + share,
    )
    model = Training(dataset, method, settings, seed, cache, deadline).model()
    for name in (name for name in TASKS if name in tasks):
        deadline += share
        add_task(model, name, getattr(settings, name), cache, deadline)
    return model


def check_tasks(names: Collection[str], dataset: Dataset) -> None:
    """Whatever can be refused before the minutes that the other phases take."""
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
    model: Model, name: str, settings: Any, cache: Cache, deadline: float = math.inf
) -> None:
    log.info("The %s stage", name)
    task, started = task_named(name), time.monotonic()

    def write(trained: Trained, path: Path) -> None:
        trained.part.write_part(path)
        (path / "report.json").write_text(json.dumps(trained.report), encoding="utf-8")

    def read(path: Path) -> Trained:
        return Trained(
            task.read(path, model, "transformers"),
            json.loads((path / "report.json").read_text("utf-8")),
        )

    with noting_cuts(name, model.report.setdefault("cut_short", [])):
        part, report = cache.get(
            name, lambda: task.train(model, settings, model.report["seed"], deadline), write, read
        )
    attach(model, name, Trained(part, report | {"settings": asdict(settings)}))
    model.report["seconds"][name] = round(time.monotonic() - started, 1)


def with_stored_settings(settings: Settings, report: Mapping[str, Any]) -> Settings:
    """Each optional task that `settings` leaves at its defaults takes those with which `report`'s was trained."""
    stored = {
        name: report[name]["settings"] for name in TASKS if "settings" in report.get(name, {})
    }
    return replace(
        settings,
        **{
            name: stored[name]
            for name in stored
            if getattr(settings, name) == getattr(Settings(), name)
        },
    )
