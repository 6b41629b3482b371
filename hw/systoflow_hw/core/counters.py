"""The performance counters, which keep their totals in one small RAM."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from systoflow_hw.config import BANKS, Config
from systoflow_hw.core.idioms import delayed, gated, history, pick, registered
from systoflow_hw.isa.transfers import PROFILE_BYTES, profile_cycles
from systoflow_hw.registers import COUNTERS

WORDS = PROFILE_BYTES // 4


def record_port(config: Config) -> wiring.Signature:
    """A port that gives the counters of the cycle of a `capture`, a `piece` in every cycle.

    The next `capture` must wait for the record's end.
    """
    piece = 8 * PROFILE_BYTES // profile_cycles(config)
    return wiring.Signature({"capture": Out(1), "valid": In(1), "piece": In(piece)})


class Counters(wiring.Component):
    """Adds up each of `amounts` since `clear`. They must be 0 unless `counting`.

    The reset must be followed by a `clear`.

    Only a counter's low bits count in flip-flops. Each *round* notes all of those at once, and then
    brings the totals in the RAM up to date with them, one after another. That takes a third of the
    logic of whole counters, and every round is a consistent record.

    `total` is that of the counter `wanted` in each cycle with `found`. It is at most two rounds old
    while `counting`, and exact afterwards.

    Latency: `LATENCY` cycles from a capture to its `record`. A total takes as long; but up to a
    round while counting, and up to two just after. Throughput: every amount in every cycle.
    """

    LATENCY = 3

    def __init__(self, config: Config) -> None:
        self._round = profile_cycles(config)
        super().__init__(
            {
                "clear": In(1, init=1),
                "counting": In(1),
                "amounts": In(range(BANKS + 1)).array(len(COUNTERS)),
                "record": In(record_port(config)),
                "wanted": In(range(WORDS)),
                "found": Out(1),
                "total": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        time = Signal(range(self._round))
        piece, word = time[: -len(self.wanted)], time[-len(self.wanted) :]
        is_first = Signal(init=1)  # Of the rounds since `clear`, so the RAM holds nothing yet.
        is_recording = Signal()
        rounds_at_rest = Signal(2)  # A one for each that has ended since the counting did.
        is_settled = rounds_at_rest[-1]

        cleared = registered(m, self.clear, name="cleared")
        begins = time.all() | self.record.capture | cleared
        m.d.sync += time.eq(time + 1)
        with m.If(is_settled):  # Further visits change nothing, so they may be in any order.
            m.d.sync += word.eq(self.wanted)
        with m.Elif(time.all()):
            m.d.sync += [is_first.eq(0), rounds_at_rest.eq(Cat(1, rounds_at_rest))]
        with m.If(begins):
            m.d.sync += [time.eq(0), is_recording.eq(self.record.capture)]
        with m.If(self.counting | self.clear):
            m.d.sync += rounds_at_rest.eq(0)
        with m.If(self.clear | cleared):
            m.d.sync += is_first.eq(1)

        self._visit(m, word, pick(word, self._note(m, when=begins)), is_first=is_first)
        is_current = self.counting & ~is_first | is_settled
        m.d.comb += [
            self.found.eq(is_current & (delayed(m, word, 2, name="shown") == self.wanted)),
            self.record.valid.eq(history(m, is_recording, 2, name="recording")[-1]),
            self.record.piece.eq(self.total.word_select(piece, len(self.record.piece))),
        ]
        return m

    def _note(self, m: Module, *, when: Any) -> list[Any]:
        """The low bits of each word of a record, as they were at the last `when`."""
        noted = []
        for register, amount in zip(COUNTERS, self.amounts, strict=True):
            # Wide enough not to go right round between visits, even if a capture cuts a round.
            low = Signal(
                range(2 * BANKS * self._round), name=register.name.lower(), reset_less=True
            )
            with m.If(self.clear):
                m.d.sync += low.eq(0)
            with m.Elif(amount):
                m.d.sync += low.eq(low + amount)
            noted.append(registered(m, low, when=when, name=f"{low.name}_noted"))
        return noted + [0] * (WORDS - len(noted))

    def _visit(self, m: Module, word: Any, low: Any, *, is_first: Any) -> None:
        """Gives a total its new `low` bits, and a carry if they are less than its old ones."""
        m.submodules.totals = ram = Memory(shape=32, depth=WORDS, init=[])
        write, read = ram.write_port(), ram.read_port(domain="comb")
        old = registered(m, gated(~is_first, read.data), name="old")
        low = registered(m, low, name="low")
        # Adding `~low` carries out of the low bits just when the old ones were greater.
        new = Cat(low, (old + ~low)[len(low) : 32])
        m.d.comb += [
            read.addr.eq(word),
            write.en.eq(1),
            write.addr.eq(registered(m, word, name="visited")),
            write.data.eq(new),
            self.total.eq(registered(m, new, name="total")),
        ]
