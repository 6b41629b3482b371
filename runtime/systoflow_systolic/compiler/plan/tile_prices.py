"""Rough prices for running a stage in tiles of a given size: its cycles, and its room."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from systoflow_hw.isa import Mode
from systoflow_hw.isa.effects import ceil_div
from systoflow_hw.isa.matrix import MIN_TILE_CYCLES, UNBOUNDED
from systoflow_systolic.compiler.ir import Stage, Sweep, Tensor
from systoflow_systolic.compiler.plan.forms import form_of, pitches_of, wanted_pitches
from systoflow_systolic.compiler.plan.target import (
    PASS_CODE_BYTES,
    PRODUCT_CODE_BYTES,
    VECTOR_LATENCY,
    Target,
    Work,
    together,
)
from systoflow_systolic.compiler.plan.tiles import (
    COLUMNS,
    INPUTS,
    LINES,
    OUTPUTS,
    TAPS_ACROSS,
    TAPS_DOWN,
    Tile,
    Tiles,
)

Placement = Callable[[Tensor], Tensor | None]
"""Gives a tensor's view on the chip, or None if it is in memory."""

_EXPOSED = 0.3  # Of the first load and the last store, the share that no other stage hides.
_TILE_PRICE = 20  # Cycles that are worth giving for a tile less: in code, and in time to compile.
_MOST_REACH = UNBOUNDED * 3 // 8  # Bytes under a window. Padded passes go a little further.
_PARTIAL_BYTES = 3 * 8  # A reduction in pieces keeps three int64: the total, and two pieces'.


class Price(NamedTuple):
    """What a whole stage costs in tiles of one size."""

    working: float
    waiting: float
    """Cycles for the first load and the last store."""
    room: float
    """Bytes on the chip, which allow for loading one tile while working on another."""


class _Operand(NamedTuple):
    """A tensor that a stage reads or writes, and the tile's axis for each of its own."""

    tensor: Tensor
    axes: Sequence[int]
    is_image: bool = False


class TilePrices:
    """Prices the tiles of one stage, given which of its tensors are on the chip."""

    def __init__(self, tiles: Tiles, place: Placement, target: Target) -> None:
        self._tiles, self._target, self._config = tiles, target, target.config
        self._stage = stage = tiles.stage
        self._in_memory = [x for x in _operands(stage) if place(x.tensor) is None]
        if sweep := stage.sweep:
            if image := place(sweep.image):
                self._pitches = pitches_of(replace(sweep, image=image), self._config)
            else:
                self._pitches = wanted_pitches(sweep, sweep.image.shape, self._config)
            self._form = form_of(sweep, self._pitches, self._config)

    @property
    def key(self) -> Hashable:
        """Equal for stages with the same prices, which therefore share their best tile."""
        tiles, sweep, largest = self._tiles, self._stage.sweep, self._tiles.largest()
        moved = tuple((x.shape, x.strides, x.dtype) for x, _, _ in self._in_memory)
        windows = sweep and (sweep.mode, sweep.y[:4], sweep.x[:4], self._pitches[:2])
        work = self.work(largest)
        return tiles.sizes, tiles.summed, moved, windows, largest, work, self._stage.length

    def price(self, tile: Tile) -> Price:
        """The stage's work, with the loads and stores of what is in memory."""
        tiles, stage = self._tiles, self._stage
        array, vector, bus = self.work(tile)
        one_of_each, room = 0.0, 1.0
        for operand in self._in_memory:
            shape, transfers = self._part(operand, tile), self._transfers(operand, tile)
            size = math.prod(shape) * operand.tensor.dtype.itemsize
            cycles = self._target.transfer_cycles(size, _run_bytes(operand.tensor, shape))
            bus += cycles * transfers
            one_of_each += cycles
            room += self._bytes_on_chip(operand, shape) * min(transfers, 2)
        if any(tile[axis] < tiles.sizes[axis] for axis in stage.reduced):
            room += _PARTIAL_BYTES * math.prod(tile[axis] for axis in tiles.kept)
        if stage.sweep and (reach := self._reach(stage.sweep, tile)) > _MOST_REACH:
            room += reach  # More than there ever is: coordinates have only so many bits.
        working = float(together(array, vector, bus)) + math.prod(tiles.counts(tile)) * _TILE_PRICE
        return Price(working, one_of_each * _EXPOSED, room)

    def work(self, tile: Tile) -> Work:
        """The cycles that each unit spends on all the tiles, apart from their loads and stores."""
        if self._stage.sweep:
            return self._product_work(self._stage.sweep, tile)
        count = math.prod(self._tiles.counts(tile))
        steps = ceil_div(math.prod(self._stage.shape), self._config.lanes)
        vector = steps * self._step_cycles() + count * VECTOR_LATENCY
        return Work(0, vector, self._target.bus_cycles(count * PASS_CODE_BYTES))

    def _product_work(self, sweep: Sweep, tile: Tile) -> Work:
        """The image passes each tile of weights in `slots` cycles, for each block of outputs."""
        config, form, counts = self._config, self._form, self._tiles.counts(tile)
        *_, height, width, outputs = shape = self._stage.shape
        blocks = math.prod(counts[:OUTPUTS]) * ceil_div(outputs, config.cols)
        weight_tiles = blocks * math.prod(counts[TAPS_DOWN:]) * form.tiles(tile[TAPS_DOWN:], config)
        line_slots = (width / counts[COLUMNS] - 1) * form.dwell + form.taps - form.taps // 3
        slots = height / counts[LINES] * line_slots * sweep.image.dtype.itemsize
        array = weight_tiles * max(slots, config.rows, MIN_TILE_CYCLES)

        steps = math.prod(shape[:-1]) * ceil_div(outputs, config.lanes)
        vector = steps * self._step_cycles() + math.prod(counts[:TAPS_DOWN]) * VECTOR_LATENCY

        streamed = math.prod(counts) * PRODUCT_CODE_BYTES
        if sweep.weights and sweep.is_streamed:
            rows = config.rows if sweep.mode == Mode.DENSE else form.lines * form.taps
            streamed += weight_tiles * rows * config.cols
        return Work(array, vector, self._target.bus_cycles(streamed))

    def _step_cycles(self) -> int:
        """A step of the lanes takes a cycle for each word that it reads, or that it writes."""
        stage, config = self._stage, self._config

        def words(tensor: Tensor) -> int:
            return ceil_div(config.lanes * tensor.dtype.itemsize, config.word_bytes)

        reads = sum(words(x) for x in stage.operands.values() if not x.repeats)
        return max(reads, 1 if stage.reduced else words(stage.result))

    def _part(self, operand: _Operand, tile: Tile) -> list[int]:
        """The shape of what one tile uses of an operand."""
        tensor, sweep = operand.tensor, self._stage.sweep
        pairs = zip(operand.axes, tensor.strides, strict=True)
        shape = [tile[axis] if stride else 1 for axis, stride in pairs]
        if sweep and operand.is_image:
            shape[-3:-1] = map(min, _pixels_under(sweep, tile), tensor.shape[-3:-1])
        return shape

    def _transfers(self, operand: _Operand, tile: Tile) -> int:
        """How often a part of the operand is moved: whenever the next tile needs another."""
        tiles, counts = self._tiles, self._tiles.counts(tile)
        pairs = zip(operand.axes, operand.tensor.strides, strict=True)
        moves_along = {axis for axis, stride in pairs if stride}
        if operand.is_image:
            moves_along |= {*operand.axes[-3:-1], *tiles.summed[:2]}
        transfers = trips = 1
        for axis in (*tiles.kept, *tiles.summed):
            trips *= counts[axis]
            if axis in moves_along and counts[axis] > 1:
                transfers = trips
        return transfers

    def _bytes_on_chip(self, operand: _Operand, shape: list[int]) -> int:
        """The room that a part of this shape takes, with its padding."""
        sweep, config, itemsize = self._stage.sweep, self._config, operand.tensor.dtype.itemsize
        if sweep and operand.is_image:
            return shape[-3] * wanted_pitches(sweep, shape, config).line * itemsize
        if sweep and operand.tensor is sweep.weights:  # They are read in whole tiles.
            shape = [*shape[:-2], *(n + -n % config.word_bytes for n in shape[-2:])]
        return math.prod(shape) * itemsize

    def _reach(self, sweep: Sweep, tile: Tile) -> int:
        """The bytes between the first and the last line, or column, under a tile's windows."""
        (lines, columns), (line, pixel, _) = _pixels_under(sweep, tile), self._pitches
        if any(operand.is_image for operand in self._in_memory):  # Only this part is loaded.
            channels = tile[INPUTS if sweep.mode == Mode.DENSE else OUTPUTS]
            pixel = min(pixel, channels + 2 * self._config.word_bytes)
            line = min(columns, sweep.image.shape[-2]) * pixel
        return max((lines - 1) * line, (columns - 1) * pixel) * sweep.image.dtype.itemsize


def _operands(stage: Stage) -> list[_Operand]:
    """Every tensor of a stage that passes through the scratchpad, but for its tables."""
    rank = len(stage.shape)
    tensors = dict.fromkeys((stage.result, *stage.operands.values()))
    operands = [_Operand(tensor, range(rank)) for tensor in tensors]
    if sweep := stage.sweep:
        *leading, lines, columns, outputs, down, across, inputs = range(rank + 3)
        channels = inputs if sweep.mode == Mode.DENSE else outputs
        operands.append(_Operand(sweep.image, [*leading, lines, columns, channels], is_image=True))
        if sweep.weights and not sweep.is_streamed:
            operands.append(_Operand(sweep.weights, [*leading, down, across, inputs, outputs]))
            if isinstance(sweep.weight_zero, Tensor):
                operands.append(_Operand(sweep.weight_zero, [*leading, outputs]))
    return operands


def _pixels_under(sweep: Sweep, tile: Tile) -> tuple[int, int]:
    """The image's lines and columns under one tile, padding included."""
    down = sweep.y._replace(outputs=tile[LINES], taps=tile[TAPS_DOWN])
    across = sweep.x._replace(outputs=tile[COLUMNS], taps=tile[TAPS_ACROSS])
    return down.reach, across.reach


def _run_bytes(tensor: Tensor, shape: Sequence[int]) -> int:
    """How many bytes of a part of this shape are neighbours in memory."""
    run = 1
    for stride, size in sorted(zip(map(abs, tensor.strides), shape, strict=True)):
        run *= size if stride == run else 1
    return run * tensor.dtype.itemsize
