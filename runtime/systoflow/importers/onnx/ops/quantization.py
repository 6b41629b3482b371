"""ONNX's conversions between floats and integers, whose scales are tensors like any other."""

from __future__ import annotations

from typing import Any

import numpy as np

from systoflow.framework import Array, DType, Spec, define_op, dtypes, known_shape
from systoflow.importers.onnx.ops.checks import positive_axis, require_floats


def spread(parameter: Array, shape: tuple[int, ...], axis: int, block_size: int) -> Array:
    """A scale or zero point (for a tensor, an axis or blocks), shaped to broadcast to `shape`."""
    if parameter.size == 1:
        return parameter.reshape(())
    _check_fit(parameter.shape, shape, axis, block_size)
    if block_size:
        return parameter.take(np.arange(shape[axis]) // block_size, axis)
    return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def _check_fit(given: tuple[int, ...], shape: tuple[int, ...], axis: int, block_size: int) -> None:
    axis = positive_axis(axis, len(shape))
    if block_size:
        wanted = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :])
    else:
        wanted = (shape[axis],)
    if given != wanted:
        raise ValueError(
            f"scales and zero points for axis {axis} of {shape} need shape {wanted}, got {given}"
        )


def _check_parameters(x: Spec, scale: Spec, zero_point: Spec, axis: int, block_size: int) -> None:
    require_floats(scale=scale)
    if not zero_point.dtype.is_integer:
        raise TypeError(f"the zero point must be an integer, got {zero_point}")
    if block_size < 0:
        raise ValueError(f"block_size cannot be negative, got {block_size}")
    if scale.value is not None and not np.isfinite(scale.value).all():
        raise ValueError("a scale is infinite or not a number; quantise the model again")
    for parameter in (scale, zero_point):
        given, shape = known_shape(parameter.shape), known_shape(x.shape)
        if given is not None and shape is not None and set(given) - {1}:
            _check_fit(given, shape, axis, block_size)


def _quantize_spec(
    x: Spec, scale: Spec, zero_point: Spec, *, axis: int, block_size: int, precision: DType
) -> Spec:
    _check_parameters(x, scale, zero_point, axis, block_size)
    if not precision.is_floating:
        raise TypeError(f"the precision must be a float type, got {precision}")
    return Spec(zero_point.dtype, x.shape)


def _quantize(
    x: Array, scale: Array, zero_point: Array, *, axis: int, block_size: int, precision: DType
) -> Array:
    scale, zero_point = (spread(p, x.shape, axis, block_size) for p in (scale, zero_point))
    steps = np.rint(x.astype(precision.numpy, copy=False) / scale.astype(precision.numpy))
    return _saturate(steps, zero_point)


def _saturate(steps: Array, zero_point: Array) -> Array:
    """`steps + zero_point`, held to the range of the zero point's type. NaN counts as no steps."""
    limits = np.iinfo(zero_point.dtype)
    exact = np.float32 if limits.bits <= 16 else np.float64
    shifted = np.nan_to_num(steps.astype(exact, copy=False)) + zero_point
    return np.asarray(np.clip(shifted, limits.min, limits.max), zero_point.dtype)


def _dequantize_spec(
    x: Spec, scale: Spec, zero_point: Spec, *, axis: int, block_size: int, dtype: DType
) -> Spec:
    _check_parameters(x, scale, zero_point, axis, block_size)
    if x.dtype is not zero_point.dtype:
        raise TypeError(f"the zero point is {zero_point.dtype}, but the tensor is {x.dtype}")
    if not dtype.is_floating:
        raise TypeError(f"the result must be of a float type, got {dtype}")
    return Spec(dtype, x.shape)


def _dequantize(
    x: Array, scale: Array, zero_point: Array, *, axis: int, block_size: int, dtype: DType
) -> Array:
    scale, zero_point = (spread(p, x.shape, axis, block_size) for p in (scale, zero_point))
    steps = x.astype(np.float32) - zero_point.astype(np.float32)
    return np.asarray(steps * scale, dtype.numpy)


def _dynamic_specs(x: Spec) -> tuple[Spec, ...]:
    if x.dtype is not dtypes.float32:
        raise TypeError(f"the input must be float32, got {x}")
    return Spec(dtypes.uint8, x.shape), Spec(dtypes.float32, ()), Spec(dtypes.uint8, ())


def quantize_dynamically(x: Array) -> tuple[Array, Any, Array]:
    """`x` as uint8 over its own range, with the scale and the zero point."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / np.float32(255) or np.float32(1)
    zero_point = _saturate(np.rint(-low / scale), np.zeros((), np.uint8))
    return _saturate(np.rint(x / scale), zero_point), scale, zero_point


QUANTIZE_LINEAR = define_op("QuantizeLinear", infer=_quantize_spec, cpu=_quantize)
DEQUANTIZE_LINEAR = define_op("DequantizeLinear", infer=_dequantize_spec, cpu=_dequantize)
DYNAMIC_QUANTIZE_LINEAR = define_op(
    "DynamicQuantizeLinear", infer=_dynamic_specs, cpu=quantize_dynamically, multi_output=True
)
