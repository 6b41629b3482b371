"""Brings each tile's weights from their buffer to the top of the array."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.config import Config
from systoflow_hw.core.array import OPERAND
from systoflow_hw.core.buffer import Buffer, buffer_source
from systoflow_hw.core.idioms import history, registered


class WeightFeeder(wiring.Component):
    """Puts `count` rows on `weights`, one a cycle from `latency` cycles after `start`; then zeros.

    The rows come from `buffer`, which must hold them all, less the zero points if `centre` is set.
    With `ones` they are all 1, and nothing is taken from the buffer. With `zero_points` the one row
    becomes the zero points, which last while the tiles that follow are centred, as the next must
    be. The next `start` may come `count` cycles after this one.
    """

    def __init__(self, config: Config, *, latency: int) -> None:
        self._config, self._latency = config, latency
        super().__init__(
            {
                "start": In(1),
                "count": In(range(config.rows + 1)),
                "ones": In(1),
                "centre": In(1),
                "zero_points": In(1),
                "buffer": In(buffer_source(8 * config.cols)),
                "weights": Out(OPERAND).array(config.cols),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows_left = Signal.like(self.count)
        ones = Signal()
        centre = Signal()
        zero_points = Signal()
        with m.If(self.start):
            m.d.sync += [rows_left.eq(self.count), ones.eq(self.ones)]
            m.d.sync += [centre.eq(self.centre), zero_points.eq(self.zero_points)]
        with m.Elif(rows_left.any()):
            m.d.sync += rows_left.eq(rows_left - 1)

        # From those registers to the cycle in which the buffer must show the row.
        lead = self._latency - 2
        loaded = history(m, rows_left.any() & ~ones, lead, name="loaded")
        made = history(m, rows_left.any() & ones, lead, name="made")
        captured = history(m, rows_left.any() & zero_points, lead, name="captured")
        centred = history(m, centre, lead, name="centred")
        m.d.comb += self.buffer.pop.eq(loaded[lead - Buffer.LATENCY])

        for c, weight in enumerate(self.weights):
            byte = self.buffer.data.word_select(c, 8).as_signed()
            zero_point = Signal.like(byte, name=f"zero_point_{c}")
            with m.If(captured[-1]):
                m.d.sync += zero_point.eq(byte)
            with m.Elif(~centred[-2]):
                m.d.sync += zero_point.eq(0)
            value = Mux(loaded[-1], byte - zero_point, made[-1])
            m.d.comb += weight.eq(registered(m, value, name=f"weight_{c}"))
        return m
