"""Finished work on disk, so that an interrupted training, benchmark or batch resumes."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
import safetensors

from connectionmind.support.folders import follow_umask
from connectionmind.support.progress import log

T = TypeVar("T")


@cache
def _source_digest() -> str:
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def fingerprint(*details: object) -> str:
    """Differs for other tables or details, and after any edit to this package's source."""
    digest = hashlib.sha256(_source_digest().encode())
    for detail in details:
        digest.update(repr(detail).encode())
        # A frame's repr shows only some of its rows.
        if isinstance(detail, pl.DataFrame):
            for rows in detail.iter_slices():
                digest.update(rows.write_csv().encode())
    return digest.hexdigest()[:16]


class Cache:
    """`folder` belongs to one fingerprint. Without a folder nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def keep(self, name: str, write: Callable[[Path], object]) -> None:
        """The file or folder appears only when it is whole."""
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                write(Path(scratch) / name)
                follow_umask(Path(scratch))
                (Path(scratch) / name).replace(self.folder / name)

    def get(
        self,
        name: str,
        compute: Callable[[], T],
        write: Callable[[T, Path], object],
        read: Callable[[Path], T],
    ) -> T:
        """Reads the result that was kept under this name, or else computes it and keeps it."""
        if self.folder:
            kept = self.folder / name
            if kept.exists():
                log.info("Reusing %s", kept.stem)
                return read(kept)
        result = compute()
        try:
            self.keep(name, lambda path: write(result, path))
        except (OSError, safetensors.SafetensorError) as error:
            log.warning("%s could not be kept for resuming: %s", Path(name).stem, error)
        return result

    def json(self, name: str, compute: Callable[[], Any]) -> Any:
        """`get`, for JSON. A fresh result goes through JSON too, so that a rerun gives the same."""
        return self.get(
            f"{name}.json",
            lambda: json.loads(json.dumps(compute())),
            lambda result, path: path.write_text(json.dumps(result), encoding="utf-8"),
            lambda path: json.loads(path.read_text(encoding="utf-8")),
        )
