"""The blocks of the drain, against the arithmetic that the CPU's kernels use."""

import cocotb
import numpy as np

from systoflow.quant import rescale
from systoflow_hw.core.buffer import Buffer
from systoflow_hw.core.requantizer import DRAIN
from systoflow_hw.core.rescale import Rescaler
from systoflow_hw.core.tables import Tables
from systoflow_hw.isa import DrainMode, Rounding
from tests.hw.benches.cover import cover_points
from tests.hw.benches.designs import BLOCKS
from tests.hw.benches.ports import ROUNDS, Block, as_int, bench, pack, seeded

COLS = BLOCKS.cols

cover_rescaler = cover_points(
    "rescaler", "tie_above_zero tie_below_zero rounds_twice beyond_int32 saturates clamps"
)
cover_tables = cover_points("tables", "one both wraps")
cover_drain = cover_points("drain", "raw rescale lookup add keeps_parameters results_full")


def rescaled(sums, multipliers, shifts, rounding, zero_point=0, low=-128, high=127):
    multipliers, shifts = np.atleast_1d(multipliers), np.atleast_1d(shifts)
    rounding = rescale.Rounding[Rounding(rounding).name]
    return rescale.Rescale(multipliers, shifts, rounding, zero_point, low, high)(np.array(sums))


def hard_product(rng):
    """A value, a multiplier and a shift: a tie, one beside a tie, an extreme, or any."""
    multiplier, shift = int(rng.integers(1, 2**31)), int(rng.integers(1, 63))
    halves = 2 * int(rng.integers(-140, 140)) + 1
    match rng.integers(4):
        case 0:
            places, bits = int(rng.integers(1, 24)), int(rng.integers(0, 31))
            return (halves << places - 1) + int(rng.integers(-1, 2)), 1 << bits, places + bits
        case 1:
            return int(rng.choice([-(2**32), 2**32 - 1, 0, -1, 1])), multiplier, shift
        case 2:
            shift = int(rng.integers(31, 35))
            return (halves << shift - 1) // max(multiplier, 2**20), max(multiplier, 2**20), shift
    return int(rng.integers(-(2**32), 2**32)) >> int(rng.integers(32)), multiplier, shift


@bench(5_000)
@cocotb.parametrize(rounding=list(Rounding))
async def rescaler_rounds_as_the_cpu_does(dut, rounding):
    rng = seeded()
    async with Block(dut, "rescaler") as block:
        for zero_point, low, high in (
            (0, -128, 127),
            (-128, -128, 127),
            (127, -128, 127),
            (5, -9, 60),
        ):
            narrowing = {"rounding": rounding, "zero_point": zero_point, "low": low, "high": high}
            block.set(**{f"narrowing__{name}": value for name, value in narrowing.items()})
            due = [None] * Rescaler.LATENCY
            for remaining in reversed(range(120 * ROUNDS)):
                value, multiplier, shift = hard_product(rng)
                valid = remaining >= Rescaler.LATENCY and rng.random() < 0.9
                block.set(valid=valid, values=[value], multipliers=[multiplier], shifts=[shift])
                result = rescaled([value], multiplier, shift, **narrowing).tolist()
                due.append(result if valid else None)
                await block.tick()
                assert (block.signed("results", 1) if block["done"] else None) == due.pop(0)
                if valid:
                    product, inside = value * multiplier, low < result[0] < high
                    once = ((product >> shift - 1) + 1 >> 1) + zero_point
                    tie = inside and product % (1 << shift) == 1 << shift - 1
                    cover_rescaler("tie_above_zero", tie and value > 0)
                    cover_rescaler("tie_below_zero", tie and value < 0)
                    cover_rescaler("rounds_twice", inside and not tie and result != [once])
                    cover_rescaler("beyond_int32", inside and abs(value) > 2**31)
                    cover_rescaler("saturates", abs(once) > 2**20)
                    cover_rescaler("clamps", high < once < 127)


@bench(5_000)
async def tables_add_two_lookups(dut):
    rng = seeded()
    tables = rng.integers(-(2**31), 2**31, (2, 256))
    async with Block(dut, "tables") as block:
        block.set(write=1)  # The rewind must undo these.
        for rewind in (0, 0, 0, 1):
            block["rewind"] = rewind
            await block.tick()
        block["rewind"] = 0
        for word in tables.astype("<i4").view("<u2").ravel():
            block.set(write=1, word=word)
            await block.tick()
            if rng.random() < 0.1:
                block.set(write=0, word=~word)
                await block.tick()
        block["write"] = 0
        for both in (0, 1):
            due = [None] * Tables.LATENCY
            for remaining in reversed(range(100 * ROUNDS)):
                (a, b), valid = rng.integers(-128, 128, (2, 2)), remaining >= Tables.LATENCY
                valid = valid and rng.random() < 0.8
                block.set(both=both, valid=valid, a=a, b=b)
                sums = tables[0, a + 128] + both * tables[1, b + 128]
                due.append(sums.astype(np.int32).tolist() if valid else None)
                await block.tick()
                assert (block.signed("sums", 2) if block["done"] else None) == due.pop(0)
                cover_tables("both" if both else "one", valid)
                cover_tables("wraps", valid and (sums != sums.astype(np.int32)).any())


async def serve_buffer(block, port, items, rng, idle):
    """Stands in for a `Buffer` that fills at a random pace."""
    items, level, shown = list(items), 0, [None] * Buffer.LATENCY
    while True:
        level += level < len(items) and rng.random() >= idle
        block[f"{port}__filled"] = level > 0
        if (item := shown.pop(0)) is not None:
            block[f"{port}__data"] = item
        await block.tick()
        shown.append(items.pop(0) if block[f"{port}__pop"] else None)
        level -= block[f"{port}__pop"]
        assert level >= 0, f"{port} was popped while empty"


def drain_program(rng):
    """Instructions, their sums and operands, and the results that they must give."""
    ops, sums, operands, results = [], [], bytearray(), bytearray()
    modes = [DrainMode.ADD, *rng.permutation(list(DrainMode) * 2 * ROUNDS)]
    for n, mode in enumerate(map(DrainMode, modes)):
        op = {"mode": int(mode), "count": int(rng.integers(1, 30)), "rounding": n % 3}
        op |= {"load_tables": n == 0, "load_channels": n % 2 == 0, "low": -128, "high": 127}
        op |= {"table_multiplier": 3 << 28, "table_shift": 42, "table_low": -100, "table_high": 90}
        if op["load_tables"]:
            tables = rng.integers(-(2**19), 2**19, (2, 256))
            operands += tables.astype("<i4").tobytes()
        if op["load_channels"]:
            bias, multipliers, shifts = rng.integers(
                (-9999, 2**30, 39), (9999, 2**31, 42), (COLS, 3)
            ).T
            words = np.array([bias, multipliers, shifts]).T.astype("<i4", order="C")
            operands += words.view("u1")[:, :9].T.tobytes()
        values = rng.integers(-99999, 99999, (op["count"], COLS))
        result = rescaled(values + bias, multipliers, shifts, op["rounding"])
        if mode >= DrainMode.LOOKUP:
            total = tables[0, result.astype(int) + 128]
            if mode == DrainMode.ADD:
                addends = rng.integers(-128, 128, values.shape)
                operands += addends.astype("i1").tobytes()
                total += tables[1, addends + 128]
            result = rescaled(total, 3 << 28, 42, Rounding.TWICE, low=-100, high=90)
        ops.append(pack(DRAIN, **op))
        sums += [as_int(vector, "<i4") for vector in values]
        results += (values.astype("<i4") if mode == DrainMode.RAW else result).tobytes()
        cover_drain(mode.name.lower())
        cover_drain("keeps_parameters", mode != DrainMode.RAW and not op["load_channels"])
    return ops, sums, *(np.frombuffer(b, f"<u{COLS}").tolist() for b in (operands, results))


@bench(20_000)
@cocotb.parametrize((("idle", "stall"), [(0, 0.9), (0.6, 0)]))
async def drain_engine_paces_its_buffers(dut, idle, stall):
    rng = seeded()
    ops, sums, operands, results = drain_program(rng)
    async with Block(dut, "drain") as block:
        cocotb.start_soon(block.send("i", ops, rng, idle))
        servers = [
            cocotb.start_soon(serve_buffer(block, port, items, rng, idle))
            for port, items in (("sums", sums), ("operands", operands))
        ]
        waiting = 0
        while results:
            block["result_taken"] = taken = waiting > 0 and rng.random() >= stall
            await block.tick()
            if block["push"]:
                assert block["result"] == results.pop(0)
            waiting += block["push"] - taken
            assert waiting <= BLOCKS.staging_vectors, "the results overflow their buffer"
            cover_drain("results_full", waiting > BLOCKS.staging_vectors - 8)
        block["result_taken"] = 0
        await block.stays_low("push")
        assert not block["i__valid"], "the last instruction was never accepted"
        for server in servers:
            server.cancel()
