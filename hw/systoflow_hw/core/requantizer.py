"""The drain's data path: bias, rescale, tables and a second rescale."""

from typing import Any

from amaranth import Array, Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.config import Config
from systoflow_hw.core.idioms import history, registered
from systoflow_hw.core.layouts import instruction_layout
from systoflow_hw.core.rescale import NARROWING, Rescaler
from systoflow_hw.core.tables import Tables
from systoflow_hw.isa import CHANNEL_VECTORS, Drain, DrainMode

DRAIN = instruction_layout(Drain)
RAW_STEPS = 4
MOST_STEPS = 32

# What to do in one cycle with the vectors on offer. A vector takes steps numbered from 0.
WORK = data.StructLayout({"table": 1, "channel": 1, "sum": 1, "step": range(MOST_STEPS)})


def table_word_bytes(config: Config) -> int:
    """How much of a table one step writes."""
    return min(4, config.cols)


class Requantizer(wiring.Component):
    """Turns `sums` into `result`s as `instruction` says, which must hold until the last is out.

    A vector of sums takes `cols / lanes` steps, or 4 if raw. The `operand` is a piece of a table,
    a plane of channel parameters, or the vector to add, as `work` says. Nothing here can stall.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "instruction": In(DRAIN),
                "rewind": In(1),
                "work": In(WORK),
                "sums": In(32 * config.cols),
                "operand": In(8 * config.cols),
                "push": Out(1),
                "result": Out(8 * config.cols),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, lanes = self.instruction, self._config.lanes
        word_bytes = table_word_bytes(self._config)
        m.submodules.first = first = Rescaler(lanes)
        m.submodules.tables = tables = Tables(lanes, word_bytes=word_bytes)
        m.submodules.second = second = Rescaler(lanes)
        for name in NARROWING.members:
            m.d.comb += getattr(first.narrowing, name).eq(op[name])
            m.d.comb += getattr(second.narrowing, name).eq(op[f"table_{name}"])

        self._start_rescale(m, first)

        word = self._pick(self.operand, 8 * word_bytes)
        m.d.sync += tables.write.eq(self.work.table)
        m.d.comb += [
            tables.rewind.eq(self.rewind),
            tables.word.eq(registered(m, word, when=self.work.table, name="table_word")),
            tables.both.eq(op.mode == DrainMode.ADD),
            tables.valid.eq(first.done & (op.mode != DrainMode.RESCALE)),
            second.valid.eq(tables.done),
        ]
        addends = self._pick(self.operand, 8 * lanes)
        moving = history(m, self.work.sum & tables.both, Rescaler.LATENCY, name="adding")
        for cycle, enable in enumerate(moving):
            addends = registered(m, addends, when=enable, name=f"addends_{cycle}")
        for lane in range(lanes):
            m.d.comb += [
                tables.a[lane].eq(first.results[lane]),
                tables.b[lane].eq(addends.word_select(lane, 8)),
                second.values[lane].eq(tables.sums[lane]),
                second.multipliers[lane].eq(op.table_multiplier),
                second.shifts[lane].eq(op.table_shift),
            ]

        self._gather(m, first, second)
        return m

    def _pick(self, vector: Any, width: int) -> Any:
        """This step's share of `vector`."""
        return vector.word_select(self.work.step[: (len(vector) // width).bit_length() - 1], width)

    def _start_rescale(self, m: Module, rescaler: Rescaler) -> None:
        """Holds the channel parameters, and gives each lane its biased sum for this step."""
        cols, lanes = self._config.cols, self._config.lanes
        planes = [self.operand]
        for plane in reversed(range(CHANNEL_VECTORS)):
            planes.insert(
                0, registered(m, planes[0], when=self.work.channel, name=f"plane_{plane}")
            )
        columns = [
            Cat(self.sums.word_select(c, 32), *(p.word_select(c, 8) for p in planes[:-1]))
            for c in range(cols)
        ]
        step = self.work.step[: (cols // lanes).bit_length() - 1]
        wanted = self.work.sum & (self.instruction.mode != DrainMode.RAW)
        m.d.sync += rescaler.valid.eq(wanted)
        for lane in range(lanes):
            column = Array(columns[lane::lanes])[step].as_value() if len(step) else columns[lane]
            for name, ports, value in (
                ("biased", rescaler.values, column[:32].as_signed() + column[32:64].as_signed()),
                ("multiplier", rescaler.multipliers, column[64:95]),
                ("shift", rescaler.shifts, column[96:102]),
            ):
                m.d.comb += ports[lane].eq(registered(m, value, when=wanted, name=f"{name}_{lane}"))

    def _gather(self, m: Module, first: Rescaler, second: Rescaler) -> None:
        """Joins the lanes' bytes into vectors, from the last stage that the mode uses."""
        mode, steps = self.instruction.mode, self._config.cols // self._config.lanes
        result = Signal.like(self.result, reset_less=True, name="gathered")
        step = Signal(range(steps))
        m.d.comb += self.result.eq(result)

        def take(rescaler: Rescaler) -> list[object]:
            newest = Cat(rescaler.results)
            return [
                result.eq(Cat(result[len(newest) :], newest)),
                step.eq(step + 1),
                self.push.eq(step == steps - 1),
            ]

        m.d.sync += self.push.eq(0)
        with m.If(self.work.sum & (mode == DrainMode.RAW)):
            m.d.sync += [result.eq(self._pick(self.sums, len(result))), self.push.eq(1)]
        with m.Elif(first.done & (mode == DrainMode.RESCALE)):
            m.d.sync += take(first)
        with m.Elif(second.done):
            m.d.sync += take(second)
