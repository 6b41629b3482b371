"""The queues and engines, wired together. A reset starts them on a program."""

from functools import reduce
from operator import or_
from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw import axi
from systoflow_hw.config import Config
from systoflow_hw.core.drain import DrainEngine
from systoflow_hw.core.fetch import InstructionQueue
from systoflow_hw.core.idioms import fires
from systoflow_hw.core.layouts import WINDOW
from systoflow_hw.core.load import BufferLoader, ScratchpadLoader
from systoflow_hw.core.matrix import MatrixEngine
from systoflow_hw.core.reader import Reader
from systoflow_hw.core.store import StoreEngine
from systoflow_hw.core.tokens import TokenCounter
from systoflow_hw.isa import TOKEN_ROUTES, Queue
from systoflow_hw.registers import COUNTERS, EVENTS, QUEUE_BOUNDS, Fault, Register

FAULTS = data.StructLayout({fault.name: 1 for fault in Fault if fault != Fault.NONE})

# From the control registers to the engines, and back.
JOB = wiring.Signature(
    {
        "window": Out(WINDOW),
        "bounds": Out(axi.ADDRESS_BITS).array(len(QUEUE_BOUNDS)),
        "counters": Out(32).array(len(COUNTERS)),
        "halt": Out(1),  # Start no more bursts.
        "quiet": In(1),  # None is under way.
        "finished": In(1),
        "faults": In(FAULTS),
        "activity": In(len(EVENTS)),
    }
)


class Engines(wiring.Component):
    """Runs the program that `job` describes, once, from the end of the reset."""

    def __init__(self, config: Config) -> None:
        self._queues = {queue: InstructionQueue(config, queue) for queue in Queue}
        self._load = ScratchpadLoader(config)
        self._operands = BufferLoader(config, depth=config.staging_vectors)
        self._weights = BufferLoader(config, depth=config.weight_vectors)
        self._matrix = MatrixEngine(config)
        self._drain = DrainEngine(config)
        self._store = StoreEngine(config)
        # In the order of their claim on the bus: weights are fetched furthest ahead, and can wait.
        self._clients: list[Any] = [
            *self._queues.values(),
            self._load,
            self._operands,
            self._weights,
        ]
        self._reader = Reader(config, clients=len(self._clients))
        self._engines: dict[Queue, Any] = {
            Queue.MATRIX: self._matrix,
            Queue.DRAIN: self._drain,
            Queue.STORE: self._store,
            Queue.LOAD: self._load,
            Queue.OPERANDS: self._operands,
            Queue.WEIGHTS: self._weights,
        }
        super().__init__({"job": In(JOB), "bus": Out(axi.axi4(config.bus_bytes))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        queues, engines = self._queues.values(), self._engines.values()
        for name, queue in self._queues.items():
            m.submodules[f"{name.name.lower()}_queue"] = queue
            m.submodules[name.name.lower()] = self._engines[name]
            wiring.connect(m, queue.o, self._engines[name].i)
            m.d.comb += queue.start.eq(self.job.bounds[name])
            m.d.comb += queue.end.eq(self.job.bounds[name + 1])

        self._connect_data(m)
        self._connect_bus(m)
        m.d.sync += [
            self.job.faults.BAD_INSTRUCTION.eq(Cat(queue.illegal for queue in queues).any()),
            self.job.faults.TOKEN_OVERFLOW.eq(self._connect_tokens(m)),
            self.job.finished.eq(
                Cat(queue.finished for queue in queues).all() & ~Cat(e.busy for e in engines).any()
            ),
        ]
        self._report_activity(m)
        return m

    def _connect_data(self, m: Module) -> None:
        matrix, drain, store = self._matrix, self._drain, self._store
        wiring.connect(m, self._load.o, matrix.scratchpad)
        wiring.connect(m, self._weights.o, matrix.weights)
        wiring.connect(m, self._operands.o, drain.operands)
        wiring.connect(m, matrix.sums, drain.sums)
        m.d.comb += [
            matrix.weight_arrived.eq(self._weights.memory.arrived),
            store.push.eq(drain.push),
            store.result.eq(drain.result),
            drain.result_taken.eq(store.result_taken),
        ]
        m.d.comb += [a.eq(b) for a, b in zip(store.counters, self.job.counters, strict=True)]

    def _connect_bus(self, m: Module) -> None:
        m.submodules.reader = reader = self._reader
        writer = self._store.writer
        for client, port in zip(self._clients, reader.clients, strict=True):
            wiring.connect(m, client.memory, port)
        for side, channels in ((reader, ("ar", "r")), (writer, ("aw", "w", "b"))):
            m.d.comb += [side.window.eq(self.job.window), side.halt.eq(self.job.halt)]
            for name in channels:
                wiring.connect(m, getattr(side, name), wiring.flipped(getattr(self.bus, name)))
        m.d.comb += self.job.quiet.eq(reader.quiet & writer.quiet)
        m.d.sync += [
            self.job.faults.BUS_ERROR.eq(reader.bus_error | writer.bus_error),
            self.job.faults.OUTSIDE_WINDOW.eq(reader.outside | writer.outside),
        ]

    def _connect_tokens(self, m: Module) -> Any:
        """Puts a counter on each token's route; gives the flag of an overflow in any."""
        givers = self._engines | {Queue.STORE: self._store.writer}
        overflows = []
        for token, (giver, taker) in TOKEN_ROUTES.items():
            m.submodules[str(token.name).lower()] = counter = TokenCounter()
            bit, queue = token.bit_length() - 1, self._queues[taker]
            m.d.comb += [
                counter.give.eq(givers[giver].give[bit]),
                counter.take.eq(queue.take[bit]),
                queue.available[bit].eq(counter.available),
            ]
            overflows.append(counter.overflow)
        return reduce(or_, overflows)

    def _report_activity(self, m: Module) -> None:
        queues, matrix, drain, store = self._queues, self._matrix, self._drain, self._store
        loads = (Queue.LOAD, Queue.OPERANDS, Queue.WEIGHTS)
        loading = Signal()
        load_pending = Signal()
        m.d.comb += [
            loading.eq(Cat(self._engines[q].busy for q in loads).any()),
            load_pending.eq(Cat(queues[q].waiting | queues[q].o.valid for q in loads).any()),
        ]
        # An idle cycle of the array has one cause: the first of these that holds.
        lacks_input = queues[Queue.MATRIX].waiting
        wait_input = ~matrix.busy & lacks_input
        wait_drain = ~matrix.busy & matrix.lacks_room
        wait_weights = ~matrix.busy & ~lacks_input & ~matrix.lacks_room & matrix.lacks_weights
        events = {
            Register.LOAD_BUSY: loading,
            Register.LOAD_STALLED: ~loading & load_pending,
            Register.MATRIX_BUSY: matrix.busy,
            Register.MATRIX_STALLED: wait_input | wait_weights | wait_drain,
            Register.DRAIN_BUSY: drain.busy,
            Register.DRAIN_STALLED: ~drain.busy & drain.i.valid,
            Register.STORE_BUSY: store.busy,
            Register.STORE_STALLED: ~store.busy & store.i.valid,
            Register.WAIT_INPUT: wait_input,
            Register.WAIT_WEIGHTS: wait_weights,
            Register.WAIT_DRAIN: wait_drain,
            Register.READ_BEATS: fires(self.bus.r),
            Register.WRITE_BEATS: fires(self.bus.w),
        }
        m.d.sync += self.job.activity.eq(Cat(events[event] for event in EVENTS))
