"""Many arrays as one argument of compiled code.

A tuple would be taken apart at every call from Python. With numba's own StructRef, each read of a
field counts a reference atomically, which takes most of the time of a loop over nodes.

A struct is a block of 64-bit words that point at the arrays, and compiled code is given only its
address. It only lends its arrays, so compiled code must never return one, or a slice of one.
"""

from functools import cache
from struct import pack
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.base import BaseContext
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox

Fields = TypeVar("Fields", bound=tuple)
WORDS_PER_FIELD = 4
"""A number, the address of another struct, or an array's address and up to three lengths."""
WORD = ir.IntType(64)
Layout = tuple[np.dtype, int] | types.Type
"""An array's dtype and number of axes, or the numba type of any other field."""
NUMBER_TYPES = {float: types.float64, int: types.int64, bool: types.boolean}


def struct(fields: Fields) -> Fields:
    """Packs a named tuple of contiguous arrays, numbers and other structs.

    The result is typed as the tuple, but only compiled code can read its fields.
    """
    return cast(Fields, _Struct(fields))


class _Struct:
    def __init__(self, fields: Any) -> None:
        self._fields = fields  # keeps the arrays alive
        packed = b"".join(map(_packed, fields))
        self._words = np.frombuffer(packed, np.int64)
        self.address = self._words.ctypes.data
        layouts = tuple(map(_layout, fields))
        self._numba_type_ = _type_of(fields._fields, layouts)

    def __reduce__(self) -> tuple[type["_Struct"], tuple[object]]:
        """A copy must not keep these addresses."""
        return _Struct, (self._fields,)


def _packed(value: object) -> bytes:
    """A field's four words. In a format, q is an int64, d a float64, and 24x three empty words."""
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("a struct takes contiguous arrays only")
        lengths = (*value.shape, 0, 0)[:3]
        return pack("4q", value.ctypes.data, *lengths)
    if isinstance(value, _Struct):
        return pack("q24x", value.address)
    if isinstance(value, float):
        return pack("d24x", value)
    return pack("q24x", value)


def _layout(value: object) -> Layout:
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    if isinstance(value, _Struct):
        return value._numba_type_
    return NUMBER_TYPES[type(value)]


@cache
def _type_of(names: tuple[str, ...], layouts: tuple[Layout, ...]) -> "StructType":
    field_types: dict[str, types.Type] = {}
    for name, layout in zip(names, layouts, strict=True):
        if isinstance(layout, tuple):
            dtype, axes = layout
            field_types[name] = types.Array(numba.from_dtype(dtype), axes, "C")
        else:
            field_types[name] = layout
    return StructType(field_types)


class StructType(types.Type):
    def __init__(self, fields: dict[str, types.Type]) -> None:
        self.fields = fields
        described = ", ".join(f"{name}: {field_type}" for name, field_type in fields.items())
        super().__init__(f"Struct({described})")


register_model(StructType)(models.OpaqueModel)


@unbox(StructType)
def _unbox(struct_type: StructType, value: ir.Value, context: Any) -> NativeValue:
    """Emits the code that turns a Python argument into the struct's address."""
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
    context: BaseContext,
    builder: ir.IRBuilder,
    struct_type: StructType,
    pointer: ir.Value,
    name: str,
) -> ir.Value:
    """Emits the code for `struct.name`."""
    words = builder.bitcast(pointer, WORD.as_pointer())
    first_word = WORDS_PER_FIELD * list(struct_type.fields).index(name)

    def word(number: int) -> ir.Value:
        address = builder.gep(words, [WORD(first_word + number)])
        loaded = builder.load(address)
        # A struct never changes, so LLVM may move the load out of loops.
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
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
    item_size = context.get_abi_sizeof(context.get_data_type(field_type.dtype))
    strides = [WORD(item_size)]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(word(0), array.data.type)
    # Without a meminfo, numba counts no references to the array.
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()
