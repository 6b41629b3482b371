"""The first sweep: moves each transpose downstream, where the next one cancels it.

The importer wraps every convolution and pool in transposes to channels-last and back. Once the
ops between two of them work on the untransposed tensor, the inner pair meets and is gone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from systoflow.framework import IDENTITY, Edge, Node, known_shape
from systoflow.importers.onnx.lowering.editor import (
    ELEMENTWISE,
    RESHAPES,
    Editor,
    Replacement,
    inverse,
)
from systoflow.importers.onnx.ops.checks import integers
from systoflow.ops.shapes import TRANSPOSE

Perm: TypeAlias = tuple[int, ...]
Sink: TypeAlias = Callable[[Node, Editor, Edge, Perm], Replacement]
"""Replaces a node that reads `transpose(source, perm)` by one that reads `source`."""


def sink_transposes(node: Node, graph: Editor) -> Replacement:
    if node.op == IDENTITY.type and not node.control:
        return node.inputs[0]
    if node.op == TRANSPOSE.type:
        return graph.transpose(node.inputs[0], node.attrs["perm"])
    if node.op in RESHAPES:
        return _reshape(node, graph)
    if (sink := _SINKS.get(node.op)) is None:
        return None
    for edge in node.inputs if sink in (_elementwise, _concat) else node.inputs[:1]:
        if (before := graph.made_by(edge, TRANSPOSE)) and not graph.is_fixed(edge):
            return sink(node, graph, before.inputs[0], before.attrs["perm"])
    return None


def _reshape(node: Node, graph: Editor) -> Replacement:
    x, new = node.inputs[0], known_shape(node.outputs[0].shape)
    if new is None:
        return None
    before, old = graph.made_by(x, TRANSPOSE), graph.shape(x)
    if before and old and (order := _source_order(old, before.attrs["perm"], new)) is not None:
        reshaped = graph.reshape(before.inputs[0], [new[axis] for axis in order])
        return graph.transpose(reshaped, inverse(order))
    return graph.reshape(x, new)


def _source_order(old: Sequence[int], perm: Perm, new: Sequence[int]) -> list[int] | None:
    """The axes of `new` in the order in which they lie in the untransposed tensor.

    None if the reshape joins axes that are not neighbours there, as flattening an image does.
    """
    if 0 in old:
        return None
    axes = [axis for axis, size in enumerate(old) if size > 1]
    place = {axis: index for index, axis in enumerate(sorted(axes, key=perm.__getitem__))}
    pending = iter(axes)
    places: dict[int, int] = {}
    unused = 1  # How much of the axes taken so far the new ones have yet to cover.
    for axis, size in enumerate(new):
        if size == 1:
            continue
        if unused == 1:
            last = next(pending)
            unused = old[last]
        while unused % size:
            if place[following := next(pending)] != place[last] + 1:
                return None
            last, unused = following, unused * old[following]
        places[axis], unused = place[last], unused // size
    # An axis of size 1 can go anywhere. Beside the next one, it keeps the channels last.
    beside = next(reversed(places.values()), 0)
    for axis in reversed(range(1, len(new))):
        beside = places.setdefault(axis, beside)
    return sorted(range(len(new)), key=lambda axis: places.get(axis, -1))


def _transposed(node: Node, graph: Editor, perm: Perm) -> list[Edge]:
    return [graph.transpose(edge, perm) for edge in node.edges()]


def _untransposed(edge: Edge, shape: Sequence[int], graph: Editor, perm: Perm) -> Edge:
    if math.prod(shape) == 1:
        return edge
    return graph.transpose(
        graph.reshape(edge, [*[1] * (len(perm) - len(shape)), *shape]), inverse(perm)
    )


def _elementwise(node: Node, graph: Editor, source: Edge, perm: Perm) -> Replacement:
    inputs = []
    for edge in node.inputs:
        if (shape := graph.shape(edge)) is None or len(shape) > len(perm):
            return None
        inputs.append(_untransposed(edge, shape, graph, perm))
    return _transposed(graph.copy(node, *inputs), graph, perm)


def _concat(node: Node, graph: Editor, source: Edge, perm: Perm) -> Replacement:
    inputs = [graph.transpose(edge, inverse(perm)) for edge in node.inputs]
    return _transposed(graph.copy(node, *inputs, axis=perm[node.attrs["axis"]]), graph, perm)


def _along_axis(node: Node, graph: Editor, source: Edge, perm: Perm) -> Replacement:
    return _transposed(graph.copy(node, source, axis=perm[node.attrs["axis"]]), graph, perm)


def _conversion(node: Node, graph: Editor, source: Edge, perm: Perm) -> Replacement:
    if node.attrs["block_size"]:
        return None
    # With one scale for the whole tensor, the axis means nothing and may be out of range.
    axis = perm[node.attrs["axis"] % len(perm)]
    return _transposed(graph.copy(node, source, axis=axis), graph, perm)


def _dynamic_quantize(node: Node, graph: Editor, source: Edge, perm: Perm) -> Replacement:
    values, *parameters = graph.copy(node, source).edges()
    return [graph.transpose(values, perm), *parameters]


def _resize(node: Node, graph: Editor, source: Edge, perm: Perm) -> Replacement:
    axes = tuple(perm[axis] for axis in node.attrs["axes"])
    return _transposed(graph.copy(node, source, axes=axes), graph, perm)


def _slice(node: Node, graph: Editor, source: Edge, perm: Perm) -> Replacement:
    _, starts, ends, axes, _ = node.inputs
    if (given := graph.value(axes)) is None or (count := graph.shape(starts)) is None:
        return None
    moved = graph.add_indices([perm[axis] for axis in integers(given) or range(math.prod(count))])
    return _transposed(graph.copy(node, source, starts, ends, moved), graph, perm)


def _pad(node: Node, graph: Editor, source: Edge, perm: Perm) -> Replacement:
    _, pads, value, axes = node.inputs
    if (given := graph.value(axes)) is None:
        return None
    moved = graph.add_indices([perm[axis] for axis in integers(given) or range(len(perm))])
    return _transposed(graph.copy(node, source, pads, value, moved), graph, perm)


def _reduction(node: Node, graph: Editor, source: Edge, perm: Perm) -> Replacement:
    if not node.attrs["axes"]:
        return None
    axes = tuple(sorted(perm[axis] for axis in node.attrs["axes"]))
    if not node.attrs["keepdims"]:
        left = [axis for axis in perm if axis not in axes]
        perm = tuple(map(sorted(left).index, left))
    return _transposed(graph.copy(node, source, axes=axes), graph, perm)


_SINKS: dict[str, Sink] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(["Mean", "Max", "Min", "Sum"], _reduction),
    "Concat": _concat,
    "DequantizeLinear": _conversion,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "OnnxPad": _pad,
    "OnnxSlice": _slice,
    "OnnxSplit": _along_axis,
    "QuantizeLinear": _conversion,
    "Resize": _resize,
}
