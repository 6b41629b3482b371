"""The blocks of the matrix engine, each against a NumPy model."""

import itertools

import cocotb
import numpy as np

from systoflow_hw.core.accumulators import ACTION, Accumulators
from systoflow_hw.core.array import SystolicArray
from systoflow_hw.core.buffer import Buffer
from systoflow_hw.core.feeder import Feeder
from systoflow_hw.core.tiles import MATRIX, TILE
from tests.hw.benches.cover import cover_points
from tests.hw.benches.designs import BLOCKS, WEIGHT_LATENCY
from tests.hw.benches.ports import ROUNDS, Block, as_int, bench, pack, seeded, unpack

ROWS, COLS, TAPS, LANES = BLOCKS.rows, BLOCKS.cols, BLOCKS.filter_taps, BLOCKS.read_bytes

cover_tiles = cover_points("tiles", "three_loops zero_points")
cover_sweep = cover_points("sweep", "no_gap one_slot partial_line filter")
cover_feeder = cover_points("feeder", "wraps cut_left cut_right cut_both line_outside")
cover_weights = cover_points("weights", "no_gap centred ones")
cover_array = cover_points("array", "no_gap largest_sum smallest_sum mode_change")
cover_totals = cover_points("accumulators", "soonest_revisit every_output largest")


def draw(rng, **ranges):
    return {name: int(rng.integers(least, most + 1)) for name, (least, most) in ranges.items()}


@bench(20_000)
@cocotb.parametrize((("idle", "stall"), [(0, 0), (0.7, 0.7)]))
async def tile_walker_counts_the_outer_loops(dut, idle, stall):
    rng, loop, step, flag = seeded(), (1, 3), (-500, 500), (0, 1)
    ranges = {"kernel_rows": loop, "kernel_cols": loop, "chunks": loop, "give": (0, 31)}
    ranges |= dict.fromkeys(("y_start", "x_start", "kernel_y_step", "kernel_x_step"), step)
    ranges |= dict.fromkeys(("clear", "finish", "weight_zero"), flag)
    ops = [draw(rng, **ranges) for _ in range(12 * ROUNDS)]
    async with Block(dut, "tiles") as block:
        cocotb.start_soon(block.send("i", [pack(MATRIX, **op) for op in ops], rng, idle))
        for op in ops:
            counts = op["kernel_rows"], op["kernel_cols"], op["chunks"]
            if op["weight_zero"]:
                tile = unpack(TILE, await block.receive("o", rng, stall))
                assert (tile.zero_points, tile.finish, tile.give) == (1, 0, 0)
                cover_tiles("zero_points")
            for n, (i, j, k) in enumerate(itertools.product(*map(range, counts))):
                last = n == np.prod(counts) - 1
                assert await block.receive("o", rng, stall) == pack(
                    TILE,
                    y=op["y_start"] + i * op["kernel_y_step"],
                    x=op["x_start"] + j * op["kernel_x_step"] + k * ROWS,
                    clear=op["clear"] * (n == 0),
                    finish=int(op["finish"] * last),
                    give=int(op["give"] * last),
                )
            cover_tiles("three_loops", min(counts) > 1)
        await block.stays_low("o__valid")


def slots_of(op, tile):
    """The y, the x and the keeping of each of a sweep's slots."""
    for n in range(op["outputs"]):
        line, column = divmod(n, op["columns"])
        at_end = column == op["columns"] - 1 or n == op["outputs"] - 1
        for slot in range(op["taps"] if at_end else op["dwell"]):
            x = tile["x"] + (column * op["dwell"] + slot) * op["x_step"]
            yield tile["y"] + line * op["y_step"], x, slot == 0, n == slot == 0


@bench(5_000)
async def sweep_visits_every_output(dut):
    rng, small, place = seeded(), (1, 3), (0, 999)
    async with Block(dut, "sweep") as block:
        slots = []
        for _ in range(400 * ROUNDS):
            op = draw(rng, outputs=(1, 7), columns=(1, 4), taps=small, dwell=small)
            op |= draw(rng, x_step=place, y_step=place)
            tile, free = draw(rng, x=place, y=place), len(slots) <= 1
            starting = free and rng.random() < 0.7
            block.set(start=starting, instruction=pack(MATRIX, **op), tile=pack(TILE, **tile))
            await block.tick()
            action = unpack(ACTION, block["action"])
            assert (block["busy"], block["free"]) == (bool(slots), free)
            if slots:
                got = block["place__y"], block["place__x"], action.keep, action.restart
                assert got == slots.pop(0)
                cover_sweep("no_gap", starting)
            else:
                assert not action.keep
            if starting:
                slots = list(slots_of(op, tile))
                cover_sweep("one_slot", len(slots) == 1)
                cover_sweep("partial_line", op["outputs"] % op["columns"])
                cover_sweep("filter", op["taps"] > op["dwell"])


@bench(5_000)
async def feeder_reads_any_bytes_of_the_image(dut):
    rng, size = seeded(), BLOCKS.activation_bytes
    image = rng.integers(-128, 128, size)
    async with Block(dut, "feeder") as block:
        for address in rng.permutation(np.arange(0, size, COLS)):
            vector = as_int(image[address : address + COLS])
            block.set(write__enable=1, write__address=address, write__data=vector)
            await block.tick()
        block.set(write__enable=0, write__data=0)
        due = [None] * Feeder.LATENCY
        for _ in range(300 * ROUNDS):
            p = draw(
                rng, base=(0, 2 * size), y=(-3, 40), x=(-LANES - 1, 14), zero_point=(-128, 127)
            )
            p |= draw(rng, y_limit=(0, 60), x_limit=(-1, 24))
            block.set(**{f"place__{name}": value for name, value in p.items()})
            x = p["x"] + np.arange(LANES)
            addresses = (p["base"] + p["y"] + x) % size
            inside = (x >= 0) & (x < p["x_limit"]) & (0 <= p["y"] < p["y_limit"])
            due.append(list(np.where(inside, image[addresses] - p["zero_point"], 0)))
            await block.tick()
            assert due.pop(0) in (None, block.signed("values", LANES))
            cover_feeder("wraps", addresses[0] > addresses[-1] and inside.any())
            cover_feeder("cut_left", inside[-1] and not inside[0])
            cover_feeder("cut_right", inside[0] and not inside[-1])
            cover_feeder("cut_both", inside.any() and not inside[0] and not inside[-1])
            cover_feeder("line_outside", p["y"] >= p["y_limit"])


@bench(5_000)
async def weight_feeder_centres_each_row(dut):
    rng, cycles = seeded(), 400 * ROUNDS
    rows = rng.integers(-128, 128, (2 * cycles, COLS))
    unread, unused = iter(rows), iter(rows)
    wanted, shown = {}, {}
    async with Block(dut, "weights") as block:
        free_at, zeros, kind = 0, None, None
        for cycle in range(cycles):
            block["start"] = starting = cycle >= free_at and rng.random() < 0.7
            if starting:
                kinds = ["plain", "ones", "zeros", *["centred"] * (zeros is not None)]
                kind = "centred" if kind == "zeros" else rng.choice(kinds)
                count = 1 if kind == "zeros" else int(rng.integers(1, ROWS + 1))
                block.set(count=count, ones=kind == "ones", zero_points=kind == "zeros")
                block["centre"] = kind in ("zeros", "centred")
                for n in range(count):
                    row = np.ones(COLS, int) if kind == "ones" else next(unused)
                    row = row - zeros if kind == "centred" else row
                    wanted[cycle + WEIGHT_LATENCY + n] = None if kind == "zeros" else list(row)
                zeros = {"zeros": row, "centred": zeros}.get(kind)
                cover_weights("no_gap", 0 < cycle == free_at)
                cover_weights("centred", kind == "centred")
                cover_weights("ones", kind == "ones")
                free_at = cycle + count
            if cycle in shown:
                block["buffer__data"] = as_int(shown[cycle])
            await block.tick()
            if block["buffer__pop"]:
                shown[cycle + Buffer.LATENCY] = next(unread)
            assert wanted.get(cycle, [0] * COLS) in (None, block.signed("weights", COLS))


@bench(5_000)
async def array_multiplies_tile_after_tile(dut):
    rng, slots, tiles = seeded(), [], []
    for n in range(24 * ROUNDS):
        depthwise, count = n > 1 and rng.random() < 0.5, ROWS + rng.choice([0, 0, 5])
        x, w = rng.integers(-255, 256, (count, LANES)), rng.integers(-255, 256, (ROWS, COLS))
        if n < 2:
            x[:], w[:] = 255, (-255, 255)[n]
        tiles.append((depthwise, w))
        slots += [(n, slot, x[slot]) for slot in range(count)]
        cover_array("no_gap", count == ROWS)
        cover_array("mode_change", n and depthwise != tiles[n - 1][0])
    inputs = np.array([x for *_, x in slots] + [[0] * LANES] * 99)
    due = [None] * SystolicArray(BLOCKS).latency
    async with Block(dut, "array") as block:
        for cycle, (n, slot, x) in enumerate(slots):
            depthwise, w = tiles[n]
            block.set(inputs=x, depthwise=depthwise, swap=slot == 0, weights=w[min(slot, ROWS - 1)])
            filtered = (inputs[cycle : cycle + TAPS, :COLS] * w[:TAPS]).sum(0)
            due.append(list(filtered if depthwise else x[:ROWS] @ w))
            await block.tick()
            sums = block.signed("sums", COLS)
            assert due.pop(0) in (None, sums)
            cover_array("largest_sum", sums[0] == ROWS * 255 * 255)
            cover_array("smallest_sum", sums[0] == -ROWS * 255 * 255)


@bench(10_000)
async def accumulators_merge_sweeps(dut):
    rng, depth, most = seeded(), BLOCKS.accumulator_depth, ROWS * 255 * 255
    totals, plan = np.zeros((depth, COLS), np.int64), []
    for n in range(40 * ROUNDS):
        count = depth if n == 0 else rng.choice([1, 4, depth])
        flags = draw(rng, clear=(n == 0, 1), largest=(0, 1), finish=(0, 1))
        first = len(plan)
        for output in range(count):
            sums = rng.integers(-most, most + 1, COLS)
            merge = np.maximum if flags["largest"] else np.add
            totals[output] = sums if flags["clear"] else merge(totals[output], sums)
            finished = as_int(totals[output], "<i4") if flags["finish"] else None
            plan.append((pack(ACTION, keep=1, restart=output == 0, **flags), sums, finished))
            if rng.random() < 0.1:
                plan.append((pack(ACTION, keep=0, **flags), -sums, None))
        plan += [(0, sums, None)] * (Accumulators.REVISIT - (len(plan) - first))
        cover_totals("soonest_revisit", len(plan) - first == Accumulators.REVISIT)
        cover_totals("every_output", count == depth)
        cover_totals("largest", flags["largest"] and not flags["clear"])
    async with Block(dut, "accumulators") as block:
        for cycle, (action, _, _) in enumerate(plan):
            block.set(action=action, sums=plan[cycle - Accumulators.LEAD][1])
            await block.tick()
            if (earlier := cycle - Accumulators.LEAD - 1) >= 0:
                assert (block["totals"] if block["finished"] else None) == plan[earlier][2]
