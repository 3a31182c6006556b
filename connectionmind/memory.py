"""Keeping the peak of a large training down."""

import ctypes
import platform


def release_freed() -> None:
    """Arrow and glibc keep freed arrays for reuse. After the steps of a large graph, that is over a gigabyte."""
    import pyarrow

    pyarrow.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
