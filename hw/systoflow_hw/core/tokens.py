"""The counters through which one engine waits for another."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.core.idioms import insist
from systoflow_hw.isa import TOKEN_BITS


class TokenCounter(wiring.Component):
    """Counts the tokens of one kind that were given and are not yet taken.

    `available` follows `give` and `take` by `LATENCY` cycles, so the taker must leave that long
    between takes. A token that does not fit is dropped, and raises `overflow` until the reset.
    """

    LATENCY = 3

    def __init__(self, bits: int = TOKEN_BITS) -> None:
        self.count = Signal(bits)
        super().__init__({"give": In(1), "take": In(1), "available": Out(1), "overflow": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        given = Signal()
        taken = Signal()
        m.d.sync += [given.eq(self.give), taken.eq(self.take)]
        insist(m, self.count.any(), when=taken)
        with m.If(given & ~taken):
            with m.If(self.count.all()):
                m.d.sync += self.overflow.eq(1)
            with m.Else():
                m.d.sync += self.count.eq(self.count + 1)
        with m.Elif(taken & ~given):
            m.d.sync += self.count.eq(self.count - 1)
        m.d.sync += self.available.eq(self.count.any())
        return m
