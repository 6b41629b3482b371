"""The store engine: sends results, and snapshots of the counters, to memory."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.config import Config
from systoflow_hw.core.buffer import Buffer
from systoflow_hw.core.bursts import TRANSFER, BurstSplitter
from systoflow_hw.core.idioms import fires, gated, history, insist, tally
from systoflow_hw.core.writer import BURSTS_IN_FLIGHT, Writer
from systoflow_hw.isa import Opcode
from systoflow_hw.registers import COUNTERS


class StoreEngine(wiring.Component):
    """Runs STORE and PROFILE instructions through `writer`, whose bus side the owner connects.

    A burst starts only when all of its results are in the buffer, so that it never holds up the
    bus. `result_taken` marks each result that leaves. The engine is `busy` until memory answers.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.writer = Writer(config)
        super().__init__(
            {
                "i": In(stream.Signature(TRANSFER)),
                "push": In(1),
                "result": In(8 * config.cols),
                "result_taken": Out(1),
                "counters": In(32).array(len(COUNTERS)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, transfer = self._config, self.i.payload
        m.submodules.results = results = Buffer(len(self.result), config.staging_vectors)
        m.submodules.splitter = splitter = BurstSplitter(config)
        m.submodules.writer = writer = self.writer
        piece, burst = splitter.o.payload, writer.i

        is_profile = Signal()
        m.d.sync += [
            is_profile.eq(transfer.opcode == Opcode.PROFILE),
            self.result_taken.eq(results.o.pop),
        ]
        claimed = gated(fires(burst) & ~is_profile, piece.request.count)
        unclaimed = tally(m, config.staging_vectors, up=self.push, down=claimed)
        open_bursts = tally(m, BURSTS_IN_FLIGHT + 2, up=fires(burst), down=writer.answered)
        with m.If(fires(burst)):
            m.d.sync += burst.valid.eq(0)
        with m.Elif(splitter.o.valid & (is_profile | (unclaimed >= piece.request.count))):
            m.d.sync += burst.valid.eq(1)
        insist(m, splitter.o.valid, when=burst.valid)
        insist(m, is_profile == (transfer.opcode == Opcode.PROFILE), when=self.i.valid)

        m.d.comb += [
            results.push.eq(self.push),
            results.data.eq(self.result),
            results.o.pop.eq(writer.pop[0]),
            writer.vectors[0].eq(results.o.data),
            splitter.i.valid.eq(self.i.valid & (~is_profile | self._snapshot(m, is_profile))),
            splitter.i.payload.eq(transfer),
            self.i.ready.eq(splitter.i.ready),
            splitter.o.ready.eq(fires(burst)),
            burst.payload.request.eq(piece.request),
            burst.payload.tag.source.eq(is_profile),
            burst.payload.tag.give.eq(gated(piece.ends_transfer, transfer.give)),
            self.busy.eq(open_bursts.any()),
        ]
        return m

    def _snapshot(self, m: Module, is_profile: Signal) -> Signal:
        """Copies the counters once earlier stores have ended; gives the flag that says so."""
        snapshot = Signal(32 * len(COUNTERS), reset_less=True)
        capture = Signal()
        captured = Signal()
        sent = history(m, self.writer.pop[1], Buffer.LATENCY, name="sent")[-1]
        m.d.comb += self.writer.vectors[1].eq(snapshot)
        m.d.sync += capture.eq(self.i.valid & is_profile & ~self.busy & ~capture & ~captured)
        with m.If(capture):
            m.d.sync += [snapshot.eq(Cat(self.counters)), captured.eq(1)]
        with m.Elif(sent):
            m.d.sync += snapshot.eq(snapshot[len(self.result) :])
        with m.If(fires(self.i)):
            m.d.sync += captured.eq(0)
        return captured
