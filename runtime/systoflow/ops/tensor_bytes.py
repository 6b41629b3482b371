"""A tensor as one string, in TensorFlow's encoding, for a record or a feature to hold."""

from __future__ import annotations

import math

import numpy as np
from google.protobuf.message import DecodeError

from systoflow.framework import (
    Array,
    DType,
    DTypeLike,
    Spec,
    Tensor,
    TensorInput,
    as_dtype,
    define_op,
    dtypes,
)
from systoflow.ops.example_messages import TensorProto
from systoflow.ops.rules import with_rank
from systoflow.ops.strings import require_strings, shown

_NUMBERS = {  # Those of TensorFlow's schema.
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    "string": 7,
    "int64": 9,
    "bool": 10,
    "uint16": 17,
    "float16": 19,
    "uint32": 22,
    "uint64": 23,
}


def tensor_fields(x: Array) -> dict[str, object]:
    """The fields of the `TensorProto` that holds an array."""
    shape = {"dim": [{"size": size} for size in x.shape]}
    fields = {"dtype": _NUMBERS[as_dtype(x.dtype).name], "tensor_shape": shape}
    if x.dtype.hasobject:
        return {**fields, "string_val": x.ravel().tolist()}
    return {**fields, "tensor_content": x.tobytes()}


def _parse_spec(serialized: Spec, *, dtype: DType) -> Spec:
    require_strings(serialized)
    with_rank(serialized, 0, "a serialised tensor")
    return Spec(dtype, None)


def _parse(serialized: Array, *, dtype: DType) -> Array:
    problem = f"{shown(serialized.item())} is not what serialize_tensor writes"
    try:
        message = TensorProto.FromString(serialized.item())
    except DecodeError:
        raise ValueError(problem) from None
    stored = next((name for name, number in _NUMBERS.items() if number == message.dtype), None)
    if stored != dtype.name:
        raise ValueError(f"the tensor is stored as {stored}, not as {dtype}" if stored else problem)
    if dtype is dtypes.string:
        values = np.array(list(message.string_val), object)
    else:
        values = np.frombuffer(message.tensor_content, dtype.numpy)
    if len(values) != math.prod(shape := [dim.size for dim in message.tensor_shape.dim]):
        raise ValueError(problem)
    return values.reshape(shape)


SERIALIZE_TENSOR = define_op(
    "SerializeTensor",
    infer=lambda x: Spec(dtypes.string, ()),
    cpu=lambda x: np.array(TensorProto(**tensor_fields(x)).SerializeToString(), object),
)
PARSE_TENSOR = define_op("ParseTensor", infer=_parse_spec, cpu=_parse)


def serialize_tensor(tensor: TensorInput, name: str | None = None) -> Tensor:
    """A tensor's type, shape and values, as one string."""
    return SERIALIZE_TENSOR(tensor, name=name)


def parse_tensor(serialized: TensorInput, out_type: DTypeLike, name: str | None = None) -> Tensor:
    """The tensor that `serialize_tensor` was given. Its shape is not known before."""
    return PARSE_TENSOR(serialized, dtype=as_dtype(out_type), name=name)
