"""From a client graph to the GraphDef of one step: only what the fetches need, cut at the feeds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from systoflow.framework import Edge, GraphDef, Node, Operation, Spec, Tensor
from systoflow.framework.basic_ops import ARGUMENT, PLACEHOLDER


def extract(
    feeds: Sequence[Tensor], results: Sequence[Tensor], targets: Sequence[Operation]
) -> GraphDef:
    """The function from `feeds` to `results` that also runs `targets`.

    Every feed becomes an argument. The cost depends on what is needed, not on the whole graph.
    """
    arguments = {tensor: argument_for(tensor) for tensor in feeds}
    nodes = {node.name: node for node in arguments.values()}
    # A fed tensor that is no placeholder is read from its new Argument, and not from its op.
    moved = {t.edge: node.edge() for t, node in arguments.items() if node.name != t.op.name}
    roots = [*(tensor.op for tensor in results if tensor not in arguments), *targets]
    for op in _needed(roots, arguments.keys()):
        if op.name not in nodes:
            nodes[op.name] = redirected(op.node_def, moved) if moved else op.node_def
    _fetch_variables_last(nodes, roots)
    return GraphDef(
        nodes,
        tuple(arguments[tensor].name for tensor in feeds),
        tuple(moved.get(tensor.edge, tensor.edge) for tensor in results),
        tuple(op.name for op in targets),
    )


def _fetch_variables_last(nodes: dict[str, Node], roots: Iterable[Operation]) -> None:
    """Make a fetched variable wait for the step's updates to it, as in TensorFlow."""
    fetches = {op.name for op in roots if op.type == "FetchVariable"}
    if not fetches:
        return
    fetches -= {name for node in nodes.values() for name in node.predecessors()}
    users: dict[str, list[str]] = defaultdict(list)
    for node in nodes.values():
        if node.name not in fetches:
            inner = (inner for subgraph in node.subgraphs().values() for inner in subgraph.walk())
            for group in {n.colocation for n in (node, *inner) if _uses_variables(n)}:
                users[group].append(node.name)
    for name in sorted(fetches):
        node = nodes.pop(name)
        nodes[name] = node._replace(control=(*node.control, *users[node.colocation]))


def _uses_variables(node: Node) -> bool:
    return "variable" in node.attrs or "variables" in node.attrs  # An optimiser's has its slots.


def argument_for(tensor: Tensor) -> Node:
    """The Argument that takes a tensor's place. A placeholder's keeps the placeholder's name."""
    op = tensor.op
    name = op.name if op.definition in (PLACEHOLDER, ARGUMENT) else f"given/{tensor.name}"
    return argument_node(name, tensor.spec)._replace(origin=op.origin)


def argument_node(name: str, spec: Spec) -> Node:
    """A node whose value is given to the graph from outside."""
    attrs = {"dtype": spec.dtype, "shape": spec.shape}
    return Node(name, ARGUMENT.type, (), attrs, (Spec(spec.dtype, spec.shape),))


def redirected(node: Node, moved: dict[Edge, Edge]) -> Node:
    """`node`, reading each edge in `moved` from its new place."""
    inputs = tuple([moved.get(edge, edge) for edge in node.inputs])
    return node if inputs == node.inputs else node._replace(inputs=inputs)


def _needed(roots: Iterable[Operation], given: Collection[Tensor]) -> list[Operation]:
    """`roots` and all that they wait for, short of the `given` tensors, in the order made."""
    needed: dict[int, Operation] = {}  # Near numbers lie near in a dict, which suits the cache.
    pending = list(roots)
    while pending:
        if (op := pending.pop()).id not in needed:
            needed[op.id] = op
            for tensor in op.inputs:
                if tensor not in given:
                    pending.append(tensor.op)
            pending += op.control_inputs
    return [needed[number] for number in sorted(needed)]
