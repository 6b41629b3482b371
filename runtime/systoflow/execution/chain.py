"""Nodes that never wait, run in order as straight-line code over a list of slots."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from systoflow.execution.options import Timing
from systoflow.execution.scheduler import Frame
from systoflow.framework import CONST, Array, Edge, Kernel, Node
from systoflow.framework.step import blame

# A kernel, its two operands' slots, its result's slot, a slot to empty afterwards, and its node.
_Instruction: TypeAlias = tuple[Callable[..., Any], int, int, int, int, Node]

_NOWHERE, _FRAME = 0, 1  # The slots before the inputs: one that nothing reads, and the frame.


class Action(NamedTuple):
    """How to run a node that never waits."""

    kernel: Kernel
    takes_frame: bool = False  # Before the node's inputs.
    gives_sequence: bool = False


class Chain:
    """Calling it with a frame and the values of `inputs` gives the values of `outputs`.

    A value's slot is emptied or overwritten at its last use, so that its memory is freed.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Edge],
        outputs: Sequence[Edge],
        action_for: Callable[[Node], Action],
    ) -> None:
        self._slots = {edge: slot for slot, edge in enumerate(inputs, _FRAME + 1)}
        self._first_own_slot = _FRAME + 1 + len(inputs)
        self._initial: list[Any] = []  # The slots after the inputs; some hold constants.
        self._free: list[int] = []
        self._last_readers = {edge: node.name for node in nodes for edge in node.inputs}
        self._last_readers.update(dict.fromkeys(outputs, ""))
        self._instructions: list[_Instruction] = []
        for node in nodes:
            if node.op == CONST.type:
                self._slots[node.edge()] = self._new_slot(operand(node.attrs["value"]))
                self._last_readers[node.edge()] = ""
            elif node.op != "NoOp":
                self._instructions.append(self._instruction(node, action_for(node)))
        self._outputs = [self._slots[edge] for edge in outputs]
        del self._slots, self._last_readers

    def __call__(self, frame: Frame, inputs: Sequence[Any]) -> list[Any]:
        values = [None, frame, *inputs, *self._initial]
        if frame.step.trace:
            for instruction in self._instructions:
                start = time.perf_counter()
                _execute([instruction], values)
                record_timing(frame, instruction[-1], start)
        else:
            _execute(self._instructions, values)
        return [values[slot] for slot in self._outputs]

    def _instruction(self, node: Node, action: Action) -> _Instruction:
        slots, last_readers = self._slots, self._last_readers
        reads = [slots[edge] for edge in node.inputs]
        spent = [slots.pop(e) for e in node.inputs if last_readers[e] == node.name and e in slots]
        self._free += spent
        writes = []
        for port in range(len(node.outputs)):
            if (edge := Edge(node.name, port)) not in last_readers:
                writes.append(_NOWHERE)
                continue
            slots[edge] = self._free.pop() if self._free else self._new_slot(None)
            writes.append(slots[edge])
        emptied = [slot for slot in spent if slot not in writes]
        if action.takes_frame:
            reads.insert(0, _FRAME)
        if action.gives_sequence or not 1 <= len(reads) <= 2 or len(emptied) > 1:
            general = _general(action, reads, writes, emptied)
            return general, _NOWHERE, _NOWHERE, _NOWHERE, _NOWHERE, node
        second = reads[1] if len(reads) == 2 else _NOWHERE
        result = writes[0] if writes else _NOWHERE
        return action.kernel, reads[0], second, result, emptied[0] if emptied else _NOWHERE, node

    def _new_slot(self, value: Any) -> int:
        self._initial.append(value)
        return self._first_own_slot + len(self._initial) - 1


def _execute(instructions: list[_Instruction], values: list[Any]) -> None:
    try:
        for kernel, first, second, result, spent, node in instructions:  # noqa: B007
            if second:
                values[result] = kernel(values[first], values[second])
            elif first:
                values[result] = kernel(values[first])
            else:
                kernel(values)
            values[spent] = None
    except Exception as error:
        blame(error, node)


def _general(
    action: Action, reads: list[int], writes: list[int], emptied: list[int]
) -> Callable[[list[Any]], None]:
    """An instruction of any arity."""
    kernel, _, gives_sequence = action

    def run(values: list[Any]) -> None:
        results = kernel(*[values[slot] for slot in reads])
        if gives_sequence and writes:
            for slot, value in zip(writes, results, strict=True):
                values[slot] = value
        elif writes:
            values[writes[0]] = results
        for slot in emptied:
            values[slot] = None

    return run


def operand(array: Array) -> Any:
    """A 0-d array as a NumPy scalar, on which arithmetic is ten times as fast."""
    return array if array.ndim or array.dtype.kind == "O" else array[()]


def record_timing(frame: Frame, node: Node, start: float) -> None:
    if (metadata := frame.step.metadata) is not None:
        end = time.perf_counter()
        metadata.timings.append(Timing(node.name, node.op, node.device, start, end, node.layer))
