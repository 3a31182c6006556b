"""Keeping the peak of a large training down."""

import ctypes
import gc
import platform

LARGE = 1_000_000


def release_freed(rows: int) -> None:
    """Give back what the last step over so many rows has left behind. For a large graph, that is over a gigabyte."""
    if rows < LARGE:  # a collection takes a quarter of a second
        return
    import pyarrow

    gc.collect()  # numba's first compilation leaves its callers' frames, and so their arrays, in a cycle
    # Arrow and glibc keep freed arrays for reuse.
    pyarrow.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
