"""Drives the bus's write channels."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from systoflow_hw import axi
from systoflow_hw.config import Config
from systoflow_hw.core.buffer import Buffer
from systoflow_hw.core.idioms import fires, gated, history, tally
from systoflow_hw.core.layouts import TOKENS, WINDOW
from systoflow_hw.core.window import WindowGate

BURSTS_IN_FLIGHT = 8
ELASTIC_VECTORS = 8  # More than can be on their way from the source when the bus stalls.

# Which of two sources has a burst's data, and the tokens to give when memory has answered it.
WRITE_TAG = data.StructLayout({"source": 1, "give": TOKENS})


class Writer(wiring.Component):
    """Writes the bursts on `i`, whose data must all be waiting in their source.

    A pulse on `pop[s]` asks source s for a vector, which must be on `vectors[s]` `Buffer.LATENCY`
    cycles later. `answered` marks each burst that memory has taken, in order, with its `give`.
    While `halt` is high no new burst starts, and `quiet` says when those under way have ended.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._gate = WindowGate(config, tag=WRITE_TAG)
        bus = axi.axi4(config.bus_bytes).members
        super().__init__(
            {
                "i": In(stream.Signature(self._gate.i.payload.shape())),
                "pop": Out(2),
                "vectors": In(8 * config.cols).array(2),
                "answered": Out(1),
                "give": Out(TOKENS),
                "aw": bus["aw"],
                "w": bus["w"],
                "b": bus["b"],
                "window": In(WINDOW),
                "halt": In(1),
                "quiet": Out(1),
                "outside": Out(1),
                "bus_error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.gate = gate = self._gate
        m.submodules.unanswered = unanswered = SyncFIFO(width=TOKENS, depth=BURSTS_IN_FLIGHT)
        width = 8 * self._config.cols + 1
        m.submodules.elastic = elastic = SyncFIFO(width=width, depth=ELASTIC_VECTORS)
        wiring.connect(m, wiring.flipped(self.i), gate.i)
        wiring.connect(m, gate.o, wiring.flipped(self.aw))

        fetching = self._fetch_vectors(m, elastic)
        self._send_beats(m, elastic)
        m.d.comb += [
            gate.window.eq(self.window),
            gate.permit.eq(unanswered.w_rdy & ~fetching & ~self.halt),
            unanswered.w_en.eq(gate.issue),
            unanswered.w_data.eq(gate.issued.tag.give),
            unanswered.r_en.eq(fires(self.b)),
            self.b.ready.eq(1),
            self.outside.eq(gate.outside),
            self.quiet.eq(~unanswered.r_rdy),
        ]
        answer, failed = fires(self.b) & unanswered.r_rdy, axi.is_error(self.b.payload.resp)
        m.d.sync += [
            self.answered.eq(answer & ~failed),
            self.give.eq(gated(answer & ~failed, unanswered.r_data)),
            self.bus_error.eq(self.bus_error | answer & failed),
        ]
        return m

    def _fetch_vectors(self, m: Module, elastic: SyncFIFO) -> Signal:
        """Moves each issued burst's vectors to `elastic`; gives the flag of one under way."""
        issued = self._gate.issued
        fetching = Signal()
        source = Signal()
        pop = Signal()
        left = Signal.like(issued.request.count)
        claimed = tally(m, ELASTIC_VECTORS, up=pop, down=elastic.r_en)
        m.d.comb += [pop.eq(fetching & ~claimed[-1]), self.pop.eq(pop << source)]
        with m.If(~fetching):
            m.d.sync += [left.eq(issued.request.count), source.eq(issued.tag.source)]
            m.d.sync += fetching.eq(self._gate.issue)
        with m.Elif(pop):
            m.d.sync += [left.eq(left - 1), fetching.eq(left != 1)]

        last = history(m, left == 1, Buffer.LATENCY, name="lasts")[-1]
        m.d.comb += elastic.w_en.eq(history(m, pop, Buffer.LATENCY, name="pops")[-1])
        with m.If(history(m, source, Buffer.LATENCY, name="sources")[-1]):
            m.d.comb += elastic.w_data.eq(Cat(self.vectors[1], last))
        with m.Else():
            m.d.comb += elastic.w_data.eq(Cat(self.vectors[0], last))
        return fetching

    def _send_beats(self, m: Module, elastic: SyncFIFO) -> None:
        beats, sent = self._config.beats_per_vector, self.w.payload
        beat = Signal(range(beats))
        last = Signal()
        payload = Signal.like(sent.data, reset_less=True)
        m.d.comb += [sent.data.eq(payload), sent.last.eq(last), sent.strb.eq(-1)]
        with m.If(~self.w.valid | self.w.ready):
            m.d.sync += self.w.valid.eq(elastic.r_rdy)
            with m.If(elastic.r_rdy):
                m.d.comb += elastic.r_en.eq(beat == beats - 1)
                m.d.sync += [
                    payload.eq(elastic.r_data[:-1].word_select(beat, len(payload))),
                    last.eq(elastic.r_data[-1] & (beat == beats - 1)),
                    beat.eq(beat + 1),
                ]
