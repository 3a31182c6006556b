"""Asking the processor for memory before it is needed.

A walk jumps about a graph that is larger than the processor's caches, and much of its time would go
on waiting for one read after another. Asked for together, the reads overlap.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from connectionmind.support.compiled import Array, inner

CACHE_LINE_BYTES = 64
FLAG = ir.IntType(32)
PREFETCH_TYPE = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, FLAG, FLAG, FLAG])
TO_READ = FLAG(0)
INTO_EVERY_CACHE = FLAG(3)
AS_DATA = FLAG(1)


@inner
def prefetch(array: Array, first_row: int, row_count: int) -> None:
    """Starts to load these rows of a contiguous array. As a mere hint, it may pass the end."""
    row_bytes = array.strides[0]
    start = np.int64(array.ctypes.data) + first_row * row_bytes
    end = start + row_count * row_bytes
    for address in range(start - start % CACHE_LINE_BYTES, end, CACHE_LINE_BYTES):
        _prefetch_line(address)


@intrinsic
def _prefetch_line(typing_context: Any, address: types.Integer) -> tuple[Signature, Callable]:
    """LLVM's prefetch instruction, which numba does not offer."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> None:
        function = cgutils.get_or_insert_function(builder.module, PREFETCH_TYPE, "llvm.prefetch.p0")
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [pointer, TO_READ, INTO_EVERY_CACHE, AS_DATA])

    return types.void(types.intp), emit
