"""The core between cocotbext-axi's models, with a monitor of the AXI rules."""

import logging
import os
from collections import deque

import cocotb
import numpy as np
from cocotb.triggers import RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiResp, AxiSlave, SparseMemoryRegion
from cocotbext.axi.axil_channels import AxiLiteAWTransaction, AxiLiteWTransaction

from systoflow_hw import axi
from systoflow_hw.registers import COUNTERS, EVENTS, FAULT_SHIFT, QUEUE_BOUNDS, Control, Register
from tests.hw.benches.cover import cover_points
from tests.hw.benches.designs import CORES
from tests.hw.benches.ports import seeded, start

CONFIG = CORES[os.environ.get("BENCH_DESIGN", "smallest")]
CHANNELS = ("aw", "w", "b", "ar", "r")
_OFFERS = {  # The channels on which the core offers, and their fields.
    "m_axi_aw": ("addr", "len"),
    "m_axi_w": ("data", "strb", "last"),
    "m_axi_ar": ("addr", "len"),
    "s_axil_b": ("resp",),
    "s_axil_r": ("data", "resp"),
}

cover = cover_points(
    "axi",
    "aw_stalls w_stalls b_stalls ar_stalls r_stalls latency_1 latency_200 ends_at_page"
    " reads_in_flight writes_in_flight",
)


class Memory(SparseMemoryRegion):
    """The whole bus. Accesses within `broken` answer with an error."""

    broken = range(0)

    async def read(self, address, length, **options):
        self._check(address)
        return await super().read(address, length, **options)

    async def write(self, address, data, **options):
        self._check(address)
        await super().write(address, data, **options)

    def _check(self, address):
        if address in self.broken:
            raise ValueError("this memory is broken on purpose")


class System:
    """`stalls` gives each channel's chance of holding back, and `latency` delays every answer."""

    def __init__(self, dut):
        self.dut, self.rng = dut, seeded()
        self.stalls, self.latency = {}, 1
        self.window = range(0)
        self.memory = Memory(1 << axi.ADDRESS_BITS)
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
        slave = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, self.memory)
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        self._channels = {
            name: getattr(slave.read_if if "r" in name else slave.write_if, f"{name}_channel")
            for name in CHANNELS
        }
        for channel in self._channels.values():
            channel.queue_occupancy_limit = 32
        self.cycle = 0
        self.beats = {"r": 0, "w": 0}
        self.activity = np.zeros(len(EVENTS), int)
        self.reads, self.writes = deque(), deque()  # When each open burst was asked for.

    async def start(self):
        await start(self.dut)
        cocotb.start_soon(self._watch())
        return self

    async def read(self, register):
        answer = await self.host.read(register, 4)
        assert answer.resp == AxiResp.OKAY
        return int.from_bytes(answer.data, "little")

    async def write(self, register, value):
        answer = await self.host.write(register, int(value).to_bytes(4, "little"))
        assert answer.resp == AxiResp.OKAY

    async def write_lanes(self, register, word, strobes):
        """Unlike the host's own writes, this leaves data in the lanes that are not enabled."""
        port = self.host.write_if
        await port.aw_channel.send(AxiLiteAWTransaction(awaddr=register))
        await port.w_channel.send(AxiLiteWTransaction(wdata=word, wstrb=strobes))
        assert int((await port.b_channel.recv()).bresp) == AxiResp.OKAY

    async def launch(self, base, size, bounds):
        settings = (Register.WINDOW_BASE, Register.WINDOW_SIZE, *QUEUE_BOUNDS)
        for register, value in zip(settings, (base, size, *bounds), strict=True):
            await self.write(register, value)
        self.window = range(base, base + size)
        self.beats, self.activity[:] = {"r": 0, "w": 0}, 0
        await self.write(Register.CONTROL, Control.START | Control.ACKNOWLEDGE)

    async def load(self, program, base):
        self.memory.mem.write(base + program.offset, program.memory)
        await self.launch(base, program.window_bytes, program.bounds)

    async def finish(self):
        """Waits for the interrupt; gives the status flags and the fault."""
        await RisingEdge(self.dut.clk)
        if not self.dut.irq.value:
            await RisingEdge(self.dut.irq)
        assert not self.reads and not self.writes, "the core ended with a burst still open"
        return divmod(await self.read(Register.STATUS), 1 << FAULT_SHIFT)[::-1]

    async def counters(self):
        return {register: await self.read(register) for register in COUNTERS}

    def dump(self, program):
        raw = self.memory.mem.read(self.window.start + program.offset, len(program.memory))
        return program.without_profiles(raw)

    async def _watch(self):
        dut, waiting, lengths, written, beats = self.dut, {}, deque(), deque(), 0
        offers = [
            (name, *(getattr(dut, name + field) for field in ("valid", "ready", *fields)))
            for name, fields in _OFFERS.items()
        ]
        while True:
            self._pace()
            await RisingEdge(dut.clk)
            self.cycle += 1
            if dut.rst.value:
                waiting, lengths, written, beats = {}, deque(), deque(), 0
                self.reads, self.writes = deque(), deque()
                continue
            self.activity += int(dut.activity.value) >> np.arange(len(EVENTS)) & 1
            for name, valid, ready, *fields in offers:
                offer = [int(field.value) for field in fields] if valid.value else None
                assert waiting.pop(name, offer) == offer, f"{name} changed while it was stalled"
                if offer is None:
                    continue
                if not ready.value:
                    waiting[name] = offer
                    if name.startswith("m_axi"):
                        cover(f"{name.removeprefix('m_axi_')}_stalls")
                elif name == "m_axi_w":
                    self.beats["w"] += 1
                    beats += 1
                    if offer[-1]:
                        written.append(beats)
                        beats = 0
                elif name.startswith("m_axi"):
                    self._check_burst(name, offer[0], offer[1] + 1)
                    (self.reads if name == "m_axi_ar" else self.writes).append(self.cycle)
                    lengths.extend([offer[1] + 1] if name == "m_axi_aw" else [])
            while lengths and written:
                assert lengths.popleft() == written.popleft(), "WLAST is not where AWLEN says"
            self._note_answers()

    def _check_burst(self, channel, address, beats):
        end = address + beats * CONFIG.bus_bytes
        size, kind = (int(getattr(self.dut, channel + field).value) for field in ("size", "burst"))
        assert (1 << size, kind, address % CONFIG.bus_bytes) == (CONFIG.bus_bytes, 1, 0)
        assert beats <= CONFIG.burst_beats
        assert address // axi.BOUNDARY_BYTES == (end - 1) // axi.BOUNDARY_BYTES, "crosses 4 KiB"
        assert address in self.window and end - 1 in self.window, "outside the window"
        cover("ends_at_page", end % axi.BOUNDARY_BYTES == 0)

    def _note_answers(self):
        dut = self.dut
        if dut.m_axi_rvalid.value and dut.m_axi_rready.value:
            self.beats["r"] += 1
            if dut.m_axi_rlast.value:
                self.reads.popleft()
                cover("latency_1", self.latency == 1)
                cover("latency_200", self.latency == 200)
        if dut.m_axi_bvalid.value and dut.m_axi_bready.value:
            self.writes.popleft()
        cover("reads_in_flight", len(self.reads) >= 8)
        cover("writes_in_flight", len(self.writes) >= 2)

    def _pace(self):
        for name, channel in self._channels.items():
            channel.pause = name in self.stalls and self.rng.random() < self.stalls[name]
        for name, asked in (("r", self.reads), ("b", self.writes)):
            channel = self._channels[name]
            cover(f"{name}_stalls", channel.pause and not channel.empty())
            if self.latency > 1:
                channel.pause |= not asked or self.cycle - asked[0] < self.latency
