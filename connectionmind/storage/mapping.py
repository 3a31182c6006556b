"""A safetensors file as memory-mapped arrays, so that processes share one copy."""

import json
from pathlib import Path

import numpy as np

from connectionmind.support.compiled import Array

DTYPES = {"U16": "<u2", "I16": "<i2", "I32": "<i4", "I64": "<i8", "F32": "<f4", "F64": "<f8"}


def map_arrays(path: Path) -> dict[str, Array]:
    """The library maps files only for torch, which a student's answer does not import."""
    # Copy-on-write, because numba compiles everything a second time for read-only arrays.
    data = np.asarray(np.memmap(path, np.uint8, mode="c"))
    # The file holds the header's length in 8 bytes, then the header as JSON, and then the arrays.
    header_end = 8 + int(data[:8].view("<u8")[0])
    header = json.loads(data[8:header_end].tobytes())
    body = data[header_end:]
    arrays = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        arrays[name] = body[start:end].view(DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return arrays
