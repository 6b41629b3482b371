"""The SDRAM's AXI port under a manager that, unlike the core, stalls every channel."""

import random
from collections import deque

import pytest
from amaranth.sim import Simulator

from systoflow_hw import axi
from systoflow_hw.soc.sdram_chip import CAS_LATENCY, Command, SdramChip
from systoflow_hw.soc.sdram_port import Sdram

CLOCK_HZ = 100_000_000
CHIP = SdramChip(t_power_up=100, first_refreshes=1, t_ref=8192 * 1500)  # Ready soon.
CYCLE_LIMIT = 6000


def simulate(*managers):
    """Runs each manager, a coroutine of the simulator's context and the bus, to its end."""
    sdram, words = Sdram(CHIP, CLOCK_HZ), {}

    async def chip(ctx):
        """With the pads' two registers."""
        pins, rows, due = sdram.chip, {}, deque([0] * (CAS_LATENCY + 1))
        for _ in range(CYCLE_LIMIT):
            *_, command, bank, address, data, mask = await ctx.tick().sample(
                pins.command, pins.bank, pins.address, pins.write_data, pins.mask
            )
            if command == Command.ACTIVATE:
                rows[bank] = address
            place = rows.get(bank), bank, address
            if command == Command.WRITE and not mask:
                words[place] = data
            due.append(words.get(place, 0) if command == Command.READ else 0xDEAD)
            ctx.set(pins.read_data, due.popleft())
        pytest.fail("the port hangs")

    simulator = Simulator(sdram)
    simulator.add_clock(1 / CLOCK_HZ)
    simulator.add_testbench(chip, background=True)
    for manager in managers:

        async def bench(ctx, manager=manager):
            await ctx.tick().until(sdram.ready)
            await manager(ctx, sdram.bus)

        simulator.add_testbench(bench)
    simulator.run()


async def send(ctx, stream, gap=0, **payload):
    for _ in range(gap):
        await ctx.tick()
    ctx.set(stream.payload, payload)
    ctx.set(stream.valid, 1)
    await ctx.tick().until(stream.ready)
    ctx.set(stream.valid, 0)


async def receive(ctx, stream, gap=0):
    for _ in range(gap):
        await ctx.tick()
    ctx.set(stream.ready, 1)
    (payload,) = await ctx.tick().sample(stream.payload).until(stream.valid)
    ctx.set(stream.ready, 0)
    return payload


def test_every_word_comes_back_once_whatever_stalls():
    rng = random.Random(1)
    # The last lies past the chip, where it would alias the first if it were let through.
    places = [(0, 64), (4096, 1), (1000, 40), (2048, 2), (CHIP.size_bytes, 2)]
    bursts = [(address, [rng.getrandbits(16) for _ in range(beats)]) for address, beats in places]
    responses = [axi.Response.OKAY.value] * 4 + [axi.Response.DECERR.value]

    async def ask(ctx, bus):
        for address, data in bursts:
            await send(ctx, bus.aw, addr=address, len=len(data) - 1)
            for n, word in enumerate(data, 1):
                await send(
                    ctx, bus.w, rng.choice([0, 0, 3]), data=word, strb=3, last=n == len(data)
                )
        for address, data in bursts:
            await send(ctx, bus.ar, addr=address, len=len(data) - 1)

    async def listen(ctx, bus):
        assert [(await receive(ctx, bus.b, gap=120)).resp for _ in bursts] == responses
        for (_, data), response in zip(bursts, responses, strict=True):
            beats = [await receive(ctx, bus.r, rng.choice([0] * 9 + [40])) for _ in data]
            assert [(b.resp, b.last) for b in beats] == [(response, b is beats[-1]) for b in beats]
            assert response or [beat.data for beat in beats] == data

    simulate(ask, listen)


def test_reads_and_writes_take_turns():
    order = []

    async def read(ctx, bus):
        ctx.set(bus.r.ready, 1)
        for _ in range(24):
            await send(ctx, bus.ar, addr=0, len=15)
            order.append("r")

    async def write(ctx, bus):
        ctx.set(bus.b.ready, 1)
        ctx.set(bus.w.valid, 1)
        for _ in range(24):
            await send(ctx, bus.aw, addr=1024, len=15)
            order.append("w")

    simulate(read, write)
    turns = "".join(order).replace("rw", "r w").replace("wr", "w r").split()
    assert all(3 <= len(turn) <= 6 for turn in turns[:-2]) and len(turns) >= 8, turns
