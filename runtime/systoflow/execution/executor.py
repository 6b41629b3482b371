"""Run one device's graph: count each unit's pending inputs, and start it when none is left."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_
from typing import Any, TypeAlias

from systoflow.execution.chain import Action, Chain, record_timing
from systoflow.execution.overlap import large_nodes, overlapped
from systoflow.execution.scheduler import Frame, Resume, Task
from systoflow.framework import Edge, GraphDef, Node

Waiter: TypeAlias = Callable[[Frame, Sequence[object]], Task]
"""How to run a node that may have to wait: from its inputs, a task that gives its outputs."""


@dataclass(eq=False)
class _Unit:
    """A node that waits; or all the others that lie behind the same set of waiting nodes."""

    behind: int  # A bit for each waiting node that this is, or depends on.
    waiter: Waiter | None = None
    nodes: list[Node] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)  # Of a chain's nodes.
    inputs: dict[Edge, None] = field(default_factory=dict)
    outputs: dict[Edge, None] = field(default_factory=dict)
    successors: dict[_Unit, None] = field(default_factory=dict)
    predecessors: int = 0
    start: Waiter = field(init=False)

    def operands(self) -> Iterable[Edge]:
        """What `start` takes: a node may read one edge twice, but a chain takes each once."""
        return self.nodes[0].inputs if self.waiter else self.inputs


class Executor:
    """Runs a graph any number of times, from any number of threads.

    Nodes that never wait are grouped into chains. A chain holds only nodes that depend on the
    same waiting nodes, so that grouping delays nothing behind a wait that it does not need.
    """

    def __init__(
        self,
        graph: GraphDef,
        kernel_for: Callable[[Node], Action | Waiter],
        threads: int,
        turns: threading.Semaphore | None,
    ) -> None:
        """Up to `threads` large nodes of a chain run at once.

        With `turns`, which several devices share, a chain that has any gets a thread of its own.
        """
        self._arguments = [Edge(name) for name in graph.arguments]
        self._results = graph.results
        given = set(graph.arguments)
        nodes = [node for node in graph.nodes.values() if node.name not in given]
        kernels = [kernel_for(node) for node in nodes]
        actions = [kernel for kernel in kernels if isinstance(kernel, Action)]
        large = large_nodes(graph) if threads > 1 else {}

        def chain_of(
            nodes: Sequence[Node],
            actions: Sequence[Action],
            inputs: Iterable[Edge],
            outputs: Iterable[Edge],
        ) -> Chain:
            if large:
                nodes, actions = overlapped(nodes, actions, large, threads)
            return Chain(nodes, actions, list(inputs), list(outputs))

        self.chain: Chain | None = None
        """The whole graph as one chain, if nothing in it waits."""
        if len(actions) == len(nodes) and not (turns and large):
            self.chain = chain_of(nodes, actions, self._arguments, graph.results)
            return
        self._units = _group(nodes, kernels, graph.results)
        for unit in self._units:
            if unit.waiter:
                (node,) = unit.nodes
                unit.start = partial(_timed, unit.waiter, node)
                unit.outputs = dict.fromkeys(node.edges())
                continue
            chain = chain_of(unit.nodes, unit.actions, unit.inputs, unit.outputs)
            if turns and any(node.name in large for node in unit.nodes):
                unit.start = partial(_aside, chain, turns)
            else:
                unit.start = partial(_at_once, chain)
        self._reads = dict.fromkeys(graph.results, 1)
        for edge in (edge for unit in self._units for edge in unit.inputs):
            self._reads[edge] = self._reads.get(edge, 0) + 1

    def run(self, frame: Frame, arguments: Sequence[object]) -> Task:
        if self.chain is not None:
            return self.chain(frame, arguments)
        values = dict(zip(self._arguments, arguments, strict=True))
        yield partial(self._run_units, frame, values)
        return [values[edge] for edge in self._results]

    def _run_units(self, frame: Frame, values: dict[Edge, object], resume: Resume) -> None:
        """Start each unit when its predecessors have ended, and call `resume` after the last."""
        pending = {unit: unit.predecessors for unit in self._units}
        reads_left = dict(self._reads)

        def start(unit: _Unit) -> None:
            inputs = [values[edge] for edge in unit.operands()]
            for edge in unit.inputs:
                reads_left[edge] -= 1
                if not reads_left[edge]:
                    del values[edge]
            frame.scheduler.start(unit.start(frame, inputs), partial(finish, unit))

        def finish(unit: _Unit, outputs: Sequence[object]) -> None:
            values.update(zip(unit.outputs, outputs, strict=True))
            del pending[unit]
            for successor in unit.successors:
                pending[successor] -= 1
                if not pending[successor]:
                    start(successor)
            if not pending:
                resume(None)

        for unit in self._units:
            if not unit.predecessors:
                start(unit)


def _group(
    nodes: Sequence[Node], kernels: Sequence[Action | Waiter], results: Sequence[Edge]
) -> list[_Unit]:
    """Divide nodes into units: each that waits by itself, and the rest in chains.

    Nodes share a chain if they depend on the same waiting nodes, which `behind` holds as a bit
    each.
    """
    unit_of: dict[str, _Unit] = {}
    chains: dict[int, _Unit] = {}
    waiters = 0
    for node, kernel in zip(nodes, kernels, strict=True):
        earlier = [unit_of[name] for name in node.predecessors() if name in unit_of]
        behind = reduce(or_, (before.behind for before in earlier), 0)
        if isinstance(kernel, Action):
            unit = chains.get(behind) or chains.setdefault(behind, _Unit(behind))
            unit.actions.append(kernel)
        else:
            unit = _Unit(behind | 1 << waiters, kernel)
            waiters += 1
        unit_of[node.name] = unit
        unit.nodes.append(node)
        for before in earlier:
            if before is not unit and unit not in before.successors:
                before.successors[unit] = None
                unit.predecessors += 1
        unit.inputs.update((e, None) for e in node.inputs if unit_of.get(e.node) is not unit)
    units = list(dict.fromkeys(unit_of.values()))
    for edge in (*results, *(edge for unit in units for edge in unit.inputs)):
        if edge.node in unit_of:
            unit_of[edge.node].outputs[edge] = None
    return units


def _at_once(chain: Chain, frame: Frame, inputs: Sequence[object]) -> Task:
    frame.step.check()
    return chain(frame, inputs)
    yield  # Makes this a generator.


def _aside(
    chain: Chain, turns: threading.Semaphore, frame: Frame, inputs: Sequence[object]
) -> Task:
    def work() -> list[Any]:
        with turns:
            frame.step.check()
            return chain(frame, inputs)

    return (yield frame.scheduler.in_thread(work))


def _timed(waiter: Waiter, node: Node, frame: Frame, inputs: Sequence[object]) -> Task:
    start = time.perf_counter()
    outputs = yield from waiter(frame, inputs)
    if frame.step.trace:
        record_timing(frame, node, start)
    return outputs
