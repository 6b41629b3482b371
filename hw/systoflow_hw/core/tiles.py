"""The outer loops of a MATRIX instruction: one tile of weights after another."""

from amaranth import Module, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.config import Config
from systoflow_hw.core.idioms import gated, insist
from systoflow_hw.core.layouts import TOKENS, instruction_layout
from systoflow_hw.isa import COORDINATE_BITS, Matrix

MATRIX = instruction_layout(Matrix)
COORDINATE = signed(COORDINATE_BITS)
TILE = data.StructLayout(
    {
        "zero_points": 1,  # Not a tile at all: the vector of weight zero points before the first.
        "y": COORDINATE,
        "x": COORDINATE,
        "clear": 1,
        "finish": 1,
        "give": TOKENS,
    }
)


class TileWalker(wiring.Component):
    """Offers each tile of an instruction, which is accepted with the last of them.

    Latency: 2 cycles. Throughput: 1 tile in 3 cycles.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__({"i": In(stream.Signature(MATRIX)), "o": Out(stream.Signature(TILE))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, tile = self.i.payload, self.o.payload
        y, x, column_x = (Signal(COORDINATE, name=n, reset_less=True) for n in ("y", "x", "col_x"))
        rows_left = Signal.like(op.kernel_rows, reset_less=True)
        cols_left = Signal.like(op.kernel_cols, reset_less=True)
        chunks_left = Signal.like(op.chunks, reset_less=True)
        zero_points = Signal()
        clear = Signal()
        ends_column = Signal()
        ends_row = Signal()
        ends_all = Signal()
        m.d.comb += [
            tile.zero_points.eq(zero_points),
            tile.y.eq(y),
            tile.x.eq(x),
            tile.clear.eq(clear),
            tile.finish.eq(ends_all & op.finish),
            tile.give.eq(gated(ends_all, op.give)),
        ]

        def start_column(at: Signal) -> list[object]:
            return [x.eq(at), column_x.eq(at), chunks_left.eq(op.chunks)]

        def start_row(at: Signal) -> list[object]:
            return [y.eq(at), cols_left.eq(op.kernel_cols), *start_column(op.x_start)]

        with m.FSM() as fsm:
            with m.State("IDLE"):
                m.d.sync += [rows_left.eq(op.kernel_rows), *start_row(op.y_start)]
                m.d.sync += [zero_points.eq(op.weight_zero), clear.eq(op.clear)]
                with m.If(self.i.valid):
                    m.next = "MEASURE"
            with m.State("MEASURE"):
                last_chunk, last_column = chunks_left == 1, cols_left == 1
                m.d.sync += [
                    ends_column.eq(last_chunk),
                    ends_row.eq(last_chunk & last_column),
                    ends_all.eq(last_chunk & last_column & (rows_left == 1) & ~zero_points),
                    self.o.valid.eq(1),
                ]
                m.next = "OFFER"
            with m.State("OFFER"):
                with m.If(self.o.ready):
                    m.d.sync += self.o.valid.eq(0)
                    m.next = "ADVANCE"
                    with m.If(ends_all):
                        m.d.comb += self.i.ready.eq(1)
                        m.next = "IDLE"
            with m.State("ADVANCE"):
                m.d.sync += [zero_points.eq(0), clear.eq(clear & zero_points)]
                with m.If(~zero_points):
                    with m.If(ends_row):
                        m.d.sync += [rows_left.eq(rows_left - 1), *start_row(y + op.kernel_y_step)]
                    with m.Elif(ends_column):
                        m.d.sync += cols_left.eq(cols_left - 1)
                        m.d.sync += start_column(column_x + op.kernel_x_step)
                    with m.Else():
                        m.d.sync += [chunks_left.eq(chunks_left - 1), x.eq(x + self._config.rows)]
                m.next = "MEASURE"
        insist(m, self.o.valid == fsm.ongoing("OFFER"))
        insist(m, self.i.valid, when=~fsm.ongoing("IDLE"))
        return m
