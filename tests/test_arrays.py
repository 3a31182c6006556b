import gc
from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectionmind.support.arrays import among, as_nodes, relabel, strongest
from connectionmind.support.structs import struct

NODES = st.lists(st.integers(0, 2**31 - 1) | st.integers(0, 20), max_size=60)


@given(
    st.lists(st.floats(-1e6, 1e6) | st.sampled_from([0, 1, -np.inf, np.inf])), st.integers(0, 30)
)
def test_the_strongest_are_the_head_of_a_stable_sort(values, count):
    values = np.array(values, float)
    assert strongest(values, count).tolist() == np.argsort(-values, kind="stable")[:count].tolist()


@given(NODES, NODES)
def test_nodes_are_found_and_numbered_in_order_of_appearance(nodes, others):
    distinct, places = relabel(as_nodes(nodes))
    assert distinct.tolist() == list(dict.fromkeys(nodes)) and distinct[places].tolist() == nodes
    assert among(nodes, others).tolist() == [node in others for node in nodes]


class Fields(NamedTuple):
    cube: object
    scale: float
    count: int
    is_set: bool
    inside: object


def test_compiled_code_reads_every_kind_of_field_of_a_struct_that_keeps_its_arrays_alive():
    inside = struct(Fields(np.array([(1, 2.5)], "i2,f8"), 0.0, 0, False, 0))
    outside = struct(
        Fields(np.arange(24, dtype=np.float32).reshape(2, 3, 4), 0.5, -3, True, inside)
    )
    del inside
    gc.collect()

    @numba.njit
    def read(fields):
        numbers = fields.scale, fields.count, fields.is_set, fields.inside.is_set
        return fields.cube.shape, fields.cube[1, 2].sum(), fields.inside.cube[0].f1, numbers

    assert read(outside) == ((2, 3, 4), 20 + 21 + 22 + 23, 2.5, (0.5, -3, True, False))
    with pytest.raises(ValueError, match="contiguous"):
        struct(Fields(np.arange(4)[::2], 0.0, 0, False, 0))
