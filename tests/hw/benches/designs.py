"""What the benches run on. Few builds serve them all, since a build costs more than a bench."""

from dataclasses import replace

from amaranth import Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from systoflow_hw.boards import SdramChip, load_board
from systoflow_hw.config import Config
from systoflow_hw.core.accumulators import Accumulators
from systoflow_hw.core.array import SystolicArray
from systoflow_hw.core.buffer import Buffer
from systoflow_hw.core.bursts import BurstSplitter
from systoflow_hw.core.drain import DrainEngine
from systoflow_hw.core.feeder import Feeder
from systoflow_hw.core.fetch import InstructionQueue
from systoflow_hw.core.load import BufferLoader, ScratchpadLoader
from systoflow_hw.core.reader import Reader
from systoflow_hw.core.rescale import Rescaler
from systoflow_hw.core.sweep import Sweep
from systoflow_hw.core.tables import Tables
from systoflow_hw.core.tiles import TileWalker
from systoflow_hw.core.tokens import TokenCounter
from systoflow_hw.core.weights import WeightFeeder
from systoflow_hw.core.writer import Writer
from systoflow_hw.isa import Queue
from systoflow_hw.soc.pins import SocAtPins
from systoflow_hw.verilog import ConventionalCore

_SMALL = {"activation_bytes": 1024, "accumulator_depth": 16, "staging_vectors": 32}
CORES = {
    "smallest": Config(rows=2, cols=2, weight_bytes=128, **_SMALL),
    "tall": Config(rows=8, cols=4, lanes=2, bus_bytes=2, weight_bytes=256, **_SMALL),
    "wide": Config(
        rows=4,
        cols=8,
        activation_bytes=2048,
        weight_bytes=1024,
        accumulator_depth=64,
        staging_vectors=64,
    ),
}
BLOCKS = CORES["tall"]
BUFFER_DEPTH, COUNTER_BITS, LOADER_DEPTH, WEIGHT_LATENCY, CLIENTS = 8, 3, 32, 6, 3
BOARD = replace(
    load_board("ulx3s-25f"),
    config=CORES["smallest"],
    sdram=SdramChip(t_power_up=1000, first_refreshes=1),
)


class Blocks(wiring.Component):
    """The core's blocks side by side, each with its own ports."""

    def __init__(self):
        self._blocks = {
            "buffer": Buffer(16, BUFFER_DEPTH),
            "tokens": TokenCounter(COUNTER_BITS),
            "fetch": InstructionQueue(BLOCKS, Queue.LOAD),
            "splitter": BurstSplitter(BLOCKS),
            "reader": Reader(BLOCKS, clients=CLIENTS),
            "writer": Writer(BLOCKS),
            "filler": BufferLoader(BLOCKS, depth=LOADER_DEPTH),
            "loader": ScratchpadLoader(BLOCKS),
            "tiles": TileWalker(BLOCKS),
            "sweep": Sweep(),
            "feeder": Feeder(BLOCKS),
            "weights": WeightFeeder(BLOCKS, latency=WEIGHT_LATENCY),
            "array": SystolicArray(BLOCKS),
            "accumulators": Accumulators(BLOCKS),
            "rescaler": Rescaler(1),
            "tables": Tables(2, word_bytes=2),
            "drain": DrainEngine(BLOCKS),
        }
        self._ports = {
            "__".join(map(str, (name, *path))): (member.flow, Value.cast(port))
            for name, block in self._blocks.items()
            for path, member, port in block.signature.flatten(block)
        }
        super().__init__({name: flow(port.shape()) for name, (flow, port) in self._ports.items()})

    def elaborate(self, platform):
        m = Module()
        for name, block in self._blocks.items():
            m.submodules[name] = block
        for name, (flow, port) in self._ports.items():
            outer = getattr(self, name)
            m.d.comb += outer.eq(port) if flow == Out else port.eq(outer)
        return m


def design(name):
    if name in CORES:
        return ConventionalCore(CORES[name])
    return {"blocks": Blocks, "soc": lambda: SocAtPins(BOARD)}[name]()
