"""The drain engine: paces finished sums and operands into the requantiser."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.config import TABLE_BYTES, Config
from systoflow_hw.core.buffer import Buffer, buffer_source
from systoflow_hw.core.idioms import gated, tally
from systoflow_hw.core.requantizer import DRAIN, RAW_STEPS, WORK, Requantizer, table_word_bytes
from systoflow_hw.isa import CHANNEL_VECTORS, DrainMode

# `has_room` lags by 3 cycles, in which up to 4 results may be claimed; the next sum claims 4 more.
ROOM_MARGIN = 2 * RAW_STEPS


class DrainEngine(wiring.Component):
    """Runs DRAIN instructions, one at a time: each is accepted when its last result is out.

    Results go to a buffer of `config.staging_vectors`; `result_taken` marks each that leaves it.
    Throughput: a vector of sums in `cols / lanes` cycles, or in 4 if raw.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(DRAIN)),
                "sums": In(buffer_source(32 * config.cols)),
                "operands": In(buffer_source(8 * config.cols)),
                "push": Out(1),
                "result": Out(8 * config.cols),
                "result_taken": In(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, op = self._config, self.i.payload
        m.submodules.requantizer = requantizer = Requantizer(config)
        is_raw, is_add = op.mode == DrainMode.RAW, op.mode == DrainMode.ADD

        # `work` follows a pop by one cycle, and waits out the rest of the buffers' latency.
        work = Signal(WORK)
        last_step = Signal(WORK["step"].shape)
        free = Signal(init=1)
        late = work
        for cycle in range(1, Buffer.LATENCY):
            late, earlier = Signal(WORK, name=f"work_{cycle}"), late
            m.d.sync += late.eq(earlier)
        m.d.comb += [
            requantizer.instruction.eq(op),
            requantizer.work.eq(late),
            requantizer.sums.eq(self.sums.data),
            requantizer.operand.eq(self.operands.data),
            self.push.eq(requantizer.push),
            self.result.eq(requantizer.result),
            self.busy.eq(work.table | work.channel | work.sum),
        ]
        with m.If(free):
            m.d.sync += work.eq(0)
        with m.Else():
            m.d.sync += [work.step.eq(work.step + 1), free.eq(work.step == last_step - 1)]

        depth = config.staging_vectors
        has_room = Signal()
        claimed = gated(work.sum & (work.step == 0), Mux(is_raw, RAW_STEPS, 1))
        room = tally(m, depth, init=depth, up=self.result_taken, down=claimed)
        in_pipeline = tally(m, min(depth, 63), up=claimed, down=self.push)
        m.d.sync += has_room.eq(room >= ROOM_MARGIN)

        left = Signal.like(op.count, reset_less=True)
        last = Signal()

        def prepare(vectors: Any) -> list[object]:
            return [left.eq(vectors), last.eq(vectors == 1)]

        def take_vector(kind: Any, *, steps: Any, then: str) -> None:
            m.d.sync += [kind.eq(1), last_step.eq(steps - 1), free.eq(steps == 1)]
            m.d.sync += [left.eq(left - 1), last.eq(left == 2)]
            with m.If(last):
                m.next = then

        with m.FSM():
            with m.State("IDLE"):
                table_vectors = TABLE_BYTES // config.cols
                m.d.sync += prepare(Mux(is_add, 2 * table_vectors, table_vectors))
                m.d.comb += requantizer.rewind.eq(1)
                with m.If(self.i.valid & op.load_tables):
                    m.next = "TABLES"
                with m.Elif(self.i.valid):
                    m.next = "AFTER_TABLES"
            with m.State("TABLES"):
                with m.If(free & self.operands.filled):
                    m.d.comb += self.operands.pop.eq(1)
                    steps = config.cols // table_word_bytes(config)
                    take_vector(work.table, steps=steps, then="AFTER_TABLES")
            with m.State("AFTER_TABLES"):
                m.d.sync += prepare(CHANNEL_VECTORS)
                with m.If(op.load_channels):
                    m.next = "CHANNELS"
                with m.Else():
                    m.next = "AFTER_CHANNELS"
            with m.State("CHANNELS"):
                with m.If(free & self.operands.filled):
                    m.d.comb += self.operands.pop.eq(1)
                    take_vector(work.channel, steps=1, then="AFTER_CHANNELS")
            with m.State("AFTER_CHANNELS"):
                m.d.sync += prepare(op.count)
                m.next = "SUMS"
            with m.State("SUMS"):
                with m.If(free & has_room & self.sums.filled & (self.operands.filled | ~is_add)):
                    m.d.comb += [self.sums.pop.eq(1), self.operands.pop.eq(is_add)]
                    steps = Mux(is_raw, RAW_STEPS, config.cols // config.lanes)
                    take_vector(work.sum, steps=steps, then="EMPTYING")
            with m.State("EMPTYING"):
                with m.If(~work.sum & (in_pipeline == 0)):
                    m.next = "DONE"
            with m.State("DONE"):
                m.d.comb += self.i.ready.eq(1)
                m.next = "IDLE"
        return m
