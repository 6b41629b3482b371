"""The cycle model: estimates what the RTL's counters would show for a program."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from systoflow_hw.config import QUEUE_BYTES, Config
from systoflow_hw.isa import (
    FORMATS,
    TOKEN_ROUTES,
    DrainMode,
    Instruction,
    Opcode,
    Queue,
    Token,
    Transfer,
)
from systoflow_hw.registers import COUNTERS, Register
from systoflow_sim.memory import MemoryTiming
from systoflow_systolic.compiler import streams, timing
from systoflow_systolic.compiler.fluid import Pool, Process, Simulation, Take, Work
from systoflow_systolic.compiler.memory import ceil_div

_WAITS = Register.WAIT_INPUT, Register.WAIT_WEIGHTS, Register.WAIT_DRAIN
_TOKEN_CYCLES = 8  # From the end of a token's giver to the start of its taker.
_START_CYCLES = 12
_FETCH_CYCLES = 3  # At the start all queues fetch at once, and those first in order go first.


@dataclass(frozen=True)
class Estimate:
    """Estimated counters."""

    records: list[dict[Register, int]]
    """The running totals at each PROFILE instruction."""
    total: dict[Register, int]

    @property
    def cycles(self) -> int:
        return self.total[Register.CYCLES]


def estimate_queues(
    queues: Mapping[Queue, Sequence[Instruction]], config: Config, memory: MemoryTiming
) -> Estimate:
    return _Core(queues, config, memory).run()


class _Charge(NamedTuple):
    """How a step under way is counted. The time in which it is not busy goes to `stalled`."""

    step: Work | Take
    since: float
    stalled: Register | None
    busy: Register | None
    busy_cycles: float
    traffic: Register
    vectors: float


class _Core:
    """One process for each queue. Each mirrors its engine, one instruction at a time."""

    def __init__(
        self, queues: Mapping[Queue, Sequence[Any]], config: Config, memory: MemoryTiming
    ) -> None:
        self._queues, self._config, self._memory = queues, config, memory
        self._simulation = Simulation()
        self._tokens = {token: Pool() for token in TOKEN_ROUTES}
        self._weights, self._operands = Pool(config.weight_vectors), Pool(config.staging_vectors)
        self._results = Pool(config.staging_vectors)
        self._room, self._sums = Pool(level=config.accumulator_depth), Pool()
        self._last_sums: list[float] = []  # When each finishing tile's last sum can be drained.
        self._counted = Counter[Register]()
        self._charges: dict[Queue, _Charge] = {}
        self._records: list[dict[Register, int]] = []
        self._fetch_cycles = {
            queue: timing.bus_cycles(form.BYTES / config.cols, config, memory)
            for queue, form in FORMATS.items()
        }

    def run(self) -> Estimate:
        engines = {
            Queue.MATRIX: self._matrix(),
            Queue.DRAIN: self._drain(),
            Queue.STORE: self._store(),
            Queue.LOAD: self._load(Queue.LOAD, None),
            Queue.OPERANDS: self._load(Queue.OPERANDS, self._operands),
            Queue.WEIGHTS: self._load(Queue.WEIGHTS, self._weights),
        }
        self._simulation.run(self._start(queue, engine) for queue, engine in engines.items())
        total = self._snapshot(self._simulation.now + timing.write_latency(self._memory))
        return Estimate(self._records, total)

    def _start(self, queue: Queue, engine: Process) -> Process:
        if not self._queues[queue]:
            return
        ahead = (
            min(len(self._queues[other]), QUEUE_BYTES // FORMATS[other].BYTES)
            * max(_FETCH_CYCLES, self._fetch_cycles[other])
            for other in Queue
            if other < queue or queue >= Queue.LOAD
        )
        yield Work(_START_CYCLES + sum(ahead) + timing.read_latency(self._memory))
        yield from engine
        self._charge(queue, None)

    def _matrix(self) -> Process:
        config, queue = self._config, Queue.MATRIX
        for matrix in self._queues[queue]:
            yield from self._take_tokens(queue, matrix, Register.WAIT_INPUT)
            lines = ceil_div(matrix.outputs, matrix.columns)
            slots = timing.slots(matrix.outputs, lines, matrix.taps, matrix.dwell)
            tile = timing.tile_cycles(matrix.mode, slots, config)
            vectors = streams.tile_vectors(matrix.mode, matrix.taps, config)
            tiles = streams.tile_count(matrix) - 1
            if cycles := tiles * tile + matrix.weight_zero * timing.MIN_TILE_CYCLES:
                flows = _flows((self._weights, -tiles * vectors - matrix.weight_zero))
                work = Work(cycles, flows=flows)
                yield self._charge(
                    queue, work, Register.WAIT_WEIGHTS, Register.MATRIX_BUSY, tiles * slots
                )
            yield self._charge(queue, Take(self._weights, vectors), Register.WAIT_WEIGHTS)
            if matrix.finish:
                yield self._charge(queue, Take(self._room, matrix.outputs), Register.WAIT_DRAIN)
                self._simulation.deliver(self._sums, timing.array_latency(config))
                self._last_sums.append(self._simulation.now + timing.array_latency(config) + slots)
            work = Work(timing.last_tile_cycles(tile, config), self._fetch_cycles[queue])
            yield self._charge(queue, work, Register.WAIT_WEIGHTS, Register.MATRIX_BUSY, slots)
            self._give_tokens(matrix, timing.read_latency(self._memory))

    def _drain(self) -> Process:
        """Each instruction is taken to drain one finishing tile, as the compiler's do."""
        config, queue = self._config, Queue.DRAIN
        counters = Register.DRAIN_STALLED, Register.DRAIN_BUSY
        for index, drain in enumerate(self._queues[queue]):
            self._count_fetch(queue)
            has_tables = drain.mode >= DrainMode.LOOKUP
            tables = streams.table_count(drain) * timing.table_cycles(config)
            cycles = timing.drain_gap(has_tables, drain.load_channels, config) + tables
            flows = _flows((self._operands, -streams.setup_vectors(drain, config)))
            busy = cycles - timing.drain_gap(has_tables, False, config)
            yield self._charge(
                queue, Work(cycles, self._fetch_cycles[queue], flows), *counters, busy
            )
            yield self._charge(queue, Take(self._sums), Register.DRAIN_STALLED)
            busy = drain.count * timing.drain_pace(drain.mode == DrainMode.RAW, config)
            flows = _flows(
                (self._room, drain.count),
                (self._results, drain.count * streams.results_a_sum(drain)),
                (self._operands, -drain.count * (drain.mode == DrainMode.ADD)),
            )
            work = Work(max(busy, self._last_sums[index] - self._simulation.now), flows=flows)
            yield self._charge(queue, work, *counters, busy)

    def _store(self) -> Process:
        config, memory, queue = self._config, self._memory, Queue.STORE
        counters = Register.STORE_STALLED, Register.STORE_BUSY
        answered = 0.0
        for store in self._queues[queue]:
            self._count_fetch(queue)
            vectors, bursts = store.length * store.runs, self._bursts(store)
            flows = _flows((self._results, -vectors))
            if store.opcode == Opcode.PROFILE:
                yield self._charge(
                    queue, Work(max(0, answered - self._simulation.now)), *counters, 1e9
                )
                self._records.append(self._snapshot(self._simulation.now))
                flows = ()
            bus = timing.bus_cycles(vectors, config, memory)
            cycles = timing.write_cycles(vectors, bursts, config, memory)
            work = Work(cycles, bus + self._fetch_cycles[queue], flows)
            busy = bus + bursts * timing.write_latency(memory)
            yield self._charge(queue, work, *counters, busy, Register.WRITE_BEATS, vectors)
            # The last burst could start only when all of it had left the drain.
            lag = timing.drain_latency(False) + bus / bursts + timing.write_latency(memory)
            answered = self._simulation.now + lag
            self._give_tokens(store, lag + timing.read_latency(memory))

    def _load(self, queue: Queue, buffer: Pool | None) -> Process:
        """Requests follow each other without a gap, so latency shows only after a token."""
        config, memory = self._config, self._memory
        counters = Register.LOAD_STALLED, Register.LOAD_BUSY
        yield Work(timing.read_latency(memory))
        for load in self._queues[queue]:
            yield from self._take_tokens(queue, load, Register.LOAD_STALLED)
            vectors, bursts = load.length * load.runs, self._bursts(load)
            bus = timing.bus_cycles(vectors, config, memory)
            cycles = timing.read_cycles(vectors, bursts, config, memory)
            work = Work(
                cycles, bus + self._fetch_cycles[queue], ((buffer, vectors),) if buffer else ()
            )
            busy = bus + bursts * timing.read_latency(memory)
            yield self._charge(queue, work, *counters, busy, Register.READ_BEATS, vectors)
            self._give_tokens(load, 0)

    def _bursts(self, transfer: Transfer) -> float:
        burst = self._config.burst_vectors
        if transfer.runs > 1 and transfer.stride // self._config.cols % burst:
            return transfer.runs * timing.bursts_in(transfer.length, self._config)
        lead = transfer.address // self._config.cols % burst
        return transfer.runs * ceil_div(lead + transfer.length, burst)

    def _take_tokens(self, queue: Queue, instruction: Instruction, stalled: Register) -> Process:
        self._count_fetch(queue)
        for token in Token(instruction.take) if instruction.take else ():
            yield self._charge(queue, Take(self._tokens[token]), stalled)

    def _give_tokens(self, instruction: Instruction, delay: float) -> None:
        for token in Token(instruction.give) if instruction.give else ():
            self._simulation.deliver(self._tokens[token], delay + _TOKEN_CYCLES)

    def _count_fetch(self, queue: Queue) -> None:
        self._counted[Register.READ_BEATS] += FORMATS[queue].BYTES // self._config.bus_bytes

    def _charge(
        self,
        queue: Queue,
        step: Any,
        stalled: Register | None = None,
        busy: Register | None = None,
        busy_cycles: float = 0,
        traffic: Register = Register.READ_BEATS,
        vectors: float = 0,
    ) -> Any:
        """Count the queue's last step, and note how to count the next, which is passed through."""
        if ended := self._charges.pop(queue, None):
            self._count(ended, self._counted)
        if step is not None:
            now = self._simulation.now
            self._charges[queue] = _Charge(step, now, stalled, busy, busy_cycles, traffic, vectors)
        return step

    def _count(self, charge: _Charge, counters: Counter[Any]) -> None:
        elapsed = self._simulation.now - charge.since
        if isinstance(charge.step, Work):
            busy = min(elapsed, charge.step.done * charge.busy_cycles)
            counters[charge.busy] += busy
            counters[charge.traffic] += (
                charge.step.done * charge.vectors * self._config.beats_per_vector
            )
            elapsed -= busy
        counters[charge.stalled] += elapsed

    def _snapshot(self, now: float) -> dict[Register, int]:
        counters = self._counted.copy()
        for charge in self._charges.values():
            self._count(charge, counters)
        record = {counter: round(counters[counter]) for counter in COUNTERS}
        record[Register.CYCLES] = round(now)
        record[Register.MATRIX_STALLED] = sum(record[wait] for wait in _WAITS)
        return record


def _flows(*flows: tuple[Pool, float]) -> tuple[tuple[Pool, float], ...]:
    return tuple(flow for flow in flows if flow[1])
