"""Cuts a transfer into bursts."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systoflow_hw.config import Config
from systoflow_hw.core.idioms import insist
from systoflow_hw.core.layouts import REQUEST, instruction_layout
from systoflow_hw.isa import Transfer

TRANSFER = instruction_layout(Transfer)
PIECE = data.StructLayout({"request": REQUEST, "starts_run": 1, "ends_run": 1, "ends_transfer": 1})


class BurstSplitter(wiring.Component):
    """Offers each run of a transfer in pieces that cross no multiple of `config.burst_vectors`.

    The transfer is accepted with its last piece, so its fields hold for all of them.

    Latency: 2 cycles. Throughput: 1 piece in 2 cycles.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__({"i": In(stream.Signature(TRANSFER)), "o": Out(stream.Signature(PIECE))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        transfer, piece = self.i.payload, self.o.payload
        byte_bits, burst = exact_log2(self._config.cols), self._config.burst_vectors
        burst_bits = exact_log2(burst)

        # Positions count vectors, not bytes.
        position = Signal.like(transfer.address[byte_bits:], reset_less=True)
        next_run = Signal.like(position, reset_less=True)
        vectors_left = Signal.like(transfer.length, reset_less=True)
        runs_left = Signal.like(transfer.runs, reset_less=True)
        m.d.comb += piece.request.address.eq(Cat(Const(0, byte_bits), position))
        count = Signal.like(piece.request.count)
        starts_run = Signal()
        ends_run = Signal()
        last_run = Signal()
        m.d.comb += [
            piece.request.count.eq(count),
            piece.starts_run.eq(starts_run),
            piece.ends_run.eq(ends_run),
            piece.ends_transfer.eq(ends_run & last_run),
        ]

        with m.FSM() as fsm:
            with m.State("IDLE"):
                m.d.sync += [
                    position.eq(transfer.address[byte_bits:]),
                    vectors_left.eq(transfer.length),
                    runs_left.eq(transfer.runs),
                    starts_run.eq(1),
                ]
                with m.If(self.i.valid):
                    m.next = "MEASURE"
            with m.State("MEASURE"):
                room = (burst - position[:burst_bits])[: burst_bits + 1]
                few, many = vectors_left[: burst_bits + 1], vectors_left[burst_bits + 1 :]
                fits = ~many.any() & (few <= room)
                m.d.sync += [
                    count.eq(Mux(fits, few, room)),
                    ends_run.eq(fits),
                    last_run.eq(runs_left == 1),
                    self.o.valid.eq(1),
                ]
                with m.If(starts_run):
                    m.d.sync += next_run.eq(position + transfer.stride[byte_bits:])
                m.next = "OFFER"
            with m.State("OFFER"):
                with m.If(self.o.ready):
                    m.d.sync += [self.o.valid.eq(0), starts_run.eq(ends_run)]
                    with m.If(ends_run):
                        m.d.sync += [
                            position.eq(next_run),
                            vectors_left.eq(transfer.length),
                            runs_left.eq(runs_left - 1),
                        ]
                    with m.Else():
                        m.d.sync += [
                            position.eq(position + count),
                            vectors_left.eq(vectors_left - count),
                        ]
                    m.next = "MEASURE"
                    with m.If(piece.ends_transfer):
                        m.d.comb += self.i.ready.eq(1)
                        m.next = "IDLE"

        insist(m, self.o.valid == fsm.ongoing("OFFER"))
        insist(m, self.i.valid & vectors_left.any(), when=~fsm.ongoing("IDLE"))
        insist(m, count.any() & (position[:burst_bits] + count <= burst), when=self.o.valid)
        insist(m, count < vectors_left, when=self.o.valid & ~ends_run)
        return m
