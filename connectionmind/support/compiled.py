"""How loops are compiled by numba."""

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import numba
import platformdirs
from numba.core import event
from numpy.typing import NDArray

from connectionmind.support.progress import log

F = TypeVar("F", bound=Callable[..., Any])
Array = NDArray[Any]
Record = Any
"""One element of an array of records. Compiled code reads and writes its fields as attributes."""
PACKAGE = Path(__file__).parent.parent


def _cache_folder() -> str:
    """numba notices edits to a loop's own file only, and would keep what the loop took from another."""
    files = sorted(PACKAGE.rglob("*.py"))
    sources = [
        source
        for source in map(Path.read_bytes, files)
        if b"@compiled" in source or b"@inner" in source
    ]
    layouts = [(PACKAGE / name).read_bytes() for name in ("graphs/schema.py", "support/structs.py")]
    digest = hashlib.sha256(b"".join(sources + layouts)).hexdigest()[:16]
    folder = (
        Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("connectionmind"))
        / f"compiled-{digest}"
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        # As for a user without a home. It is this process's alone: others could plant code in a shared one.
        folder = Path(tempfile.mkdtemp(prefix="connectionmind-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return str(folder)


CACHE_FOLDER = _cache_folder()
# Sums may be reordered, which lets them use vector instructions; NaN and infinity keep their meaning.
# The GIL stays held: in a busy server, winning it back after each short loop takes far longer than the loop.
OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


def compiled(function: F) -> F:
    """It may use constants only of files that have compiled loops, and of graphs/schema.py; a test sees to that."""
    with mock.patch.object(numba.config, "CACHE_DIR", CACHE_FOLDER):
        return numba.njit(cache=True, **OPTIONS)(function)


def inner(function: F) -> F:
    """A compiled function that only compiled code may call. It compiles in half the time."""
    return numba.njit(no_cpython_wrapper=True, **OPTIONS)(function)


class _Announcer(event.Listener):
    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("connectionmind."):
            _announce()

    def on_end(self, compilation: event.Event) -> None:
        pass


@cache
def _announce() -> None:
    log.warning(
        "Compiling for this machine. That takes up to a minute, once; it is kept in %s",
        CACHE_FOLDER,
    )


event.register("numba:compile", _Announcer())
