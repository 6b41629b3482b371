"""Whole programs on the core, against the instruction-level model."""

import cocotb
import numpy as np

from systoflow_hw import isa
from systoflow_hw.registers import EVENTS, PAGE_BYTES, Fault, Register, Status
from tests.hw.benches.cover import cover_points
from tests.hw.benches.ports import ROUNDS, bench
from tests.hw.benches.system import CHANNELS, CONFIG, System
from tests.hw.programs import assemble, check_counters, random_program

SUCCESS = (Status.DONE | Status.INTERRUPT, Fault.NONE)

cover = cover_points(
    "program",
    "load store profile weights matrix vector table on_chip transpose split_sum high_address"
    " bank_conflicts weights_held_up",
)
cover_tokens = cover_points("token", "from_load from_weights from_matrix from_vector from_store")


async def run_random_program(system, steps):
    rng = system.rng
    base, offset = rng.integers(2**31 // PAGE_BYTES - 99, size=2) * PAGE_BYTES
    base, offset = int(base) * int(rng.choice([1, 2])), int(offset)
    offset = min(offset * int(rng.choice([0, 1, 2])), 2**32 - 99 * PAGE_BYTES - base)
    program = random_program(CONFIG, int(rng.integers(2**32)), steps=steps, offset=offset)
    await system.load(program, base)
    started = system.cycle
    assert await system.finish() == SUCCESS
    cycles, counted = system.cycle - started, await system.counters()
    np.testing.assert_array_equal(system.dump(program), program.expected(CONFIG))

    assert [counted[event] for event in EVENTS] == system.activity.tolist()
    assert cycles - 12 <= counted[Register.CYCLES] <= cycles + 4
    assert counted[Register.READ_BEATS] == system.beats["r"]
    assert counted[Register.WRITE_BEATS] == system.beats["w"]
    check_counters(CONFIG, program, counted, system.memory.mem.read(base + offset, 1 << 16))

    cover("high_address", base + offset >= 2**31)
    cover("bank_conflicts", counted[Register.BANK_CONFLICTS])
    for op in (op for ops in program.queues.values() for op in ops):
        cover(type(op).__name__.lower())
        cover("split_sum", isinstance(op, isa.Matrix) and not op.clear)
        for flag in ("on_chip", "transpose"):
            cover(flag, getattr(op, flag, 0))
        for giver in op.take:
            cover_tokens(f"from_{giver.name.lower()}")


@bench(100_000)
@cocotb.parametrize(
    (
        ("latency", "stalls"),
        [
            (20, dict.fromkeys(CHANNELS, 0.3)),
            *((1, {channel: 0.8}) for channel in ("aw", "w", "b", "ar", "r") if ROUNDS > 1),
            *((latency, {}) for latency in (1, 200) if ROUNDS > 1),
        ],
    )
)
async def random_programs_match_the_model(dut, latency, stalls):
    system = await System(dut).start()
    system.latency, system.stalls = latency, stalls
    await run_random_program(system, steps=4 * ROUNDS)


@bench(5_000)
async def weights_wait_for_room_in_their_buffer(dut):
    """The array starts only when it is full, and the token behind them waits for the last."""
    system, full, cols = await System(dut).start(), CONFIG.weight_vectors, CONFIG.cols
    text = f"""
    .weights
        weights counts=1,1,{full} strides=0,0,{cols} give=load
        weights counts=1,1,{full} strides=0,0,{cols} address={full * cols}
        set give=store
    .load
        load length=512 take=weights give=matrix
    .matrix
        matrix chunks={2 * full // CONFIG.rows} chunk_step=1 take=load
    .vector
        vector a.kind=sums counts=1,1,{cols} result.kind=int32 result.at=512 give=store
    .store
        store at=512 address={full * cols} length={4 * cols} take=weights|vector
    """
    program = assemble(text, system.rng.bytes(max(2 * full * cols, 512)))
    await system.load(program, 0)
    assert await system.finish() == SUCCESS
    np.testing.assert_array_equal(system.dump(program), program.expected(CONFIG))
    cover("weights_held_up", await system.read(Register.WEIGHTS_STALLED) > 512 // CONFIG.bus_bytes)
