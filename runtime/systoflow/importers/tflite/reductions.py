"""Converters for the operators that reduce axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from systoflow import ops
from systoflow.framework import Tensor
from systoflow.importers.tflite.call import Call, Value, converts
from systoflow.ops.sorting import top_k
from systoflow.quant.elementwise import QUANTIZED_SUM
from systoflow.quant.layers import UNIT_WINDOW
from systoflow.quant.ops import QUANTIZED_AVG_POOL
from systoflow.quant.rescale import Rounding


def _reduced_axes(call: Call) -> list[int]:
    rank, axes = len(call[0].shape), call[1].integers()
    if not all(-rank <= axis < rank for axis in axes):
        raise ValueError(f"its axes {axes} are not among the {rank} of its input")
    return sorted({axis % rank for axis in axes})


def _product_of(x: Value, axes: Sequence[int]) -> int:
    """The product of some sizes, or -1 if an open batch is among them."""
    count = math.prod(x.sizes(*(axis for axis in axes if axis)))
    return max(count * x.batch, -1) if 0 in axes else count


@converts("MEAN")
def _mean(call: Call) -> Tensor:
    """A mean over any axes. A quantised one is reshaped to be a global average pool."""
    x, axes, keep = call[0], _reduced_axes(call), call.option("KeepDims", False)
    if not call.is_quantized:
        return ops.reduce_mean(x.tensor, axes, keepdims=keep)
    image, others = x.tensor, [axis for axis in range(len(x.shape)) if axis not in axes]
    if (len(x.shape), axes) != (4, [1, 2]):
        # Any other mean is one over the height, once the reduced axes stand together.
        before = [axis for axis in others if axes and axis < axes[0]]
        # The axes that become the image's batch, height, width and channels:
        parts: list[list[int]] = [before, axes, [], others[len(before) :]]
        if (order := [axis for part in parts for axis in part]) != sorted(order):
            image = ops.transpose(image, order)
        image = ops.reshape(image, [_product_of(x, part) for part in parts])
    means = QUANTIZED_AVG_POOL(
        image,
        ksize=None,
        **UNIT_WINDOW,
        count_padding=False,
        input_zero_point=x.quantization.zero_point,
        scale=x.quantization.scale / call.output.scale,
        rounding=Rounding.TWICE.value,
        output_zero_point=call.output.zero_point,
        low=call.output.dtype.min,
        high=call.output.dtype.max,
        dtype=call.output.dtype,
    )
    shape = [_product_of(x, [axis]) for axis in others]
    for axis in axes if keep else ():
        shape.insert(axis, 1)
    return ops.reshape(means, shape)


@converts("REDUCE_MAX", "REDUCE_MIN")
def _extreme(call: Call) -> Tensor:
    reduce = ops.reduce_max if call.op == "REDUCE_MAX" else ops.reduce_min
    return reduce(call[0].tensor, _reduced_axes(call), keepdims=call.option("KeepDims", False))


@converts("SUM")
def _sum(call: Call) -> Tensor:
    x, axes, keep = call[0], _reduced_axes(call), call.option("KeepDims", False)
    if not call.is_quantized:
        return ops.reduce_sum(x.tensor, axes, keepdims=keep)
    along = {"axes": tuple(axes), "keepdims": keep, "input_zero_point": x.quantization.zero_point}
    return QUANTIZED_SUM(x.tensor, name=None, **along, **call.rescale(x.quantization.scale).attrs())


@converts("REDUCE_PROD")
def _product(call: Call) -> Tensor:
    call.refuse_quantized()
    keep = call.option("KeepDims", False)
    return ops.reduce_prod(call[0].tensor, _reduced_axes(call), keepdims=keep)


@converts("ARG_MAX", "ARG_MIN")
def _position(call: Call) -> Tensor:
    [axis], find = _reduced_axes(call), ops.argmax if call.op == "ARG_MAX" else ops.argmin
    return find(call[0].tensor, axis, output_type=call.outputs[0].dtype)


@converts("TOPK_V2")
def _top_k(call: Call) -> list[Tensor]:
    values, places = top_k(call[0].tensor, ops.reshape(call[1].tensor, []))
    return [values, ops.cast(places, call.outputs[-1].dtype)]
