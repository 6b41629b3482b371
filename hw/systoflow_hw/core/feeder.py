"""Turns places in an image into the array's inputs."""

from typing import Any

from amaranth import Const, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.config import Config
from systoflow_hw.core.array import OPERAND
from systoflow_hw.core.idioms import delayed, gated, registered
from systoflow_hw.core.scratchpad import Scratchpad, scratchpad_write
from systoflow_hw.core.sweep import PLACE


class Feeder(wiring.Component):
    """Reads the bytes at `place`, less the zero point. Those outside the image become 0.

    Throughput: a place in every cycle.
    """

    LATENCY = Scratchpad.LATENCY + 2

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "write": In(scratchpad_write(config)),
                "place": In(PLACE),
                "values": Out(OPERAND).array(config.read_bytes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        place = self.place
        m.submodules.scratchpad = scratchpad = Scratchpad(self._config)
        wiring.connect(m, wiring.flipped(self.write), scratchpad.write)
        address = registered(m, (place.base + place.y + place.x)[: len(scratchpad.address)])
        m.d.comb += scratchpad.address.eq(address)

        inside = delayed(m, self._bytes_inside(m), self.LATENCY - 4, name="inside")
        zero_point = delayed(m, place.zero_point, self.LATENCY - 1, name="zero_point")
        for lane, value in enumerate(self.values):
            centred = scratchpad.data.word_select(lane, 8).as_signed() - zero_point
            m.d.comb += value.eq(registered(m, gated(inside[lane], centred), name=f"value_{lane}"))
        return m

    def _bytes_inside(self, m: Module) -> Any:
        """One bit for each byte of a read, 3 cycles after its place."""
        place, lanes = self.place, self._config.read_bytes

        def clipped(count: Any) -> Any:
            bits = lanes.bit_length() - 1
            return gated(~count[-1], Mux(count[bits:].any(), lanes, count[:bits]))

        line_inside = registered(m, ~place.y[-1] & (place.y < place.y_limit))
        to_start = registered(m, -place.x)
        to_end = registered(m, place.x_limit - place.x)
        first = registered(m, clipped(to_start))
        end = registered(m, gated(line_inside, clipped(to_end)))
        ones = Const(-1, lanes)
        return registered(m, ((ones << first) & ~(ones << end))[:lanes], name="bytes_inside")
