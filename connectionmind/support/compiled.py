"""How loops are compiled by numba.

Compiled code is written for speed, in five ways that may look odd:

- It copies arrays by plain loops, because numba takes seconds to compile fancy indexing.
- It filters without a branch, which the processor would often mispredict. Every value is written
  to `kept[count]`, and `count += is_wanted` then keeps it or lets the next one overwrite it.
- It makes an array as long as could be needed, its `room`, and returns only the filled head.
- It casts indices to unsigned types, which spares numba's test for a negative index.
- It has `prefetch` calls before its loops. They change no result; see prefetch.py.
"""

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
    """A folder that is named after all compiled source, so that any edit to it compiles afresh.

    numba itself notices only edits to a loop's own file, and not to the files that it calls into.
    """
    digest = hashlib.sha256()
    for file in sorted(PACKAGE.rglob("*.py")):
        source = file.read_bytes()
        if b"@compiled" in source or b"@inner" in source:
            digest.update(source)
    # These have no loops, but decide how the loops' arguments lie in memory.
    for name in ("graphs/schema.py", "support/structs.py"):
        digest.update((PACKAGE / name).read_bytes())

    root = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("connectionmind"))
    folder = root / f"compiled-{digest.hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        # The user may have no home. Take a private folder: others could plant code in a shared one.
        folder = Path(tempfile.mkdtemp(prefix="connectionmind-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return str(folder)


CACHE_FOLDER = _cache_folder()
# Sums may be reordered, so that they can use vector instructions. NaN and infinity still work.
# The GIL stays held: in a busy server, winning it back after a short loop takes far longer than
# the loop does.
OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


def compiled(function: F) -> F:
    """Compiles a function that both Python and compiled code may call, and caches it on disk.

    Its constants must come from files that the cache's name depends on: those that have compiled
    loops, and graphs/schema.py. A test checks that.
    """
    with mock.patch.object(numba.config, "CACHE_DIR", CACHE_FOLDER):
        return numba.njit(cache=True, **OPTIONS)(function)


def inner(function: F) -> F:
    """Compiles a function that only compiled code may call, which takes half the time."""
    return numba.njit(no_cpython_wrapper=True, **OPTIONS)(function)


class _Announcer(event.Listener):
    """Tells the user why the first run is slow."""

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("connectionmind."):
            _announce()

    def on_end(self, compilation: event.Event) -> None:
        pass


@cache
def _announce() -> None:
    log.warning(
        "Compiling for this machine, as the first call of each kind must. "
        "That takes up to a minute, and the result is kept in %s",
        CACHE_FOLDER,
    )


event.register("numba:compile", _Announcer())
