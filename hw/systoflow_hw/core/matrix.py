"""The matrix engine: from the scratchpad and the weights, through the array, to finished sums."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from systoflow_hw.config import Config
from systoflow_hw.core.accumulators import ACTION, Accumulators
from systoflow_hw.core.array import SystolicArray
from systoflow_hw.core.buffer import Buffer, buffer_source
from systoflow_hw.core.feeder import Feeder
from systoflow_hw.core.idioms import gated, history, tally
from systoflow_hw.core.layouts import TOKENS
from systoflow_hw.core.scratchpad import scratchpad_write
from systoflow_hw.core.sweep import Sweep
from systoflow_hw.core.tiles import MATRIX, TileWalker
from systoflow_hw.core.weights import WeightFeeder
from systoflow_hw.isa import MatrixMode


class MatrixEngine(wiring.Component):
    """Runs MATRIX instructions.

    Nothing in the pipeline can stall. Instead a tile starts only when all of its weights are in
    their buffer and there is room for all the sums that it will finish. `weight_arrived` marks each
    vector that enters that buffer.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(MATRIX)),
                "scratchpad": In(scratchpad_write(config)),
                "weights": In(buffer_source(8 * config.cols)),
                "weight_arrived": In(1),
                "sums": Out(buffer_source(32 * config.cols)),
                "give": Out(TOKENS),
                "busy": Out(1),
                "lacks_weights": Out(1),
                "lacks_room": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.tiles = tiles = TileWalker(config)
        m.submodules.sweep = sweep = Sweep()
        m.submodules.feeder = feeder = Feeder(config)
        m.submodules.weights = weights = WeightFeeder(config, latency=1 + Feeder.LATENCY)
        m.submodules.array = array = SystolicArray(config)
        m.submodules.accumulators = accumulators = Accumulators(config)
        m.submodules.sums = sums = Buffer(32 * config.cols, config.accumulator_depth)

        wiring.connect(m, wiring.flipped(self.i), tiles.i)
        wiring.connect(m, wiring.flipped(self.scratchpad), feeder.write)
        wiring.connect(m, wiring.flipped(self.weights), weights.buffer)
        wiring.connect(m, sweep.place, feeder.place)
        wiring.connect(m, sums.o, wiring.flipped(self.sums))
        self._schedule(m, tiles.o, sweep, weights)

        for sinks, sources in (
            (array.inputs, feeder.values),
            (array.weights, weights.weights),
            (accumulators.sums, array.sums),
        ):
            m.d.comb += [sink.eq(source) for sink, source in zip(sinks, sources, strict=True)]
        m.d.comb += [
            array.swap.eq(history(m, sweep.action.restart, Feeder.LATENCY, name="swaps")[-1]),
            array.depthwise.eq(history(m, sweep.depthwise, Feeder.LATENCY, name="modes")[-1]),
            sums.push.eq(accumulators.finished),
            sums.data.eq(accumulators.totals),
            self.give.eq(sweep.give),
            self.busy.eq(sweep.busy),
        ]
        delay = Feeder.LATENCY + array.latency - Accumulators.LEAD
        for name, _ in ACTION:
            flag = history(m, sweep.action[name], delay, name=f"action_{name}")
            m.d.comb += accumulators.action[name].eq(flag[-1])
        return m

    def _schedule(
        self, m: Module, tiles: stream.Interface, sweep: Sweep, weights: WeightFeeder
    ) -> None:
        """Starts each tile as soon as the one before has ended and its needs are met."""
        config, op, tile = self._config, self.i.payload, tiles.payload
        is_dense, is_pool = op.mode == MatrixMode.DENSE, op.mode >= MatrixMode.SUM
        depth, outputs = (
            config.accumulator_depth,
            op.outputs[: config.accumulator_depth.bit_length()],
        )
        rows = Mux(tile.zero_points, 1, Mux(is_dense, config.rows, op.taps))

        # The counts change 2 cycles after a start, and the next tile is offered after 3.
        start = tiles.ready
        popped = Signal()
        claimed_weights = Signal.like(weights.count)
        claimed_room = Signal.like(outputs)
        m.d.sync += [
            claimed_weights.eq(gated(start & ~is_pool, rows)),
            claimed_room.eq(gated(start & tile.finish, outputs)),
            popped.eq(self.sums.pop),
        ]
        stock = tally(m, config.weight_vectors, up=self.weight_arrived, down=claimed_weights)
        room = tally(m, depth, init=depth, up=popped, down=claimed_room)
        offered = Signal()
        has_weights = Signal()
        has_room = Signal()
        m.d.sync += [
            offered.eq(tiles.valid & ~start),
            has_weights.eq(is_pool | (stock >= rows)),
            has_room.eq(~tile.finish | (room >= outputs)),
        ]

        # A tile's weights take the column buses for a cycle a row.
        rest = Signal(range(max(config.rows, Accumulators.REVISIT)))
        rested = Signal(init=1)
        with m.If(start):
            dense_cycles = max(config.rows, Accumulators.REVISIT)
            cycles = Mux(is_dense & ~tile.zero_points, dense_cycles, Accumulators.REVISIT)
            m.d.sync += [rest.eq(cycles - 1), rested.eq(0)]
        with m.Elif(~rested):
            m.d.sync += [rest.eq(rest - 1), rested.eq(rest == 1)]

        m.d.comb += [
            start.eq(offered & has_weights & has_room & rested & sweep.free),
            sweep.start.eq(start & ~tile.zero_points),
            sweep.instruction.eq(op),
            sweep.tile.eq(tile),
            weights.start.eq(start),
            weights.count.eq(rows),
            weights.ones.eq(is_pool),
            weights.centre.eq(op.weight_zero),
            weights.zero_points.eq(tile.zero_points),
            self.lacks_weights.eq(~rested | offered & ~has_weights),
            self.lacks_room.eq(offered & ~has_room),
        ]
