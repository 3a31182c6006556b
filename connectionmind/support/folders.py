"""A folder whose contents change all at once, and are checked when read.

    manifest.json    the format version, and the checksums of the current and the previous parts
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
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import safetensors
from filelock import FileLock

from connectionmind.errors import ModelError

# The kinds of folder, as a manifest names them.
MODEL = "connectionmind-model"
PLANNER = "connectionmind-planner"
FORMAT_VERSION = 4

# What a folder may hold beside its parts.
MANIFEST = "manifest.json"
UNFINISHED = ".unfinished"
"""The new parts, while they are being written."""
LOCK = ".lock"
WORK = ".training"
"""What an interrupted training resumes from."""
UPGRADING = ".upgrading"
JOURNAL = "journal.sqlite"
REMOVALS = "removals.json"
FEEDBACK = "feedback.sqlite"
WRITES = "journal.writes"
"""One byte for each write to the journal. Its size tells a reader of news, without a lock."""
OLD_MANIFEST = "manifest.format-{}.json"
"""While it is there, the parts that it names are kept."""
REMNANT_NAMES = (UNFINISHED, LOCK, UPGRADING, WORK, JOURNAL, REMOVALS, WRITES, FEEDBACK)

PREVIOUS = "previous"
"""The key under which a manifest holds that of the model which it replaced."""
PARTS = re.compile(r"parts-[0-9a-f]{12}")
HALF_WRITTEN = re.compile(r"\.[0-9a-f]{32}")
"""The name of a file that `replace_durably` has not yet renamed."""


class StoredParts:
    """The files of one manifest.

    All are held open, so that a part can still be read after the folder has been retrained.
    """

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder = folder
        self.manifest = manifest
        self._root = folder / manifest["parts"]
        self._held = ExitStack()
        self._lock = threading.Lock()
        weakref.finalize(self, self._held.close)
        self._files = {
            name: self._held.enter_context((self._root / name).open("rb"))
            for name in manifest["files"]
        }

    def has(self, part: str) -> bool:
        return any(Path(name).parts[0] == part for name in self._files)

    def checked(self, part: str) -> Path:
        """The path of a file or subfolder, once its contents are known to be as written."""
        names = [name for name in self._files if Path(name).parts[0] == part]
        root = self._root
        with self._lock:
            if not all((root / name).exists() for name in names):
                root = self._restored(names)
        for name in names:
            if _fingerprint(root / name) != self.manifest["files"][name]:
                raise ModelError(f"{self._root / name}: altered since the model was saved")
        return root / part

    def check_all(self) -> None:
        for part in {Path(name).parts[0] for name in self._files}:
            self.checked(part)

    def _restored(self, names: list[str]) -> Path:
        """A temporary folder with copies of these files, made from the handles that are held."""
        root = Path(self._held.enter_context(tempfile.TemporaryDirectory()))
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with (root / name).open("wb") as copy:
                self._files[name].seek(0)
                shutil.copyfileobj(self._files[name], copy)
        return root


def open_parts(
    folder: Path, kind: str = MODEL, manifest: dict[str, Any] | None = None
) -> StoredParts:
    """The current parts, or those of the given manifest."""
    manifest = manifest or read_manifest(folder, kind)
    version = manifest.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise ModelError(
            f"{folder}: model format {version} is not one this release reads "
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
    """Refuses a place that holds anything but a model or the remains of an interrupted training."""
    if not folder.exists():
        return
    if folder.is_dir() and all(map(_is_remnant, folder.iterdir())):
        return
    try:
        read_manifest(folder, kind)
    except ModelError:
        raise ModelError(
            f"{folder}: exists and is not a {_noun(kind)}; choose a new or empty folder"
        ) from None


@contextmanager
def writing(folder: Path, kind: str = MODEL) -> Iterator[None]:
    """No other process writes to the folder meanwhile."""
    check_destination(folder, kind)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):
            yield
    except (OSError, safetensors.SafetensorError, pl.exceptions.PolarsError) as error:
        raise ModelError(
            f"{folder}: the {_noun(kind)} could not be written, "
            f"and what was there is unchanged: {error}"
        ) from error


def write_parts(folder: Path, write: Callable[[Path], None], kind: str = MODEL) -> dict[str, Any]:
    """Stores the files that `write` puts into the folder that it is given. Call it while `writing`.

    Returns their manifest. Readers see them only once that is passed to `publish`.
    """
    unfinished = folder / UNFINISHED
    remove(unfinished)
    unfinished.mkdir()
    try:
        write(unfinished)
        follow_umask(unfinished)
        paths = sorted(path for path in unfinished.rglob("*") if path.is_file())
        files = {path.relative_to(unfinished).as_posix(): _fingerprint(path) for path in paths}
        parts = folder / _parts_name(files)
        for name in files:
            _move(unfinished / name, parts / name)
    finally:
        remove(unfinished)
    subfolders = [path for path in parts.rglob("*") if path.is_dir()]
    for written in (*subfolders, parts, folder):
        _sync_folder(written)
    return {"format": kind, "format_version": FORMAT_VERSION, "parts": parts.name, "files": files}


def publish(folder: Path, manifest: Mapping[str, Any]) -> None:
    """Switches readers over to this manifest's parts. Call it while `writing`."""
    replace_durably(folder / MANIFEST, json.dumps(manifest, indent=2))


def without_previous(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in manifest.items() if key != PREVIOUS}


def is_same_training(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two manifests come from one training. A refresh changes neither of these keys."""
    return all(
        json.dumps(first.get(key)) == json.dumps(second.get(key)) for key in ("trained", "report")
    )


def leftovers(folder: Path, kind: str = MODEL) -> list[Path]:
    """The parts that no manifest names, and what a killed writer left."""
    current = read_manifest(folder, kind)
    previous = current.get(PREVIOUS, current)
    named = {current["parts"], previous["parts"]}
    for manifest in folder.glob(OLD_MANIFEST.format("*")):
        named.update(PARTS.findall(manifest.read_text(encoding="utf-8")))
    return [
        entry
        for entry in folder.iterdir()
        if entry.name == UNFINISHED or (PARTS.fullmatch(entry.name) and entry.name not in named)
    ]


def sweep(folder: Path, kind: str = MODEL) -> None:
    """Removes the leftovers. Let go of a replaced model first: Windows cannot delete open files."""
    with writing(folder, kind):
        for entry in leftovers(folder, kind):
            remove(entry)


def remove(path: Path) -> None:
    """Removes a file or folder, if it is there.

    It may hold the rows of a deleted user, so a failure is an error.
    """
    try:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(
            f"{path}: it is no longer in use but could not be deleted ({error.strerror}), "
            "and it may hold users' rows. "
            "Close whatever has it open, and run connectionmind refresh"
        ) from error


def replace_durably(path: Path, text: str) -> None:
    """A power cut leaves the file with its old text or the new one. Afterwards it has the new."""
    unfinished = path.with_name(f".{uuid.uuid4().hex}")
    try:
        unfinished.write_text(text, encoding="utf-8")
        _move(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)
    _sync_folder(path.parent)


def read_manifest(folder: Path, *kinds: str) -> dict[str, Any]:
    """Of a model, unless other kinds are named."""
    kinds = kinds or (MODEL,)
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise ModelError(
            f"{folder}: not a {_noun(kinds[0])}; it has no readable {MANIFEST}"
        ) from error
    found = manifest.get("format") if isinstance(manifest, dict) else None
    if found not in kinds:
        owner = f"a {_noun(found)}" if found in (MODEL, PLANNER) else "something else"
        raise ModelError(f"{folder}: not a {_noun(kinds[0])}; its {MANIFEST} belongs to {owner}")
    return manifest


def follow_umask(folder: Path) -> None:
    """Gives every file the usual permissions. safetensors writes files for their owner alone."""
    # A new file shows what the umask allows.
    probe = folder / ".probe"
    probe.touch()
    mode = probe.stat().st_mode
    probe.unlink()
    for path in folder.rglob("*"):
        if path.is_file():
            path.chmod(mode)


def _noun(kind: str) -> str:
    return kind.partition("-")[2]


def is_ours(entry: Path) -> bool:
    return entry.name == MANIFEST or entry.match(OLD_MANIFEST.format("*")) or _is_remnant(entry)


def _is_remnant(entry: Path) -> bool:
    """What a folder may hold before its first manifest is written."""
    name = entry.name
    return name in REMNANT_NAMES or bool(PARTS.fullmatch(name) or HALF_WRITTEN.fullmatch(name))


def _parts_name(files: object) -> str:
    digest = hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()
    return f"parts-{digest[:12]}"


def _fingerprint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {
            "bytes": path.stat().st_size,
            "sha256": hashlib.file_digest(file, "sha256").hexdigest(),
        }


def _move(source: Path, destination: Path) -> None:
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)


def _sync_folder(folder: Path) -> None:
    """A new name is on disk only once its folder is.

    Windows cannot open a folder, but its file system logs renames itself.
    """
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
