"""A trained graph without what only training needed, and in fewer kinds of op."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from systoflow.framework import Edge, GraphDef, Layer, Node, find_op
from systoflow.framework.prune import prune
from systoflow.framework.rewrite import Rewriter, Rule, rewrite
from systoflow.ops.activations import RELU
from systoflow.ops.arithmetic import ADD, MINIMUM
from systoflow.ops.shapes import TRANSPOSE


def for_inference(graph: GraphDef) -> GraphDef:
    """The same function, for a graph whose variables and training switches are constants.

    Branches that cannot be taken go, and so do checks, idle dropouts and notes for gradients.
    """
    graph = with_known_branches(graph)
    graph = prune(graph.with_nodes({node.name: node._replace(control=()) for node in graph.node}))
    return rewrite(graph, lambda node, new: _RULES.get(node.op, _keep)(node, new))


def with_known_branches(graph: GraphDef) -> GraphDef:
    """The same function, with each Cond whose predicate is constant replaced by its branch."""
    while (chosen := rewrite(graph, _take_branch)) is not graph:
        graph = chosen
    return graph


def _number(edge: Edge, new: Rewriter) -> float | None:
    """The value on `edge`, if it is one constant number."""
    value = None if new.spec(edge).rank else new.constant(edge)
    return None if value is None or value.ndim else float(value)


def _take_branch(node: Node, new: Rewriter) -> list[Edge] | None:
    """Replace a Cond whose predicate is constant by the nodes of the branch that it takes."""
    if node.op != "Cond" or (predicate := _number(node.inputs[0], new)) is None:
        return None
    branch: GraphDef = node.attrs["if_true" if predicate else "if_false"]
    edges = dict(zip(map(Edge, branch.arguments), node.inputs, strict=True))
    names: dict[str, str] = {}
    for inner in branch.node:
        if inner.name not in branch.arguments:
            awaited = tuple(names[name] for name in inner.control if name in names)
            like = inner._replace(control=awaited, layer=inner.layer or Layer(inner.name, inner.op))
            inputs = (edges[edge] for edge in inner.inputs)
            copy = new.add_node(find_op(inner.op), *inputs, like=like, **inner.attrs)
            edges.update(zip(inner.edges(), copy.edges(), strict=True))
            names[inner.name] = copy.name
    results = [edges[edge] for edge in branch.results]
    # The last outputs are histories for the gradient. Nothing reads them now, so any edge will do.
    return results + [node.inputs[0]] * (len(node.outputs) - len(results))


def _keep(node: Node, new: Rewriter) -> None:
    return None


def _forward(node: Node, new: Rewriter) -> Sequence[Edge]:
    return node.inputs[: len(node.outputs)]


def _neutral(node: Node, new: Rewriter) -> Edge | None:
    """x + 0, x * 1 and x / 1 are x."""
    is_idle = _number(node.inputs[1], new) == (0 if node.op == "Add" else 1)
    return node.inputs[0] if is_idle and node.outputs[0].dtype.is_floating else None


def _choose(node: Node, new: Rewriter) -> Edge | None:
    """Replace a Select whose condition is known by the operand that it picks."""
    condition, *options = node.inputs
    if (truth := True if _drops_nothing(condition, new) else _number(condition, new)) is None:
        return None
    chosen, other = options if truth else options[::-1]
    return chosen if new.spec(other).shape in ((), new.spec(chosen).shape) else None


def _drops_nothing(condition: Edge, new: Rewriter) -> bool:
    """Whether it is a dropout's test, with a rate of zero."""
    test = new.producer(condition)
    return (
        test.op == "GreaterEqual"
        and new.producer(test.inputs[0]).op == "RandomUniform"
        and _number(test.inputs[1], new) == 0
    )


def _relu6(node: Node, new: Rewriter) -> Edge:
    six = new.add_constant(np.array(6, node.outputs[0].dtype.numpy))
    return new.add(MINIMUM, new.add(RELU, *node.inputs), six)


def _sum(node: Node, new: Rewriter) -> Edge:
    return functools.reduce(functools.partial(new.add, ADD), node.inputs)


def _swapped(edge: Edge, new: Rewriter) -> Edge:
    *batch, rows, columns = range(new.spec(edge).rank or 2)
    return new.add(TRANSPOSE, edge, perm=(*batch, columns, rows))


def _plain_product(node: Node, new: Rewriter) -> Edge | None:
    """A matmul with its transposes as nodes of their own."""
    flags = [node.attrs.get(key) for key in ("transpose_a", "transpose_b")]
    if not any(flags) or (node.op != "MatMul" and node.outputs[0].rank is None):
        return None
    pairs = zip(node.inputs, flags, strict=True)
    return new.add(find_op(node.op), *(_swapped(x, new) if flag else x for x, flag in pairs))


_RULES: dict[str, Rule] = {
    **dict.fromkeys(["Identity", "StopGradient", "CustomGradient", "EnsureShape"], _forward),
    **dict.fromkeys(["CheckNumerics", "Print"], _forward),
    **dict.fromkeys(["Add", "Mul", "RealDiv"], _neutral),
    **dict.fromkeys(["Select", "SelectV2"], _choose),
    **dict.fromkeys(["AddN", "BiasAdd"], _sum),
    **dict.fromkeys(["MatMul", "BatchMatMul"], _plain_product),
    "MatrixTranspose": lambda x, new: _swapped(x.inputs[0], new) if x.outputs[0].rank else None,
    "Relu6": _relu6,
}
