"""Finds the 8-bit integers behind a float tensor: an activation's, or stored weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from systoflow.framework import Array, Edge, Node, dtypes
from systoflow.importers.onnx.lowering.editor import RESHAPES, Editor
from systoflow.importers.onnx.ops.quantization import DEQUANTIZE_LINEAR, spread
from systoflow.quant.derive import Quantization
from systoflow.quant.host_ops import DEQUANTIZE, flip_sign

_OFFSETS = {dtypes.int8: 0, dtypes.uint8: 128}


class Operand(NamedTuple):
    """An int8 tensor with one scale."""

    edge: Edge
    quantization: Quantization


class Stored(NamedTuple):
    """Fixed integers. Scales and zero points have their rank, and size 1 where they do not vary."""

    values: Array
    scales: Array
    zero_points: Array

    def reals(self) -> Array:
        """The values that they stand for, in double precision, which holds any int32 bias."""
        return np.asarray((self.values.astype(np.float64) - self.zero_points) * self.scales)

    def varies_before(self, axis: int) -> bool:
        return any(set(part.shape[:axis]) - {1} for part in (self.scales, self.zero_points))


def int8_quantization(node: Node, graph: Editor) -> Quantization | None:
    """What a QuantizeLinear or DequantizeLinear node's integers mean once they are int8.

    None unless they have 8 bits and one fixed, positive scale, and the reals are float32.
    """
    x, scale, zero_point = node.inputs
    offset = _OFFSETS.get(graph.spec(zero_point).dtype)
    reals = node.attrs.get("dtype") or graph.spec(x).dtype
    floats = {reals, graph.spec(scale).dtype, node.attrs.get("precision", reals)}
    step, zero = graph.scalar(scale), graph.scalar(zero_point)
    if offset is None or floats != {dtypes.float32} or step is None or zero is None or step <= 0:
        return None
    return Quantization(step, zero - offset)


def activation(edge: Edge, graph: Editor) -> Operand | None:
    """The int8 tensor that `edge` is the dequantised form of. It may be a constant."""
    if node := graph.made_by(edge, DEQUANTIZE):
        return Operand(node.inputs[0], Quantization(node.attrs["scale"], node.attrs["zero_point"]))
    weights = int8_weights(edge, graph)
    if weights is None or weights.varies_before(weights.values.ndim) or weights.scales.item() <= 0:
        return None
    quantization = Quantization(weights.scales.item(), weights.zero_points.item())
    return Operand(graph.add_constant(np.asarray(weights.values, order="C")), quantization)


def int8_weights(edge: Edge, graph: Editor) -> Stored | None:
    """The stored 8-bit integers behind a float32 `edge`, with uint8 shifted into int8."""
    found = stored(edge, graph) if graph.spec(edge).dtype is dtypes.float32 else None
    if found is None or found.values.itemsize != 1:
        return None
    if found.values.dtype == np.uint8:
        return Stored(flip_sign(found.values), found.scales, flip_sign(found.zero_points))
    return found


def stored(edge: Edge, graph: Editor) -> Stored | None:
    """The integers behind a fixed `edge`, arranged as it is. They are never turned into floats."""
    moves = []
    while (node := graph.producer(edge)).op in RESHAPES or node.op in ("Transpose", "Identity"):
        moves.append(node)
        edge = node.inputs[0]
    if node.op != DEQUANTIZE_LINEAR.type or not graph.is_fixed(edge):
        return None
    values, *parameters = map(graph.value, node.inputs)
    parts = [values] if values is not None and values.size else []
    for parameter in parameters:
        if values is not None and parameter is not None:
            fitted = spread(parameter, values.shape, node.attrs["axis"], node.attrs["block_size"])
            parts.append(np.broadcast_to(fitted, values.shape))
    for move in reversed(moves):
        if move.op == "Transpose":
            parts = [part.transpose(move.attrs["perm"]) for part in parts]
        elif (shape := graph.shape(move.edge())) is not None:
            parts = [part.reshape(shape) for part in parts]
        else:
            return None
    if len(parts) < 3:
        return None
    return Stored(parts[0], _collapsed(parts[1]).astype(np.float64), _collapsed(parts[2]))


def _collapsed(array: Array) -> Array:
    """`array` with size 1 on each axis along which it does not vary."""
    array = array[*(slice(None if step else 1) for step in array.strides), ...]
    for axis in range(array.ndim):
        if np.all(array == (first := array.take([0], axis))):
            array = first
    return array


def reals(edge: Edge, graph: Editor) -> Array | None:
    """The fixed value on `edge`, as float64."""
    if found := stored(edge, graph):
        return found.reals()
    value = graph.value(edge)
    return None if value is None else value.astype(np.float64)
