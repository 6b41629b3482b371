"""The load engine's channels: one fills the scratchpad, and two fill buffers."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from systoflow_hw.config import Config
from systoflow_hw.core.buffer import Buffer, buffer_source
from systoflow_hw.core.bursts import TRANSFER, BurstSplitter
from systoflow_hw.core.idioms import fires, gated, insist, registered, tally
from systoflow_hw.core.layouts import TOKENS
from systoflow_hw.core.reader import read_port
from systoflow_hw.core.scratchpad import scratchpad_write

# Enough to hide the memory's latency. More would only keep another channel's reads waiting.
BURSTS_AHEAD = 4


class _Loader(wiring.Component):
    """Asks `memory` for the bursts of each transfer on `i`. It is `busy` while any is due."""

    def __init__(self, config: Config, ports: dict[str, Any]) -> None:
        self._config = config
        common = {
            "i": In(stream.Signature(TRANSFER)),
            "memory": Out(read_port(config)),
            "busy": Out(1),
        }
        super().__init__(common | ports)

    def _request(self, m: Module, *, room: Any) -> Any:
        """Requests a burst whenever there is `room` for a whole one; gives the stream of them."""
        m.submodules.splitter = splitter = BurstSplitter(self._config)
        wiring.connect(m, wiring.flipped(self.i), splitter.i)
        request, burst = self.memory.request, self._config.burst_vectors
        due = tally(
            m,
            (BURSTS_AHEAD + 1) * burst,
            up=gated(fires(request), request.payload.count),
            down=self.memory.arrived,
        )
        m.d.comb += [
            request.payload.eq(splitter.o.payload.request),
            splitter.o.ready.eq(fires(request)),
            self.busy.eq(due.any()),
        ]
        with m.If(fires(request)):
            m.d.sync += request.valid.eq(0)
        with m.Elif(splitter.o.valid & room & (due < BURSTS_AHEAD * burst)):
            m.d.sync += request.valid.eq(1)
        insist(m, splitter.o.valid, when=request.valid)
        return splitter.o


class BufferLoader(_Loader):
    """Keeps a buffer of `depth` vectors as full as its transfers allow."""

    def __init__(self, config: Config, *, depth: int) -> None:
        self._depth = depth
        super().__init__(config, {"o": Out(buffer_source(8 * config.cols))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.buffer = buffer = Buffer(8 * self._config.cols, self._depth)
        wiring.connect(m, buffer.o, wiring.flipped(self.o))
        m.d.comb += [buffer.push.eq(self.memory.arrived), buffer.data.eq(self.memory.vector)]

        request = self.memory.request
        popped = Signal()
        m.d.sync += popped.eq(self.o.pop)
        claimed = gated(fires(request), request.payload.count)
        free = tally(m, self._depth, init=self._depth, up=popped, down=claimed)
        self._request(m, room=free >= self._config.burst_vectors)
        return m


class ScratchpadLoader(_Loader):
    """Scatters its transfers into the scratchpad, and gives their tokens with the last write."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, {"o": Out(scratchpad_write(config)), "give": Out(TOKENS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        transfer, width = self.i.payload, len(self.o.address)
        layout = data.StructLayout({"starts_run": 1, "run": width, "step": width, "give": TOKENS})
        m.submodules.bursts = bursts = SyncFIFO(width=layout.size, depth=16)

        pieces = self._request(m, room=bursts.w_rdy)
        piece, asked = pieces.payload, data.View(layout, bursts.w_data)
        run_offset = Signal(width)
        m.d.comb += [
            bursts.w_en.eq(fires(pieces)),
            asked.starts_run.eq(piece.starts_run),
            asked.run.eq(transfer.target + run_offset),
            asked.step.eq(transfer.target_step),
            asked.give.eq(gated(piece.ends_transfer, transfer.give)),
        ]
        with m.If(fires(pieces) & piece.ends_run):
            moved = run_offset + transfer.target_stride
            m.d.sync += run_offset.eq(gated(~piece.ends_transfer, moved))

        arriving = data.View(layout, bursts.r_data)
        starts_burst = Signal(init=1)
        vector = registered(m, self.memory.vector, when=self.memory.arrived)
        m.d.comb += [bursts.r_en.eq(self.memory.arrived & self.memory.last), self.o.data.eq(vector)]
        m.d.sync += [
            self.o.enable.eq(self.memory.arrived),
            self.give.eq(gated(bursts.r_en, arriving.give)),
        ]
        with m.If(self.memory.arrived):
            jump = starts_burst & arriving.starts_run
            m.d.sync += [
                self.o.address.eq(Mux(jump, arriving.run, self.o.address + arriving.step)),
                starts_burst.eq(self.memory.last),
            ]
        return m
