"""Keeping the peak of a large training down."""

import ctypes
import gc
import platform

MANY_ROWS = 1_000_000


def release_freed(rows: int) -> None:
    """Gives back the memory that work on so many rows has freed, which can be over a gigabyte."""
    if rows < MANY_ROWS:  # a collection takes a quarter of a second
        return
    import pyarrow

    # numba's first compilation leaves its callers' frames, and so their arrays, in a cycle.
    gc.collect()
    # Arrow and glibc keep freed arrays for reuse.
    pyarrow.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
