"""Turns graph nodes into the compiler's stages, and says which nodes the device takes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from systoflow.extend import (
    Affinity,
    Edge,
    GraphDef,
    Node,
    Offer,
    ReasonCode,
    Refusal,
    count_macs,
    find_op,
)
from systoflow_hw.config import Config
from systoflow_systolic.compiler.ir import Builder, Refused, Source, Tensor, require
from systoflow_systolic.compiler.ir.builder import DTYPES
from systoflow_systolic.ops.registry import find_device_op, output_dtype


def is_view(node: Node) -> bool:
    """Whether the node gives its first input's elements in the same order, which costs nothing."""
    return find_op(node.op).reshapes


def viewed(graph: GraphDef, edge: Edge) -> Edge:
    """The tensor of which `edge` is a view."""
    while is_view(graph.nodes[edge.node]):
        edge = graph.nodes[edge.node].inputs[0]
    return edge


def shape_of(graph: GraphDef, edge: Edge) -> tuple[int, ...]:
    """The shape of a tensor that the device has accepted."""
    return tuple(size or 0 for size in graph.spec(edge).shape or ())


def offer(node: Node, graph: GraphDef, config: Callable[[], Config]) -> Offer | Refusal:
    """Whether the device takes a node, found by translating it alone; and if so, at what cost.

    `config` is called only where it matters, since a board has to be asked for its own.
    """
    op = find_device_op(node.op)
    if op is None and not is_view(node):
        return Refusal(f"the array has no kernel for {node.op}", ReasonCode.NO_KERNEL)
    specs = [*graph.input_specs(node)[: 1 if is_view(node) else None], *node.outputs]
    if any(spec.shape is None or None in spec.shape for spec in specs):
        return Refusal("its shape is not known until it runs")
    if op is None or is_view(node):
        return Offer(Affinity.BESIDE)
    try:
        Translation(graph, [node], through_views=False)
    except Refused as refused:
        return Refusal(str(refused), refused.code)
    elements = sum(math.prod(shape_of(graph, edge)) for edge in node.edges())
    if op.host_may_finish and _is_one_row(node, graph) and not _feeds_device_op(node, graph):
        return Offer(Affinity.ON_REQUEST)
    return Offer(op.affinity, cost=(count_macs(node, graph) or elements) / config().pes)


def _is_one_row(node: Node, graph: GraphDef) -> bool:
    return math.prod(shape_of(graph, node.edge())[:-1]) == 1


def _feeds_device_op(node: Node, graph: GraphDef) -> bool:
    """Whether an op that the device has reads the node's result, perhaps through views."""
    users = (user for edge in node.edges() for user in graph.consumers(edge))
    return any(_feeds_device_op(x, graph) if is_view(x) else find_device_op(x.op) for x in users)


class Translation:
    """The stages of some nodes. What they read, and none of them makes, is an input."""

    def __init__(
        self, graph: GraphDef, nodes: Iterable[Node], *, through_views: bool = True
    ) -> None:
        self._graph, self._through_views = graph, through_views
        self._builder = Builder()
        self._tensors: dict[Edge, Tensor] = {}
        self._inputs: dict[Edge, Tensor] = {}
        for node in nodes:
            self._add(node)

    def source(self, outputs: Sequence[Edge]) -> tuple[Source, list[Edge]]:
        """The program that gives these tensors, and the edges that are its inputs."""
        results: list[Tensor] = []
        for edge in outputs:
            self._builder.layer = edge.node
            results += self._builder.source([self._tensor(edge)]).outputs
        source = self._builder.source(results)
        read = {tensor.buffer for stage in source.stages for tensor in stage.reads}
        inputs = {edge: x for edge, x in self._inputs.items() if x.buffer in read}
        return replace(source, inputs=list(inputs.values())), list(inputs)

    def _add(self, node: Node) -> None:
        """Call a node's device op, and check that it gave the promised types and shapes."""
        op, edges = find_device_op(node.op), node.edges()
        assert op is not None, "the device takes no other nodes"
        changing = [edge for edge in node.inputs if self._graph.constant(edge) is None]
        for edge in (*changing, *edges):
            dtype = self._graph.spec(edge).dtype
            require(
                dtype.numpy in DTYPES, f"the array's {node.op} takes whole numbers, not {dtype}"
            )
            require(0 not in shape_of(self._graph, edge), "it has an empty tensor")
        self._builder.layer = node.name
        self._builder.macs[node.name] = count_macs(node, self._graph)
        made = op.lower(self._builder, node, *map(self._tensor, node.inputs))
        results = list(made) if isinstance(made, Sequence) else [made]
        if len(results) != len(edges) or not all(isinstance(x, Tensor) for x in results):
            raise TypeError(
                f"the device op for {node.describe()} must give a tensor for each output, got "
                f"{type(made).__name__}. The array's sums become one through `vector`"
            )
        for edge, tensor in zip(edges, results, strict=True):
            promised = output_dtype(node, edge.port), shape_of(self._graph, edge)
            if (tensor.dtype, tensor.shape) != promised:
                raise TypeError(
                    f"the device op for {node.describe()} gave {tensor.dtype} of shape "
                    f"{tensor.shape}, where the node has {promised[0]} of shape {promised[1]}"
                )
            self._tensors[edge] = tensor

    def _tensor(self, edge: Edge) -> Tensor:
        """The compiler's tensor for an edge: one made already, a constant, a view or an input."""
        if edge in self._tensors:
            return self._tensors[edge]
        shape, value = shape_of(self._graph, edge), self._graph.constant(edge)
        if value is not None:
            tensor = self._builder.constant(value)
        elif self._through_views and (whole := viewed(self._graph, edge)) != edge:
            tensor = self._builder.reshape(self._tensor(whole), shape)
        else:
            dtype = self._graph.spec(edge).dtype.numpy
            tensor = self._inputs[edge] = self._builder.input(shape, dtype, str(edge))
        return self._tensors.setdefault(edge, tensor)
