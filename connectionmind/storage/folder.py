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
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from connectionmind.errors import ModelError

FORMAT = "connectionmind-model"
FORMAT_VERSION = 1
MANIFEST, UNFINISHED, LOCK, WORK = "manifest.json", ".unfinished", ".lock", ".training"
PARTS = re.compile(r"parts-[0-9a-f]{12}")


@dataclass(frozen=True)
class StoredParts:
    folder: Path
    manifest: dict[str, Any]

    def checked(self, part: str) -> Path:
        """The path of a file or subfolder, once its contents are known to be as they were written."""
        root = self.folder / self.manifest["parts"]
        if not root.exists():
            raise ModelError(f"{root} is gone: the model was damaged, or replaced after it was opened")
        for name, recorded in self.manifest["files"].items():
            if Path(name).parts[0] == part and _fingerprint(root / name) != recorded:
                raise ModelError(f"{root / name}: altered since the model was saved")
        return root / part


def open_parts(folder: Path) -> StoredParts:
    manifest = read_manifest(folder)
    if manifest.get("format_version") != FORMAT_VERSION:
        raise ModelError(
            f"{folder}: model format {manifest.get('format_version')} is not one this release reads "
            f"({FORMAT_VERSION}); upgrade connectionmind"
        )
    if manifest.get("parts") != _parts_name(manifest.get("files")):
        raise ModelError(f"{folder / MANIFEST}: altered since the model was saved")
    for name, recorded in manifest["files"].items():
        path = folder / manifest["parts"] / name
        if not path.is_file() or path.stat().st_size != recorded["bytes"]:
            raise ModelError(f"{path}: missing, truncated or altered")
    return StoredParts(folder.absolute(), manifest)


def check_destination(folder: Path) -> None:
    """Refuse a place that holds anything but a model, or the remains of an interrupted training."""
    if folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        try:
            read_manifest(folder)
        except ModelError:
            raise ModelError(f"{folder}: exists and is not a model; choose a new or empty folder") from None


def write_parts(folder: Path, write: Callable[[Path], None], details: dict[str, Any]) -> StoredParts:
    """`write` fills the folder that it is given. `details` go into the manifest."""
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = folder / UNFINISHED
    with FileLock(folder / LOCK):
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir()
        try:
            write(unfinished)
            paths = sorted(path for path in unfinished.rglob("*") if path.is_file())
            files = {path.relative_to(unfinished).as_posix(): _fingerprint(path) for path in paths}
            parts = folder / _parts_name(files)
            manifest = {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "parts": parts.name,
                **details,
                "files": files,
            }
            (unfinished / MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")
            for name in files:
                _move(unfinished / name, parts / name)
            _move(unfinished / MANIFEST, folder / MANIFEST)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
        for entry in folder.iterdir():
            if PARTS.fullmatch(entry.name) and entry != parts:
                shutil.rmtree(entry, ignore_errors=True)
    return StoredParts(folder.absolute(), manifest)


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise ModelError(f"{folder}: not a model; it has no readable {MANIFEST}") from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ModelError(f"{folder}: not a model; its {MANIFEST} belongs to something else")
    return manifest


def _is_ours(entry: Path) -> bool:
    return entry.name in (UNFINISHED, LOCK, WORK) or bool(PARTS.fullmatch(entry.name))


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
