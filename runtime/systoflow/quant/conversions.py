"""The conversions between floats and integers, whose scales are tensors like any other."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import ArrayLike

from systoflow.framework import (
    Array,
    DType,
    Spec,
    Tensor,
    broadcast_shapes,
    define_op,
    dtypes,
    merge_shapes,
)
from systoflow.ops.recurrent import RECURRENT
from systoflow.ops.reductions import SUM
from systoflow.ops.rules import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    element_type,
)
from systoflow.quant.derive import round_away
from systoflow.quant.ops import check_dtype
from systoflow.quant.rescale import Rounding

_QUANTIZED = dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16


def check_scale(scale: Spec) -> None:
    """Raise unless it holds floats, which as far as they are known are finite."""
    element_type(FLOATS, scale)
    if scale.value is not None and not np.isfinite(scale.value).all():
        raise ValueError("a scale is infinite or not a number; quantise the model again")


def _check_parameters(x: Spec, scale: Spec, zero_point: Spec) -> None:
    check_scale(scale)
    element_type(INTEGERS, zero_point)
    for parameter in (scale, zero_point):
        merge_shapes(x.shape, broadcast_shapes(x.shape, parameter.shape))


def _quantize_spec(
    x: Spec, scale: Spec, zero_point: Spec, *, rounding: str, fuse: bool = False
) -> Spec:
    element_type(NUMBERS, x)
    _check_parameters(x, scale, zero_point)
    if rounding not in (Rounding.EVEN, Rounding.AWAY):
        raise ValueError(f'the rounding must be "even" or "away", got {rounding!r}')
    return Spec(zero_point.dtype, x.shape)


def _quantize(
    x: Array, scale: Array, zero_point: Array, *, rounding: str, fuse: bool = False
) -> Array:
    with np.errstate(over="ignore"):
        steps = np.asarray(x.astype(scale.dtype, copy=False) / scale)
    steps = round_away(steps) if rounding == Rounding.AWAY else np.rint(steps, out=steps)
    limits = np.iinfo(zero_point.dtype)
    steps = steps.astype(np.result_type(steps, np.float32, zero_point.dtype), copy=False)
    steps[np.isnan(steps)] = 0
    steps += zero_point
    return np.asarray(steps.clip(limits.min, limits.max, out=steps), zero_point.dtype)


QUANTIZE = define_op(
    "Quantize", infer=_quantize_spec, cpu=_quantize, quantized=True, elementwise=True
)
"""(x, scale, zero_point): `round(x / scale) + zero_point`, saturated to the zero point's type.

Both broadcast to `x`, and the division is in the scale's type. NaN becomes the zero point.
`rounding` is "even" or "away". With `fuse`, lowering may compute the result in integers, to within
a step, from the Dequantize nodes upstream that have `fuse` too.
"""


def _dequantize_spec(x: Spec, scale: Spec, zero_point: Spec, *, fuse: bool = False) -> Spec:
    element_type(INTEGERS, x)
    _check_parameters(x, scale, zero_point)
    return Spec(scale.dtype, x.shape)


def _dequantize(x: Array, scale: Array, zero_point: Array, *, fuse: bool = False) -> Array:
    steps = np.subtract(x, zero_point, dtype=np.int64 if x.itemsize > 2 else np.float32)
    return np.asarray(steps.astype(np.float32, copy=False) * scale, scale.dtype)


DEQUANTIZE = define_op(
    "Dequantize", infer=_dequantize_spec, cpu=_dequantize, quantized=True, elementwise=True
)
"""(x, scale, zero_point): `(x - zero_point) * scale`, in the scale's type. See `Quantize`."""


def _dynamic_specs(x: Spec) -> tuple[Spec, ...]:
    check_dtype("the input", x, dtypes.float32)
    return Spec(dtypes.uint8, x.shape), Spec(dtypes.float32, ()), Spec(dtypes.uint8, ())


def _quantize_dynamically(x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / np.float32(255) or np.float32(1))
    zero_point = _quantize(-low, scale, np.zeros((), np.uint8), rounding=Rounding.EVEN)
    return _quantize(x, scale, zero_point, rounding=Rounding.EVEN), scale, zero_point


DYNAMIC_QUANTIZE = define_op(
    "DynamicQuantize",
    infer=_dynamic_specs,
    cpu=_quantize_dynamically,
    multi_output=True,
    quantized=True,
)
"""(x) -> `x` as uint8 over its own range, the scale and the zero point."""


def quantize_rows(x: Array, *, axes: tuple[int, ...], asymmetric: bool) -> tuple[Array, Array]:
    """`x` rounded to 8-bit steps over its own range along `axes`, and the size of those steps.

    The steps are given as floats, less their zero point. The roundings are LiteRT's, in its order,
    since they decide which step a value gets.
    """
    low, high = (end(axes, keepdims=True, initial=0) for end in (x.min, x.max))
    if not asymmetric:
        reach = np.where(high > low, np.maximum(-low, high), 127)
        return round_away(x * (127 / reach)).clip(-127, 127), reach / 127
    exact = np.where(high > low, (high.astype(np.float64) - low) / 255, 1)
    is_nearer = 128 - low / exact < 127 + high / exact
    zero_point = np.where(is_nearer, -128 - low / exact, 127 - high / exact)
    zero_point, scale = round_away(zero_point).astype(np.float32), exact.astype(np.float32)
    return round_away(zero_point + x * (1 / scale)).clip(-128, 127) - zero_point, scale


def _rows_specs(x: Spec, *, axes: tuple[int, ...], asymmetric: bool) -> tuple[Spec, ...]:
    check_dtype("the input", x, dtypes.float32)
    return Spec(x.dtype, x.shape), *SUM.output_specs([x], {"axes": axes, "keepdims": True})


QUANTIZE_ROWS = define_op(
    "QuantizeRows", infer=_rows_specs, cpu=quantize_rows, multi_output=True, quantized=True
)
"""(x) -> what LiteRT makes of the floats that meet quantised weights. See `quantize_rows`."""

DYNAMIC_RECURRENT = define_op(
    "DynamicQuantizedRecurrent",
    infer=RECURRENT.infer,
    cpu=functools.partial(RECURRENT.cpu, operand=lambda x: _dequantize(*_quantize_dynamically(x))),
    multi_output=True,
    quantized=True,
    macs=RECURRENT.macs,
)
"""A Recurrent whose matmuls see the input and the state as DynamicQuantize rounds them.

Attributes: those of `Recurrent`.
"""


def fixed_parameters(
    x: Tensor, scale: ArrayLike, zero_point: ArrayLike, dtype: DType | None = None
) -> tuple[Array, Array]:
    """Numbers as the last two inputs of a Quantize of `x` to `dtype`, or else of a Dequantize."""
    if dtype is None:
        check_dtype("the input", x.spec, *_QUANTIZED, dtypes.int32)
        return np.asarray(scale, np.float32), np.asarray(zero_point, np.int64)
    check_dtype("the input", x.spec, dtypes.float32, dtypes.float16, dtypes.float64)
    check_dtype("the result", Spec(dtype, None), *_QUANTIZED)
    if np.any((np.asarray(zero_point) < dtype.min) | (np.asarray(zero_point) > dtype.max)):
        raise ValueError(f"the zero point must fit {dtype}, got {zero_point!s}")
    precision = np.promote_types(x.dtype.numpy, np.float32)
    return np.asarray(scale, precision), np.asarray(zero_point, dtype.numpy)
