"""Removes arithmetic that does nothing, such as x * 1 and -(-x).

Floats keep every bit, so x + 0.0 stays: it turns -0.0 into 0.0.
"""

from __future__ import annotations

import numpy as np

from systoflow.framework import Edge, GraphDef, Node, find_op, known_shape
from systoflow.framework.rewrite import Rewriter, rewrite_on_cpus

# These give a new, compact array. Any other may give a strided view, over which NumPy would sum
# in another order than over the copy that a multiplication by one makes.
_COMPACT = frozenset({"Add", "Sub", "Mul", "RealDiv", "Neg", "Exp", "Tanh", "Relu", "MatMul"})
_MEASURES = ("Shape", "Size")
_SPARSE_LOSS = "SparseSoftmaxCrossEntropyWithLogits"  # It has the shape of its last input.


def simplify(graph: GraphDef) -> GraphDef:
    """Replace each idle node on a CPU by the tensor that it would give back."""
    return rewrite_on_cpus(graph, _RULES)


def _forward(node: Node, new: Rewriter) -> Edge | None:
    return node.inputs[0] if new.is_local(node.inputs[0]) else None


def _same_shape(node: Node, new: Rewriter) -> Edge | None:
    shape = known_shape(node.outputs[0].shape)
    if shape is None or shape != new.spec(node.inputs[0]).shape:
        return None
    return _forward(node, new) if all(map(new.is_free, node.inputs[1:])) else None


def _neutral_operand(node: Node, new: Rewriter) -> Edge | None:
    """The operand that is the result already, as x is of `x * 1`, if there is one."""
    a, b = node.inputs
    for kept, other in ((a, b), (b, a)) if node.op in ("Add", "Mul") else ((a, b),):
        value = new.spec(other).value
        if value is None or value.ndim or not new.is_free(other):  # An array might broadcast.
            continue
        if node.op in ("Mul", "RealDiv"):
            is_neutral = value == 1
        else:  # Of the float zeros, -0.0 adds nothing and 0.0 takes nothing away.
            is_neutral = value == 0 and (
                value.dtype.kind != "f" or bool(np.signbit(value)) == (node.op == "Add")
            )
        if is_neutral and _can_stand_in(kept, new):
            return kept
    return None


def _double_negation(node: Node, new: Rewriter) -> Edge | None:
    inner = new.producer(node.inputs[0])
    if inner.op != node.op or inner.control or not new.is_local(node.inputs[0]):
        return None
    return inner.inputs[0] if _can_stand_in(inner.inputs[0], new) else None


def _measure_input(node: Node, new: Rewriter) -> Edge | None:
    """Where a tensor is made only to be measured, measure an input of the same shape instead.

    A training step needs the shape of its losses, for the mean's gradient, and not their values.
    """
    (edge,) = node.inputs
    maker = new.producer(edge)
    op = find_op(maker.op)
    is_unary = op.elementwise and len(maker.inputs) == 1
    if not (is_unary or maker.op == _SPARSE_LOSS) or op.stateful or maker.control:
        return None
    if any(reader.op not in _MEASURES for reader in new.source.consumers(edge)):
        return None
    if edge in new.source.results or not all(map(new.is_local, (edge, *maker.inputs))):
        return None
    *others, alike = maker.inputs
    like = node._replace(control=tuple(other.node for other in others))  # They may have effects.
    return new.add(find_op(node.op), alike, like=like, **node.attrs)


def _can_stand_in(edge: Edge, new: Rewriter) -> bool:
    """Whether later nodes would get the same bits from `edge` as from a new copy of it."""
    spec = new.spec(edge)
    exact = not spec.dtype.is_floating or spec.shape == () or new.producer(edge).op in _COMPACT
    return exact and new.is_local(edge)


_RULES = {
    "Identity": _forward,
    "StopGradient": _forward,
    "Reshape": _same_shape,
    **dict.fromkeys(("Add", "Sub", "Mul", "RealDiv"), _neutral_operand),
    **dict.fromkeys(("Neg", "LogicalNot"), _double_negation),
    **dict.fromkeys(_MEASURES, _measure_input),
}
