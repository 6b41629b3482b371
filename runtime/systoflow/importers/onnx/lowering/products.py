"""Lowers convolutions and matmuls of dequantised operands to integer ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from systoflow.framework import Array, Edge, Node, dtypes
from systoflow.importers.onnx.lowering.editor import Editor
from systoflow.importers.onnx.lowering.operands import Stored, activation, int8_weights, reals
from systoflow.importers.onnx.lowering.target import Target
from systoflow.ops.arithmetic import CAST, MUL
from systoflow.quant.ops import CONV_INTEGER, MATMUL_INTEGER, QUANTIZED_CONV2D, QUANTIZED_MATMUL
from systoflow.quant.rescale import Rescale, Rounding

PRODUCTS = frozenset({"Conv2D", "MatMul", "BatchMatMul"})

_INT32_MAX = 2**31 - 1
_MOST_TERMS = _INT32_MAX // 255**2  # So many products always sum within int32.
_MOST_AFFINE_OPS = 8
_MOST_BIAS_ERROR = 0.25  # In steps of the output.


def lower_layer(edge: Edge, target: Target, graph: Editor) -> Edge | None:
    """`edge` as int8, if it is a product with stored weights, scaled and shifted by channel."""
    node, gain, offset = _behind_affine(edge, graph)
    if not _is_product(node, graph):
        return None
    x, weights = activation(node.inputs[0], graph), _channel_weights(node.inputs[1], graph)
    if x is None or weights is None or (node.op != "Conv2D" and weights.values.ndim != 2):
        return None
    channels = weights.values.shape[-1]
    unit = np.broadcast_to(gain * x.quantization.scale * weights.scales.reshape(-1), channels)
    weights, unit = _with_positive_units(weights, unit)
    multipliers = unit / target.quantization.scale
    if (bias := _integer_bias(offset, unit, multipliers)) is None:
        return None
    if np.all(multipliers == multipliers[0]):
        multipliers = multipliers[:1]
    return graph.add(
        QUANTIZED_CONV2D if node.op == "Conv2D" else QUANTIZED_MATMUL,
        x.edge,
        graph.add_weights(weights.values, like=node),
        graph.add_weights(bias, like=node),
        like=node,
        input_zero_point=x.quantization.zero_point,
        filter_zero_points=weights.zero_points.reshape(-1),
        **_window(node),
        **Rescale.nearest(multipliers, Rounding.EVEN, *target.output).attrs(),
    )


def lower_raw_product(node: Node, graph: Editor) -> Edge | None:
    """A product that `lower_layer` did not take, as int32 sums that the CPU scales to floats.

    Its result is not quantised, or both of its operands arrive at run time.
    """
    if not _is_product(node, graph) or (a := activation(node.inputs[0], graph)) is None:
        return None
    if weights := _channel_weights(node.inputs[1], graph):
        b_edge = graph.add_weights(weights.values, like=node)
        scales, zero_points = weights.scales.reshape(-1), weights.zero_points.reshape(-1)
    elif b := activation(node.inputs[1], graph):
        b_edge = b.edge
        scales, zero_points = np.array(b.quantization.scale), np.array(b.quantization.zero_point)
    else:
        return None
    sums = graph.add(
        CONV_INTEGER if node.op == "Conv2D" else MATMUL_INTEGER,
        a.edge,
        b_edge,
        graph.add_constant(np.array(a.quantization.zero_point, np.int8)),
        graph.add_constant(zero_points.astype(np.int8)),
        **_window(node),
    )
    unit = graph.add_constant(np.array(a.quantization.scale * scales, np.float32))
    return graph.add(MUL, graph.add(CAST, sums, dtype=dtypes.float32), unit)


def _is_product(node: Node, graph: Editor) -> bool:
    """Whether the node is a 2-D convolution or a plain matmul, whose sums fit int32."""
    if node.op not in PRODUCTS or (shape := graph.shape(node.inputs[1])) is None:
        return False
    if node.op == "Conv2D":
        return len(shape) == 4 and math.prod(shape[:3]) <= _MOST_TERMS
    return not any(node.attrs.values()) and shape[-2] <= _MOST_TERMS


def _window(node: Node) -> dict[str, Any]:
    keys = ("strides", "dilations", "padding") if node.op == "Conv2D" else ()
    return {key: node.attrs[key] for key in keys}


def _channel_weights(edge: Edge, graph: Editor) -> Stored | None:
    """Weights whose scale and zero point vary only by output channel."""
    weights = int8_weights(edge, graph)
    return None if weights is None or weights.varies_before(-1) else weights


def _behind_affine(edge: Edge, graph: Editor) -> tuple[Node, Array, Array]:
    """`(node, gain, offset)` such that `edge` is `node * gain + offset` in each channel."""
    gain, offset = np.ones(1), np.zeros(1)
    for _ in range(_MOST_AFFINE_OPS):
        if (node := graph.producer(edge)).op not in ("Add", "Sub", "Mul"):
            break
        x, term = node.inputs
        if graph.is_fixed(x) and node.op != "Sub":
            term, x = x, term
        shape = graph.shape(term)
        if shape is None or set(shape[:-1]) - {1} or graph.spec(x).shape != node.outputs[0].shape:
            break
        if (value := reals(term, graph)) is None:
            break
        if node.op == "Mul":
            gain = gain * value.reshape(-1)
        else:
            offset = offset + gain * value.reshape(-1) * (1 if node.op == "Add" else -1)
        edge = x
    return graph.producer(edge), gain, offset


def _with_positive_units(weights: Stored, unit: Array) -> tuple[Stored, Array]:
    """A multiplier has no sign, so a channel with a negative scale has its weights negated."""
    if not (negative := unit < 0).any():
        return weights, unit
    # -128 has no negative, but taking one more off both a weight and its zero point is the same.
    extreme = min(weights.values.min(), weights.zero_points.min()) == -128
    negate = np.invert if extreme else np.negative
    values, zero_points = (
        np.where(negative, negate(part), part) for part in (weights.values, weights.zero_points)
    )
    return Stored(values, weights.scales, zero_points), np.abs(unit)


def _integer_bias(offset: Array, unit: Array, multipliers: Array) -> Array | None:
    """The offset in units of the integer sum. None if int32 cannot come close enough to it."""
    with np.errstate(all="ignore"):
        exact = np.where(offset == 0, 0, offset / unit)
        bias = np.rint(exact).clip(-_INT32_MAX - 1, _INT32_MAX)
        is_close = np.all(np.abs(exact - bias) * multipliers <= _MOST_BIAS_ERROR)
    return bias.astype(np.int32) if is_close else None
