"""Reorder a chain so that large ops which need nothing from each other run at the same time.

Such an op is started on another thread, and collected where its result is needed. The new order is
fixed before any step runs, and keeps that of the ops with state, so it changes no result.
"""

from __future__ import annotations

import heapq
import math
import operator
import time
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from systoflow.execution.chain import Action, record_timing
from systoflow.execution.scheduler import Frame
from systoflow.framework import (
    Array,
    Edge,
    GraphDef,
    Kernel,
    Node,
    Shape,
    Spec,
    dtypes,
    find_op,
    known_shape,
)
from systoflow.framework.device_spec import is_cpu
from systoflow.framework.threads import Job

_LARGE = 1 << 18  # Elements that take a few times as long to compute as waking a thread does.
_MACS_PER_ELEMENT = 32  # BLAS does about as many in the time that NumPy takes over one element.
_OPEN_SIZE = 4096  # A generous guess, since a node that turns out small loses next to nothing.
_A_JOB = Spec(dtypes.string, ())  # Any spec would do: a chain does not look at them.


class Gauge(NamedTuple):
    """Tells, as a step runs, whether a node is large: if this input has so many elements."""

    edge: Edge
    least_size: int

    def finds_large(self, value: object) -> bool:
        return getattr(value, "size", 0) >= self.least_size


def large_nodes(graph: GraphDef) -> dict[str, Gauge]:
    """The pure nodes that are worth a thread, or may be once their open sizes are known."""
    ops = {type: find_op(type) for type in graph.op_types}
    distinct_shapes = {spec.shape for node in graph.nodes.values() for spec in node.outputs}
    sizes = {shape: math.prod(_guessed(shape)) for shape in distinct_shapes}
    if max(sizes.values(), default=0) < _LARGE and not any(op.macs for op in ops.values()):
        return {}
    large = {}
    for node in graph.nodes.values():
        op = ops[node.op]
        if op.stateful or op.rearranges or op.knows_value or not (node.inputs and node.outputs):
            continue
        output, *inputs = [spec.shape for spec in (node.outputs[0], *graph.input_specs(node))]
        work = max(sizes[shape] for shape in (output, *inputs))
        if op.macs and None not in (output, *inputs):
            macs = op.macs(*map(_guessed, (output, *inputs)), **node.attrs)
            work = max(work, macs // _MACS_PER_ELEMENT)
        if work >= _LARGE and is_cpu(node.device) and not node.subgraphs():
            index = next((i for i, shape in enumerate(inputs) if known_shape(shape) is None), 0)
            large[node.name] = Gauge(node.inputs[index], sizes[inputs[index]] * _LARGE // work)
    return large


def _guessed(shape: Shape) -> tuple[int, ...]:
    return tuple(
        [_OPEN_SIZE if n is None else n for n in ((None, None) if shape is None else shape)]
    )


def overlapped(
    nodes: Sequence[Node], actions: Sequence[Action], large: Mapping[str, Gauge], threads: int
) -> tuple[Sequence[Node], Sequence[Action]]:
    """The chain in its new order, in which at most `threads` large nodes are under way at once."""
    ready = _ReadyNodes(nodes, actions, large)
    ordered: list[Node] = []
    action_of = {node.name: action for node, action in zip(nodes, actions, strict=True)}
    while ready.small or ready.large:
        if ready.small:  # These cost little, and may make more large ones ready.
            group = [nodes[heapq.heappop(ready.small)]]
        else:
            group = [nodes[heapq.heappop(ready.large)] for _ in ready.large[:threads]]
        own, *others = group
        collections = []
        for position, node in enumerate(others, 1):
            gauges = [large[member.name] for member in group[: position + 1]]
            gauged = tuple(gauge.edge for gauge in gauges)
            start = node._replace(
                name=f"{node.name}#start", inputs=gauged + node.inputs, outputs=(_A_JOB,)
            )
            ordered.append(start)
            collections.append(node._replace(inputs=(start.edge(),)))
            action = action_of[node.name]
            begin = partial(_start, node, action.kernel, gauges, threads - 1)
            action_of[start.name] = Action(begin, takes_frame=True, is_timed=False)
            action_of[node.name] = action._replace(kernel=operator.call, is_timed=False)
        ordered += [own, *collections]
        for node in group:
            ready.finish(node)
    if len(ordered) == len(nodes):  # Nothing overlaps.
        return nodes, actions
    return ordered, [action_of[node.name] for node in ordered]


class _ReadyNodes:
    """Heaps of the positions of the nodes that wait for nothing more."""

    def __init__(
        self, nodes: Sequence[Node], actions: Sequence[Action], large: Container[str]
    ) -> None:
        self.small: list[int] = []
        self.large: list[int] = []
        self._heaps = [self.large if node.name in large else self.small for node in nodes]
        self._successors: dict[str, list[int]] = {node.name: [] for node in nodes}
        self._pending = []
        last_effect = ""
        for position, node in enumerate(nodes):
            earlier = set(node.predecessors())
            if actions[position].takes_frame:  # It has state, sends, or calls a subgraph.
                earlier.add(last_effect)
                last_effect = node.name
            within = [name for name in earlier if name in self._successors]
            for name in within:
                self._successors[name].append(position)
            self._pending.append(len(within))
            if not within:
                self._heaps[position].append(position)

    def finish(self, node: Node) -> None:
        for position in self._successors[node.name]:
            self._pending[position] -= 1
            if not self._pending[position]:
                heapq.heappush(self._heaps[position], position)


def _start(
    node: Node, kernel: Kernel, gauges: Sequence[Gauge], helpers: int, frame: Frame, *values: Array
) -> Callable[[], object]:
    """Offer a node's work to other threads, if that can pay. Gives the way to its result.

    `gauges` are those of the nodes before it in its group, and then its own. `values` are what they
    measure, and then the node's inputs.
    """

    def work() -> object:
        began = time.perf_counter()
        result = kernel(*values[len(gauges) :])
        if frame.step.trace:
            record_timing(frame, node, began)
        return result

    # With nothing large of its own to do meanwhile, the caller would only sleep and be woken.
    *earlier, is_large = map(Gauge.finds_large, gauges, values)
    return Job(work, helpers).result if is_large and any(earlier) else work
