"""A copy of a model's folder as it was at one moment, made while the folder is in use."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from connectionmind.errors import ModelError
from connectionmind.storage.journal import Journal
from connectionmind.support.folders import (
    FEEDBACK,
    JOURNAL,
    MANIFEST,
    PREVIOUS,
    REMOVALS,
    open_parts,
    read_manifest,
    writing,
)


def back_up(folder: Path, copy: Path) -> None:
    """The copy appears only once it is whole, and has been checked."""
    read_manifest(folder)
    if copy.exists():
        raise ModelError(f"{copy}: already exists; choose a new name for the backup")
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
        unfinished = Path(scratch) / "backup"
        unfinished.mkdir()
        with writing(folder):  # no save or refresh may replace the parts meanwhile
            _copy_files(folder, unfinished)
        open_parts(unfinished).check_all()
        Journal(unfinished)  # opening a journal checks it
        unfinished.rename(copy)


def _copy_files(folder: Path, copy: Path) -> None:
    manifest = read_manifest(folder)
    for model in (manifest, manifest.get(PREVIOUS)):
        if model:
            shutil.copytree(folder / model["parts"], copy / model["parts"], dirs_exist_ok=True)
    # A journal may hold more removals than its count says, but never fewer. So the count is
    # copied first, in case a user is deleted meanwhile.
    for name in (MANIFEST, REMOVALS):
        if (folder / name).exists():
            shutil.copy(folder / name, copy / name)
    for name in (JOURNAL, FEEDBACK):
        if (folder / name).exists():
            _copy_database(folder / name, copy / name)


def _copy_database(source: Path, copy: Path) -> None:
    copy.touch()
    shutil.copymode(source, copy)
    try:
        with (
            closing(sqlite3.connect(source, timeout=30)) as live,
            closing(sqlite3.connect(copy)) as backup,
        ):
            live.backup(backup)
    except sqlite3.Error as error:
        raise ModelError(f"{source}: {error}") from error
