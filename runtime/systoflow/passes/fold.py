"""Constant folding: compute now what would come out the same at every step."""

from __future__ import annotations

import math
from functools import cache, partial

from systoflow.framework import (
    CONST,
    Array,
    DeviceSpec,
    Edge,
    GraphDef,
    Node,
    find_op,
    known_shape,
)
from systoflow.framework.basic_ops import ARGUMENT, PLACEHOLDER
from systoflow.framework.rewrite import Rewriter, rewrite
from systoflow.framework.size_limit import evaluate_within_limit

_MOST_GROWTH = 1 << 20  # Elements by which a folded value may outgrow its inputs.


def fold_shapes(graph: GraphDef) -> GraphDef:
    """Replace integer shape arithmetic by its result, and leave weights as they are stored."""
    return _fold(graph, shapes_only=True)


def fold_constants(graph: GraphDef) -> GraphDef:
    """Replace every pure node whose result is known. One that would fail is left to fail."""
    return _fold(graph, shapes_only=False)


def is_pinned(node: Node) -> bool:
    """Whether this is float arithmetic on an accelerator, which may round as the CPU does not."""
    return (
        requests_accelerator(node)
        and not find_op(node.op).rearranges
        and any(spec.dtype.is_floating for spec in node.outputs)
    )


def requests_accelerator(node: Node) -> bool:
    """Whether the user asked for a type of device other than the CPU."""
    if not node.device:
        return False
    return DeviceSpec.from_string(node.device).device_type not in (None, "CPU")


def _fold(graph: GraphDef, shapes_only: bool) -> GraphDef:
    effects = cache(partial(nodes_with_effects, graph))  # Not needed unless something folds.

    def rule(node: Node, new: Rewriter) -> list[Edge] | None:
        if not node.inputs or (values := _values(node, new, shapes_only)) is None:
            return None
        # The shape of a dequeued tensor may be known, but the dequeue must still happen.
        inputs = zip(graph.nodes[node.name].inputs, node.inputs, strict=True)
        waits = [edge.node for old, edge in inputs if old.node in effects()]
        like = node._replace(control=(*node.control, *waits))
        return [new.add(CONST, like=like, value=value) for value in values]

    return rewrite(graph, rule)


def _values(node: Node, new: Rewriter, shapes_only: bool) -> list[Array] | None:
    """The node's results, if its shape rule knows them or they are cheap and safe to compute."""
    if not node.outputs:
        return None
    if node.outputs[0].value is not None:
        if shapes_only and node.outputs[0].dtype.name not in ("int32", "int64"):
            return None
        values = [spec.value for spec in node.outputs if spec.value is not None]
        if len(values) == len(node.outputs) and not is_pinned(node):
            return values
    if shapes_only or new.spec(node.inputs[0]).value is None:
        return None
    inputs = [value for edge in node.inputs if (value := new.spec(edge).value) is not None]
    op = find_op(node.op)
    if len(inputs) < len(node.inputs) or not op.foldable or is_pinned(node):
        return None
    limit = sum(value.size for value in inputs) + _MOST_GROWTH
    for spec in node.outputs:
        if spec.dtype.name == "variant" or math.prod(known_shape(spec.shape) or ()) > limit:
            return None
    return evaluate_within_limit(node, op, inputs)


def nodes_with_effects(graph: GraphDef) -> set[str]:
    """The nodes that cannot be skipped without skipping something that a program could notice."""
    effects: set[str] = set()
    for node in graph.nodes.values():
        if node.op == ARGUMENT.type:
            continue
        if (
            node.control
            or node.op == PLACEHOLDER.type
            or find_op(node.op).stateful
            or (effects and not effects.isdisjoint(node.predecessors()))
        ):
            effects.add(node.name)
    return effects
