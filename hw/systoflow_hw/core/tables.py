"""The drain's lookup tables, which rescale the two operands of an add without a multiplier."""

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systoflow_hw.config import TABLE_BYTES
from systoflow_hw.core.idioms import block_ram, gated, history, registered


class Tables(wiring.Component):
    """For each lane, `table_a[a + 128]`, plus `table_b[b + 128]` if `both`, wrapping at 32 bits.

    Each lane has its own copy of the tables, and all are filled together: after `rewind`, each
    `write` adds one `word`, through table A and then table B. `done` follows `valid` by `LATENCY`
    cycles, and marks the `sums`.
    """

    LATENCY = 3

    def __init__(self, lanes: int, *, word_bytes: int) -> None:
        self._word_bytes = word_bytes
        super().__init__(
            {
                "rewind": In(1),
                "write": In(1),
                "word": In(8 * word_bytes),
                "both": In(1),
                "valid": In(1),
                "a": In(signed(8)).array(lanes),
                "b": In(signed(8)).array(lanes),
                "done": Out(1),
                "sums": Out(signed(32)).array(lanes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words_in_entry = 4 // self._word_bytes
        position = Signal(range(2 * TABLE_BYTES // self._word_bytes))
        m.d.sync += position.eq(gated(~self.rewind, position + self.write))
        part, entry = position[: exact_log2(words_in_entry)], position[-9:-1]
        enables = [
            gated(self.write & (position[-1] == table), 1 << part)[:words_in_entry]
            for table in range(2)
        ]
        entering = history(m, self.valid, self.LATENCY, name="stages")
        m.d.comb += self.done.eq(entering[-1])

        for lane, result in enumerate(self.sums):
            terms = []
            for table, index, enable in zip("ab", (self.a, self.b), enables, strict=True):
                m.submodules[f"lane_{lane}_{table}"] = ram = block_ram(32, 256)
                write, read = ram.write_port(granularity=len(self.word)), ram.read_port()
                m.d.comb += [
                    write.en.eq(enable),
                    write.addr.eq(entry),
                    write.data.eq(self.word.replicate(words_in_entry)),
                    read.en.eq(self.valid),
                    read.addr.eq(Cat(index[lane][:7], ~index[lane][7])),
                ]
                terms.append(registered(m, read.data, when=entering[1], name=f"{table}_{lane}"))
            total = (terms[0] + gated(self.both, terms[1]))[:32]
            m.d.comb += result.eq(registered(m, total, when=entering[2], name=f"sum_{lane}"))
        return m
