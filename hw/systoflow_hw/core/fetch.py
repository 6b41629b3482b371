"""One instruction queue: fetches ahead, checks each instruction, and waits for its tokens."""

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systoflow_hw import axi, isa
from systoflow_hw.config import QUEUE_BYTES, Config
from systoflow_hw.core.idioms import fires, insist, registered, tally
from systoflow_hw.core.layouts import TOKENS, instruction_layout
from systoflow_hw.core.reader import read_port


class InstructionQueue(wiring.Component):
    """Offers on `o` the instructions that lie from `start` up to `end`, from the reset onwards.

    An instruction is offered once its tokens are `available` and have been taken. The engine
    accepts it only when it has no more use for the fields. An illegal one is never offered: it
    raises `illegal` until the reset.

    Throughput: an instruction in 3 cycles and one for each of its vectors.
    """

    def __init__(self, config: Config, queue: isa.Queue) -> None:
        self._config, self._queue = config, queue
        self._bytes = isa.FORMATS[queue].BYTES
        self._vectors = self._bytes // config.cols
        self._layout = instruction_layout(isa.FORMATS[queue])
        super().__init__(
            {
                "start": In(axi.ADDRESS_BITS),
                "end": In(axi.ADDRESS_BITS),
                "memory": Out(read_port(config)),
                "available": In(TOKENS),
                "take": Out(TOKENS),
                "o": Out(stream.Signature(self._layout)),
                "waiting": Out(1),
                "illegal": Out(1),
                "finished": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # The FIFO's output register is one more than its RAM holds.
        depth = QUEUE_BYTES // self._config.cols + 1
        m.submodules.ahead = ahead = SyncFIFOBuffered(width=8 * self._config.cols, depth=depth)
        m.d.comb += [ahead.w_en.eq(self.memory.arrived), ahead.w_data.eq(self.memory.vector)]
        self._fetch(m)
        self._dispatch(m, ahead)
        return m

    def _fetch(self, m: Module) -> None:
        request, size_bits = self.memory.request, exact_log2(self._bytes)
        capacity = QUEUE_BYTES // self._bytes
        held = tally(m, capacity, up=fires(request), down=fires(self.o))
        index = Signal(axi.ADDRESS_BITS - size_bits, reset_less=True)
        m.d.comb += [
            request.payload.address.eq(Cat(Const(0, size_bits), index)),
            request.payload.count.eq(self._vectors),
        ]
        more = registered(m, index < self.end[size_bits:])
        with m.FSM(name="fetch") as fsm:
            with m.State("START"):
                m.d.sync += index.eq(self.start[size_bits:])
                m.next = "COMPARE"
            with m.State("COMPARE"):
                m.next = "DECIDE"
            with m.State("DECIDE"):
                m.d.sync += self.finished.eq(~more & (held == 0))
                with m.If(more & (held != capacity)):
                    m.d.sync += request.valid.eq(1)
                    m.next = "REQUEST"
            with m.State("REQUEST"):
                with m.If(request.ready):
                    m.d.sync += [request.valid.eq(0), index.eq(index + 1)]
                    m.next = "COMPARE"
        insist(m, request.valid == fsm.ongoing("REQUEST"))

    def _dispatch(self, m: Module, ahead: SyncFIFOBuffered) -> None:
        instruction = Signal(self._layout, reset_less=True)
        m.d.comb += self.o.payload.eq(instruction)
        rules = isa.legality(self._queue, instruction, self._config)
        kept = Signal(len(rules), reset_less=True)
        position = Signal(range(self._vectors))

        with m.FSM(name="dispatch") as fsm:
            with m.State("GATHER"):
                m.d.comb += ahead.r_en.eq(1)
                bits, width = instruction.as_value(), len(ahead.r_data)
                for index, low in enumerate(range(0, len(bits), width)):
                    with m.If(ahead.r_rdy & (position == index)):
                        m.d.sync += bits[low : low + width].eq(ahead.r_data)
                with m.If(ahead.r_rdy):
                    m.d.sync += position.eq(position + 1)
                    with m.If(position == self._vectors - 1):
                        m.next = "CHECK"
            with m.State("CHECK"):
                m.d.sync += kept.eq(Cat(rules.values()))
                m.next = "WAIT"
            with m.State("WAIT"):
                with m.If(~kept.all()):
                    m.d.sync += self.illegal.eq(1)
                with m.Elif((instruction.take & ~self.available).any()):
                    m.d.comb += self.waiting.eq(1)
                with m.Else():
                    m.d.comb += self.take.eq(instruction.take)
                    m.d.sync += self.o.valid.eq(1)
                    m.next = "OFFER"
            with m.State("OFFER"):
                with m.If(self.o.ready):
                    m.d.sync += self.o.valid.eq(0)
                    m.next = "GATHER"
        insist(m, self.o.valid == fsm.ongoing("OFFER"))
        insist(m, kept == Cat(rules.values()), when=fsm.ongoing("WAIT") | self.o.valid)
        insist(m, kept.all(), when=self.o.valid)
