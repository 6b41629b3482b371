"""Rough prices, in cycles, for running a range of stages apart, in bands or in strips.

They only steer the choice of groups. The cycles that users see come from `cycles/`.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.isa.effects import ceil_div
from systoflow_systolic.compiler.ir import Stage, Tensor
from systoflow_systolic.compiler.plan.bands import rows_of
from systoflow_systolic.compiler.plan.barriers import Halos
from systoflow_systolic.compiler.plan.footprints import BAND_COUNTS, ByCount, Footprints
from systoflow_systolic.compiler.plan.target import (
    HANDOVER,
    PRODUCT_CODE_BYTES,
    VECTOR_LATENCY,
    Target,
    together,
)
from systoflow_systolic.compiler.plan.tile_prices import TilePrices
from systoflow_systolic.compiler.plan.tiles import Tiles
from systoflow_systolic.compiler.plan.uses import Uses

_EXPOSED = 0.5  # Of one band's passes, the share that no product hides.
# On a bus that is always full, each of a stage's cycles on it delays other stages by this much.
_PRESSURE = 0.5
_BAND_PRICE = 20  # Cycles for each stage of each band, in gaps that nothing fills.
_ROOMY = 0.85  # Past this share of the room, one band can seldom overtake another.
_CRAMPED = 0.25  # This share of all the passes then shows.


class GroupPrices:
    """Prices any range of stages, on a chip with `room` bytes. What does not fit costs infinity."""

    def __init__(self, uses: Uses, halos: Sequence[Halos], target: Target, room: int) -> None:
        self._target, self._room = target, room
        self._footprints = Footprints(uses, halos, target, room)
        self._work = np.array([_work_by_count(stage, uses, target) for stage in uses.stages])
        # Weights run ahead, so on a busy bus even a layer with time to spare delays the others.
        array, _, bus = self._work[:, :, 0].sum(axis=0) if uses.stages else (0, 0, 0)
        self._pressure = min(bus / max(array, 1), 1) ** 2 * _PRESSURE

    def apart(self, stages: range) -> float:
        """The cycles of these stages, one after another."""
        total = 0.0
        for index in stages:
            array, vector, bus = self._work[index, :, 0]
            bus += self._target.bus_cycles(self._footprints.traffic_alone(index))
            total += together(array + HANDOVER * (array > 0), vector, bus) + self._pressure * bus
        return total

    def in_bands(self, stages: range) -> ByCount:
        """The cycles of these stages in bands of rows, each of which streams the weights again."""
        footprint = self._footprints.in_bands(stages)
        array, vector, bus, passes = self._total_work(stages)
        vector = vector + footprint.halo_cycles * (BAND_COUNTS - 1)
        bus = bus + self._target.bus_cycles(footprint.traffic)
        at_the_ends = _EXPOSED * passes * (1 / BAND_COUNTS + footprint.skew / 2) + HANDOVER
        cycles = together(array, vector, bus) + at_the_ends * (array > 0)
        cycles += self._overheads(stages, bus)
        cycles += _CRAMPED * passes * (footprint.room > _ROOMY * self._room)
        return np.where((footprint.room <= self._room) & (BAND_COUNTS > 1), cycles, np.inf)

    def in_strips(self, stages: range) -> ByCount:
        """The cycles of these stages in strips of channels, which add nothing but instructions."""
        footprint = self._footprints.in_strips(stages)
        array, vector, bus, passes = self._total_work(stages)[:, 0]
        more_instructions = len(stages) * (BAND_COUNTS - 1)
        vector = vector + VECTOR_LATENCY * more_instructions
        bus += self._target.bus_cycles(footprint.traffic)
        bus = bus + self._target.bus_cycles(PRODUCT_CODE_BYTES * more_instructions)
        cycles = together(array, vector, bus) + passes * footprint.widest + HANDOVER
        cycles += self._overheads(stages, bus)
        # Where the bus is the limit and there is no pass to hide, strips would only add code.
        helps = (BAND_COUNTS > 1) & (array > 0) & ((passes > 0) | (bus < array + vector))
        return np.where((footprint.room <= _ROOMY * self._room) & helps, cycles, np.inf)

    def _total_work(self, stages: range) -> NDArray[np.float64]:
        """As `_work_by_count`, with a fourth row: the vector engine's cycles in passes alone."""
        work = self._work[stages.start : stages.stop]
        is_pass = work[:, 0, 0] == 0
        return np.vstack([work.sum(axis=0), work[is_pass, 1].sum(axis=0)])

    def _overheads(self, stages: range, bus: ByCount) -> ByCount:
        """What the group's use of the bus costs other stages, and the gaps between its bands."""
        cycles: ByCount = self._pressure * bus + _BAND_PRICE * len(stages) * BAND_COUNTS
        return cycles


def _work_by_count(stage: Stage, uses: Uses, target: Target) -> NDArray[np.float64]:
    """The cycles of the array, the vector engine and the bus: a row each, by number of bands.

    All but the stage's weights is taken to be on the chip.
    """

    def on_chip(view: Tensor) -> Tensor | None:
        buffer = view.buffer
        return uses.layout(buffer).moved(view, buffer) if uses.can_stay(buffer) else None

    rows, tiles = rows_of(stage), Tiles(stage, target.config)
    prices = TilePrices(tiles, on_chip, target)
    heights = [ceil_div(rows.size, int(count)) for count in BAND_COUNTS]
    work = {
        height: prices.work(tiles.largest({rows.axis: height} if rows.size > 1 else {}))
        for height in set(heights)
    }
    return np.array([work[height] for height in heights]).T
