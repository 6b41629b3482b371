"""Operations and tensors: the handles that a user's program holds on a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias

import numpy.typing as npt

from systoflow.framework.defaults import RunsGraphs, stacks
from systoflow.framework.dtypes import Array, DType
from systoflow.framework.ir import Attrs, Edge, Node, Spec
from systoflow.framework.nest import Nest
from systoflow.framework.shapes import ShapeLike, TensorShape, as_shape, merge_shapes
from systoflow.framework.tensor_like import TensorLike

if TYPE_CHECKING:
    from systoflow.framework.graph import Graph
    from systoflow.framework.registry import OpDef
    from systoflow.framework.scope import Body, Scope

_NO_ATTRS: Attrs = {}
_NO_BODIES: Mapping[str, Body] = {}


class Tensor(TensorLike):
    """One output of an operation."""

    __slots__ = ("__weakref__", "assign", "op", "spec", "value_index")

    assign: Callable[..., Tensor]  # Only a slice of a variable has it.

    def __init__(self, op: Operation, value_index: int, spec: Spec) -> None:
        self.op = op
        self.value_index = value_index
        self.spec = spec

    @property
    def name(self) -> str:
        """The operation's name and the output's number, such as "logits:0"."""
        return f"{self.op.name}:{self.value_index}"

    @property
    def edge(self) -> Edge:
        """This tensor, as a `GraphDef` refers to it."""
        return Edge(self.op.name, self.value_index)

    @property
    def graph(self) -> Graph:
        """The graph that the tensor belongs to."""
        return self.op.graph

    @property
    def device(self) -> str:
        """The device that was asked for as the tensor was made."""
        return self.op.device

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.spec.dtype

    @property
    def shape(self) -> TensorShape:
        """What is known of the shape before a step runs."""
        return TensorShape(self.spec.shape)

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self.shape

    def set_shape(self, shape: ShapeLike) -> None:
        """Add to what is known of the shape."""
        spec = self.spec
        merged = merge_shapes(spec.shape, as_shape(shape))
        self.spec = Spec(spec.dtype, merged, spec.value, spec.entries)

    def consumers(self) -> list[Operation]:
        """The operations that read this tensor."""
        return [op for op in self.graph.get_operations() if self in set(op.inputs)]

    def eval(self, feed_dict: FeedDict | None = None, session: RunsGraphs | None = None) -> Any:
        """Compute the tensor in `session`, or in the default session."""
        return _session_or_default(session, self.name).run(self, feed_dict)

    def numpy(self) -> Any:
        """The value of a tensor that was computed in eager mode."""
        self._refuse("a value", "; to run ops at once, call tf.enable_eager_execution() first")

    def as_tensor(self) -> Tensor:
        return self

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        self._refuse("a NumPy array")

    def __bool__(self) -> bool:
        self._refuse("a Python bool", "; to branch on it, use tf.cond")

    def _refuse(self, role: str, advice: str = "") -> NoReturn:
        raise TypeError(
            f"the tensor {self.name!r} has no value until a session runs it, "
            f"so cannot be used as {role}{advice}"
        )

    def __repr__(self) -> str:
        return f"<tf.Tensor {self.name!r} shape={self.shape} dtype={self.dtype}>"


class Operation:
    """A node of a graph. `id` grows with each one made, so sorting by it is a topological sort."""

    __slots__ = (
        "attrs",
        "bodies",
        "body",
        "colocation",
        "control_inputs",
        "definition",
        "device",
        "graph",
        "id",
        "implicit",
        "inputs",
        "layer",
        "name",
        "origin",
        "outputs",
    )

    def __init__(
        self,
        graph: Graph,
        id: int,
        name: str,
        definition: OpDef,
        inputs: tuple[Tensor, ...],
        attrs: Attrs,
        scope: Scope,
    ) -> None:
        self.graph = graph
        self.id = id
        self.name = name
        self.definition = definition
        self.inputs = inputs
        self.attrs = attrs or _NO_ATTRS  # Most ops have none, and an empty dict each adds up.
        self.body = scope.body  # The branch or loop that this is in.
        self.bodies = _NO_BODIES  # Those that this calls.
        self.layer = scope.layer
        self.outputs: list[Tensor] = []
        self.control_inputs: list[Operation] = []
        self.device = ""
        self.colocation = ""
        self.origin: tuple[str, int] | None = None
        self.implicit = False  # A constant made from a plain value, which any graph may copy.

    @property
    def type(self) -> str:
        """The name of its op, such as "MatMul"."""
        return self.definition.type

    @property
    def node_def(self) -> Node:
        """The operation as plain data."""
        return Node(
            self.name,
            self.definition.type,
            tuple([Edge(tensor.op.name, tensor.value_index) for tensor in self.inputs]),
            self.attrs,
            tuple([tensor.spec for tensor in self.outputs]),
            tuple([op.name for op in self.control_inputs]),
            self.device,
            self.colocation,
            self.layer,
            self.origin,
        )

    def get_attr(self, name: str) -> Any:
        """One of the operation's attributes. "dtype" and "T" default to its first output's type."""
        if name in ("dtype", "T") and name not in self.attrs and self.outputs:
            return self.outputs[0].dtype
        if name not in self.attrs:
            raise ValueError(f"the operation {self.name!r} has no attribute {name!r}")
        return self.attrs[name]

    def values(self) -> tuple[Tensor, ...]:
        """The operation's outputs."""
        return tuple(self.outputs)

    def run(self, feed_dict: FeedDict | None = None, session: RunsGraphs | None = None) -> None:
        """Run the operation in `session`, or in the default session."""
        _session_or_default(session, self.name).run(self, feed_dict)

    def __repr__(self) -> str:
        return f"<tf.Operation {self.name!r} type={self.type}>"


class Composite(Protocol):
    """Several tensors that are fetched and fed as one, such as a sparse tensor."""

    def fetch_structure(self) -> tuple[object, ...]:
        """The tensors, in a tuple of the kind that a fetch gives."""


GraphElement: TypeAlias = TensorLike | Operation | str
"""A tensor, a variable or an operation, or the name of one."""

Fetch: TypeAlias = GraphElement | Composite
"""One thing that a session can compute."""

Fetches: TypeAlias = "Nest[Fetch]"
"""What `Session.run` takes. Its result has the same structure."""

FeedDict: TypeAlias = Mapping[Any, object]
"""The values to use for some tensors, each keyed by a `Fetch` or by a tuple of them."""


def _session_or_default(session: RunsGraphs | None, name: str) -> RunsGraphs:
    if session is None and not stacks.sessions:
        raise ValueError(
            f"cannot run {name!r} with no default session: "
            "pass session=, or call this inside `with tf.Session():`"
        )
    return session or stacks.sessions[-1]
