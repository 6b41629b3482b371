"""Drives one block's ports, cycle by cycle.

What is set before `await block.tick()` is the block's input in that cycle, and what is read after
it is the block's output in the same cycle.
"""

import os

import cocotb
import numpy as np
from amaranth.lib import data
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge

CYCLE_NS = 10
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "1"))  # How many times longer to run.


def bench(cycles):
    """A cocotb test that fails if a round of it takes more than `cycles`."""
    return cocotb.test(timeout_time=cycles * ROUNDS * CYCLE_NS, timeout_unit="ns")


def seeded():
    return np.random.default_rng(cocotb.RANDOM_SEED)


async def start(dut):
    Clock(dut.clk, CYCLE_NS, "ns").start()
    dut.rst.value = 1
    await ClockCycles(dut.clk, 3)
    dut.rst.value = 0


def pack(layout, **fields):
    return layout.const(fields).as_bits()


def unpack(layout, bits):
    return data.Const(layout, bits)


def as_int(array, dtype="i1"):
    return int.from_bytes(np.asarray(array).astype(dtype).tobytes(), "little")


class Block:
    def __init__(self, dut, name):
        self._dut, self._name, self._driven = dut, name, set()

    def __getitem__(self, port):
        return int(self._port(port).value)

    def __setitem__(self, port, value):
        self._driven.add(port)
        self._port(port).value = int(value) % (1 << len(self._port(port)))

    def set(self, **ports):
        for port, value in ports.items():
            if isinstance(value, list | np.ndarray):
                self.set(**{f"{port}__{index}": item for index, item in enumerate(value)})
            else:
                self[port] = value

    def signed(self, port, count):
        return [self._port(f"{port}__{index}").value.to_signed() for index in range(count)]

    def tick(self):
        return RisingEdge(self._dut.clk)

    def _port(self, port):
        return getattr(self._dut, f"{self._name}__{port}")

    async def __aenter__(self):
        await start(self._dut)
        return self

    async def __aexit__(self, kind, error, traceback):
        """Leaves the block at rest, as it shares the design with the benches that follow."""
        if error is None:
            self._dut.rst.value = 1
            await self.tick()
            self.set(**dict.fromkeys(self._driven, 0))
            await self.tick()

    async def send(self, stream, items, rng, idle):
        """Offers each item until it is taken, after a gap that `idle` makes likely."""
        for item in items:
            while rng.random() < idle:
                self[f"{stream}__valid"] = 0
                await self.tick()
            self.set(**{f"{stream}__valid": 1, f"{stream}__payload": item})
            await self.tick()
            while not self[f"{stream}__ready"]:
                await self.tick()
        self[f"{stream}__valid"] = 0

    async def receive(self, stream, rng, stall):
        """The next item. An offer that is kept waiting must stand unchanged."""
        offered = None
        while True:
            self[f"{stream}__ready"] = ready = rng.random() >= stall
            await self.tick()
            item = self[f"{stream}__payload"] if self[f"{stream}__valid"] else None
            assert offered in (None, item), f"{stream} changed from {offered} to {item} in a stall"
            offered = item
            if ready and item is not None:
                self[f"{stream}__ready"] = 0
                return item

    async def stays_low(self, port, cycles=20):
        for _ in range(cycles):
            await self.tick()
            assert not self[port], f"{port} rose with nothing due"
