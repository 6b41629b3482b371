"""Properties that SymbiYosys proves by induction, for every input and for all time.

Each harness leaves its ports free. What it assumes of an instruction stream is what `Dispatch` and
`Queues` prove, and the window that it holds constant is the one that `Control` proves so.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from amaranth import Assert, Assume, Cat, ClockDomain, Cover, Elaboratable, Module, Signal, Value
from amaranth.asserts import AnyConst, AnySeq
from amaranth.back import rtlil
from amaranth.lib import wiring

from systoflow_hw import axi, isa
from systoflow_hw.config import MAX_BURST_BEATS
from systoflow_hw.core.control import Controller
from systoflow_hw.core.fetch import InstructionQueue
from systoflow_hw.core.idioms import fires
from systoflow_hw.core.layouts import WINDOW
from systoflow_hw.core.load import BufferLoader, ScratchpadLoader
from systoflow_hw.core.reader import Reader
from systoflow_hw.core.store import StoreEngine
from systoflow_hw.core.tiles import TileWalker
from systoflow_hw.core.tokens import TokenCounter
from systoflow_hw.isa import Queue, Token
from systoflow_hw.registers import PAGE_BYTES
from tests.hw.benches.designs import CORES

CONFIG = CORES["tall"]

# RAMs may give any data. The bounds on each `tally` follow from counts across the whole core, so
# the benches check those instead.
_SCRIPT = """
[tasks]
prove
cover
[options]
prove: mode prove
prove: depth {depth}
cover: mode cover
cover: depth 24
[engines]
smtbmc --unroll --nomem z3
[script]
read_rtlil design.il
chformal -assert -remove a:src=*idioms.py*
prep -flatten -top top
cutpoint t:$mem_v2
opt -full
[files]
design.il
"""


def free(m, *ports):
    m.d.comb += [port.eq(AnySeq(Value.cast(port).shape())) for port in ports]


def past(m, value):
    register = Signal(Value.cast(value).shape())
    m.d.sync += register.eq(value)
    return register


def offers_stand(m, stream, check=Assert):
    """The rule of every stream and AXI channel: an offer stays, unchanged, until it is taken."""
    stalled, payload = past(m, stream.valid & ~stream.ready), Value.cast(stream.payload)
    m.d.comb += check(~stalled | stream.valid & (payload == past(m, payload)))
    if check is Assert:
        m.d.comb += Cover(stalled & stream.ready)


def legal_instructions(m, stream, queue):
    free(m, stream.valid, stream.payload)
    keeps_queue_rules(m, stream, queue, Assume)


def keeps_queue_rules(m, stream, queue, check):
    """An instruction is legal, in place a cycle before it is offered, and stays until taken."""
    offers_stand(m, stream, check)
    is_legal = Cat(isa.legality(queue, stream.payload, CONFIG).values()).all()
    was_there = stream.payload.as_value() == past(m, stream.payload)
    m.d.comb += check(~stream.valid | is_legal & was_there)


def checked_queue(m, kind):
    """A queue on any memory, with assertions of all that `legal_instructions` assumes."""
    m.submodules[kind.name] = queue = InstructionQueue(CONFIG, kind)
    memory = queue.memory
    free(m, queue.start, queue.end, queue.o.ready)
    free(m, memory.request.ready, memory.arrived, memory.vector)
    offers_stand(m, memory.request)
    keeps_queue_rules(m, queue.o, kind, Assert)
    return queue


def stays_in_window(m, side, channel):
    """Every burst lies in the window, within one page, and no burst starts in a halt."""
    window = Signal(WINDOW)
    m.d.comb += [window.eq(AnyConst(WINDOW.size)), side.window.eq(window)]
    free(m, side.halt, channel.ready)
    offers_stand(m, channel)
    first, beats = channel.payload.addr, channel.payload.len + 1
    last = first + beats * CONFIG.bus_bytes - 1
    was_allowed = past(m, channel.valid | ~side.halt)
    with m.If(channel.valid):
        m.d.comb += [
            Assert(first >= window.base * PAGE_BYTES),
            Assert(last < (window.base + window.size) * PAGE_BYTES),
            Assert(first >> 12 == last >> 12),
            Assert((first % CONFIG.bus_bytes == 0) & (beats <= MAX_BURST_BEATS)),
            Assert(was_allowed),
            Cover((last + 1) % axi.BOUNDARY_BYTES == 0),
        ]
    m.d.comb += Cover(side.outside)


class Proof(Elaboratable):
    depth = 4  # Of the induction.

    def elaborate(self, platform):
        m = Module()
        m.domains.sync = self.domain
        self.state(m)
        return m

    def run(self, folder):
        """Whether it is proved with every cover statement reached, and how many those are."""
        self.domain = ClockDomain("sync", reset_less=True)
        (folder / "design.il").write_text(rtlil.convert(self, ports=[self.domain.clk]))
        (folder / "proof.sby").write_text(_SCRIPT.format(depth=self.depth))
        tools = {"yosys": "yosys", "smtbmc": "yosys-smtbmc", "witness": "yosys-witness"}
        command = ["yowasp-sby", *(f"--{flag}=yowasp-{tool}" for flag, tool in tools.items())]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        log = subprocess.run(
            [*command, "-f", "--sequential", "proof.sby"],
            cwd=folder,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        ).stdout
        (folder / "proof.log").write_text(log)
        passed = all(re.search(rf"proof_{task}\] DONE \(PASS", log) for task in ("prove", "cover"))
        return passed, log.count("Reached cover statement")


class Dispatch(Proof):
    """A queue offers only legal instructions, and its tokens neither underflow nor wrap."""

    depth = 7

    def state(self, m):
        queue = checked_queue(m, Queue.LOAD)

        # One counter is narrow, so that a short trace can fill it.
        for token, bits in ((Token.FREED, isa.TOKEN_BITS), (Token.STORED_FOR_LOAD, 2)):
            m.submodules[token.name] = counter = TokenCounter(bits)
            bit = token.bit_length() - 1
            free(m, counter.give)
            m.d.comb += [
                counter.take.eq(queue.take[bit]),
                queue.available[bit].eq(counter.available),
            ]
            given, taken = past(m, past(m, counter.give)), past(m, past(m, counter.take))
            exact = past(m, counter.count) + given - taken
            lost = exact == 2**bits
            m.d.comb += [
                Assert(counter.count == exact - lost),
                Assert(counter.overflow == lost | past(m, counter.overflow)),
                Cover(taken & (counter.count == 0)),
            ]
        m.d.comb += Cover(counter.overflow)


class Queues(Proof):
    """The queues of the other instructions keep the same rules."""

    def state(self, m):
        for kind in (Queue.MATRIX, Queue.DRAIN, Queue.STORE, Queue.WEIGHTS):
            free(m, checked_queue(m, kind).available)


class Reads(Proof):
    """Fetches and loads stay in the window, whatever the instructions and the memory do."""

    def state(self, m):
        m.submodules.queue = queue = InstructionQueue(CONFIG, Queue.MATRIX)
        m.submodules.load = load = ScratchpadLoader(CONFIG)
        m.submodules.weights = weights = BufferLoader(CONFIG, depth=CONFIG.weight_vectors)
        m.submodules.reader = reader = Reader(CONFIG, clients=3)
        for client, port in zip((queue, load, weights), reader.clients, strict=True):
            wiring.connect(m, client.memory, port)
            offers_stand(m, port.request)
        legal_instructions(m, load.i, Queue.LOAD)
        legal_instructions(m, weights.i, Queue.WEIGHTS)
        free(m, queue.start, queue.end, queue.available, queue.o.ready, weights.o.pop)
        free(m, reader.r.valid, reader.r.payload)
        stays_in_window(m, reader, reader.ar)


class Writes(Proof):
    """Stores stay in the window too."""

    def state(self, m):
        m.submodules.store = store = StoreEngine(CONFIG)
        writer = store.writer
        legal_instructions(m, store.i, Queue.STORE)
        free(m, store.push, store.result, *store.counters)
        free(m, writer.w.ready, writer.b.valid, writer.b.payload)
        offers_stand(m, writer.w)
        stays_in_window(m, writer, writer.aw)


class Tiles(Proof):
    """The tile walker keeps the stream rule."""

    def state(self, m):
        m.submodules.tiles = tiles = TileWalker(CONFIG)
        legal_instructions(m, tiles.i, Queue.MATRIX)
        free(m, tiles.o.ready)
        offers_stand(m, tiles.o)


class Control(Proof):
    """AXI4-Lite's handshakes hold, and a program keeps its window, and ends only when `quiet`."""

    def state(self, m):
        m.submodules.control = control = Controller(CONFIG)
        bus, job = control.bus, control.job
        for channel in (bus.aw, bus.w, bus.ar):
            free(m, channel.valid, channel.payload)
            offers_stand(m, channel, Assume)
        free(m, bus.b.ready, bus.r.ready, job.quiet, job.finished, job.faults, job.activity)
        offers_stand(m, bus.b)
        offers_stand(m, bus.r)
        was_running = past(m, ~control.idle)
        m.d.comb += [
            Assert(fires(bus.aw) == fires(bus.w)),
            Assert(~(bus.b.valid & bus.aw.ready)),
            Assert(bus.b.valid == past(m, fires(bus.aw) | bus.b.valid & ~bus.b.ready)),
            Assert(~was_running | (job.window.as_value() == past(m, job.window))),
            Assert(~(was_running & control.idle) | past(m, job.halt & job.quiet)),
            Cover(control.irq & (job.window.size != 0)),
        ]


PROOFS = (Dispatch, Queues, Reads, Writes, Tiles, Control)
