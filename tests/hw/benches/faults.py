"""The registers, each way in which a program can go wrong, and the way back."""

import random
from dataclasses import replace
from itertools import permutations

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiResp

from systoflow_hw import isa
from systoflow_hw.isa import Kind, Mode, Operand, Queue
from systoflow_hw.registers import (
    ADDRESS_BITS,
    FAULT_SHIFT,
    PAGE_BYTES,
    QUEUE_BOUNDS,
    Control,
    Fault,
    Register,
    Status,
)
from systoflow_sim.model import ModelBackend
from tests.hw.benches.cover import cover_points
from tests.hw.benches.ports import ROUNDS, bench
from tests.hw.benches.programs import SUCCESS
from tests.hw.benches.system import CHANNELS, CONFIG, System
from tests.hw.programs import assemble, disguised, random_program, wild_instruction

BASE, COLS = 0x8000_0000, CONFIG.cols
SETTINGS = (Register.WINDOW_BASE, Register.WINDOW_SIZE, *QUEUE_BOUNDS)
LOAD = isa.Load(length=8 * COLS, give=Queue.MATRIX)
STORE = isa.Store(take=Queue.VECTOR, at=512, address=1024, length=4 * COLS)
WIDEN = isa.Vector(
    give=Queue.STORE,
    counts=(1, 1, COLS),
    a=Operand(kind=Kind.SUMS),
    result=Operand(512, Kind.INT32),
)
COPY = {  # Widens one vector to int32.
    Queue.LOAD: [LOAD],
    Queue.WEIGHTS: [isa.Weights()],
    Queue.MATRIX: [isa.Matrix(take=Queue.LOAD, mode=Mode.DEPTHWISE)],
    Queue.VECTOR: [WIDEN],
    Queue.STORE: [STORE],
}
DATA = np.random.default_rng(0).bytes(2048)

ILLEGAL = [
    (Queue.LOAD, {"length": 0}),
    (Queue.LOAD, {"counts": (1, 0)}),
    (Queue.WEIGHTS, {"counts": (0, 1, 1)}),
    (Queue.WEIGHTS, {"address": 1}),
    (Queue.WEIGHTS, {"transpose": 1}),
    (Queue.MATRIX, {"give": Queue.MATRIX}),
    (Queue.MATRIX, {"outputs": CONFIG.accumulator_depth + 1}),
    (Queue.MATRIX, {"outputs": CONFIG.accumulator_depth, "wide": 1}),
    (Queue.MATRIX, {"chunks": 0}),
    (Queue.MATRIX, {"taps": CONFIG.filter_taps + 1}),
    (Queue.MATRIX, {"mode": Mode.DENSE, "taps": 2}),
    (Queue.MATRIX, {"wide": 1, "dwell": 2}),
    (Queue.MATRIX, {"lines": 2}),
    (Queue.MATRIX, {"zero_point": 128}),
    (Queue.MATRIX, {"zero_point": -129}),
    (Queue.MATRIX, {"mode": Mode.SUM, "weight_zero": 1}),
    (Queue.VECTOR, {"counts": (1, 0, 1)}),
    (Queue.VECTOR, {"operation": 10}),
    (Queue.VECTOR, {"rounding": 5}),
    (Queue.VECTOR, {"across": 3}),
    (Queue.VECTOR, {"b": Operand(kind=Kind.SUMS)}),
    (Queue.VECTOR, {"result": Operand()}),
    (Queue.VECTOR, {"low": 1, "high": 0}),
    (Queue.STORE, {"length": 0}),
]
WILD = {
    Queue.LOAD: [isa.Load],
    Queue.WEIGHTS: [isa.Weights],
    Queue.MATRIX: [isa.Matrix],
    Queue.VECTOR: [isa.Vector] * 4 + [isa.Table],
    Queue.STORE: [isa.Store] * 4 + [isa.Profile],
}

cover = cover_points(
    "fault",
    "illegal noise read_error fetch_error write_error read_outside write_outside fetch_outside"
    " past_end_of_bus reset_with_reads_open reset_with_writes_open hard_reset locked"
    " wild_busy wild_outside leaves_queue cut_short missing_token",
)
cover_registers = cover_points("registers", "byte_enables every_strobe refused stalled interrupt")


def changed(queue, **fields):
    return assemble(COPY | {queue: [replace(COPY[queue][0], **fields)]}, DATA)


async def resets(system):
    await system.write(Register.CONTROL, Control.RESET)
    while (status := await system.read(Register.STATUS)) & Status.BUSY:
        pass
    assert (status, system.dut.irq.value) == (0, 0)
    assert not system.reads and not system.writes, "a burst was abandoned"


async def recovers(system):
    """After a reset, the core is as new."""
    await resets(system)
    program = assemble(COPY, DATA)
    await system.load(program, BASE)
    assert await system.finish() == SUCCESS
    np.testing.assert_array_equal(system.dump(program), program.expected(CONFIG))


async def stops_with(system, fault):
    assert await system.finish() == (Status.INTERRUPT, fault)


@bench(40_000)
async def illegal_instructions_stop_the_core(dut):
    system = await System(dut).start()
    for queue, fields in ILLEGAL:
        await system.load(changed(queue, **fields), BASE)
        await stops_with(system, Fault.BAD_INSTRUCTION)
        await system.write(Register.CONTROL, Control.RESET)
        cover("illegal")
    await recovers(system)


@bench(20_000)
async def code_cannot_run_past_either_end_of_its_queue(dut):
    system, step = await System(dut).start(), isa.Set(register=1, value=1)
    for queue in Queue:
        whole = assemble({queue: [step]})
        cut = replace(whole, bounds=[min(bound, whole.bounds[-1] - 4) for bound in whole.bounds])
        jumps = [assemble({queue: [isa.Jump(offset=offset), step]}, DATA) for offset in (-4, 400)]
        for program in cut, *jumps:
            await system.load(program, BASE)
            await stops_with(system, Fault.BAD_INSTRUCTION)
            await resets(system)
            cover("cut_short" if program is cut else "leaves_queue")
    await recovers(system)


@bench(40_000)
async def each_queue_waits_for_as_many_tokens_as_it_takes_from_each_other(dut):
    """Those of a third queue are no use to it, nor are those that an earlier program left."""
    system = await System(dut).start()
    for giver, taker in permutations(Queue, 2):
        for given in 3, 1:
            queues = {queue: [isa.Set(give=taker)] * 2 for queue in Queue}
            queues[giver] = [isa.Set(give=~giver)] + [isa.Set(give=taker)] * (given - 1)
            queues[taker] = [isa.Set(take=giver)] * 2
            await system.load(assemble(queues), BASE)
            if given > 1:
                started = system.cycle
                assert await system.finish() == SUCCESS
                enough = system.cycle - started
            else:
                await ClockCycles(dut.clk, enough + 50)
                assert await system.read(Register.STATUS) == Status.BUSY
                await resets(system)
                cover("missing_token")


@bench(20_000)
async def noise_is_no_program(dut):
    system = await System(dut).start()
    system.latency = 40  # Long enough for every queue to have asked before the first one stops.
    for _ in range(3 * ROUNDS):
        system.memory.mem.write(BASE, system.rng.bytes(PAGE_BYTES))
        await system.launch(BASE, PAGE_BYTES, range(0, 64 * len(QUEUE_BOUNDS), 64))
        await stops_with(system, Fault.BAD_INSTRUCTION)
        await system.write(Register.CONTROL, Control.RESET)
        cover("noise")
    await recovers(system)


@bench(30_000)
async def any_legal_instructions_keep_to_the_rules(dut):
    """Those of AXI and of the window, which the monitor checks, and the RTL's own assertions."""
    system, rng = await System(dut).start(), random.Random(cocotb.RANDOM_SEED)
    for _ in range(8 * ROUNDS):
        offset, queues = rng.randrange(2**31 // PAGE_BYTES) * PAGE_BYTES, {}
        for queue, forms in WILD.items():
            ops = [wild_instruction(rng, rng.choice(forms), CONFIG) for _ in range(2)]
            queues[queue] = disguised(rng, ops, DATA, offset)
        program = assemble(queues, DATA, offset=offset)
        system.memory.mem.write(offset, program.memory)
        await system.launch(0, 2**32 - PAGE_BYTES * rng.choice([1, 1, 1, 2**18]), program.bounds)
        await ClockCycles(dut.clk, 1000)
        fault = await system.read(Register.STATUS) >> FAULT_SHIFT
        assert fault in (Fault.NONE, Fault.OUTSIDE_WINDOW)
        cover("wild_outside" if fault else "wild_busy")
        await resets(system)
    await recovers(system)


@bench(20_000)
async def error_responses_stop_the_core(dut):
    system, program = await System(dut).start(), assemble(COPY, DATA)
    places = {"read_error": LOAD.address, "fetch_error": program.bounds[0], "write_error": 1024}
    for point, address in places.items():
        system.memory.broken = range(BASE + address, BASE + address + 1)
        await system.load(program, BASE)
        await stops_with(system, Fault.BUS_ERROR)
        if point != "write_error":
            assert system.dump(program).tobytes() == program.memory, "bad data was used"
        system.memory.broken = range(0)
        await recovers(system)
        cover(point)


@bench(20_000)
async def nothing_outside_the_window_is_touched(dut):
    """The monitor fails any burst outside it."""
    system = await System(dut).start()
    inside = assemble(COPY, DATA)
    cases = {
        "read_outside": (changed(Queue.LOAD, address=PAGE_BYTES - COLS), BASE),
        "write_outside": (changed(Queue.STORE, address=PAGE_BYTES - COLS), BASE),
        "fetch_outside": (replace(inside, bounds=[PAGE_BYTES] * 5 + [PAGE_BYTES + 4]), BASE),
    }
    for point, (program, base) in cases.items():
        await system.load(program, base)
        await stops_with(system, Fault.OUTSIDE_WINDOW)
        await recovers(system)
        cover(point)

    program, last_page = changed(Queue.LOAD, address=PAGE_BYTES), 2**32 - PAGE_BYTES
    system.memory.mem.write(last_page, program.memory)
    await system.launch(last_page, 2 * PAGE_BYTES, program.bounds)
    await stops_with(system, Fault.OUTSIDE_WINDOW)
    cover("past_end_of_bus")

    # A fault stands until the reset: the core neither starts nor takes new settings.
    await system.write(Register.WINDOW_BASE, 0)
    await system.write(Register.CONTROL, Control.START)
    await stops_with(system, Fault.OUTSIDE_WINDOW)
    assert await system.read(Register.WINDOW_BASE) == last_page
    await recovers(system)


@bench(40_000)
@cocotb.parametrize(bursts=["reads", "writes"])
async def a_reset_in_mid_program_leaves_the_bus_clean(dut, bursts):
    system = await System(dut).start()
    system.stalls, system.latency = dict.fromkeys(CHANNELS, 0.3), 30
    for _ in range(ROUNDS):
        program = random_program(CONFIG, int(system.rng.integers(2**32)), steps=3)
        await system.load(program, BASE)
        await system.write(Register.WINDOW_SIZE, 0)
        assert await system.read(Register.WINDOW_SIZE) == program.window_bytes
        assert await system.read(Register.STATUS) == Status.BUSY
        cover("locked")
        while not getattr(system, bursts):
            await ClockCycles(dut.clk, 1)
        cover(f"reset_with_{bursts}_open")
        await recovers(system)


@bench(20_000)
async def the_reset_wire_clears_everything(dut):
    system = await System(dut).start()
    await system.load(random_program(CONFIG, 1, steps=2), BASE)
    await ClockCycles(dut.clk, int(system.rng.integers(300, 500)))
    dut.rst.value = 1
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
    model = ModelBackend(CONFIG)
    for register in Register:
        assert await system.read(register) == model.read_register(register), register.name
    await recovers(system)
    cover("hard_reset")


@bench(20_000)
async def registers_behave_as_the_models_do(dut):
    system, model = await System(dut).start(), ModelBackend(CONFIG)
    rng, host = system.rng, system.host
    for side, names in ((host.write_if, ("aw", "w", "b")), (host.read_if, ("ar", "r"))):
        for name in names:
            pauses = iter(lambda: rng.random() < 0.5, None)
            getattr(side, f"{name}_channel").set_pause_generator(pauses)
    for register in SETTINGS * 4 * ROUNDS:
        first = int(rng.integers(4))
        written = rng.bytes(int(rng.integers(1, 5 - first)))
        word = bytearray(model.read_register(register).to_bytes(4, "little"))
        word[first : first + len(written)] = written
        model.write_register(register, int.from_bytes(word, "little"))
        await host.write(register + first, written)
        assert await system.read(register) == model.read_register(register)
        cover_registers("byte_enables", len(written) < 4)

    offsets = range(0, 1 << ADDRESS_BITS, 4)
    writable = (*SETTINGS, Register.CONTROL)
    writes = [cocotb.start_soon(host.write(o, b"\xff" * 4)) for o in offsets if o not in writable]
    assert {(await write).resp for write in writes} == {AxiResp.SLVERR}
    reads = [cocotb.start_soon(host.read(offset, 4)) for offset in offsets]
    for offset, read in zip(offsets, reads, strict=True):
        answer, known = await read, offset in list(Register)
        value = model.read_register(offset) if known else 0
        assert answer.resp == (AxiResp.OKAY if known else AxiResp.SLVERR)
        assert int.from_bytes(answer.data, "little") == value
    cover_registers("refused")
    cover_registers("stalled")


@bench(10_000)
async def only_enabled_bytes_are_written(dut):
    """Many processors copy a byte into every lane. Only CONTROL's lowest gives commands."""
    system = await System(dut).start()
    for strobes in range(16):
        mask = sum(0xFF << 8 * lane for lane in range(4) if strobes >> lane & 1)
        for register in SETTINGS:
            await system.write(register, 2**32 - 1)
            before = await system.read(register)
            await system.write_lanes(register, 0, strobes)
            assert await system.read(register) == before & ~mask
        await system.launch(0, 0, [0] * len(QUEUE_BOUNDS))
        assert await system.finish() == SUCCESS
        await system.write_lanes(Register.CONTROL, Control.RESET * 0x01010101, strobes)
        assert await system.read(Register.STATUS) == (0 if strobes & 1 else SUCCESS[0])
    cover_registers("every_strobe")


@bench(5_000)
async def the_interrupt_stands_until_it_is_acknowledged(dut):
    system = await System(dut).start()
    await system.launch(0, 0, [0] * len(QUEUE_BOUNDS))
    assert await system.finish() == SUCCESS
    await ClockCycles(dut.clk, 20)
    assert dut.irq.value
    await system.write(Register.CONTROL, Control.ACKNOWLEDGE)
    assert (await system.read(Register.STATUS), dut.irq.value) == (Status.DONE, 0)
    await system.write(Register.CONTROL, Control.START | Control.RESET)
    await ClockCycles(dut.clk, 20)
    assert (await system.read(Register.STATUS), dut.irq.value) == (0, 0)
    cover_registers("interrupt")
