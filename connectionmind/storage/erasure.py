"""Taking deleted users out of every file of a model folder, and checking that they are out."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import ModelError
from connectionmind.graphs.changes import nodes_named
from connectionmind.graphs.removals import Removals
from connectionmind.storage.feedback import FeedbackLog
from connectionmind.storage.formats import write_model
from connectionmind.storage.journal import Journal
from connectionmind.storage.migrations import is_outdated
from connectionmind.storage.refreshing import folded
from connectionmind.support.folders import (
    FEEDBACK,
    JOURNAL,
    OLD_MANIFEST,
    PARTS,
    PREVIOUS,
    WORK,
    StoredParts,
    is_ours,
    leftovers,
    open_parts,
    publish,
    read_manifest,
    remove,
    sweep,
    without_previous,
    writing,
)
from connectionmind.support.progress import log
from connectionmind.training.model import Model, in_iso

Opener = Callable[[StoredParts], Model]
"""Opens a stored model with whatever code of the user's own it needs."""


@dataclass(frozen=True)
class Receipt:
    """The record that a user was erased, and of the files that were checked for them."""

    user: str
    """The id of the user who was erased."""
    folder: str
    """The path of the model's folder."""
    time: str
    """The time at which the files were checked, in ISO 8601."""
    checked: dict[str, str]
    """Each of the model's files, by its path in the folder, with what it was found not to hold.

    Files of weights and arrays hold only numbers, and are listed as not searched.
    """
    not_checked: list[str]
    """The names of the files and folders in the folder that are no part of the model."""

    def to_dict(self) -> dict[str, Any]:
        """Give the receipt in a form that can be written as JSON.

        Returns:
            A dictionary that has each field under its name.
        """
        return dict(vars(self))


def is_tidy(folder: Path, journal: Journal) -> bool:
    """Whether a refresh would find no earlier files to remove or to rebuild."""
    removals = journal.removals()
    if leftovers(folder):
        return False
    if removals.user_digests and any(folder.glob(OLD_MANIFEST.format("*"))):
        return False
    return _previous_with_deleted_users(folder, removals) is None


def purge_previous(folder: Path, journal: Journal, open_model: Opener) -> None:
    """Build the previous model again without the deleted users, so that a rollback stays possible.

    A previous model that cannot be built again is removed.
    """
    stored = _previous_with_deleted_users(folder, journal.removals())
    if stored is None:
        return
    log.info("Taking the deleted users out of the previous model")
    model = _without_deleted_users(stored, journal, open_model)
    with writing(folder):
        manifest = read_manifest(folder)
        if manifest.get(PREVIOUS) != stored.manifest:  # another process replaced it meanwhile
            return
        manifest = without_previous(manifest)
        if model is None:
            log.warning("Removing the previous model, which holds the rows of deleted users")
        else:
            manifest = manifest | {PREVIOUS: write_model(model, folder)}
        publish(folder, manifest)


def _without_deleted_users(
    stored: StoredParts, journal: Journal, open_model: Opener
) -> Model | None:
    """None if the model is of a format that would need training, or cannot be opened."""
    if is_outdated(stored):
        return None
    try:
        return folded(open_model(stored), [], journal.entries())
    except ModelError as error:
        log.warning("The previous model cannot be opened: %s", error)
        return None


def drop_earlier_formats(folder: Path) -> None:
    """Remove the manifests that an upgrade kept. The next sweep then removes their parts."""
    for manifest in folder.glob(OLD_MANIFEST.format("*")):
        log.warning("Removing %s and its parts, which may hold the rows of deleted users", manifest)
        remove(manifest)


def finish_erasing(folder: Path, journal: Journal, user: str) -> Receipt:
    """For a user who is deleted, in a folder that was refreshed since."""
    remove(folder / WORK)  # an interrupted training's stages may hold their searches and tags
    sweep(folder)
    journal.compact()
    with writing(folder):
        checked, holding = _inspect(folder, journal, user)
        others = sorted(entry.name for entry in folder.iterdir() if not is_ours(entry))
    if holding:
        raise ModelError(f"{folder / holding[0]}: it still holds the user; erase them again")
    return Receipt(user, str(folder), in_iso(time.time()), checked, others)


def is_in_any_file(folder: Path, journal: Journal, user: str) -> bool:
    with writing(folder):
        _, holding = _inspect(folder, journal, user)
    return bool(holding)


def _previous_with_deleted_users(folder: Path, removals: Removals) -> StoredParts | None:
    manifest = read_manifest(folder)
    if PREVIOUS not in manifest or not removals.user_digests:
        return None
    stored = open_parts(folder, manifest=manifest[PREVIOUS])
    names = _node_names(stored.checked("nodes.parquet"))
    users = names.filter(names.str.starts_with("user:")).str.strip_prefix("user:")
    return stored if removals.users_among(users) else None


def _node_names(file: Path) -> pl.Series:
    return pl.read_parquet(file, columns=["name"], glob=False)["name"]


def _inspect(folder: Path, journal: Journal, user: str) -> tuple[dict[str, str], list[str]]:
    """What each of the model's files was checked for, and the files that hold the user."""
    checked = {}
    holding = []
    for entry in sorted(filter(is_ours, folder.iterdir())):
        is_part = bool(PARTS.fullmatch(entry.name))
        files = [entry] if entry.is_file() else sorted(filter(Path.is_file, entry.rglob("*")))
        for file in files:
            name = file.relative_to(folder).as_posix()
            finding, holds_user = _inspect_file(file, journal, user, is_part)
            checked[name] = finding
            if holds_user:
                holding.append(name)
    return checked, holding


def _inspect_file(file: Path, journal: Journal, user: str, is_part: bool) -> tuple[str, bool]:
    """What the receipt says of the file, and whether the file holds the user after all.

    A short id such as 8 occurs in any file by chance. So each kind of file is searched only in the
    places where it would hold an id.
    """
    node = f"user:{user}"
    if is_part and file.name == "nodes.parquet":
        return "no node of theirs", node in _node_names(file)
    if is_part and file.suffix == ".parquet":
        table = pl.read_parquet(file, glob=False)
        return "no row of theirs", user in Dataset.ids_in(table, "user")
    if file.name == FEEDBACK:
        finding = "no impression or click of theirs, in its rows or its bytes"
        return finding, FeedbackLog(file.parent).holds(user)
    if file.suffix == ".safetensors":
        return "not searched: it holds only numbers, and none for a user who has no node", False
    if file.name == JOURNAL:
        finding = "no post of theirs, in its rows or its bytes; a digest of their id keeps them out"
        return finding, _is_in_journal(journal, user)
    return "no mention of them", json.dumps(node).encode() in file.read_bytes()


def _is_in_journal(journal: Journal, user: str) -> bool:
    contents = journal.contents()
    spelled = json.dumps(user, ensure_ascii=False)
    in_bytes = any(f'"{field}":{spelled}'.encode() in contents for field in ("user", "friend"))
    in_rows = any(f"user:{user}" in nodes_named(entry.change) for entry in journal.entries())
    return in_rows or in_bytes
