"""Many arrays as one argument of compiled code.

A tuple would be taken apart at every call from Python. With numba's own StructRef, each read of a field counts a
reference atomically, which takes most of the time of a loop over nodes. A struct only lends its arrays, so compiled
code must never return one of them, or a slice of one.
"""

from functools import cache
from struct import pack
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox

Fields = TypeVar("Fields", bound=tuple)
WORDS_PER_FIELD = 4
"""A number, the address of another struct, or an array's address and up to three lengths."""
WORD = ir.IntType(64)


def struct(fields: Fields) -> Fields:
    """A named tuple of contiguous arrays, numbers and other structs. Only compiled code can read its fields."""
    return cast(Fields, _Struct(fields))


class _Struct:
    def __init__(self, fields: Any) -> None:
        self._fields = fields  # keeps the arrays alive
        self._words = np.frombuffer(b"".join(map(_packed, fields)), np.int64)
        self.address = self._words.ctypes.data
        self._numba_type_ = _type_of(fields._fields, tuple(map(_layout, fields)))

    def __reduce__(self) -> tuple[type["_Struct"], tuple[Any]]:
        """A copy must not keep these addresses."""
        return _Struct, (self._fields,)


def _packed(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("a struct takes contiguous arrays only")
        return pack("4q", value.ctypes.data, *(*value.shape, 0, 0)[:3])
    if isinstance(value, _Struct):
        return pack("q24x", value.address)
    return pack("d24x" if isinstance(value, float) else "q24x", value)


def _layout(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    if isinstance(value, _Struct):
        return value._numba_type_
    return {float: types.float64, int: types.int64, bool: types.boolean}[type(value)]


@cache
def _type_of(names: tuple[str, ...], layouts: tuple) -> "StructType":
    field_types = [
        types.Array(numba.from_dtype(layout[0]), layout[1], "C")
        if isinstance(layout, tuple)
        else layout
        for layout in layouts
    ]
    return StructType(dict(zip(names, field_types, strict=True)))


class StructType(types.Type):
    def __init__(self, fields: dict[str, types.Type]) -> None:
        self.fields = fields
        super().__init__(
            f"Struct({', '.join(f'{name}: {field_type}' for name, field_type in fields.items())})"
        )


register_model(StructType)(models.OpaqueModel)


@unbox(StructType)
def _unbox(struct_type: StructType, value: Any, context: Any) -> NativeValue:
    address = context.pyapi.object_getattr_string(value, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> types.Type | None:
        return struct_type.fields.get(name)


@lower_getattr_generic(StructType)
def _read_field(
    context: Any, builder: Any, struct_type: StructType, pointer: Any, name: str
) -> Any:
    words = builder.bitcast(pointer, WORD.as_pointer())
    first = WORDS_PER_FIELD * list(struct_type.fields).index(name)

    def word(number: int) -> Any:
        loaded = builder.load(builder.gep(words, [WORD(first + number)]))
        loaded.set_metadata(
            "invariant.load", builder.module.add_metadata([])
        )  # so that it is moved out of loops
        return loaded

    field_type = struct_type.fields[name]
    if isinstance(field_type, StructType):
        return builder.inttoptr(word(0), pointer.type)
    if field_type == types.float64:
        return builder.bitcast(word(0), ir.DoubleType())
    if not isinstance(field_type, types.Array):
        return context.cast(builder, word(0), types.int64, field_type)

    array = context.make_array(field_type)(context, builder)
    shape = [word(1 + axis) for axis in range(field_type.ndim)]
    strides = [WORD(context.get_abi_sizeof(context.get_data_type(field_type.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(word(0), array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()
