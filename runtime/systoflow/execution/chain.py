"""Nodes that never wait, run in order as straight-line code over a list of slots."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from systoflow.execution.scheduler import Frame
from systoflow.framework import CONST, Array, Edge, Kernel, Node
from systoflow.framework.metadata import Timing
from systoflow.framework.step import blame

# A kernel, the slots of its two operands, and the slot of its result. With no operands, the kernel
# is given all of the slots.
_Instruction: TypeAlias = tuple[Callable[..., Any], int, int, int]

_NOWHERE, _FRAME = 0, 1  # The slots before the inputs: one that nothing reads, and the frame.


class Action(NamedTuple):
    """How to run a node that never waits."""

    kernel: Kernel
    takes_frame: bool = False  # Before the node's inputs.
    gives_sequence: bool = False
    is_timed: bool = True  # By the chain, in a traced step.


class Chain:
    """Calling it with a frame and the values of `inputs` gives the values of `outputs`.

    `actions` has one for each node. A value's slot is emptied or overwritten at its last use, so
    that its memory is freed.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        actions: Sequence[Action],
        inputs: Sequence[Edge],
        outputs: Sequence[Edge],
    ) -> None:
        constants = {n.edge(): operand(n.attrs["value"]) for n in nodes if n.op == CONST.type}
        slots = _Slots(inputs, constants)
        self._outputs, _ = slots.read(outputs)
        self._instructions: list[_Instruction] = []
        self._nodes: list[Node] = []  # The node of each instruction.
        self._untimed: set[str] = set()
        for node, action in zip(reversed(nodes), reversed(actions), strict=True):
            if node.op in (CONST.type, "NoOp"):
                continue
            if not action.is_timed:
                self._untimed.add(node.name)
            writes = slots.write(node)
            reads, last_reads = slots.read(node.inputs)
            for slot in last_reads:
                if slot not in writes:
                    self._instructions.append((_forget, slot, _NOWHERE, slot))
                    self._nodes.append(node)
            self._instructions.append(_instruction(action, reads, writes))
            self._nodes.append(node)
        self._instructions.reverse()
        self._nodes.reverse()
        self._initial = slots.initial

    def __call__(self, frame: Frame, inputs: Sequence[object]) -> list[Any]:
        """Run the kernels in order over one list of slots. An error is blamed on its node."""
        values = [None, frame, *inputs, *self._initial]
        remaining = iter(self._instructions)
        try:
            for kernel, first, second, result in (
                self._timed(frame, remaining) if frame.step.trace else remaining
            ):
                if second:
                    values[result] = kernel(values[first], values[second])
                elif first:
                    values[result] = kernel(values[first])
                else:
                    kernel(values)
        except Exception as error:
            blame(error, self._nodes[-1 - operator.length_hint(remaining)])
        return [values[slot] for slot in self._outputs]

    def _timed(self, frame: Frame, instructions: Iterable[_Instruction]) -> Iterator[_Instruction]:
        for instruction, node in zip(instructions, self._nodes, strict=True):
            start = time.perf_counter()
            yield instruction
            if instruction[0] is not _forget and node.name not in self._untimed:
                record_timing(frame, node, start)


class _Slots:
    """Gives each value a slot, which it holds from where it is made to where it is last read.

    The nodes come last first, so the first read that is seen of a value is its last. Inputs and
    constants keep their slots throughout, since others hold their memory anyway.
    """

    def __init__(self, inputs: Sequence[Edge], constants: Mapping[Edge, object]) -> None:
        given = enumerate([*inputs, *constants], _FRAME + 1)
        self._held: dict[tuple[str, int], int] = {edge: slot for slot, edge in given}
        self._free: list[int] = []
        self._first = _FRAME + 1 + len(inputs)
        self.initial = list(constants.values())  # The slots after the inputs, as a call starts.

    def write(self, node: Node) -> list[int]:
        """The slots of a node's outputs. Values that are made before it may have them too."""
        slots = []
        for port in range(len(node.outputs)):
            slots.append(slot := self._held.pop((node.name, port), _NOWHERE))
            if slot != _NOWHERE:
                self._free.append(slot)
        return slots

    def read(self, edges: Iterable[Edge]) -> tuple[list[int], list[int]]:
        """The slots of these values, and those among them that nothing later reads."""
        slots, last = [], []
        for edge in edges:
            if (slot := self._held.get(edge)) is None:
                slot = self._held[edge] = self._free.pop() if self._free else self._new()
                last.append(slot)
            slots.append(slot)
        return slots, last

    def _new(self) -> int:
        self.initial.append(None)
        return self._first + len(self.initial) - 1


def _instruction(action: Action, reads: list[int], writes: list[int]) -> _Instruction:
    if action.takes_frame:
        reads = [_FRAME, *reads]
    if action.gives_sequence or not 1 <= len(reads) <= 2:
        return _of_any_arity(action, reads, writes), _NOWHERE, _NOWHERE, _NOWHERE
    second = reads[1] if len(reads) == 2 else _NOWHERE
    return action.kernel, reads[0], second, writes[0] if writes else _NOWHERE


def _forget(value: object) -> None:
    return None


def _of_any_arity(
    action: Action, reads: list[int], writes: list[int]
) -> Callable[[list[Any]], None]:
    kernel, gives_sequence = action.kernel, action.gives_sequence

    def run(values: list[Any]) -> None:
        results = kernel(*[values[slot] for slot in reads])
        if gives_sequence and writes:
            for slot, value in zip(writes, results, strict=True):
                values[slot] = value
        elif writes and writes[0] != _NOWHERE:
            values[writes[0]] = results

    return run


def operand(array: Array) -> Any:
    """A 0-d array as a NumPy scalar, on which arithmetic is ten times as fast."""
    return array if array.ndim or array.dtype.kind == "O" else array[()]


def record_timing(frame: Frame, node: Node, start: float) -> None:
    if (metadata := frame.step.metadata) is not None:
        end = time.perf_counter()
        metadata.timings.append(Timing(node.name, node.op, node.device, start, end, node.layer))
