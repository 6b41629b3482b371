"""The blocks that move instructions and data, each against a NumPy model."""

from collections import deque
from dataclasses import asdict

import cocotb
import numpy as np

from systoflow_hw import axi, isa
from systoflow_hw.config import QUEUE_BYTES
from systoflow_hw.core.buffer import Buffer
from systoflow_hw.core.bursts import PIECE, TRANSFER
from systoflow_hw.core.layouts import REQUEST, WINDOW
from systoflow_hw.core.tokens import TokenCounter
from systoflow_hw.core.writer import Writer
from systoflow_hw.isa import Opcode, Token, Transfer
from systoflow_hw.registers import PAGE_BYTES
from tests.hw.benches import designs
from tests.hw.benches.cover import cover_points
from tests.hw.benches.designs import BLOCKS
from tests.hw.benches.ports import ROUNDS, Block, bench, pack, seeded, unpack

COLS, BURST, BUS_BYTES = BLOCKS.cols, BLOCKS.burst_vectors, BLOCKS.bus_bytes
BUS = axi.axi4(BUS_BYTES).create()
PACES = cocotb.parametrize((("idle", "stall"), [(0, 0), (0, 0.8), (0.8, 0.2)]))
MEMORY_BYTES = 4 * PAGE_BYTES

cover_buffer = cover_points("buffer", "full push_and_pop_last")
cover_tokens = cover_points("tokens", "give_and_take overflow")
cover_splitter = cover_points("splitter", "page_boundary one_vector whole_burst many_runs")
cover_fetch = cover_points("fetch", "queue_full waits_for_token")
cover_load = cover_points("load", "buffer_full scatter_wraps")
cover_reader = cover_points("reader", "contention most_bursts")
cover_writer = cover_points("writer", "data_before_address both_sources")


def random_transfers(rng, count):
    """Transfers that start at, and on each side of, the boundaries of bursts and pages."""
    return [
        Transfer(
            opcode=Opcode.LOAD,
            give=Token(int(rng.integers(2))),
            address=PAGE_BYTES + COLS * int(rng.integers(-2 * BURST, BURST)),
            length=int(rng.choice([1, BURST - 1, BURST, BURST + 1, 3 * BURST])),
            runs=int(rng.integers(1, 4)),
            stride=COLS * int(rng.integers(60)),
            target=COLS * int(rng.integers(300)),
            target_step=COLS * int(rng.integers(5)),
            target_stride=COLS * int(rng.integers(99)),
        )
        for _ in range(count * ROUNDS)
    ]


def packed(transfers):
    return [pack(TRANSFER, **{k: int(v) for k, v in asdict(t).items()}) for t in transfers]


def grid(transfer, start, stride, step):
    """One address for each vector of a transfer."""
    runs, vectors = np.indices((transfer.runs, transfer.length))
    return (start + runs * stride + vectors * step).ravel().tolist()


def word(memory, address, size=COLS):
    return int.from_bytes(memory[address : address + size], "little")


async def serve_reads(block, memory, rng, idle, stall):
    """Stands in for the `Reader`."""
    due = deque()

    async def accept():
        while True:
            request = unpack(REQUEST, await block.receive("memory__request", rng, stall))
            due.extend(
                (request.address + COLS * n, n == request.count - 1) for n in range(request.count)
            )

    cocotb.start_soon(accept())
    while True:
        block["memory__arrived"] = arriving = bool(due) and rng.random() >= idle
        if arriving:
            address, last = due.popleft()
            block.set(memory__vector=word(memory, address), memory__last=last)
        await block.tick()


@bench(5_000)
async def buffer_keeps_order(dut):
    rng, items, shown, last = seeded(), deque(), [None] * Buffer.LATENCY, None
    async with Block(dut, "buffer") as block:
        for cycle in range(400 * ROUNDS):
            eagerness = (0.3, 0.7)[cycle // 50 % 2]
            push = len(items) < designs.BUFFER_DEPTH and rng.random() < eagerness
            pop, item = bool(items) and rng.random() > eagerness, rng.integers(2**16)
            block.set(push=push, data=item, o__pop=pop)
            await block.tick()
            assert block["o__filled"] == bool(items)
            cover_buffer("full", len(items) == designs.BUFFER_DEPTH)
            cover_buffer("push_and_pop_last", push and pop and len(items) == 1)
            shown.append(items.popleft() if pop else None)
            items.extend([item] * push)
            last = last if (due := shown.pop(0)) is None else due
            assert last in (None, block["o__data"])
        block.set(push=0, o__pop=0)  # Repeated, the last of them could overfill or underflow it.


@bench(5_000)
async def token_counter_counts_until_it_overflows(dut):
    rng, counts, rest = seeded(), [0] * TokenCounter.LATENCY, 0
    most = 2**designs.COUNTER_BITS - 1
    async with Block(dut, "tokens") as block:
        for _ in range(300 * ROUNDS):
            take = counts[-TokenCounter.LATENCY] > 0 and rest <= 0 and rng.random() < 0.5
            give = counts[-1] - take < most and rng.random() < 0.25
            block.set(give=give, take=take)
            await block.tick()
            assert block["available"] == (counts[-TokenCounter.LATENCY] > 0)
            assert not block["overflow"]
            counts.append(counts[-1] + give - take)
            rest = TokenCounter.LATENCY - 1 if take else rest - 1
            cover_tokens("give_and_take", give and take)
        block.set(give=1, take=0)
        for _ in range(most - counts[-1] + 2):
            await block.tick()
            assert not block["overflow"]
        await block.tick()
        assert block["overflow"] and block["available"]
        cover_tokens("overflow")


@bench(10_000)
@PACES
async def splitter_cuts_at_burst_boundaries(dut, idle, stall):
    rng = seeded()
    transfers = random_transfers(rng, 10)
    async with Block(dut, "splitter") as block:
        cocotb.start_soon(block.send("i", packed(transfers), rng, idle))
        for transfer in transfers:
            for run in range(transfer.runs):
                vectors = (transfer.address + run * transfer.stride) // COLS + np.arange(
                    transfer.length
                )
                pieces = np.split(vectors, np.flatnonzero(vectors[1:] % BURST == 0) + 1)
                for piece in pieces:
                    assert await block.receive("o", rng, stall) == pack(
                        PIECE,
                        request={"address": int(piece[0]) * COLS, "count": len(piece)},
                        starts_run=piece is pieces[0],
                        ends_run=piece is pieces[-1],
                        ends_transfer=piece is pieces[-1] and run == transfer.runs - 1,
                    )
                    cover_splitter("one_vector", len(piece) == 1)
                    cover_splitter("whole_burst", len(piece) == BURST)
                cover_splitter("page_boundary", vectors[0] < PAGE_BYTES // COLS <= vectors[-1])
            cover_splitter("many_runs", transfer.runs > 1)
        await block.stays_low("o__valid")


@bench(20_000)
@cocotb.parametrize((("idle", "stall"), [(0, 0.97), (0.6, 0.3)]))
async def queue_offers_instructions_once_their_tokens_come(dut, idle, stall):
    rng, start = seeded(), 96
    transfers = random_transfers(rng, 30)
    for transfer in transfers:
        transfer.take = Token(int(rng.choice([0, 2, 4, 6])))
    memory = bytes(start) + b"".join(map(isa.encode, transfers))
    taken, requests = [], []

    async def give_tokens():
        while True:
            block["available"] = available = int(rng.integers(32))
            await block.tick()
            assert not block["take"] & ~available
            taken.extend([block["take"]] if block["take"] else [])
            requests.extend(
                [1] * (block["memory__request__valid"] & block["memory__request__ready"])
            )
            cover_fetch("waits_for_token", block["waiting"])

    block = Block(dut, "fetch")
    block.set(start=start, end=len(memory))
    async with block:
        cocotb.start_soon(serve_reads(block, memory, rng, idle, 0.3))
        cocotb.start_soon(give_tokens())
        for done, transfer in enumerate(packed(transfers)):
            assert not block["finished"]
            assert await block.receive("o", rng, stall) == transfer
            ahead = (len(requests) - done) * Transfer.BYTES
            assert ahead <= QUEUE_BYTES
            cover_fetch("queue_full", ahead == QUEUE_BYTES)
        await block.stays_low("o__valid")
        assert taken == [transfer.take for transfer in transfers if transfer.take]
        assert block["finished"] and not block["illegal"]


@bench(20_000)
@PACES
async def buffer_loader_never_overfills(dut, idle, stall):
    rng = seeded()
    memory, transfers = rng.bytes(MEMORY_BYTES), random_transfers(rng, 4)
    wanted = [word(memory, a) for t in transfers for a in grid(t, t.address, t.stride, COLS)]
    async with Block(dut, "filler") as block:
        cocotb.start_soon(block.send("i", packed(transfers), rng, idle))
        cocotb.start_soon(serve_reads(block, memory, rng, idle, idle))
        level, pops = 0, [False] * Buffer.LATENCY
        while wanted:
            block["o__pop"] = pop = level > 0 and rng.random() >= stall
            await block.tick()
            level += block["memory__arrived"] - pop
            assert level <= designs.LOADER_DEPTH
            cover_load("buffer_full", level > designs.LOADER_DEPTH - BURST)
            pops.append(pop)
            if pops.pop(0):
                assert block["o__data"] == wanted.pop(0)
        await block.stays_low("busy")


@bench(20_000)
@PACES
async def scratchpad_loader_scatters(dut, idle, stall):
    rng, size = seeded(), BLOCKS.activation_bytes
    memory, transfers = rng.bytes(MEMORY_BYTES), random_transfers(rng, 5)
    async with Block(dut, "loader") as block:
        cocotb.start_soon(block.send("i", packed(transfers), rng, idle))
        cocotb.start_soon(serve_reads(block, memory, rng, idle, stall))
        for t in transfers:
            targets = grid(t, t.target, t.target_stride, t.target_step)
            for n, source in enumerate(grid(t, t.address, t.stride, COLS)):
                await block.tick()
                while not block["o__enable"]:
                    assert not block["give"]
                    await block.tick()
                got = block["o__address"], block["o__data"], block["give"]
                assert got == (
                    targets[n] % size,
                    word(memory, source),
                    t.give * (n == len(targets) - 1),
                )
            cover_load("scatter_wraps", targets[0] < size <= targets[-1])
        await block.stays_low("o__enable")


def random_requests(rng, count):
    """Requests that do not overlap, with guard bytes between them."""
    slots = rng.permutation(MEMORY_BYTES // (2 * BURST * COLS))[:count]
    counts = rng.choice([1, 1, 2, BURST], count)
    return [
        {"address": int(slot) * 2 * BURST * COLS, "count": int(n)}
        for slot, n in zip(slots, counts, strict=True)
    ]


@bench(20_000)
@PACES
async def reader_returns_each_clients_vectors(dut, idle, stall):
    rng, base = seeded(), 0x12345
    memory, bursts = rng.bytes(MEMORY_BYTES), deque()
    asked = [random_requests(rng, 12) for _ in range(designs.CLIENTS)]
    wanted = [
        [
            (word(memory, r["address"] + COLS * n), n == r["count"] - 1)
            for r in rs
            for n in range(r["count"])
        ]
        for rs in asked
    ]

    async def accept():
        while True:
            bursts.append(unpack(axi.BURST, await block.receive("ar", rng, stall)))
            cover_reader("most_bursts", len(bursts) == 16)
            assert len(bursts) <= 16

    async def answer():
        while True:
            if not bursts:
                await block.tick()
                continue
            start, last = bursts[0].addr - base * PAGE_BYTES, bursts[0].len
            data = [word(memory, start + n * BUS_BYTES, BUS_BYTES) for n in range(last + 1)]
            beats = [pack(BUS.r.p.shape(), data=d, last=n == last) for n, d in enumerate(data)]
            await block.send("r", beats, rng, idle)
            bursts.popleft()

    async with Block(dut, "reader") as block:
        block["window"] = pack(WINDOW, base=base, size=MEMORY_BYTES // PAGE_BYTES)
        clients = [f"clients__{n}" for n in range(designs.CLIENTS)]
        for client, requests in zip(clients, asked, strict=True):
            items = [pack(REQUEST, **request) for request in requests]
            cocotb.start_soon(block.send(f"{client}__request", items, rng, idle))
        cocotb.start_soon(accept())
        cocotb.start_soon(answer())
        while any(wanted):
            await block.tick()
            cover_reader("contention", all(block[f"{c}__request__valid"] for c in clients))
            for client, due in zip(clients, wanted, strict=True):
                if block[f"{client}__arrived"]:
                    assert (block[f"{client}__vector"], block[f"{client}__last"]) == due.pop(0)
        await block.stays_low("ar__valid")
        assert block["quiet"] and not block["outside"] and not block["bus_error"]


@bench(20_000)
@PACES
async def writer_writes_each_byte_once(dut, idle, stall):
    rng, base, layout = seeded(), 0xABCDE, Writer(BLOCKS).i.payload.shape()
    memory, sources, items, gives = bytearray(rng.bytes(MEMORY_BYTES)), (deque(), deque()), [], []
    wanted, bursts, beats, answers = memory.copy(), deque(), deque(), []
    for request in random_requests(rng, 25):
        tag = {"source": int(rng.integers(2)), "give": int(rng.integers(32))}
        content, address = rng.bytes(request["count"] * COLS), request["address"]
        wanted[address : address + len(content)] = content
        sources[tag["source"]].extend(word(content, n) for n in range(0, len(content), COLS))
        items.append(pack(layout, request=request, tag=tag))
        gives.append(tag["give"])
    cover_writer("both_sources", all(sources))

    async def collect(channel, into):
        while True:
            # AXI lets a memory wait for data before it takes an address.
            while channel == "aw" and idle and not beats:
                block["aw__ready"] = 0
                await block.tick()
            into.append(
                unpack(getattr(BUS, channel).p.shape(), await block.receive(channel, rng, stall))
            )
            cover_writer("data_before_address", beats and not bursts)

    async def commit():
        while True:
            await block.tick()
            if bursts and len(beats) > bursts[0].len:
                burst = bursts.popleft()
                for n in range(burst.len + 1):
                    beat, address = beats.popleft(), burst.addr - base * PAGE_BYTES + n * BUS_BYTES
                    assert (beat.last, beat.strb) == (n == burst.len, 2**BUS_BYTES - 1)
                    memory[address : address + BUS_BYTES] = beat.data.to_bytes(BUS_BYTES, "little")
                await block.send("b", [0], rng, idle)

    async with Block(dut, "writer") as block:
        block["window"] = pack(WINDOW, base=base, size=MEMORY_BYTES // PAGE_BYTES)
        for work in (
            block.send("i", items, rng, idle),
            collect("aw", bursts),
            collect("w", beats),
            commit(),
        ):
            cocotb.start_soon(work)
        pops = [0] * Buffer.LATENCY
        while len(answers) < len(gives):
            if popped := pops.pop(0):
                block[f"vectors__{popped - 1}"] = sources[popped - 1].popleft()
            await block.tick()
            pops.append(block["pop"])
            answers.extend([block["give"]] * block["answered"])
        await block.stays_low("w__valid")
        assert (memory, answers, block["quiet"]) == (wanted, gives, 1)
