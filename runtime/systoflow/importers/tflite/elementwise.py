"""Converters for element-wise arithmetic, piecewise linear activations, and conversions.

Each takes a `Call`, which is one operator of the file with `call[n]` as its inputs, and adds the
ops that give LiteRT's bits. *Wide* is int16.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from systoflow import ops
from systoflow.framework import Array, Tensor, constant, dtypes
from systoflow.importers.tflite.call import (
    Call,
    Value,
    as_table,
    channel_quantization,
    clipped,
    converts,
    is_quantized,
)
from systoflow.importers.tflite.hybrid import weight_scales
from systoflow.ops.arithmetic import FLOOR_DIV, FLOOR_MOD, POW
from systoflow.ops.logic import where_v2
from systoflow.quant import integer, layers
from systoflow.quant.conversions import DEQUANTIZE, QUANTIZE, fixed_parameters
from systoflow.quant.derive import INT8_VALUES, Quantization, activation_range, add_attrs
from systoflow.quant.elementwise import Operation, Term
from systoflow.quant.layers import Product, channel_gains, looked_up, prelu, rescaled
from systoflow.quant.ops import QUANTIZED_ADD
from systoflow.quant.rescale import Rescale, Rounding
from systoflow.quant.signs import FLIP_SIGN

_EVERY_INT8 = INT8_VALUES.astype(np.int8)
_RELU_RANGES = {
    "RELU": (0.0, np.inf),
    "RELU6": (0.0, 6.0),
    "RELU_0_TO_1": (0.0, 1.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}
_COMPARISONS = {
    "EQUAL": ops.equal,
    "NOT_EQUAL": ops.not_equal,
    "GREATER": ops.greater,
    "GREATER_EQUAL": ops.greater_equal,
    "LESS": ops.less,
    "LESS_EQUAL": ops.less_equal,
}


def _requantized(call: Call, clamp: layers.Clamp = (None, None)) -> Tensor:
    """The first input on the output's scale."""
    source = call[0].quantization
    rescale = call.output.rescale(source.scale, Rounding.TWICE, *clamp)
    return rescaled(call[0].tensor, source.zero_point, rescale)


def _two_slopes(call: Call, slope: float) -> Tensor:
    """The first input on the output's scale, times `slope` where it is negative."""
    x, source, sign = call[0].tensor, call[0].quantization, -1 if slope < 0 else 1
    above, below = (call.output.rescale(source.scale * k, Rounding.TWICE) for k in (1, abs(slope)))
    if not call.is_wide:
        steps = INT8_VALUES - source.zero_point
        table = np.where(steps >= 0, above(steps), below(sign * steps))
        return looked_up(x, table, call.output.dtype)

    def times_slope(values: Tensor) -> Tensor:
        return layers.multiplied(values, constant(sign, dtypes.int8), (source.zero_point, 0), below)

    return prelu(x, source, call.output, Rounding.TWICE, times_slope)


def _tabulated(a: Value, b: Value, function: Callable[[Array, Array], Array]) -> Tensor | None:
    """`function(a, b)` as a table, if one is a single constant or both come from one tensor."""
    if {a.tensor.dtype, b.tensor.dtype} != {dtypes.int8}:
        return None
    for x, scalar in ((a, b), (b, a)):
        value = scalar.tensor.spec.value
        if value is not None and value.size == 1 and value.ndim <= len(x.shape):
            pair = _EVERY_INT8, value.reshape(1)
            return looked_up(x.tensor, function(*(pair if x is a else pair[::-1])))
    (source, a_table), (other, b_table) = as_table(a.tensor), as_table(b.tensor)
    return looked_up(source, function(a_table, b_table)) if source is other else None


def _is_gain(gain: Value, x: Value) -> bool:
    """Whether `gain` is a constant with one value for each channel of the image `x`."""
    value = gain.tensor.spec.value
    if value is None or value.itemsize > 1 or len(x.shape) != 4 or not 1 <= value.ndim <= 4:
        return False
    return bool(value.size == value.shape[-1] == x.shape[-1])


def _on_common_scale(sources: Sequence[Quantization], headroom: int) -> tuple[list[Term], float]:
    """The terms that bring two operands to one finer scale, as LiteRT does; and that scale.

    Each is first multiplied by `headroom`, LiteRT's own for the op, so that rounding loses little.
    """
    common = 2 * max(source.scale for source in sources)
    terms = [Term.nearest(each.zero_point, each.scale / common, headroom) for each in sources]
    return terms, common / headroom


def _wide_terms(call: Call) -> tuple[list[Term], float]:
    """The terms of an int16 sum, and their scale. With powers of two, LiteRT may only shift."""
    sources = call[0].quantization, call[1].quantization
    powers = np.log2([each.scale for each in (*sources, call.output)])
    if not call.option("PotScaleInt16", True) or np.any(np.abs(powers - powers.round()) >= 1e-3):
        return _on_common_scale(sources, 2**15)
    # Doubling the operand and halving its factor makes the first of the two roundings exact.
    factors = (math.ldexp(1, round(power) - round(powers[2]) - 1) for power in powers[:2])
    return [Term.nearest(0, factor, headroom=2) for factor in factors], call.output.scale


@converts("ADD", "SUB")
def _add(call: Call) -> Tensor:
    a, b, subtract = call[0], call[1], call.op == "SUB"
    if not call.is_quantized:
        return call.activated(a.tensor - b.tensor if subtract else a.tensor + b.tensor)
    if call.is_wide:
        terms, unit = _wide_terms(call)
        operation = Operation.SUBTRACT if subtract else Operation.ADD
        return layers.combined(operation, a.tensor, b.tensor, terms, call.rescale(unit))
    scales = a.quantization, b.quantization, call.output
    attrs = add_attrs(*scales, Rounding.TWICE, *call.clamp(), subtract=subtract)
    table = _tabulated(a, b, lambda a, b: integer.add(a, b, attrs))
    return QUANTIZED_ADD(a.tensor, b.tensor, **attrs) if table is None else table


def _product(call: Call, a: Value, b: Value) -> Tensor:
    """A quantised product, in the cheapest form: a table, gains by channel, or a multiply."""
    rescale = call.rescale(a.quantization.scale * b.quantization.scale)
    a_zero, b_zero = a.quantization.zero_point, b.quantization.zero_point

    def product(a: Array, b: Array) -> Array:
        return rescale((a.astype(np.int32) - a_zero) * (b.astype(np.int32) - b_zero))

    if rescale.dtype is dtypes.int8 and (table := _tabulated(a, b, product)) is not None:
        return table
    for x, gain in ((a, b), (b, a)):
        if _is_gain(gain, x):  # As a batch normalisation leaves, where it follows an activation.
            weights, bias = gain.constant.reshape(1, 1, 1, -1), np.zeros(x.shape[-1] or 0, np.int32)
            zero_points = np.array([gain.quantization.zero_point])
            gains = Product(weights, zero_points, bias, x.quantization.zero_point, rescale)
            return channel_gains(x.tensor, gains)
    return layers.multiplied(a.tensor, b.tensor, (a_zero, b_zero), rescale)


@converts("MUL")
def _mul(call: Call) -> Tensor:
    if call.is_quantized:
        return _product(call, call[0], call[1])
    return call.activated(call[0].tensor * call[1].tensor)


@converts("DIV")
def _div(call: Call) -> Tensor:
    if call.outputs[0].type != "FLOAT32":
        raise ValueError("it is supported for float32 only")
    return call.activated(call[0].tensor / call[1].tensor)


@converts("FLOOR_DIV", "FLOOR_MOD", "POW")
def _unscaled(call: Call) -> Tensor:
    if call.outputs[0].type == "UINT8" or (call.is_quantized and call.outputs[0].scales.size):
        call.refuse_quantized()
    op = {"FLOOR_DIV": FLOOR_DIV, "FLOOR_MOD": FLOOR_MOD, "POW": POW}[call.op]
    return op(call[0].tensor, call[1].tensor)


@converts("SQUARED_DIFFERENCE")
def _squared_difference(call: Call) -> Tensor:
    if not call.is_quantized:
        return ops.square(call[0].tensor - call[1].tensor)
    call.refuse_wide()
    terms, unit = _on_common_scale([call[0].quantization, call[1].quantization], 2**7)
    operands = call[0].tensor, call[1].tensor
    return layers.combined(Operation.SQUARED_DIFFERENCE, *operands, terms, call.rescale(unit**2))


@converts("ABS")
def _abs(call: Call) -> Tensor:
    if not call.is_quantized:
        return ops.abs(call[0].tensor)
    return _two_slopes(call, -1)


@converts("MAXIMUM", "MINIMUM")
def _extreme(call: Call) -> Tensor:
    a, b, is_max = call[0], call[1], call.op == "MAXIMUM"
    table = _tabulated(a, b, np.maximum if is_max else np.minimum) if call.is_quantized else None
    return (ops.maximum if is_max else ops.minimum)(a.tensor, b.tensor) if table is None else table


@converts(*_RELU_RANGES)
def _relu(call: Call) -> Tensor:
    if not call.is_quantized:
        return clipped(call[0].tensor, *_RELU_RANGES[call.op])
    return _requantized(call, activation_range(call.output, *_RELU_RANGES[call.op]))


@converts("LEAKY_RELU")
def _leaky_relu(call: Call) -> Tensor:
    x, alpha = call[0], call.option("Alpha")
    if not call.is_quantized:
        return ops.where(x.tensor > 0, x.tensor, x.tensor * alpha)
    return _two_slopes(call, alpha)


@converts("PRELU")
def _prelu(call: Call) -> Tensor:
    x, alpha = call[0], call[1]
    if not call.is_quantized:
        return ops.where(x.tensor >= 0, x.tensor, x.tensor * alpha.tensor)

    def times_slopes(values: Tensor) -> Tensor:
        return _product(call, Value(x.record, values), alpha)

    return prelu(x.tensor, x.quantization, call.output, Rounding.TWICE, times_slopes)


@converts("QUANTIZE")
def _quantize(call: Call) -> Tensor:
    x, record = call[0], call.outputs[0]
    if record.type == "INT32":
        scale, zero_point = (part.item() for part in channel_quantization(record))
        factor = np.divide(x.quantization.scale, scale)
        rescale = Rescale.nearest(factor, Rounding.TWICE, zero_point, dtype=dtypes.int32)
        return rescaled(x.tensor, x.quantization.zero_point, rescale)
    if x.record.type != "FLOAT32":
        return _requantized(call)
    output = call.output
    parameters = fixed_parameters(x.tensor, output.scale, output.zero_point, output.dtype)
    return QUANTIZE(x.tensor, *parameters, rounding=Rounding.AWAY.value)


def dequantized(x: Value) -> Tensor:
    """The real values of a tensor, as float32."""
    if x.tensor.dtype.is_floating:
        return ops.cast(x.tensor, dtypes.float32)
    if x.record.scales.size <= 1:
        parameters = x.quantization.scale, x.quantization.zero_point
        return DEQUANTIZE(x.tensor, *fixed_parameters(x.tensor, *parameters))
    along = [-1 if axis == x.record.channel_axis else 1 for axis in range(len(x.shape))]
    scales, zero_points = (part.reshape(along) for part in channel_quantization(x.record))
    return DEQUANTIZE(x.tensor, *fixed_parameters(x.tensor, scales, zero_points))


@converts("DEQUANTIZE")
def _dequantize(call: Call) -> Tensor:
    return dequantized(call[0])


@converts("EMBEDDING_LOOKUP")
def _embedding_lookup(call: Call) -> Tensor:
    table, rows = call[1], ops.gather(call[1].tensor, call[0].tensor)
    if call.is_quantized or not is_quantized(table.record):
        return rows
    scales = np.broadcast_to(weight_scales(table), table.sizes(0))
    scales = scales.reshape(-1, *[1] * (len(table.shape) - 1))
    return ops.cast(rows, dtypes.float32) * ops.gather(scales, call[0].tensor)


@converts("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT")
def _logic(call: Call) -> Tensor:
    if call.op == "LOGICAL_NOT":
        return ops.logical_not(call[0].tensor)
    function = ops.logical_and if call.op == "LOGICAL_AND" else ops.logical_or
    return function(call[0].tensor, call[1].tensor)


@converts(*_COMPARISONS)
def _compare(call: Call) -> Tensor:
    if any(map(is_quantized, (call[0].record, call[1].record))):
        raise ValueError(f"it is not supported for {call[0].record.type}")
    return _COMPARISONS[call.op](call[0].tensor, call[1].tensor)


@converts("SELECT_V2")
def _select(call: Call) -> Tensor:
    return where_v2(call[0].tensor, call[1].tensor, call[2].tensor)


@converts("CAST")
def _cast(call: Call) -> Tensor:
    x, output = call[0], call.outputs[0]
    y = ops.cast(FLIP_SIGN(x.tensor) if x.record.type == "UINT8" else x.tensor, output.dtype)
    return FLIP_SIGN(y) if output.type == "UINT8" else y
