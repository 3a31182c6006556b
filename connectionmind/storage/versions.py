"""Keeping a bad training from going live, and going back to the one before it."""

from pathlib import Path
from typing import Any

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import DataError, ModelError
from connectionmind.graphs.changes import Interaction
from connectionmind.storage.formats import absorbed_by
from connectionmind.storage.journal import Journal
from connectionmind.support.folders import (
    MANIFEST,
    PREVIOUS,
    StoredParts,
    open_parts,
    publish,
    read_manifest,
    without_previous,
    writing,
)

MOST_ROWS_LOST = 1 / 4
MOST_USERS_LOST = 1 / 2
"""Higher, because a moving window of a log loses users as fast as it gains others."""


def check_not_smaller(folder: Path, dataset: Dataset, rows: int) -> None:
    """Refuse data that has lost much of what the folder's model was trained on.

    `rows` is the number of interactions in the export, without any post.
    """
    if not (folder / MANIFEST).exists():
        return
    stored = open_parts(folder)
    journal = Journal(folder)
    log_file = stored.checked("tables") / "interactions.parquet"
    log = pl.read_parquet(log_file, columns=["user"], glob=False)
    earlier_rows = stored.manifest["report"].get("rows")
    if earlier_rows is None:  # a model of an earlier format, whose tables may hold posts too
        earlier_rows = log.height - len(absorbed_by(stored))

    # Those who posted come back with the journal, and those who were deleted are meant to be gone.
    changes = [entry.change for entry in journal.entries()]
    posted = {change.user for change in changes if isinstance(change, Interaction)}
    earlier_users = set(log["user"].unique())
    earlier_users -= set(journal.removals().users_among(earlier_users))
    lost_users = earlier_users - set(dataset.interactions["user"].unique()) - posted

    if rows < (1 - MOST_ROWS_LOST) * earlier_rows:
        loss = (
            f"has {rows:,} interactions, "
            f"where the model in {folder} was trained on {earlier_rows:,}"
        )
    elif len(lost_users) > MOST_USERS_LOST * len(earlier_users):
        loss = (
            f"lacks {len(lost_users):,} of the {len(earlier_users):,} users "
            f"of the model in {folder}"
        )
    else:
        return
    raise DataError(
        f"the data {loss}. Is the export whole? "
        "If this is meant, give --allow-smaller, or allow_smaller=True to save"
    )


def previous_parts(folder: Path, manifest: dict[str, Any]) -> StoredParts:
    if PREVIOUS not in manifest:
        raise ModelError(
            f"{folder}: it holds no previous model; one is kept each time that it is trained again"
        )
    return open_parts(folder, manifest=manifest[PREVIOUS])


def rollback(folder: Path) -> dict[str, Any]:
    """Swap the previous model and the present one, and return the new manifest."""
    read_manifest(folder)  # refuses a folder that is no model before a lock is made in it
    with writing(folder):
        current = read_manifest(folder)
        previous = previous_parts(folder, current)
        previous.check_all()
        manifest = previous.manifest | {PREVIOUS: without_previous(current)}
        publish(folder, manifest)
    return manifest
