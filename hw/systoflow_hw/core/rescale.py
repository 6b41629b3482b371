"""Narrows wide sums to int8."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.core.idioms import history, registered
from systoflow_hw.isa import Rounding

SPLIT = 17  # Halves of this many bits fit an FPGA's signed 18-bit multipliers.
QUOTIENT_BITS = 10  # Anything wider saturates, whatever the zero point.

# How a product becomes an int8. It must hold still while anything is in the pipeline.
NARROWING = wiring.Signature(
    {
        "rounding": Out(2),
        "zero_point": Out(signed(8)),
        "low": Out(signed(8)),
        "high": Out(signed(8)),
    }
)


class Rescaler(wiring.Component):
    """For each lane, `clamp(round(value * multiplier / 2**shift) + zero_point, low, high)`.

    `shift` is from 1 to 62. `done` follows `valid` by `LATENCY` cycles, and marks the `results`.
    A stage's registers change only when an item enters it, which saves power and simulation time.

    Throughput: an item a lane in every cycle.
    """

    LATENCY = 7

    def __init__(self, lanes: int) -> None:
        super().__init__(
            {
                "narrowing": In(NARROWING),
                "valid": In(1),
                "values": In(signed(33)).array(lanes),
                "multipliers": In(31).array(lanes),
                "shifts": In(6).array(lanes),
                "done": Out(1),
                "results": Out(signed(8)).array(lanes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        entering = history(m, self.valid, self.LATENCY, name="stages")
        m.d.comb += self.done.eq(entering[-1])
        for lane, result in enumerate(self.results):
            m.d.comb += result.eq(self._lane(m, lane, entering))
        return m

    def _lane(self, m: Module, lane: int, entering: Any) -> Any:
        value, multiplier, shift = self.values[lane], self.multipliers[lane], self.shifts[lane]
        rounding, zero_point = self.narrowing.rounding, self.narrowing.zero_point
        low, high = self.narrowing.low, self.narrowing.high

        def stage(number: int, **values: Any) -> list[Any]:
            return [
                registered(m, v, when=entering[number], name=f"lane_{lane}_{name}_{number}")
                for name, v in values.items()
            ]

        # Rounding twice is rounding half up once, from a product that is 2**30 further from zero.
        twice = (rounding == Rounding.TWICE) & shift[5]
        value_low, value_high = value[:SPLIT], value[SPLIT:].as_signed()
        bottom, left, right, top, nudge, places = stage(
            0,
            bottom=value_low * multiplier[:SPLIT],
            left=value_high * multiplier[:SPLIT],
            right=value_low * multiplier[SPLIT:],
            top=value_high * multiplier[SPLIT:],
            nudge=Cat(twice, twice & value[-1]).as_signed(),
            places=(shift - 1)[:6],  # One bit of the fraction is kept: the half.
        )
        # The low bits are final already, and without them no sum is wider than a machine word.
        lowest, outer, inner, places = stage(
            1,
            lowest=bottom[:SPLIT],
            outer=Cat(bottom[SPLIT:], top).as_signed() + nudge.shift_left(30 - SPLIT),
            inner=left + right,
            places=places,
        )
        product, places = stage(
            2, product=Cat(lowest, (outer + inner)[: 64 - SPLIT]).as_signed(), places=places
        )
        halves, inexact = stage(
            3, halves=product >> places, inexact=(product[:63] & Const(2**63 - 1) >> ~places).any()
        )

        half, floor, beyond = halves[0], halves[1 : QUOTIENT_BITS + 1], halves[QUOTIENT_BITS:]
        tie_goes_down = Mux(
            rounding == Rounding.EVEN, ~floor[0], (rounding == Rounding.AWAY) & halves[-1]
        )
        moved, overflow, negative = stage(
            4,
            moved=floor.as_signed() + zero_point + (half & (inexact | ~tie_goes_down)),
            overflow=beyond.any() & ~beyond.all(),
            negative=halves[-1],
        )
        byte, below, above = stage(
            5,
            byte=moved[:8].as_signed(),
            below=Mux(overflow, negative, moved < low),
            above=Mux(overflow, ~negative, moved > high),
        )
        return stage(6, result=Mux(below, low, Mux(above, high, byte)))[0]
