"""The systolic array."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Shape, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from systoflow_hw.config import Config
from systoflow_hw.core.idioms import delayed, gated, history, registered

OPERAND = signed(9)  # An int8 less its zero point: from -255 to 255.
PRODUCT_BITS = 17

# The cells work unsigned, which spares a simulator five sign extensions in each. Operands are
# extended once, at the edge, and synthesis merges the copies of their sign. Each product gains this
# offset, which only flips its top bit, and a column's sum loses all of them in the same way.
OFFSET = 1 << PRODUCT_BITS - 1


def sum_shape(rows: int) -> Shape:
    return signed(PRODUCT_BITS + ceil_log2(rows))


class SystolicArray(wiring.Component):
    """A grid of cells that each hold a weight. Inputs move right, and partial sums move down.

    Each cycle is a slot: `sums[c]` is the sum over r of `inputs[r]` times the weight of cell
    (r, c), `latency` cycles later. The skew on the way in and out is made here.

    `swap` marks the first slot of a new tile, whose row r must be on `weights` r cycles later. The
    swap crosses the grid with that slot, and each cell takes its weight from its column's bus as
    the swap passes. So tiles follow each other with no gap, and no cell needs a second weight.

    In a `depthwise` slot, the top `config.filter_taps` rows take `inputs[c]` instead, and the other
    rows take 0. The sums reach each row a cycle later, so row r sees the input of r slots later:
    each column is a filter along its own channel.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.latency = config.rows + config.cols + 1
        super().__init__(
            {
                "inputs": In(OPERAND).array(config.read_bytes),
                "depthwise": In(1),
                "swap": In(1),
                "weights": In(OPERAND).array(config.cols),
                "sums": Out(sum_shape(config.rows)).array(config.cols),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols, taps = self._config.rows, self._config.cols, self._config.filter_taps
        # A slot reaches cell (r, c) after r + c cycles.
        swap = history(m, self.swap, rows + cols - 2, name="swaps")
        depthwise = history(m, self.depthwise, rows + cols - 2, name="depthwise_slots")
        inputs, buses = (
            [
                _extended(delayed(m, port, n, name=f"{name}_{n}_skew"))
                for n, port in enumerate(ports)
            ]
            for name, ports in (("input", self.inputs), ("weight", self.weights))
        )

        sums: list[Any] = [0] * cols
        for r in range(rows):
            x = inputs[r] if r < taps else gated(~depthwise[r], inputs[r])
            for c in range(cols):
                if r < taps:
                    x = Mux(depthwise[r + c], inputs[c], x)
                x = registered(m, x, name=f"x_{r}_{c}")
                weight = registered(m, buses[c], when=swap[r + c], name=f"weight_{r}_{c}")
                product = Signal(PRODUCT_BITS, name=f"product_{r}_{c}", reset_less=True)
                total = Signal(
                    PRODUCT_BITS + ceil_log2(r + 1), name=f"sum_{r}_{c}", reset_less=True
                )
                m.d.sync += [product.eq(x * weight + OFFSET), total.eq(sums[c] + product)]
                sums[c] = total

        for c, output in enumerate(self.sums):
            aligned = delayed(m, sums[c], cols - 1 - c, name=f"sum_{c}_deskew")
            m.d.comb += output.eq(aligned + rows * OFFSET)
        return m


def _extended(operand: Any) -> Any:
    return Cat(operand, gated(operand[-1], Const(-1, PRODUCT_BITS - len(operand))))
