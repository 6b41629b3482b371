"""The second sweep: replaces the float ops between a dequantise and a quantise by integer ones.

A dequantise moves downstream past every op that only arranges values. A quantise looks upstream
for something that can give its int8 result directly. uint8 becomes int8 behind a FlipSign, which
travels as a dequantise does, until the next dequantise absorbs it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from systoflow.framework import Edge, Node, dtypes
from systoflow.importers.onnx.lowering.editor import Editor, Replacement
from systoflow.importers.onnx.lowering.operands import Operand, activation, int8_quantization
from systoflow.importers.onnx.lowering.products import UNIT_WINDOW, lower_layer
from systoflow.importers.onnx.lowering.tables import lower_function
from systoflow.importers.onnx.lowering.target import Target
from systoflow.importers.onnx.ops.quantization import DEQUANTIZE_LINEAR, QUANTIZE_LINEAR
from systoflow.quant.derive import Quantization, add_attrs
from systoflow.quant.host_ops import DEQUANTIZE, FLIP_SIGN, QUANTIZE
from systoflow.quant.ops import QUANTIZED_ADD, QUANTIZED_AVG_POOL
from systoflow.quant.rescale import Rounding

_SELECTIONS = frozenset({"Reshape", "Transpose", "MaxPool", "Max", "OnnxSlice", "OnnxGather"})
"""Ops that pick values of their first input, and pick the same ones after a rising function."""

_DEEPEST = 32  # How far upstream a quantise looks, which keeps the sweep linear.


def lower_groups(node: Node, graph: Editor) -> Replacement:
    if node.op == DEQUANTIZE_LINEAR.type:
        return _dequantize(node, graph)
    if node.op == QUANTIZE_LINEAR.type:
        return _quantize(node, graph)
    if node.inputs and (decoder := graph.made_by(node.inputs[0], DEQUANTIZE, FLIP_SIGN)):
        return _ahead_of_decoder(node, decoder, graph)
    return None


def _dequantize(node: Node, graph: Editor) -> Edge | None:
    if (quantization := int8_quantization(node, graph)) is None:
        return None
    x = node.inputs[0]
    if graph.spec(x).dtype is dtypes.uint8:
        flip = graph.made_by(x, FLIP_SIGN)
        x = (
            flip.inputs[0]
            if flip
            else graph.once(("flip", x), lambda: graph.add(FLIP_SIGN, x)) or x
        )
    return graph.add(DEQUANTIZE, x, scale=quantization.scale, zero_point=quantization.zero_point)


def _ahead_of_decoder(node: Node, decoder: Node, graph: Editor) -> Replacement:
    """Apply `node` to the int8 input of a Dequantize or FlipSign, if that gives the same."""
    inputs = decoder.inputs
    if node.op == "Concat":
        decoders = [graph.producer(edge) for edge in node.inputs]
        if any((other.op, other.attrs) != (decoder.op, decoder.attrs) for other in decoders):
            return None
        inputs = tuple(other.inputs[0] for other in decoders)
    elif node.op == "OnnxPad":
        if (value := _encoded(graph.scalar(node.inputs[2]), decoder)) is None:
            return None
        inputs += node.inputs[1], graph.add_constant(np.array(value, np.int8))
    elif not (_selects(node) or node.op == "OnnxSplit"):
        return None
    decoder = decoder._replace(name=node.name)  # Or its name would grow at every move.
    return [graph.copy(decoder, edge).edge() for edge in graph.copy(node, *inputs).edges()]


def _selects(node: Node) -> bool:
    if node.op == "Resize":
        crops = node.attrs["coordinates"] == "tf_crop_and_resize"
        return node.attrs["mode"] == "nearest" and not crops
    return node.op in _SELECTIONS


def _encoded(value: float | None, decoder: Node) -> int | None:
    """The int8 that `decoder` is known to turn into `value`."""
    if decoder.op == FLIP_SIGN.type:
        return None if value is None else int(value) - 128
    return decoder.attrs["zero_point"] if value == 0 else None


def _quantize(node: Node, graph: Editor) -> Edge | None:
    if (quantization := int8_quantization(node, graph)) is None:
        return None
    x = node.inputs[0]
    signed = _as_int8(x, Target(quantization), graph, node) or _convert(x, quantization, graph)
    return graph.add(FLIP_SIGN, signed) if node.outputs[0].dtype is dtypes.uint8 else signed


def _convert(x: Edge, quantization: Quantization, graph: Editor) -> Edge:
    attrs: dict[str, Any] = {"scale": quantization.scale, "zero_point": quantization.zero_point}
    return graph.add(QUANTIZE, x, rounding=Rounding.EVEN.value, dtype=dtypes.int8, **attrs)


def _as_int8(
    edge: Edge, target: Target, graph: Editor, reader: Node, depth: int = 0
) -> Edge | None:
    """The float `edge` quantised to `target` by integer ops alone, if there is a way."""
    if depth > _DEEPEST:
        return None
    return graph.once((edge, target), lambda: _lower(edge, target, graph, reader, depth + 1))


def _lower(edge: Edge, target: Target, graph: Editor, reader: Node, depth: int) -> Edge | None:
    node = graph.producer(edge)
    if graph.is_fixed(edge):
        value = graph.value(edge)
        return None if value is None else graph.add_constant(target.quantize(value))
    # A mere change of scale is the work of the layer that asks for it.
    if table := lower_function(edge, target, graph, reader if node.op == DEQUANTIZE.type else node):
        return table
    if (clipped := _behind_clip(node, target, graph)) is not None:
        return _as_int8(node.inputs[0], clipped, graph, node, depth)
    if node.op == "Concat" or _selects(node):
        inputs = []
        for operand in node.inputs if node.op == "Concat" else node.inputs[:1]:
            if (lowered := _as_int8(operand, target, graph, node, depth)) is None:
                return None
            inputs.append(lowered)
        return graph.copy(node, *inputs).edge()
    if node.op in ("AvgPool", "Mean"):
        x = activation(node.inputs[0], graph)
        return x and (_pool if node.op == "AvgPool" else _mean)(node, x, target, graph)
    return _add(node, target, graph) or lower_layer(edge, target, graph)


def _behind_clip(node: Node, target: Target, graph: Editor) -> Target | None:
    if node.op == "Relu":
        return target.behind_clip(low=0)
    if node.op not in ("Maximum", "Minimum"):
        return None
    bound = graph.scalar(node.inputs[1])
    if bound is None or math.isnan(bound) or graph.spec(node.inputs[0]) != node.outputs[0]:
        return None
    return target.behind_clip(low=bound) if node.op == "Maximum" else target.behind_clip(high=bound)


def _add(node: Node, target: Target, graph: Editor) -> Edge | None:
    if node.op not in ("Add", "Sub"):
        return None
    a, b = (activation(edge, graph) for edge in node.inputs)
    if a is None or b is None:
        return None
    attrs = add_attrs(
        a.quantization,
        b.quantization,
        target.quantization,
        Rounding.EVEN,
        target.low,
        target.high,
        subtract=node.op == "Sub",
    )
    return graph.add(QUANTIZED_ADD, a.edge, b.edge, like=node, **attrs)


def _pool(node: Node, x: Operand, target: Target, graph: Editor) -> Edge | None:
    if graph.spec(x.edge).rank != 4:
        return None
    window = {key: node.attrs[key] for key in ("ksize", "strides", "dilations", "padding")}
    return _average(node, x, target, graph, **window)


def _mean(node: Node, x: Operand, target: Target, graph: Editor) -> Edge | None:
    """A mean over neighbouring axes is a pool over the whole of an image made of them."""
    shape, result = graph.shape(x.edge), graph.shape(node.edge())
    if not shape or 0 in shape or result is None or not node.attrs["axes"]:
        return None
    axes = sorted(axis % len(shape) for axis in node.attrs["axes"])
    first, end = axes[0], axes[-1] + 1
    if any(shape[axis] > 1 for axis in range(first, end) if axis not in axes):
        return None
    batch, channels = math.prod(shape[:first]), math.prod(shape[end:])
    image = batch, math.prod(shape[first : end - 1]), shape[end - 1], channels
    x = x._replace(edge=graph.reshape(x.edge, image, like=node))
    means = _average(node, x, target, graph, ksize=None, **UNIT_WINDOW)
    return graph.reshape(means, result, like=node)


def _average(node: Node, x: Operand, target: Target, graph: Editor, **window: Any) -> Edge:
    return graph.add(
        QUANTIZED_AVG_POOL,
        x.edge,
        like=node,
        **window,
        count_padding=False,
        input_zero_point=x.quantization.zero_point,
        scale=x.quantization.scale / target.quantization.scale,
        rounding=Rounding.EVEN.value,
        output_zero_point=target.quantization.zero_point,
        low=target.low,
        high=target.high,
    )
