"""The one driver for local rewrites: rules that give a node's replacement, or None."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import TypeAlias

from systoflow.framework.basic_ops import NO_OP
from systoflow.framework.constants import CONST
from systoflow.framework.device_spec import is_cpu
from systoflow.framework.dtypes import Array
from systoflow.framework.ir import Edge, GraphDef, Layer, Node, Spec
from systoflow.framework.names import NameTable
from systoflow.framework.prune import prune
from systoflow.framework.registry import OpDef, find_op
from systoflow.framework.size_limit import evaluate_within_limit
from systoflow.framework.static_values import frozen

Rule: TypeAlias = Callable[[Node, "Rewriter"], Edge | Sequence[Edge] | None]
"""Gives the edges that replace a node's outputs, or None to keep the node."""


def rewrite(graph: GraphDef, rule: Rule) -> GraphDef:
    """Offer each node to `rule`, producers first, then drop what is no longer needed.

    A node arrives with its inputs already rewritten, so a rule matches a pattern at its last node
    and looks back. Nodes that a rule adds are not offered again. Subgraphs are not entered.
    """
    return Rewriter(graph).run(rule)


def rewrite_on_cpus(graph: GraphDef, rules: Mapping[str, Rule]) -> GraphDef:
    """Apply rules, by op type, to those nodes of a placed graph that are free to change."""
    if graph.op_types.isdisjoint(rules):
        return graph

    def dispatch(node: Node, new: Rewriter) -> Edge | Sequence[Edge] | None:
        rule = rules.get(node.op)
        return rule(node, new) if rule and not node.control and is_cpu(node.device) else None

    return rewrite(graph, dispatch)


class Rewriter:
    """The new graph as it grows, which a rule may inspect and add to."""

    def __init__(self, source: GraphDef) -> None:
        self.source = source
        self._nodes: Mapping[str, Node] = source.nodes  # Until a rule changes something.
        self._new_nodes: dict[str, Node] | None = None
        self._current: Node  # The node on offer, from which new ones take their name and place.
        self._new_edges: dict[Edge, Edge] = {}
        self._old_edges: dict[Edge, list[Edge]] = {}
        self._constants: dict[str, list[Array] | None] = {}

    def producer(self, edge: Edge) -> Node:
        """The node of the new graph that gives `edge`."""
        return self._nodes[edge.node]

    def spec(self, edge: Edge) -> Spec:
        """What is known of the tensor on `edge`."""
        return self._nodes[edge.node].outputs[edge.port]

    def uses(self, edge: Edge) -> int:
        """How often the source graph reads or returns the value that is now on `edge`."""
        return sum(
            len(self.source.consumers(old)) + self.source.results.count(old)
            for old in (edge, *self._old_edges.get(edge, ()))
        )

    def is_local(self, edge: Edge) -> bool:
        """Whether `edge` is made on the device of the node on offer."""
        return self.producer(edge).device == self._current.device

    def is_free(self, edge: Edge) -> bool:
        """Whether `edge` is a constant that waits for nothing, and so may be dropped."""
        producer = self.producer(edge)
        return producer.op == CONST.type and not producer.control

    def sole_producer(self, edge: Edge) -> Node | None:
        """The producer, if a rule may absorb it: local, waiting for nothing, and with one user."""
        producer = self.producer(edge)
        if producer.control or not self.is_local(edge) or self.uses(edge) != 1:
            return None
        sources = (old.node for old in (edge, *self._old_edges.get(edge, ())))
        return producer if self._awaited.isdisjoint(sources) else None

    @cached_property
    def _awaited(self) -> set[str]:
        return {*self.source.targets, *(n for node in self.source.node for n in node.control)}

    def constant(self, edge: Edge) -> Array | None:
        """The value on `edge`, computed now if it follows from constants alone."""
        pending = [edge.node]
        while pending and (value := self.spec(edge).value) is None:
            node = self._nodes[pending[-1]]
            if node.name in self._constants:
                pending.pop()
            elif not (node.inputs and find_op(node.op).foldable):
                self._constants[node.name] = None
            elif unvisited := [e.node for e in node.inputs if not self._is_settled(e)]:
                pending += unvisited
            else:
                inputs = [x for e in node.inputs if (x := self._settled_value(e)) is not None]
                op, known = find_op(node.op), len(inputs) == len(node.inputs)
                results = evaluate_within_limit(node, op, inputs) if known else None
                self._constants[node.name] = results
        return self._settled_value(edge) if value is None else value

    def _is_settled(self, edge: Edge) -> bool:
        return edge.node in self._constants or self.spec(edge).value is not None

    def _settled_value(self, edge: Edge) -> Array | None:
        values = self._constants.get(edge.node)
        return self.spec(edge).value if values is None else values[edge.port]

    def add(self, op: OpDef, *inputs: Edge, like: Node | None = None, **attrs: object) -> Edge:
        """Add a node, and give its first output. See `add_node`."""
        return self.add_node(op, *inputs, like=like, **attrs).edge()

    def add_node(self, op: OpDef, *inputs: Edge, like: Node | None = None, **attrs: object) -> Node:
        """Add a node with the device, layer and origin of `like`, or else of the node on offer."""
        like = like or self._current
        node = like._replace(
            name=self._names.unique(f"{like.name}/{op.type}"),
            op=op.type,
            inputs=inputs,
            attrs=attrs,
            outputs=op.output_specs([self.spec(edge) for edge in inputs], attrs),
            control=tuple(dict.fromkeys(like.control + self._current.control)),
        )
        self._keep(node)
        return node

    def _keep(self, node: Node) -> None:
        """Put a node in the new graph, which starts as all that came before the node on offer."""
        if self._new_nodes is None:  # Most passes change nothing, and so copy nothing.
            name = self._current.name
            earlier = takewhile(lambda item: item[0] != name, self.source.nodes.items())
            self._nodes = self._new_nodes = dict(earlier)
        self._new_nodes[node.name] = node

    def add_constant(self, value: Array, layer: Layer | None = None) -> Edge:
        """Add a Const, whose type is that of the NumPy `value`."""
        return self.add(CONST, like=self._current._replace(layer=layer), value=frozen(value))

    @cached_property
    def _names(self) -> NameTable:
        return NameTable(self.source.nodes)

    def run(self, rule: Rule) -> GraphDef:
        """Offer every node to `rule`, and give the new graph. `rewrite` calls this."""
        source, new_edges = self.source, self._new_edges
        changed = False
        for node in source.nodes.values():
            if new_edges:
                inputs = tuple([new_edges.get(edge, edge) for edge in node.inputs])
                node = node if inputs == node.inputs else node._replace(inputs=inputs)
            self._current = node
            replacement = rule(node, self)
            if replacement is not None:
                changed = True
                self._replace(node, [replacement] if isinstance(replacement, Edge) else replacement)
            elif self._new_nodes is not None:
                self._new_nodes[node.name] = node
        if not changed:
            return source
        results = tuple(new_edges.get(edge, edge) for edge in source.results)
        return prune(GraphDef(self._nodes, source.arguments, results, source.targets))

    def _replace(self, node: Node, edges: Sequence[Edge]) -> None:
        for old, new in zip(node.edges(), edges, strict=True):
            self._new_edges[old] = new
            self._old_edges.setdefault(new, []).append(old)
        # What waited for the node now waits for its replacement. If nothing does, this is pruned.
        waits = tuple(dict.fromkeys([*(edge.node for edge in edges), *node.control]))
        self._keep(Node(node.name, NO_OP.type, (), {}, (), waits, node.device))
