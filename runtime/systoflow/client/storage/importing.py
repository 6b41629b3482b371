"""Add the nodes of a GraphDef to a graph, as ordinary operations that have gradients."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from systoflow.client.control_flow.subroutine import Subroutine, add_owner, refresh
from systoflow.framework import (
    Attrs,
    Edge,
    Graph,
    GraphDef,
    Node,
    Operation,
    Tensor,
    TensorInput,
    convert_to_tensor,
    find_op,
    get_default_graph,
)
from systoflow.framework.basic_ops import ARGUMENT

if TYPE_CHECKING:
    from systoflow.client.storage.migrations import Migration


def import_graph_def(
    graph_def: GraphDef,
    input_map: Mapping[str, TensorInput] | None = None,
    return_elements: Iterable[str] | None = None,
    name: str | None = None,
) -> list[Tensor | Operation] | None:
    """Copy `graph_def` into the default graph, under the name scope `name` ("import").

    `input_map` gives tensors to use in place of those that it names. The result holds the copies of
    the tensors and operations that `return_elements` names.
    """
    if not isinstance(graph_def, GraphDef):
        raise TypeError(f"expected a GraphDef, from Graph.as_graph_def(), got {graph_def!r:.80}")
    wanted = [_locate(graph_def, element) for element in return_elements or ()]
    given = {}
    for key, value in (input_map or {}).items():
        found = _locate(graph_def, key if ":" in key else f"{key}:0")
        assert isinstance(found, Edge)
        given[found] = convert_to_tensor(value, graph_def.spec(found).dtype)
    graph = get_default_graph()
    # An empty name adds no scope: the copies go into the present one.
    with graph.name_scope("import" if name is None else name or graph.scope.name):
        operations = copy_nodes(graph_def, graph, given)
    if return_elements is None:
        return None
    return [
        operations[item.node].outputs[item.port] if isinstance(item, Edge) else operations[item]
        for item in wanted
    ]


def _locate(graph_def: GraphDef, element: str) -> Edge | str:
    """What a name stands for: "node" for an operation, which stays a name, or "node:0"."""
    if element in graph_def.nodes:
        return element
    name, _, port = element.rpartition(":")
    node = graph_def.nodes.get(name)
    if node is not None and port.isdecimal() and int(port) < len(node.outputs):
        return node.edge(int(port))
    raise ValueError(f"the imported graph has no tensor or operation named {element!r}")


def copy_nodes(
    graph_def: GraphDef,
    graph: Graph,
    given: Mapping[Edge, Tensor],
    migrations: Mapping[str, Migration] | None = None,
) -> dict[str, Operation]:
    """The copy of each node, by its old name. `migrations` replace nodes by their op types."""
    with graph.as_default():
        return _Copier(graph_def, graph, migrations or {}).copy(graph_def, given)


class _Copier:
    """Copies nodes into a graph under names that are free there, migrating those of old files."""

    def __init__(
        self, graph_def: GraphDef, graph: Graph, migrations: Mapping[str, Migration]
    ) -> None:
        self._graph = graph
        self._migrations = migrations
        names = dict.fromkeys(node.name for node in graph_def.walk() if node.op != ARGUMENT.type)
        self._names = {name: graph.unique_name(name) for name in names}

    def copy(self, graph_def: GraphDef, given: Mapping[Edge, Tensor]) -> dict[str, Operation]:
        """Copy a graph or a subgraph. `given` has the tensors that stand in for some edges."""
        operations: dict[str, Operation] = {}
        for node in graph_def.nodes.values():
            if node.name in graph_def.arguments and node.edge() in given:
                continue
            inputs = [_tensor(edge, operations, given) for edge in node.inputs]
            waits = [operations[name] for name in node.control]
            operations[node.name] = self._add(node, inputs, waits)
        return operations

    def _add(self, node: Node, inputs: list[Tensor], waits: list[Operation]) -> Operation:
        """Add one stored node to the graph, migrating it if an earlier release wrote it."""
        graph, name = self._graph, self._names.get(node.name, node.name) + "/"
        bodies = {key: self._body(node, key, inputs) for key in node.subgraphs()}
        with (
            graph.scoped(layer=node.layer),
            graph.device(node.device),
            graph.control_dependencies(waits),
        ):
            if bodies:
                op = _add_caller(node, bodies, inputs, name)
            elif migration := self._migrations.get(node.op):
                with graph.name_scope(name):
                    op = graph.add_op(*migration(*inputs, **node.attrs), name)
            else:
                op = graph.add_op(find_op(node.op), inputs, self._renamed(node.attrs), name)
        op.colocation = self._names.get(node.colocation, op.colocation or node.colocation)
        op.origin = node.origin or op.origin
        for tensor, spec in zip(op.outputs, node.outputs, strict=True):
            if tensor.shape.is_compatible_with(spec.shape):  # `input_map` may have changed it.
                tensor.set_shape(spec.shape)
        return op

    def _body(self, node: Node, key: str, inputs: Sequence[Tensor]) -> Subroutine:
        """Copy the subgraph that a Cond or a While holds as its attribute `key`.

        Its first arguments are a loop's `carried` variables. The rest are read from outside.
        """
        subgraph: GraphDef = node.attrs[key]
        body = Subroutine(self._graph)
        edges, carried = list(map(Edge, subgraph.arguments)), node.attrs.get("carried", 0)
        variables = [body.add_argument(subgraph.spec(edge)) for edge in edges[:carried]]
        given = dict(zip(edges, [*variables, *inputs[carried:]], strict=True))
        with body.entered():
            operations = self.copy(subgraph, given)
        body.results = [_tensor(edge, operations, given) for edge in subgraph.results]
        body.targets = [operations[name] for name in subgraph.targets]
        return body

    def _renamed(self, attrs: Attrs) -> Attrs:
        """A copy has its own variables and queues, unless they were given a name to share.

        Each is declared by a tuple that starts with its name. In a resource's, such as a queue's,
        the second item says whether that name is shared.
        """
        match attrs:
            case {"variable": (str(), *_) as declaration}:
                return {**attrs, "variable": self._redeclared(*declaration)}
            case {"variables": ((str(), *_), *_) as declarations}:  # An optimiser's, with slots.
                return {**attrs, "variables": tuple(self._redeclared(*d) for d in declarations)}
            case {"resource": (_, False, *_) as declaration}:
                attrs = {**attrs, "resource": self._redeclared(*declaration)}
        return {key: self._renamed_within(value) for key, value in attrs.items()}

    def _renamed_within(self, value: object) -> object:
        """A dataset's plan holds functions, which may use variables and queues."""
        if isinstance(value, GraphDef):
            nodes = {n.name: n._replace(attrs=self._renamed(n.attrs)) for n in value.node}
            return value.with_nodes(nodes)
        return tuple(map(self._renamed_within, value)) if type(value) is tuple else value

    def _redeclared(self, name: str, *settings: object) -> tuple[object, ...]:
        return self._names.get(name, name), *settings


def _add_caller(
    node: Node, bodies: Mapping[str, Subroutine], inputs: Sequence[Tensor], name: str
) -> Operation:
    """Add a Cond or a While, with its copied bodies.

    A stored body's last results are values that it records for gradients, and `histories` names
    the body of each. They go back to being records here.
    """
    histories: tuple[str, ...] = node.attrs["histories"]
    recorded = [bodies[key].results.pop() for key in reversed(histories)][::-1]
    carried = node.attrs.get("carried", 0)
    attrs = {"carried": carried} if "carried" in node.attrs else {}
    op = add_owner(find_op(node.op), bodies, inputs[:carried], inputs[carried:], name, **attrs)
    for key, tensor in zip(histories, recorded, strict=True):
        bodies[key].history(tensor)
    refresh(op)
    return op


def _tensor(
    edge: Edge, operations: Mapping[str, Operation], given: Mapping[Edge, Tensor]
) -> Tensor:
    return given[edge] if edge in given else operations[edge.node].outputs[edge.port]
