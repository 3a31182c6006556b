"""A training that takes over an earlier model's posts and optional stages."""

from collections.abc import Collection
from pathlib import Path

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import ModelError, OptionError
from connectionmind.storage.absorbing import absorb_into_export, keys_absorbed
from connectionmind.storage.item_details import earlier_of
from connectionmind.storage.journal import Journal
from connectionmind.storage.saving import stored_report, tasks_in
from connectionmind.support.progress import log
from connectionmind.training import optional
from connectionmind.training.method import Method
from connectionmind.training.model import Model
from connectionmind.training.settings import Settings
from connectionmind.training.stages import TASKS


def train_after(
    earlier: Path | None,
    dataset: Dataset,
    method: Method,
    settings: Settings,
    seed: int,
    minutes: float | None,
    stages: Collection[str],
    drop: Collection[str],
    work: Path | None,
) -> tuple[Model, Journal]:
    """`earlier` is the folder of that model, if there is one.

    The journal that is returned is a copy of that folder's, in memory.
    """
    droppable = set(TASKS) - set(stages)
    wrong = set(drop) - droppable
    if wrong:
        raise OptionError(
            f"{min(wrong)!r} cannot be dropped: it is no optional stage, or was also asked for"
        )
    if earlier and not earlier.exists():
        raise ModelError(f"{earlier}: there is no such folder to take the posts from")
    report = stored_report(earlier) if earlier else {}
    entries = Journal(earlier).entries() if earlier else []
    if entries:
        log.info("Taking in %s changes that were posted to %s", f"{len(entries):,}", earlier)
    exported_rows = dataset.interactions.height
    replaced = earlier_of(earlier, entries) if earlier else None
    dataset = absorb_into_export(dataset, entries, replaced)

    tasks = sorted({*stages, *tasks_in(report)} - set(drop))
    settings = optional.with_stored_settings(settings, report)
    model = optional.train_all(dataset, method, settings, seed, minutes, tasks, work)
    model.absorbed = keys_absorbed(entries)
    model.report |= {"dropped": sorted(drop), "rows": exported_rows}

    journal = Journal(None)
    journal.adopt(entries)
    return model, journal
