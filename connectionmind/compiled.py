"""The decorator for loops that an answer's latency depends on, and the few such loops that many modules share."""

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import numba
import numpy as np
import platformdirs
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
Array = NDArray[Any]
FEW = 256


def _cache_folder() -> str:
    """numba notices edits to a loop's own file only, and would keep what the loop took from another."""
    sources = (file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py")))
    digest = hashlib.sha256(b"".join(source for source in sources if b"@compiled" in source)).hexdigest()[:16]
    folder = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("connectionmind")) / f"compiled-{digest}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        # As for a user without a home. It is this process's alone: others could plant code in a shared one.
        folder = Path(tempfile.mkdtemp(prefix="connectionmind-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return str(folder)


CACHE_FOLDER = _cache_folder()


def compiled(function: F) -> F:
    """A compiled loop may use constants only of files that have such loops; a test sees to that."""
    # Sums may be reordered, which lets them use vector instructions; NaN and infinity keep their meaning.
    # The GIL stays held: in a busy server, winning it back after each short loop takes far longer than the loop.
    with mock.patch.object(numba.config, "CACHE_DIR", CACHE_FOLDER):
        return numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})(function)


@compiled
def relabel(nodes: Array) -> tuple[Array, Array]:
    """The distinct int32 nodes in order of first appearance, and each entry's place among them."""
    bits = 4
    while 1 << bits < 2 * len(nodes):
        bits += 1
    table = np.full(1 << bits, -1, np.int32)
    distinct, places = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int32)
    count = 0
    for number in range(len(nodes)):
        node = nodes[number]
        if number and node == nodes[number - 1]:
            places[number] = places[number - 1]
            continue
        slot = np.uint32((np.int64(node) * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - bits))
        while table[slot] >= 0 and distinct[np.uint32(table[slot])] != node:
            slot = np.uint32((slot + 1) & ((1 << bits) - 1))
        if table[slot] < 0:
            table[slot], distinct[count] = count, node
            count += 1
        places[number] = table[slot]
    return distinct[:count], places


def among(nodes: Array, others: Array) -> Array:
    """np.isin for int32 nodes, at a fifth of its cost on a walk's few thousand."""
    places = relabel(np.concatenate([others, nodes]).astype(np.int32, copy=False))[1]
    return places[len(others) :] <= places[: len(others)].max(initial=-1)


def strongest(values: Array, count: int) -> Array:
    """Indices of the `count` largest values, largest first; the earlier one wins a tie."""
    if count > FEW:
        return np.argsort(-values, kind="stable")[:count]
    return strongest_few(values.astype(np.float64), count)


@compiled
def strongest_few(values: Array, count: int) -> Array:
    """`strongest` for float64 values and a small count, callable from compiled code."""
    count = min(count, len(values))
    best, best_values = np.empty(count, np.int64), np.empty(count)
    filled = 0
    for index in range(len(values) if count else 0):
        value = values[index]
        if filled == count and value <= best_values[count - 1]:
            continue
        filled = min(filled + 1, count)
        place = np.uint64(filled - 1)
        while place > 0 and best_values[place - np.uint64(1)] < value:
            above = place - np.uint64(1)
            best[place], best_values[place] = best[above], best_values[above]
            place = above
        best[place], best_values[place] = index, value
    return best


def sum_by_key(items: Array, keys: Array, amounts: Array) -> Array:
    """The sum of the amounts whose key is each of the distinct `items`."""
    places = relabel(np.concatenate([items, keys]))[1][len(items) :]
    return np.bincount(places, amounts, len(items))[: len(items)]
