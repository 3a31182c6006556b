"""A folder whose contents change all at once, and are checked when read.

    manifest.json    the format version, and the name and checksums of the current parts
    parts-<hash>/    the files

New parts are written beside the old ones, and one rename of the manifest switches over.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl
import safetensors
from filelock import FileLock

from connectionmind.errors import ModelError

MODEL, PLANNER = "connectionmind-model", "connectionmind-planner"
FORMAT_VERSION = 3
MANIFEST, UNFINISHED, LOCK, WORK = "manifest.json", ".unfinished", ".lock", ".training"
JOURNAL, REMOVALS = "journal.sqlite", "removals.json"
OLD_MANIFEST = "manifest.format-{}.json"
"""While it is there, the parts that it names are kept."""
PARTS = re.compile(r"parts-[0-9a-f]{12}")


class StoredParts:
    """Every file is held open, so that a part that is read late is still there after the folder was retrained."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest, self._root = folder, manifest, folder / manifest["parts"]
        self._held, self._lock = ExitStack(), threading.Lock()
        weakref.finalize(self, self._held.close)
        self._files = {name: self._held.enter_context((self._root / name).open("rb")) for name in manifest["files"]}

    def has(self, part: str) -> bool:
        return any(Path(name).parts[0] == part for name in self._files)

    def checked(self, part: str) -> Path:
        """The path of a file or subfolder, once its contents are known to be as they were written."""
        names, root = [name for name in self._files if Path(name).parts[0] == part], self._root
        with self._lock:
            if not all((root / name).exists() for name in names):
                root = Path(self._held.enter_context(tempfile.TemporaryDirectory()))
                for name in names:
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    with (root / name).open("wb") as copy:
                        self._files[name].seek(0)
                        shutil.copyfileobj(self._files[name], copy)
        for name in names:
            if _fingerprint(root / name) != self.manifest["files"][name]:
                raise ModelError(f"{self._root / name}: altered since the model was saved")
        return root / part


def open_parts(folder: Path, kind: str = MODEL) -> StoredParts:
    manifest = read_manifest(folder, kind)
    if manifest.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise ModelError(
            f"{folder}: model format {manifest.get('format_version')} is not one this release reads "
            f"(1 to {FORMAT_VERSION}); upgrade connectionmind"
        )
    if manifest.get("parts") != _parts_name(manifest.get("files")):
        raise ModelError(f"{folder / MANIFEST}: altered since the model was saved")
    for name, recorded in manifest["files"].items():
        path = folder / manifest["parts"] / name
        if not path.is_file() or path.stat().st_size != recorded["bytes"]:
            raise ModelError(f"{path}: missing, truncated or altered")
    return StoredParts(folder.absolute(), manifest)


def check_destination(folder: Path, kind: str = MODEL) -> None:
    """Refuse a place that holds anything but a model, or the remains of an interrupted training."""
    if folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        try:
            read_manifest(folder, kind)
        except ModelError:
            raise ModelError(f"{folder}: exists and is not a {_noun(kind)}; choose a new or empty folder") from None


def write_parts(
    folder: Path, write: Callable[[Path], None], details: dict[str, Any], kind: str = MODEL, keep_old: bool = False
) -> StoredParts:
    """`write` fills the folder that it is given. `details` go into the manifest."""
    check_destination(folder, kind)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):
            if keep_old:
                shutil.copyfile(
                    folder / MANIFEST, folder / OLD_MANIFEST.format(read_manifest(folder)["format_version"])
                )
            manifest = _switch_over(folder, write, {"format": kind, "format_version": FORMAT_VERSION, **details})
            return StoredParts(folder.absolute(), manifest)
    except (OSError, safetensors.SafetensorError, pl.exceptions.PolarsError) as error:
        raise ModelError(
            f"{folder}: the {_noun(kind)} could not be written, and what was there is unchanged: {error}"
        ) from error


def _switch_over(folder: Path, write: Callable[[Path], None], manifest: dict[str, Any]) -> dict[str, Any]:
    unfinished = folder / UNFINISHED
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    try:
        write(unfinished)
        follow_umask(unfinished)
        paths = sorted(path for path in unfinished.rglob("*") if path.is_file())
        files = {path.relative_to(unfinished).as_posix(): _fingerprint(path) for path in paths}
        parts = folder / _parts_name(files)
        manifest = manifest | {"parts": parts.name, "files": files}
        (unfinished / MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")
        for name in files:
            _move(unfinished / name, parts / name)
        _move(unfinished / MANIFEST, folder / MANIFEST)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    kept = "".join(path.read_text(encoding="utf-8") for path in folder.glob(OLD_MANIFEST.format("*")))
    for entry in folder.iterdir():
        if PARTS.fullmatch(entry.name) and entry != parts and entry.name not in kept:
            shutil.rmtree(entry, ignore_errors=True)
    return manifest


def read_manifest(folder: Path, *kinds: str) -> dict[str, Any]:
    """Of a model, unless other kinds are named."""
    kinds = kinds or (MODEL,)
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise ModelError(f"{folder}: not a {_noun(kinds[0])}; it has no readable {MANIFEST}") from error
    found = manifest.get("format") if isinstance(manifest, dict) else None
    if found not in kinds:
        owner = f"a {_noun(found)}" if found in (MODEL, PLANNER) else "something else"
        raise ModelError(f"{folder}: not a {_noun(kinds[0])}; its {MANIFEST} belongs to {owner}")
    return manifest


def follow_umask(folder: Path) -> None:
    """safetensors writes files that only their owner can read. A new file shows what the umask allows."""
    probe = folder / ".probe"
    probe.touch()
    mode = probe.stat().st_mode
    probe.unlink()
    for path in folder.rglob("*"):
        if path.is_file():
            path.chmod(mode)


def _noun(kind: str) -> str:
    return kind.partition("-")[2]


def _is_ours(entry: Path) -> bool:
    return entry.name in (UNFINISHED, LOCK, WORK, JOURNAL, REMOVALS) or bool(PARTS.fullmatch(entry.name))


def _parts_name(files: object) -> str:
    return "parts-" + hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:12]


def _fingerprint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {"bytes": path.stat().st_size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _move(source: Path, destination: Path) -> None:
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)
