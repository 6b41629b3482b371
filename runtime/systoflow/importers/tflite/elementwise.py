"""Converters for operators that work on each element, and for softmax.

A quantised function of one tensor becomes a table, filled by the steps that LiteRT takes.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import numpy as np

import systoflow as tf
from systoflow.framework import Array, Tensor
from systoflow.framework.dtypes import int8
from systoflow.importers.tflite.call import (
    Call,
    Value,
    channel_quantization,
    clipped,
    converts,
    looked_up,
)
from systoflow.ops.activations import SOFTMAX
from systoflow.quant import integer
from systoflow.quant.derive import (
    INT8_VALUES,
    activation_range,
    add_attrs,
    round_away,
)
from systoflow.quant.fixed_point import multiply, shift_right, softmax_table
from systoflow.quant.host_ops import DEQUANTIZE, FLIP_SIGN, QUANTIZE, QUANTIZED_SOFTMAX, REQUANTIZE
from systoflow.quant.ops import QUANTIZED_ADD
from systoflow.quant.rescale import MULTIPLIER_BITS, Rescale, Rounding

_EVERY_INT8 = INT8_VALUES.astype(np.int8)
_RELU_RANGES = {
    "RELU": (0.0, np.inf),
    "RELU6": (0.0, 6.0),
    "RELU_0_TO_1": (0.0, 1.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


def _requantized(call: Call, factor: float = 1.0) -> Array:
    """The table that takes the first input, times `factor`, to the output's scale."""
    source = call[0].quantization
    steps = (INT8_VALUES - source.zero_point) * (-1 if factor < 0 else 1)
    scale = source.scale * abs(factor) / call.output.scale
    return Rescale.nearest(scale, Rounding.TWICE, call.output.zero_point)(steps)


def _with_scalar(a: Value, b: Value, function: Callable[[Array, Array], Array]) -> Tensor | None:
    """`function(a, b)` as a table, if one of the two is a single constant."""
    for x, scalar in ((a, b), (b, a)):
        value = scalar.tensor.spec.value
        if value is not None and value.size == 1 and value.ndim <= len(x.shape):
            pair = _EVERY_INT8, value.reshape(1)
            return looked_up(x.tensor, function(*(pair if x is a else pair[::-1])))
    return None


@converts("ADD", "SUB")
def _add(call: Call) -> Tensor:
    a, b, subtract = call[0], call[1], call.op == "SUB"
    if not call.is_quantized:
        return call.activated(a.tensor - b.tensor if subtract else a.tensor + b.tensor)
    scales = a.quantization, b.quantization, call.output
    attrs = add_attrs(*scales, Rounding.TWICE, *call.clamp(), subtract=subtract)
    table = _with_scalar(a, b, lambda a, b: integer.add(a, b, attrs))
    return QUANTIZED_ADD(a.tensor, b.tensor, **attrs) if table is None else table


def _product(call: Call, a: Value, b: Value) -> Tensor:
    scale = a.quantization.scale * b.quantization.scale / call.output.scale
    rescale = Rescale.nearest(scale, Rounding.TWICE, call.output.zero_point, *call.clamp())
    a_zero, b_zero = a.quantization.zero_point, b.quantization.zero_point

    def product(a: Array, b: Array) -> Array:
        return rescale((a.astype(np.int32) - a_zero) * (b.astype(np.int32) - b_zero))

    if (table := _with_scalar(a, b, product)) is not None:
        return table
    products = (tf.cast(a.tensor, tf.int32) - a_zero) * (tf.cast(b.tensor, tf.int32) - b_zero)
    return REQUANTIZE(products, **rescale.attrs())


@converts("MUL")
def _mul(call: Call) -> Tensor:
    if call.is_quantized:
        return _product(call, call[0], call[1])
    return call.activated(call[0].tensor * call[1].tensor)


@converts("MAXIMUM", "MINIMUM")
def _extreme(call: Call) -> Tensor:
    a, b, is_max = call[0], call[1], call.op == "MAXIMUM"
    table = _with_scalar(a, b, np.maximum if is_max else np.minimum) if call.is_quantized else None
    return (tf.maximum if is_max else tf.minimum)(a.tensor, b.tensor) if table is None else table


@converts(*_RELU_RANGES)
def _relu(call: Call) -> Tensor:
    if not call.is_quantized:
        return clipped(call[0].tensor, *_RELU_RANGES[call.op])
    clamp = activation_range(call.output, *_RELU_RANGES[call.op])
    return looked_up(call[0].tensor, _requantized(call).clip(*clamp))


@converts("LEAKY_RELU")
def _leaky_relu(call: Call) -> Tensor:
    x, alpha = call[0], call.option("Alpha")
    if not call.is_quantized:
        return tf.where(x.tensor > 0, x.tensor, x.tensor * alpha)
    above, below = _requantized(call), _requantized(call, alpha)
    return looked_up(x.tensor, np.where(x.quantization.reals() >= 0, above, below))


@converts("PRELU")
def _prelu(call: Call) -> Tensor:
    x, alpha = call[0], call[1]
    if not call.is_quantized:
        return tf.where(x.tensor >= 0, x.tensor, x.tensor * alpha.tensor)
    above = looked_up(x.tensor, _requantized(call))
    return tf.where(x.tensor >= x.quantization.zero_point, above, _product(call, x, alpha))


def _in_c(name: str, values: Array) -> Array:
    """A float32 function as the C library has it. NumPy's last bit can differ, and tip a tie."""
    try:
        function = ctypes.CDLL(None)[f"{name}f"]
    except (AttributeError, OSError, TypeError):  # Not every system offers it this way.
        return np.asarray(getattr(np, name)(values.astype(np.float64)), np.float32)
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    return np.array([function(value) for value in values], np.float32)


@converts("LOGISTIC", "TANH")
def _squash(call: Call) -> Tensor:
    if not call.is_quantized:
        return (tf.tanh if call.op == "TANH" else tf.sigmoid)(call[0].tensor)
    x = call[0].quantization.reals().astype(np.float32)
    y = _in_c("tanh", x) if call.op == "TANH" else 1 / (1 + _in_c("exp", -x))
    steps = round_away(y * (1 / np.float32(call.output.scale)))
    return looked_up(call[0].tensor, np.nan_to_num(steps) + call.output.zero_point)


def _int16_multiplier(scale: float) -> tuple[int, int]:
    """`scale` as a 15-bit fraction and a power of two. Here LiteRT starts from a float32."""
    rescale = Rescale.nearest(np.float32(scale), Rounding.TWICE)
    fraction = min(int(rescale.multipliers[0]) + 2**15 >> 16, 2**15 - 1)
    return fraction, MULTIPLIER_BITS - int(rescale.shifts[0])


@converts("HARD_SWISH")
def _hard_swish(call: Call) -> Tensor:
    """x times a gate that rises from 0 at -3 to 1 at 3, both in 16-bit fixed point."""
    if not call.is_quantized:
        return call[0].tensor * clipped(call[0].tensor + 3, 0, 6) / 6
    fine = (INT8_VALUES - call[0].quantization.zero_point) << 7
    fine_scale = call[0].quantization.scale / 128

    def doubled(values: Array, times: int) -> Array:
        return np.asarray((values << times).clip(-(2**15), 2**15 - 1))

    fraction, exponent = _int16_multiplier(fine_scale * 2**15 / 3)
    gate = multiply(doubled(fine, max(exponent - 1, 0)), fraction, 15)
    gate = doubled(gate, 1) if exponent > 0 else shift_right(gate, -exponent)
    gate = gate + 2**15 >> 1

    fraction, exponent = _int16_multiplier(fine_scale / call.output.scale)
    if exponent > 0:
        raise ValueError("its output's scale is over 128 times finer than its input's")
    gated = np.trunc(gate * multiply(fine, fraction, 15) / 2**15).astype(np.int64)
    return looked_up(call[0].tensor, shift_right(gated, -exponent) + call.output.zero_point)


@converts("SOFTMAX")
def _softmax(call: Call) -> Tensor:
    x, beta = call[0], call.option("Beta")
    if not call.is_quantized:
        return SOFTMAX(x.tensor if beta == 1 else x.tensor * beta, axis=-1)
    if call.output.zero_point != -128 or abs(call.output.scale * 256 - 1) > 0.01:
        raise ValueError("its output must have scale 1/256, and start at the real value 0")
    return QUANTIZED_SOFTMAX(x.tensor, table=softmax_table(beta * x.quantization.scale))


@converts("QUANTIZE")
def _quantize(call: Call) -> Tensor:
    x, output = call[0], call.output
    if x.record.type == "FLOAT32":
        scale, zero_point, away = output.scale, output.zero_point, Rounding.AWAY.value
        return QUANTIZE(x.tensor, scale=scale, zero_point=zero_point, rounding=away, dtype=int8)
    return looked_up(x.tensor, _requantized(call))


@converts("DEQUANTIZE")
def _dequantize(call: Call) -> Tensor:
    x = call[0]
    if x.record.type == "FLOAT16":
        return tf.cast(x.tensor, tf.float32)
    if x.record.scales.size <= 1:
        return DEQUANTIZE(
            x.tensor, scale=x.quantization.scale, zero_point=x.quantization.zero_point
        )
    along = [-1 if axis == x.record.channel_axis else 1 for axis in range(len(x.shape))]
    scales, zero_points = (part.reshape(along) for part in channel_quantization(x.record))
    return DEQUANTIZE(x.tensor, scale=scales, zero_point=zero_points)


@converts("CAST")
def _cast(call: Call) -> Tensor:
    x, output = call[0], call.outputs[0]
    y = tf.cast(FLIP_SIGN(x.tensor) if x.record.type == "UINT8" else x.tensor, output.dtype)
    return FLIP_SIGN(y) if output.type == "UINT8" else y
