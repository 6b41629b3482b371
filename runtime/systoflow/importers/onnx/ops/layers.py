"""ONNX's remaining ops: those of networks, and reductions whose axes arrive at run time."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from systoflow.framework import Array, Spec, define_op, dtypes, find_op
from systoflow.importers.onnx.ops.checks import (
    integers,
    require_floats,
    require_index_vectors,
    unknown_sizes,
)
from systoflow.ops.pooling import pool_window


def _lrn_spec(x: Spec, *, size: int, **_: float) -> Spec:
    require_floats(X=x)
    if size < 1 or x.rank in (0, 1):
        raise ValueError(f"needs a positive size and an axis of channels, got {size} and {x}")
    return x


def _lrn(x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Array:
    squares = np.square(x, dtype=np.promote_types(x.dtype, np.float32))
    before, after = (min(reach, x.shape[1]) for reach in ((size - 1) // 2, size // 2))
    padded = np.pad(squares, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)])
    sums = sliding_window_view(padded, before + 1 + after, axis=1).sum(axis=-1)
    return np.asarray(x / (bias + alpha / size * sums) ** beta, x.dtype)


def _max_pool_indices(x: Array, maxima: Array, *, column_major: bool, **attrs: Any) -> Array:
    window = pool_window(x.shape, attrs)
    batch, *image, channels = x.shape
    pixels = np.arange(np.prod(image)).reshape(image, order="F" if column_major else "C")
    planes = np.arange(batch * channels).reshape(batch, *[1] * len(image), channels)
    places = window.pad(planes * pixels.size + pixels[..., None], -1)
    found = np.full(maxima.shape, -1, np.int64)
    for values, place in zip(window.taps(window.pad(x)), window.taps(places), strict=True):
        np.copyto(found, place, where=(found < 0) & (values == maxima))
    return found


def _not_training(x: Array, ratio: Array, training: Array) -> Array:
    if training and ratio:
        raise ValueError(
            "Dropout in training mode is not supported; export the model for inference"
        )
    return x


def reduction_axes(axes: Array, empty_is_none: bool) -> tuple[int, ...] | None:
    """The `axes` attribute of a reduction. An empty list means all axes, unless it means none."""
    return tuple(integers(axes)) or (() if empty_is_none else None)


def _reduce_spec(x: Spec, axes: Spec, *, kind: str, keepdims: bool, empty_is_none: bool) -> Spec:
    require_index_vectors(axes=axes)
    if axes.value is not None:
        attrs = {"axes": reduction_axes(axes.value, empty_is_none), "keepdims": keepdims}
        return find_op(kind).output_specs([x], attrs)[0]
    if keepdims or x.rank is None:
        return unknown_sizes(x)
    listed = axes.as_dims()
    return Spec(x.dtype, (None,) * (x.rank - len(listed)) if listed else None)


def _reduce(x: Array, axes: Array, *, kind: str, keepdims: bool, empty_is_none: bool) -> Any:
    return find_op(kind).cpu(x, axes=reduction_axes(axes, empty_is_none), keepdims=keepdims)


LRN = define_op("OnnxLRN", infer=_lrn_spec, cpu=_lrn)
MAX_POOL_INDICES = define_op(
    "MaxPoolIndices",
    infer=lambda x, maxima, **attrs: Spec(dtypes.int64, maxima.shape),
    cpu=_max_pool_indices,
)
"""(x, maxima), channels last: where each maximum is in the flattened, channels-first input."""
NOT_TRAINING = define_op("NotTraining", infer=lambda x, ratio, training: x, cpu=_not_training)
"""(x, ratio, training): `x`, unless Dropout is asked at run time to drop some of it."""
REDUCE = define_op("OnnxReduce", infer=_reduce_spec, cpu=_reduce)
"""(x, axes): the reduction whose op type is `kind`."""
