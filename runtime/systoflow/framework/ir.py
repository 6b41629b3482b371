"""The graph as passes, devices and stored files see it: plain data, never changed in place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, NamedTuple, TypeAlias

from systoflow.framework.dtypes import Array, DType
from systoflow.framework.shapes import Dims, Shape, format_shape

Attrs: TypeAlias = Mapping[str, Any]
"""None, bools, numbers, strings, bytes, DTypes, arrays, GraphDefs, and tuples of them."""


@dataclass(slots=True)
class Spec:
    """What is known of a tensor before it is computed.

    `value` is set for constants and for small results of shape arithmetic. `entries` holds the
    elements of an integer vector of which only some are known, such as a shape with a free batch.
    """

    dtype: DType
    shape: Shape
    value: Array | None = field(default=None, compare=False, repr=False)
    entries: Dims | None = field(default=None, compare=False, repr=False)

    @property
    def rank(self) -> int | None:
        """The number of axes, or None if that is unknown."""
        return None if self.shape is None else len(self.shape)

    def as_dims(self) -> Shape:
        """This integer vector's elements, None where unknown; or None, if even its length is."""
        if self.value is not None:
            return tuple(self.value.reshape(-1).tolist())
        if self.entries is not None:
            return self.entries
        if self.shape is not None and len(self.shape) == 1 and self.shape[0] is not None:
            return (None,) * self.shape[0]
        return None

    def __str__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"


class Edge(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


class Layer(NamedTuple):
    """A layer of a model file, under the file's own name and op."""

    name: str
    op: str


class Node(NamedTuple):
    """One application of an op. `_replace` gives a changed copy."""

    name: str
    op: str
    inputs: tuple[Edge, ...]
    attrs: Attrs
    outputs: tuple[Spec, ...]
    control: tuple[str, ...] = ()  # Nodes that must have run first.
    device: str = ""  # The user's request before placement; a full name after it.
    colocation: str = ""  # Nodes that share this name share a device.
    layer: Layer | None = None
    origin: tuple[str, int] | None = None  # The user's file and line.

    @property
    def input(self) -> list[str]:
        """Inputs as TensorFlow writes them: "node", "node:1", and "^node" for a control edge."""
        data = [str(edge) if edge.port else edge.node for edge in self.inputs]
        return data + [f"^{name}" for name in self.control]

    def __setattr__(self, name: str, value: object) -> None:
        """Scripts that freeze a graph clear each `device`. That passes where there is none."""
        if name != "device" or value != self.device:
            raise AttributeError(
                f"cannot set {name!r} of {self.name!r}: a GraphDef's nodes never change. To drop "
                "their devices, load the graph with import_meta_graph(..., clear_devices=True)"
            )

    def on(self, device: str) -> Node:
        """A copy on another device, made faster than `_replace` would: every node needs one."""
        return Node(*self[:6], device, *self[7:])

    def edge(self, port: int = 0) -> Edge:
        """One of the node's outputs, by default its first."""
        return Edge(self.name, port)

    def edges(self) -> tuple[Edge, ...]:
        """All of the node's outputs."""
        return tuple(Edge(self.name, port) for port in range(len(self.outputs)))

    def predecessors(self) -> list[str]:
        """The nodes that this one waits for, through data or control edges."""
        return [edge.node for edge in self.inputs] + list(self.control)

    def subgraphs(self) -> dict[str, GraphDef]:
        """The graphs among the node's attributes, such as a loop's body, by attribute."""
        return {key: value for key, value in self.attrs.items() if isinstance(value, GraphDef)}

    def describe(self) -> str:
        """The node, and where it came from, for an error message."""
        text = f"node {self.name!r} ({self.op})"
        if self.layer is not None:
            return f"{text}, from layer {self.layer.name!r} ({self.layer.op})"
        return text if self.origin is None else f"{text}, made at {self.origin[0]}:{self.origin[1]}"


@dataclass(frozen=True, eq=False)
class GraphDef:
    """Nodes by name, each after all that it waits for.

    As a function, it takes one value for each of the `Argument` nodes named in `arguments`,
    runs what `results` and `targets` need, and gives the values of `results`.
    """

    file_format: ClassVar[GraphFormat]  # Set by client/storage/graph_file.py, a layer above.

    nodes: Mapping[str, Node] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    results: tuple[Edge, ...] = ()
    targets: tuple[str, ...] = ()

    @property
    def node(self) -> list[Node]:
        """The nodes as a list, under TensorFlow's name for it."""
        return list(self.nodes.values())

    def spec(self, edge: Edge) -> Spec:
        """What is known of the tensor on `edge`."""
        return self.nodes[edge.node].outputs[edge.port]

    def input_specs(self, node: Node) -> list[Spec]:
        """What is known of each of a node's inputs."""
        return [self.spec(edge) for edge in node.inputs]

    def constant(self, edge: Edge) -> Array | None:
        """The value on `edge`, if it is the same at every step."""
        return self.spec(edge).value

    @cached_property
    def _consumers(self) -> Mapping[Edge, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes.values():
            for edge in node.inputs:
                found[edge].append(node)
        return found

    def consumers(self, edge: Edge) -> list[Node]:
        """The nodes that read `edge`, once for each time they do. It may be a result as well."""
        return self._consumers.get(edge, [])

    @cached_property
    def op_types(self) -> frozenset[str]:
        """Every op type here and in the subgraphs."""
        return frozenset(node.op for node in self.walk())

    @cached_property
    def has_subgraphs(self) -> bool:
        """Whether any node holds a graph of its own, as a loop does."""
        return any(node.subgraphs() for node in self.nodes.values() if node.attrs)

    def walk(self) -> Iterator[Node]:
        """Every node, and after each the nodes of its subgraphs."""
        if not self.has_subgraphs:
            return iter(self.nodes.values())
        return chain.from_iterable(
            chain([node], *(subgraph.walk() for subgraph in node.subgraphs().values()))
            for node in self.nodes.values()
        )

    def with_nodes(self, nodes: Mapping[str, Node]) -> GraphDef:
        """A graph of other nodes, with the same arguments, results and targets."""
        return replace(self, nodes=nodes)

    def SerializeToString(self) -> bytes:
        """The contents of a graph file that holds these nodes. It is not TensorFlow's format."""
        return self.file_format.write(self)

    @classmethod
    def FromString(cls, serialized: bytes) -> GraphDef:
        """The nodes of a graph file, from its contents."""
        return cls.file_format.read(serialized)

    def ParseFromString(self, serialized: bytes) -> int:
        """Become `FromString(serialized)`, as a protocol buffer does, and give the length read."""
        parsed = self.FromString(serialized)
        vars(self).clear()  # With what was worked out from the old nodes.
        vars(self).update(vars(parsed))
        return len(serialized)

    def __repr__(self) -> str:
        return f"<GraphDef of {len(self.nodes)} nodes>"


class GraphFormat(NamedTuple):
    """How a `GraphDef` becomes bytes, and comes back from them."""

    write: Callable[[GraphDef], bytes]
    read: Callable[[bytes], GraphDef]
