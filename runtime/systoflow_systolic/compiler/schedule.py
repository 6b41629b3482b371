"""Builds the six queues from work that is given in one sequential order.

Each instruction is made to wait only for earlier ones, and only where it conflicts with them. So
the queues run as far ahead of each other as they safely can, and cannot deadlock.
"""

import itertools
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.config import Config
from systoflow_hw.isa import (
    PROFILE_BYTES,
    TOKEN_BITS,
    TOKEN_ROUTES,
    Drain,
    Instruction,
    Matrix,
    Opcode,
    Queue,
    Token,
    Transfer,
    bit_fields,
)
from systoflow_systolic.compiler.memory import Access, Buffer, HostValue, Loop, round_up

_LIMITS = {field.name: (1 << field.width) - 1 for field in bit_fields(Transfer)}
_HORIZON = 1 << TOKEN_BITS - 2  # No queue runs more tokens than this ahead, so none overflows.
_STORED = {taker: token for token, (giver, taker) in TOKEN_ROUTES.items() if giver == Queue.STORE}


@dataclass(eq=False)
class Resident:
    """A box of input in the scratchpad."""

    key: Hashable
    start: int
    """In bytes, not yet wrapped at the scratchpad's size."""
    last_load: int = -1
    last_reader: int = -1


class Schedule:
    """Transfers are addressed from the start of their buffer, until the program is linked."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.queues: dict[Queue, list[Instruction]] = {queue: [] for queue in Queue}
        self.relocations: list[tuple[Transfer, Buffer]] = []
        self.lifetimes: dict[Buffer, range] = {}
        """The stages from a buffer's first use to its last."""
        self.zero_patches: list[tuple[range, HostValue]] = []
        """MATRIX instructions whose zero point arrives at run time."""
        self.stage = 0
        self._awaited = dict.fromkeys(TOKEN_ROUTES, -1)
        self._last_store: dict[Buffer, NDArray[np.int32]] = {}
        self._open_runs: dict[Queue, tuple[Transfer, Buffer]] = {}
        self._ring: deque[Resident] = deque()
        self._residents: dict[Hashable, Resident] = {}
        self._ring_end = 0
        self._freed = -1

    def resident(self, key: Hashable) -> Resident | None:
        return self._residents.get(key)

    def allocate(self, key: Hashable, size: int) -> Resident:
        """Room in the scratchpad, which is a ring: the oldest boxes make way."""
        capacity = self.config.activation_bytes
        box = self._residents[key] = Resident(key, self._ring_end)
        self._ring_end += round_up(size, max(self.config.cols, capacity // _HORIZON))
        while self._ring and self._ring[0].start < self._ring_end - capacity:
            evicted = self._residents.pop(self._ring.popleft().key)
            self._freed = max(self._freed, evicted.last_reader)
        self._ring.append(box)
        return box

    def must_wait(self, access: Access) -> bool:
        """Whether a load of `access` would need a token from the stores."""
        return self._writer(access) > self._awaited[Token.STORED_FOR_LOAD]

    def load(self, access: Access, box: Resident, offset: int) -> None:
        """Fill a box from byte `offset` on, in whatever order makes the longest bursts."""
        loops = tuple(sorted(access.loops, key=lambda loop: -loop.stride))
        first = self._read(Queue.LOAD, access._replace(loops=loops), box.start + offset)
        self._await(Token.FREED, self._freed, first)
        box.last_load = len(self.queues[Queue.LOAD]) - 1

    def stream(self, queue: Queue, access: Access) -> None:
        """Send weights or operands. Neighbouring runs that the host wrote share an instruction."""
        buffer, offset, (outermost, *inner) = access
        if buffer.contents is None or inner or outermost.stride != 1:
            self._open_runs.pop(queue, None)
            self._read(queue, access)
            return
        run, run_buffer = self._open_runs.get(queue, (None, None))
        if run and run_buffer is buffer:
            adjoins = run.address // self.config.cols + run.length == offset
            if adjoins and run.length + outermost.repeats <= _LIMITS["length"]:
                run.length += outermost.repeats
                return
        self._open_runs[queue] = self._read(queue, access), buffer

    def matrix(self, instruction: Matrix, box: Resident | None) -> None:
        if box is not None:
            self._await(Token.FILLED, box.last_load, instruction)
            box.last_reader = len(self.queues[Queue.MATRIX])
        self.queues[Queue.MATRIX].append(instruction)

    def drain(self, instruction: Drain) -> None:
        self.queues[Queue.DRAIN].append(instruction)

    def store(self, access: Access) -> None:
        """Stores need no token to overwrite a buffer: their data comes from after its last read."""
        self._append(Queue.STORE, Opcode.STORE, access, 0)
        if access.buffer not in self._last_store:
            self._last_store[access.buffer] = np.full(access.buffer.vectors, -1, np.int32)
        self._last_stores(access)[...] = len(self.queues[Queue.STORE]) - 1

    def profile(self, records: Buffer, index: int) -> None:
        length = PROFILE_BYTES // self.config.cols
        self._append(Queue.STORE, Opcode.PROFILE, Access.run(records, index * length, length), 0)

    def _read(self, queue: Queue, access: Access, target: int = 0) -> Transfer:
        first = self._append(queue, Opcode.LOAD, access, target)
        self._await(_STORED[queue], self._writer(access), first)
        return first

    def _writer(self, access: Access) -> int:
        return int(self._last_stores(access).max()) if access.buffer in self._last_store else -1

    def _last_stores(self, access: Access) -> NDArray[np.int32]:
        """For each vector, the index of the store that wrote it."""
        indices = self._last_store[access.buffer]
        shape = [loop.repeats for loop in access.loops]
        strides = [loop.stride * indices.itemsize for loop in access.loops]
        return np.ndarray(shape, np.int32, indices, access.offset * indices.itemsize, strides)

    def _await(self, token: Token, index: int, taker: Instruction) -> None:
        """Have `taker` wait for an instruction of the token's giver, if its queue has not yet."""
        if index > self._awaited[token]:
            givers = self.queues[TOKEN_ROUTES[token][0]]
            if index < len(givers) - _HORIZON:
                index = len(givers) - _HORIZON // 2
            self._awaited[token] = index
            givers[index].give |= token
            taker.take |= token

    def _append(self, queue: Queue, opcode: Opcode, access: Access, target: int) -> Transfer:
        """Add the instructions for an access, and return the first."""
        transfers = list(_transfers(opcode, access, target, self.config))
        self.queues[queue] += transfers
        self.relocations += [(transfer, access.buffer) for transfer in transfers]
        born = (
            self.lifetimes[access.buffer].start if access.buffer in self.lifetimes else self.stage
        )
        self.lifetimes[access.buffer] = range(born, self.stage + 1)
        return transfers[0]


def _transfers(opcode: Opcode, access: Access, target: int, config: Config) -> Iterator[Transfer]:
    """An instruction has two loops, of which the inner is contiguous. The rest are unrolled."""
    cols, wrap = config.cols, config.activation_bytes
    inner, outer, *rest = _innermost_first(access.loops)
    for indices in itertools.product(*(range(loop.repeats) for loop in reversed(rest))):
        steps = list(zip(indices, reversed(rest), strict=True))
        start = access.offset + sum(index * loop.stride for index, loop in steps)
        place = target // cols + sum(index * loop.target_stride for index, loop in steps)
        for run in range(0, outer.repeats, _LIMITS["runs"]):
            yield Transfer(
                opcode=opcode,
                address=(start + run * outer.stride) * cols,
                length=inner.repeats,
                runs=min(outer.repeats - run, _LIMITS["runs"]),
                stride=outer.stride * cols,
                target=(place + run * outer.target_stride) * cols % wrap,
                target_step=inner.target_stride * cols % wrap,
                target_stride=outer.target_stride * cols % wrap,
            )


def _innermost_first(loops: Sequence[Loop]) -> list[Loop]:
    """The fewest loops that visit the same vectors: at least two, the first of them contiguous."""
    merged: list[Loop] = []
    for loop in reversed(loops):
        if loop.repeats == 1:
            continue
        repeats, stride, target_stride = merged[-1] if merged else (0, -1, -1)
        if merged and loop[1:] == (repeats * stride, repeats * target_stride):
            merged[-1] = Loop(repeats * loop.repeats, stride, target_stride)
        else:
            merged.append(loop)
    if not merged or merged[0].stride != 1:
        merged.insert(0, Loop(1, 1))
    return merged if len(merged) > 1 else [*merged, Loop(1, 0)]
