"""Whole programs on the core, against the instruction-level model."""

import cocotb
import numpy as np

from systoflow_hw import isa
from systoflow_hw.config import TABLE_BYTES
from systoflow_hw.isa import DrainMode, MatrixMode, Queue, Token
from systoflow_hw.registers import COUNTERS, EVENTS, PAGE_BYTES, Fault, Register, Status
from tests.hw.benches.cover import cover_points
from tests.hw.benches.ports import ROUNDS, bench
from tests.hw.benches.system import CHANNELS, CONFIG, System
from tests.hw.programs import random_program
from tests.systolic.compiler.networks import Net

SUCCESS = (Status.DONE | Status.INTERRUPT, Fault.NONE)

cover = cover_points(
    "program",
    "dense depthwise sum max split_sum weight_zero raw rescale lookup add profile compiled"
    f" high_address {' '.join(token.name.lower() for token in Token)}",
)


def slots(op):
    lines = -(-op.outputs // op.columns)
    tiles = op.kernel_rows * op.kernel_cols * op.chunks
    return tiles * ((op.outputs - lines) * op.dwell + lines * op.taps)


def drain_steps(op):
    tables = op.load_tables * (2 if op.mode == DrainMode.ADD else 1)
    steps = 4 if op.mode == DrainMode.RAW else CONFIG.cols // CONFIG.lanes
    table_steps = tables * TABLE_BYTES // min(4, CONFIG.cols)
    return table_steps + op.load_channels * isa.CHANNEL_VECTORS + op.count * steps


async def check_counters(system, program, cycles):
    counted = await system.counters()
    assert [counted[event] for event in EVENTS] == system.activity.tolist()
    assert cycles - 12 <= counted[Register.CYCLES] <= cycles + 4
    assert counted[Register.CYCLES_HIGH] == 0
    assert counted[Register.READ_BEATS] == system.beats["r"]
    assert counted[Register.WRITE_BEATS] == system.beats["w"]
    assert counted[Register.MATRIX_BUSY] == sum(map(slots, program.queues[Queue.MATRIX]))
    assert counted[Register.DRAIN_BUSY] == sum(map(drain_steps, program.queues[Queue.DRAIN]))
    waits = (Register.WAIT_INPUT, Register.WAIT_WEIGHTS, Register.WAIT_DRAIN)
    assert counted[Register.MATRIX_STALLED] == sum(counted[wait] for wait in waits)

    start = system.window.start + program.offset
    records = [system.memory.mem.read(start + at, isa.PROFILE_BYTES) for at in program.profiles]
    rows = [np.frombuffer(record, "<u4")[: len(COUNTERS)] for record in records]
    totals = np.array([[0] * len(COUNTERS), *rows, list(counted.values())], np.int64)
    assert (np.diff(totals, axis=0) >= 0).all() and (np.diff(totals[:, 0]) > 0).all()
    cover("profile", rows)


async def run_random_program(system, steps):
    rng = system.rng
    base, offset = rng.integers(2**31 // PAGE_BYTES - 99, size=2) * PAGE_BYTES
    base, offset = int(base) * int(rng.choice([1, 2])), int(offset)
    offset = min(offset * int(rng.choice([0, 1, 2])), 2**32 - 99 * PAGE_BYTES - base)
    program = random_program(CONFIG, int(rng.integers(2**32)), steps=steps, offset=offset)
    await system.load(program, base)
    started = system.cycle
    assert await system.finish() == SUCCESS
    np.testing.assert_array_equal(system.dump(program), program.expected(CONFIG))
    await check_counters(system, program, system.cycle - started)

    cover("high_address", base + offset >= 2**31)
    for op in program.queues[Queue.MATRIX]:
        cover(MatrixMode(op.mode).name.lower())
        cover("split_sum", not op.clear)
        cover("weight_zero", op.weight_zero)
    for op in program.queues[Queue.DRAIN]:
        cover(DrainMode(op.mode).name.lower())
    for token in {token for ops in program.queues.values() for op in ops for token in op.take}:
        cover(token.name.lower())


@bench(60_000)
@cocotb.parametrize(
    (
        ("latency", "stalls"),
        [
            (1, {}),
            (20, dict.fromkeys(CHANNELS, 0.4)),
            *((1, {channel: 0.9}) for channel in ("aw", "w", "b") if ROUNDS > 1),
            *((1, {channel: 0.8}) for channel in ("ar", "r") if ROUNDS > 1),
            *((latency, {}) for latency in (2, 200) if ROUNDS > 1),
        ],
    )
)
async def random_programs_match_the_model(dut, latency, stalls):
    system = await System(dut).start()
    system.latency, system.stalls = latency, stalls
    for _ in range(max(1, ROUNDS // 2)):
        await run_random_program(system, steps=4)


@bench(60_000)
async def a_compiled_layer_gives_the_cpus_bits(dut):
    net = Net(seed=3)
    x = net.input(1, 4, 3, 4)
    y = net.add(net.conv(x, 4, (3, 3)), x)
    program, base = net.compile(CONFIG, y), 0x4000_0000
    system = await System(dut).start()
    for offset, content in [(0, program.image), *program.writes([net.values[x]])]:
        system.memory.mem.write(base + offset, content)
    await system.launch(base, program.window_bytes, program.queue_bounds)
    assert await system.finish() == SUCCESS
    ((region, unpack),) = program.results
    result = unpack(system.memory.mem.read(base + region.offset, region.size))
    np.testing.assert_array_equal(result, net.values[y])
    cover("compiled")
