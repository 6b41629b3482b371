"""Collects the nodes and the constants of an ONNX graph.

Our images have their channels last, and ONNX's have them first. So a transpose is only noted when
it is met, and written if a reader needs the axes in an order that is not at hand.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from systoflow.framework import Array, Edge, GraphDef, Node, dtypes
from systoflow.framework.names import NameTable
from systoflow.importers.onnx.export.units import with_whole_units
from systoflow.importers.onnx.export.unsigned import use_unsigned_weights
from systoflow.quant.conversions import DEQUANTIZE
from systoflow.quant.lowering.editor import Editor, inverse

Order: TypeAlias = tuple[int, ...]
"""A tensor's axes, in the order in which an ONNX value has them. Empty for their own order."""

_CONVERSIONS = {"QuantizeLinear": "quantize", "DequantizeLinear": "dequantize"}
# Of a layer's operators, the one of the highest rank gets the layer's name. Others have 0.
_RANKS = {"Conv": 1, "ConvTranspose": 1, "Gemm": 1, "MatMul": 1, "Transpose": -1, "Identity": -1}


class Value(NamedTuple):
    """An ONNX value that holds a tensor. Stored integers are written only once they are read."""

    source: str | Node
    order: Order = ()


Translator: TypeAlias = Callable[[Node, "Writer"], str | Value | list[str]]
"""Writes a node, and gives its results. Raises NotImplementedError with the reason if it cannot."""


class Writer:
    """The ONNX graph as it grows, and where each of our tensors is in it."""

    def __init__(self, graph: GraphDef, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.graph, self._outputs = graph, outputs
        self._editor = Editor(graph)
        # A pass that changes nothing, so that the editor can answer for every node.
        self._editor.run(lambda node, new: None)
        self._names = NameTable([*inputs, *outputs])
        self._values = dict(zip(map(Edge, graph.arguments), map(Value, inputs), strict=True))
        self._written: dict[tuple[str | Edge, Order], str] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, Array] = {}
        self._layer = ""
        self._quantized: set[str] = set()  # Constants that must not be folded into floats.
        for node in graph.node:
            if node.op == DEQUANTIZE.type or any(x.node in self._quantized for x in node.inputs):
                self._quantized.add(node.name)

    def needs(self, node: Node) -> bool:
        """Whether a node has yet to be written. One that gives a constant never is."""
        return any(y not in self._values and self.fixed(y) is None for y in node.edges())

    def fixed(self, edge: Edge) -> Array | None:
        """The value on `edge`, if that is to be written as a constant."""
        if edge.node in self._quantized and self._editor.is_fixed(edge):
            return None if self.graph.spec(edge).dtype.is_floating else self._editor.value(edge)
        return self._editor.value(edge)

    def is_constant(self, edge: Edge) -> bool:
        """Whether the value is the same in every run, though it may be stored as integers."""
        return self._editor.is_fixed(edge)

    def has(self, edge: Edge) -> bool:
        """Whether `edge` can be read yet."""
        return edge in self._values or self.fixed(edge) is not None

    @contextlib.contextmanager
    def writing(self, node: Node) -> Iterator[None]:
        """Name what is added in the block after the node's layer."""
        self._layer = node.layer.name if node.layer else node.name.rpartition("/")[0] or node.name
        yield

    def define(self, node: Node, results: str | Value | list[str]) -> None:
        """Note where a node's results are."""
        listed = results if isinstance(results, list) else [results]
        for edge, result in zip(node.edges(), listed, strict=True):
            self.note(edge, result)

    def note(self, edge: Edge, value: str | Value) -> None:
        """Note where one tensor is."""
        self._values[edge] = Value(value) if isinstance(value, str) else value

    def value(self, edge: Edge) -> Value:
        """A tensor in the order of axes that costs nothing."""
        return self._values.get(edge) or Value(self.read(edge))

    def read(self, edge: Edge, order: Order = ()) -> str:
        """The name of a value that holds `edge` with its axes in `order`."""
        order = plain(order)
        if (array := self.fixed(edge)) is not None and edge not in self._values:
            if (edge, order) not in self._written:
                self._written[edge, order] = self.constant(_arranged(array, order), edge.node)
            return self._written[edge, order]
        if edge not in self._values:
            raise NotImplementedError(f"its input {edge} cannot be computed ahead of time")
        source, held = self._values[edge]
        perm = plain([inverse(held)[axis] for axis in order or range(len(held))] if held else order)
        key = source if isinstance(source, str) else source.edge(), perm
        if key not in self._written:
            if isinstance(source, Node):
                self._written[key] = self._stored(source, perm)
            else:
                self._written[key] = self.add("Transpose", source, perm=perm) if perm else source
        return self._written[key]

    def inputs(self, node: Node) -> list[str]:
        """All of a node's inputs, with their axes in their own order."""
        return [self.read(edge) for edge in node.inputs]

    def indices(self, edge: Edge) -> str:
        """A tensor of sizes or positions, as int64."""
        if (array := self.fixed(edge)) is not None:
            return self.integers(array)
        is_wide = self.graph.spec(edge).dtype is dtypes.int64
        return self.read(edge) if is_wide else self.cast(self.read(edge), np.int64)

    def integers(self, values: ArrayLike) -> str:
        """Add an int64 constant."""
        return self.constant(np.array(values, np.int64))

    def constant(self, value: Array, name: str = "") -> str:
        """Add a constant."""
        name = self._names.unique(name or f"{self._layer}/constant")
        self._constants[name] = value
        return name

    def cast(self, x: str, dtype: DTypeLike) -> str:
        """Add a Cast."""
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add(self, op: str, *inputs: str, **attrs: object) -> str:
        """Add an operator that has one result."""
        return self.add_many(op, 1, *inputs, **attrs)[0]

    def add_many(self, op: str, count: int, *inputs: str, **attrs: object) -> list[str]:
        """Add an operator, and give its `count` results."""
        node = helper.make_node(op, inputs, ["result"] * count, None, None, None, None, **attrs)
        return self.add_proto(node)

    def add_proto(self, node: onnx.NodeProto) -> list[str]:
        """Add a node, with new names for those of its results that it does not leave out."""
        node.name = self._layer
        stem = f"{self._layer}/{node.op_type}"
        node.output[:] = [name and self._names.unique(stem) for name in node.output]
        self._nodes.append(node)
        return list(node.output)

    def parameters(self, node: Node, order: Order) -> tuple[list[str], dict[str, int]]:
        """The last inputs and the attributes of a QuantizeLinear or a DequantizeLinear."""
        scale, zero_point = map(self.fixed, node.inputs[1:])
        if scale is None or zero_point is None:
            if any(spec.rank != 0 for spec in self.graph.input_specs(node)[1:]):
                raise NotImplementedError("its scales are computed at run time")
            return [self.read(edge) for edge in node.inputs[1:]], {}
        integers = self.graph.spec(node.inputs[0] if node.op == DEQUANTIZE.type else node.edge())
        parts = np.broadcast_arrays(scale, zero_point.astype(integers.dtype.numpy))
        parts = tuple(_arranged(part, order) for part in parts)
        axes = [axis - parts[0].ndim for axis, size in enumerate(parts[0].shape) if size > 1]
        if len(axes) > 1:
            raise NotImplementedError("its scale varies along more than one axis")
        names = [
            self.constant(part.reshape(-1 if axes else ()), f"{self._layer}/{role}")
            for part, role in zip(parts, ("scale", "zero_point"), strict=True)
        ]
        return names, {"axis": axes[0] + (integers.rank or 0)} if axes else {}

    def _stored(self, node: Node, order: Order) -> str:
        """Write the DequantizeLinear of stored integers, with their axes in `order`."""
        parameters, attrs = self.parameters(node, order)
        return self.add("DequantizeLinear", self.read(node.inputs[0], order), *parameters, **attrs)

    def finish(self, adapted: bool) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """The nodes and the constants that the outputs need.

        If `adapted`, they are put in the form that suits onnxruntime: see `units` and `unsigned`.
        """
        if adapted:
            use_unsigned_weights(self._nodes, self._constants, self._names.unique)
        made = {name for node in self._nodes for name in node.output}
        renamed: dict[str, str] = {}
        for name, edge in zip(self._outputs, self.graph.results, strict=True):
            self._layer, count = name, len(self._nodes)
            if (value := self.read(edge)) != name:
                is_free = (value in made or len(self._nodes) > count) and value not in renamed
                renamed[value if is_free else self.add("Identity", value)] = name
        # From the outputs backwards, keep only the nodes that lead to them.
        needed, nodes = set(self._outputs), []
        for node in reversed(self._nodes):
            for names in node.input, node.output:
                names[:] = [renamed.get(name, name) for name in names]
            if not needed.isdisjoint(node.output):
                needed.update(filter(None, node.input))
                nodes.append(node)
        nodes.reverse()
        if adapted:
            nodes = with_whole_units(nodes, self._outputs, self._names.unique)
        _name(nodes, self._constants)
        constants = (item for item in self._constants.items() if item[0] in needed)
        return nodes, [numpy_helper.from_array(value, name) for name, value in constants]


def plain(order: Sequence[int]) -> Order:
    """`order`, or nothing if it moves no axis."""
    return () if list(order) == sorted(order) else tuple(order)


def _arranged(array: Array, order: Order) -> Array:
    """An array that broadcasts to a tensor, for that tensor with its axes in `order`."""
    if not order or not array.ndim:
        return array
    return array.reshape((1,) * (len(order) - array.ndim) + array.shape).transpose(order)


def _name(nodes: list[onnx.NodeProto], constants: Collection[str]) -> None:
    """Name the nodes. A layer's name goes to the one that does its work, and starts the others'."""
    layers = defaultdict(list)
    for node in nodes:
        layers[node.name].append(node)
    names = NameTable(layers)
    for layer, members in layers.items():
        workers = [node for node in members if node.op_type not in _CONVERSIONS]
        candidates = members if len(members) == 1 else workers[::-1]
        chief = max(candidates, key=lambda node: _RANKS.get(node.op_type, 0), default=None)
        for node in members:
            role = _CONVERSIONS.get(node.op_type, node.op_type.lower())
            role = "weights" if role == "dequantize" and node.input[0] in constants else role
            node.name = layer if node is chief else names.unique(f"{layer}.{role}")
