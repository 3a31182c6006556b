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
    user: str
    folder: str
    time: str
    """When the files were checked, in ISO 8601."""
    checked: dict[str, str]
    """Each file, with what it was found not to hold."""
    not_checked: list[str]
    """Files in the folder that are no part of the model."""

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def is_tidy(folder: Path, journal: Journal) -> bool:
    """Whether a refresh would find no earlier files to remove or to rebuild."""
    removals = journal.removals()
    has_earlier_format = bool(removals.user_digests) and any(folder.glob(OLD_MANIFEST.format("*")))
    return not (leftovers(folder) or has_earlier_format or _previous_holding(folder, removals))


def purge_previous(folder: Path, journal: Journal, open_model: Opener) -> None:
    """The previous model is built again without the deleted users, so that a rollback stays possible."""
    if stored := _previous_holding(folder, journal.removals()):
        log.info("Taking the deleted users out of the previous model")
        try:
            model = (
                None if is_outdated(stored) else folded(open_model(stored), [], journal.entries())
            )
        except ModelError as error:
            log.warning("The previous model cannot be opened: %s", error)
            model = None
        with writing(folder):
            manifest = read_manifest(folder)
            if manifest.get(PREVIOUS) == stored.manifest:
                if model is None:
                    log.warning(
                        "Removing the previous model, which holds the rows of deleted users"
                    )
                rebuilt = {PREVIOUS: write_model(model, folder)} if model else {}
                publish(folder, without_previous(manifest) | rebuilt)


def drop_earlier_formats(folder: Path) -> None:
    """An upgrade keeps the parts that it replaced. Without their manifest, the next sweep removes them."""
    for manifest in folder.glob(OLD_MANIFEST.format("*")):
        log.warning("Removing %s and its parts, which may hold the rows of deleted users", manifest)
        remove(manifest)


def finish_erasing(folder: Path, journal: Journal, user: str) -> Receipt:
    """For a user who is deleted, in a folder that was refreshed since."""
    remove(folder / WORK)  # an interrupted training's stages may hold their searches and tags
    sweep(folder)
    journal.compact()
    with writing(folder):
        checked, traces = _inspect(folder, journal, user)
        others = sorted(entry.name for entry in folder.iterdir() if not is_ours(entry))
    if traces:
        raise ModelError(f"{folder / traces[0]}: it still holds the user; erase them again")
    return Receipt(user, str(folder), in_iso(time.time()), checked, others)


def is_in_any_file(folder: Path, journal: Journal, user: str) -> bool:
    with writing(folder):
        return bool(_inspect(folder, journal, user)[1])


def _previous_holding(folder: Path, removals: Removals) -> StoredParts | None:
    manifest = read_manifest(folder)
    if PREVIOUS not in manifest or not removals.user_digests:
        return None
    stored = open_parts(folder, manifest=manifest[PREVIOUS])
    names = pl.read_parquet(stored.checked("nodes.parquet"), columns=["name"], glob=False)["name"]
    users = names.filter(names.str.starts_with("user:")).str.strip_prefix("user:")
    return stored if removals.users_among(users) else None


def _inspect(folder: Path, journal: Journal, user: str) -> tuple[dict[str, str], list[str]]:
    """What each of the model's files was checked for, and the files that failed."""
    checked = {}
    traces = []
    for entry in sorted(filter(is_ours, folder.iterdir())):
        for file in [entry] if entry.is_file() else sorted(filter(Path.is_file, entry.rglob("*"))):
            name = file.relative_to(folder).as_posix()
            checked[name], holds_user = _inspect_file(
                file, journal, user, bool(PARTS.fullmatch(entry.name))
            )
            traces += [name] if holds_user else []
    return checked, traces


def _inspect_file(file: Path, journal: Journal, user: str, is_part: bool) -> tuple[str, bool]:
    """A short id such as 8 stands in any file by chance, so each kind of file is searched where it would hold one."""
    node = f"user:{user}"
    if is_part and file.name == "nodes.parquet":
        return "no node of theirs", node in pl.read_parquet(file, columns=["name"], glob=False)[
            "name"
        ]
    if is_part and file.suffix == ".parquet":
        return "no row of theirs", user in Dataset.ids_in(pl.read_parquet(file, glob=False), "user")
    if file.name == FEEDBACK:
        return "no impression or click of theirs, in its rows or its bytes", FeedbackLog(
            file.parent
        ).holds(user)
    if file.suffix == ".safetensors":
        return "not searched: it holds only numbers, and none for a user who has no node", False
    data = journal.contents() if file.name == JOURNAL else file.read_bytes()
    if file.name == JOURNAL:
        spelled = json.dumps(user, ensure_ascii=False)
        in_bytes = any(f'"{field}":{spelled}'.encode() in data for field in ("user", "friend"))
        in_rows = any(node in nodes_named(entry.change) for entry in journal.entries())
        return (
            "no post of theirs, in its rows or its bytes; a digest of their id keeps them out",
            in_rows or in_bytes,
        )
    return "no mention of them", json.dumps(node).encode() in data
