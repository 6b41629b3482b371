"""One run of a program: six queues that take turns, and the tokens and buffers between them."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from systoflow_hw import isa
from systoflow_hw.config import Config
from systoflow_hw.isa import Opcode, Queue, Token, Transfer
from systoflow_hw.registers import Fault
from systoflow_sim.errors import HangError
from systoflow_sim.model.drain import DrainEngine
from systoflow_sim.model.fifo import Fifo, Waits
from systoflow_sim.model.matrix import MatrixEngine
from systoflow_sim.model.window import Stopped, Window

_BLOCK_VECTORS = 1 << 16  # A transfer may repeat its runs, so its size is not bounded by memory.


class Machine:
    def __init__(self, config: Config, window: Window, bounds: Sequence[int]) -> None:
        self._config = config
        self._window = window
        self._scratchpad = np.zeros(config.activation_bytes, np.int8)
        self._tokens = dict.fromkeys(isa.TOKEN_ROUTES, 0)
        self._fifos = weights, operands, sums, self._results = (
            Fifo("weights", config.weight_vectors),
            Fifo("operands", config.staging_vectors),
            Fifo("sums", config.accumulator_depth),
            Fifo("results", config.staging_vectors),
        )
        engines: dict[Queue, Callable[[Any], Waits[None]]] = {
            Queue.MATRIX: MatrixEngine(config, self._scratchpad, weights, sums).execute,
            Queue.DRAIN: DrainEngine(config, sums, operands, self._results).execute,
            Queue.STORE: self._store,
            Queue.LOAD: self._fill_scratchpad,
            Queue.OPERANDS: lambda transfer: self._fill_fifo(transfer, operands),
            Queue.WEIGHTS: lambda transfer: self._fill_fifo(transfer, weights),
        }
        self._running = {
            queue: self._run_queue(queue, bounds[queue], bounds[queue + 1], engine)
            for queue, engine in engines.items()
        }
        self._positions = dict.fromkeys(Queue, 0)

    def step(self) -> bool:
        """Give every queue a turn, and say whether any has more to do."""
        traffic = sum(fifo.traffic for fifo in self._fifos)
        waits = {}
        for queue, work in list(self._running.items()):
            try:
                waits[queue] = next(work)
            except StopIteration:
                del self._running[queue]
        if waits and all(waits.values()) and traffic == sum(fifo.traffic for fifo in self._fifos):
            reasons = (
                f"{queue.name} instruction {self._positions[queue]} waits for {what}"
                for queue, what in waits.items()
            )
            raise HangError(f"the program is deadlocked: {'; '.join(reasons)}")
        return bool(waits)

    def _run_queue(
        self, queue: Queue, start: int, end: int, engine: Callable[[Any], Waits[None]]
    ) -> Waits[None]:
        size = isa.FORMATS[queue].BYTES
        for self._positions[queue], offset in enumerate(range(start, end, size)):
            instruction = _decode(queue, self._window.fetch(offset, size), self._config)
            for token in _tokens_in(instruction.take):
                while not self._tokens[token]:
                    yield f"the token {token.name}"
                self._tokens[token] -= 1
            yield from engine(instruction)
            for token in _tokens_in(instruction.give):
                self._tokens[token] += 1
                if self._tokens[token] >> isa.TOKEN_BITS:
                    raise Stopped(Fault.TOKEN_OVERFLOW)
            yield None

    def _fill_fifo(self, transfer: Transfer, fifo: Fifo) -> Waits[None]:
        for _, starts in _runs(transfer):
            yield from fifo.put(self._window.read(starts, transfer.length))

    def _fill_scratchpad(self, transfer: Transfer) -> Waits[None]:
        cols = self._config.cols
        slots = self._scratchpad.view(f"V{cols}")
        for runs, starts in _runs(transfer):
            vectors = self._window.read(starts, transfer.length)
            firsts = (transfer.target + runs * transfer.target_stride) // cols
            targets = firsts[:, None] + np.arange(transfer.length) * (transfer.target_step // cols)
            slots[targets.reshape(-1) & len(slots) - 1] = vectors.reshape(-1).view(slots.dtype)
            yield None

    def _store(self, transfer: Transfer) -> Waits[None]:
        for _, starts in _runs(transfer):
            if transfer.opcode == Opcode.PROFILE:
                vectors = np.zeros(isa.PROFILE_BYTES, np.int8)
            else:
                self._window.check(starts, transfer.length)
                vectors = yield from self._results.take(len(starts) * transfer.length)
            self._window.write(starts, transfer.length, vectors)


def _runs(transfer: Transfer) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """The numbers of the transfer's runs and their offsets in memory, a block at a time."""
    step = max(1, _BLOCK_VECTORS // transfer.length)
    for first in range(0, transfer.runs, step):
        runs = np.arange(first, min(first + step, transfer.runs))
        yield runs, (transfer.address + runs * transfer.stride) & 0xFFFF_FFFF


@lru_cache(maxsize=1 << 15)
def _decode(queue: Queue, raw: bytes, config: Config) -> isa.Instruction:
    instruction = isa.decode(isa.FORMATS[queue], raw)
    if not all(isa.legality(queue, instruction, config).values()):
        raise Stopped(Fault.BAD_INSTRUCTION)
    return instruction


@lru_cache
def _tokens_in(bits: int) -> list[Token]:
    return list(Token(bits))
