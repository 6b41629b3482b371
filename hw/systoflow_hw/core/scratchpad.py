"""The RAM that holds the array's input."""

from amaranth import Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systoflow_hw.config import Config
from systoflow_hw.core.idioms import block_ram, delayed, gated, registered


def scratchpad_write(config: Config) -> wiring.Signature:
    """One vector, to a byte address that is a multiple of its size."""
    address = range(config.activation_bytes)
    return wiring.Signature(
        {"enable": Out(1), "address": Out(address), "data": Out(8 * config.cols)}
    )


class Scratchpad(wiring.Component):
    """Reads `config.read_bytes` bytes from any `address`, aligned or not, in every cycle.

    Such a read spans two lines. Even and odd lines are in separate RAMs, so both come at once.
    A write shows in reads that start in the next cycle or later.
    """

    LATENCY = 5

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "write": In(scratchpad_write(config)),
                "address": In(range(config.activation_bytes)),
                "data": Out(8 * config.read_bytes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, line_bits = self._config, exact_log2(self._config.read_bytes)
        width, vectors_in_line = len(self.data), config.read_bytes // config.cols
        is_odd, pair = self.address[line_bits], self.address[line_bits + 1 :]

        lines = []
        for parity, name in enumerate(("even", "odd")):
            m.submodules[name] = ram = block_ram(width, 1 << len(pair))
            write, read = ram.write_port(granularity=8 * config.cols), ram.read_port()
            chosen = self.write.enable & (self.write.address[line_bits] == parity)
            place = self.write.address[exact_log2(config.cols) : line_bits]
            # After an odd line comes the even line of the next pair.
            wanted = pair if parity else pair + is_odd
            m.d.comb += [
                write.en.eq(gated(chosen, 1 << place)),
                write.addr.eq(self.write.address[line_bits + 1 :]),
                write.data.eq(self.write.data.replicate(vectors_in_line)),
                read.addr.eq(registered(m, wanted, name=f"{name}_address")),
            ]
            lines.append(registered(m, read.data, name=f"{name}_line"))

        even, odd = lines
        odd_first = delayed(m, is_odd, 3, name="odd_first")
        first = registered(m, Mux(odd_first, odd, even))
        second = registered(m, Mux(odd_first, even, odd))
        offset = delayed(m, self.address[:line_bits], 4, name="offset")
        aligned = registered(m, Cat(first, second).bit_select(offset.shift_left(3), width))
        m.d.comb += self.data.eq(aligned)
        return m
