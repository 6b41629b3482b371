"""The inner loops of a MATRIX instruction: one tile's walk over the image."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.core.accumulators import ACTION
from systoflow_hw.core.idioms import gated, insist, registered
from systoflow_hw.core.layouts import TOKENS
from systoflow_hw.core.tiles import COORDINATE, MATRIX, TILE
from systoflow_hw.isa import MatrixMode

_IMAGE = ("base", "y_limit", "x_limit", "zero_point")

# Where to read, and how to take what is read.
PLACE = wiring.Signature(
    {"y": Out(COORDINATE), "x": Out(COORDINATE), **{n: Out(MATRIX[n].shape) for n in _IMAGE}}
)


class Sweep(wiring.Component):
    """Fills one of the array's input slots in every cycle, from the cycle after `start`.

    Each output has a slot whose sums are kept, then as many more as it dwells for. A sweep never
    pauses, since the taps of a filter are consecutive slots. The next may start when `free`, which
    includes the cycle of this one's last slot.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "start": In(1),
                "instruction": In(MATRIX),
                "tile": In(TILE),
                "free": Out(1),
                "busy": Out(1),
                "place": Out(PLACE),
                "depthwise": Out(1),
                "action": Out(ACTION),
                "give": Out(TOKENS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, tile, place, action = self.instruction, self.tile, self.place, self.action

        # While free, the registers follow the next tile, so `start` itself drives only a few.
        def latched(value: Any, name: str) -> Any:
            return registered(m, value, when=self.free, name=name)

        for name in _IMAGE:
            m.d.comb += getattr(place, name).eq(latched(op[name], name))
        m.d.comb += [
            self.depthwise.eq(latched(op.mode != MatrixMode.DENSE, "is_depthwise")),
            action.largest.eq(latched(op.mode == MatrixMode.MAX, "is_max")),
            action.clear.eq(latched(tile.clear, "clears")),
            action.finish.eq(latched(tile.finish, "finishes")),
        ]
        y_step, x_step = latched(op.y_step, "y_step"), latched(op.x_step, "x_step")
        taps, dwell = latched(op.taps, "taps"), latched(op.dwell, "dwell")
        columns, first_x = latched(op.columns, "columns"), latched(tile.x, "first_x")
        one_column, give = latched(op.columns == 1, "one_column"), latched(tile.give, "tokens")

        y = Signal(COORDINATE, reset_less=True)
        x = Signal(COORDINATE, reset_less=True)
        outputs_left = Signal.like(op.outputs, reset_less=True)
        columns_left = Signal.like(op.columns, reset_less=True)
        slots_left = Signal.like(op.dwell)
        last_output = Signal()
        last_column = Signal()
        m.d.comb += [place.y.eq(y), place.x.eq(x)]

        def begin_output(is_last: Any, ends_line: Any, slots: Any) -> list[object]:
            return [
                last_output.eq(is_last),
                last_column.eq(ends_line),
                slots_left.eq(slots),
                action.keep.eq(1),
            ]

        ending = Signal()  # This is the sweep's last slot.
        insist(m, self.free, when=self.start)
        m.d.comb += self.free.eq(~self.busy | ending)
        m.d.sync += [action.restart.eq(self.start), self.give.eq(gated(ending, give))]
        with m.If(self.free):
            only, narrow = op.outputs == 1, op.columns == 1
            m.d.sync += [
                y.eq(tile.y),
                x.eq(tile.x),
                outputs_left.eq(op.outputs),
                columns_left.eq(op.columns),
                *begin_output(only, narrow, Mux(only | narrow, op.taps, op.dwell)),
                action.keep.eq(self.start),
                self.busy.eq(self.start),
                ending.eq(self.start & only & (op.taps == 1)),
            ]
        with m.Elif(slots_left != 1):
            m.d.sync += [
                x.eq(x + x_step),
                slots_left.eq(slots_left - 1),
                action.keep.eq(0),
                ending.eq(last_output & (slots_left == 2)),
            ]
        with m.Else():
            is_last = outputs_left == 2
            ends_line = Mux(last_column, one_column, columns_left == 2)
            m.d.sync += [
                outputs_left.eq(outputs_left - 1),
                *begin_output(is_last, ends_line, Mux(is_last | ends_line, taps, dwell)),
                ending.eq(is_last & (taps == 1)),
            ]
            with m.If(last_column):
                m.d.sync += [y.eq(y + y_step), x.eq(first_x), columns_left.eq(columns)]
            with m.Else():
                m.d.sync += [x.eq(x + x_step), columns_left.eq(columns_left - 1)]
        return m
