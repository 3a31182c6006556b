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

import polars as pl
import safetensors
from filelock import FileLock

from connectionmind.errors import ModelError

MODEL, PLANNER = "connectionmind-model", "connectionmind-planner"
FORMAT_VERSION = 2
MANIFEST, UNFINISHED, LOCK, WORK = "manifest.json", ".unfinished", ".lock", ".training"
PARTS = re.compile(r"parts-[0-9a-f]{12}")


@dataclass(frozen=True)
class StoredParts:
    folder: Path
    manifest: dict[str, Any]

    def has(self, part: str) -> bool:
        return any(Path(name).parts[0] == part for name in self.manifest["files"])

    def checked(self, part: str) -> Path:
        """The path of a file or subfolder, once its contents are known to be as they were written."""
        root = self.folder / self.manifest["parts"]
        if not root.exists():
            raise ModelError(f"{root} is gone: the model was damaged, or replaced after it was opened")
        for name, recorded in self.manifest["files"].items():
            if Path(name).parts[0] == part and _fingerprint(root / name) != recorded:
                raise ModelError(f"{root / name}: altered since the model was saved")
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


def write_parts(folder: Path, write: Callable[[Path], None], details: dict[str, Any], kind: str = MODEL) -> StoredParts:
    """`write` fills the folder that it is given. `details` go into the manifest."""
    check_destination(folder, kind)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):
            manifest = _switch_over(folder, write, {"format": kind, "format_version": FORMAT_VERSION, **details})
    except (OSError, safetensors.SafetensorError, pl.exceptions.PolarsError) as error:
        raise ModelError(
            f"{folder}: the {_noun(kind)} could not be written, and what was there is unchanged: {error}"
        ) from error
    return StoredParts(folder.absolute(), manifest)


def _switch_over(folder: Path, write: Callable[[Path], None], manifest: dict[str, Any]) -> dict[str, Any]:
    unfinished = folder / UNFINISHED
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    try:
        write(unfinished)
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
    for entry in folder.iterdir():
        if PARTS.fullmatch(entry.name) and entry != parts:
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


def _noun(kind: str) -> str:
    return kind.partition("-")[2]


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
