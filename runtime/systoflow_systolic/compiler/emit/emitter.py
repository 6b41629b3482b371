"""Walks a plan, band by band and tile by tile, and has a job written for each tile."""

import itertools
from collections.abc import Hashable, Iterable

from systoflow_systolic.compiler.emit.chip import Chip
from systoflow_systolic.compiler.emit.jobs import Segments
from systoflow_systolic.compiler.emit.writer import Box, JobWriter
from systoflow_systolic.compiler.ir import Stage, Tensor
from systoflow_systolic.compiler.plan.groups import Group
from systoflow_systolic.compiler.plan.residency import Plan
from systoflow_systolic.compiler.plan.target import Target
from systoflow_systolic.compiler.plan.tile_prices import TilePrices
from systoflow_systolic.compiler.plan.tiles import Tile, Tiles
from systoflow_systolic.compiler.plan.tiling import best_tile
from systoflow_systolic.compiler.plan.uses import Uses, parameters


class Emitter:
    """Writes all of a plan's jobs as it is made.

    Attributes:
        jobs: in an order that is right, though not yet the fastest.
        notes: how each layer was cut, in words.
    """

    def __init__(self, uses: Uses, plan: Plan, segments: Segments, target: Target) -> None:
        self._target = target
        self._chip = Chip(uses, segments, target.config)
        self._writer = JobWriter(self._chip, plan.stored, segments, target.config)
        self._best_tiles: dict[Hashable, Tile] = {}
        self.jobs = self._writer.jobs
        self.notes: dict[str, str] = {}
        for buffer in plan.resident:
            self._chip.hold(buffer, range(buffer.size))
        for group in plan.groups:
            self._write_group(group)

    def _write_group(self, group: Group) -> None:
        for region in group.regions:
            self._chip.adopt(Tensor.whole(region, [region.size]))
        for number in range(len(group.bands)):
            self._write_band(group, number)
            self._chip.forget_all(but=group.kept)
        self._chip.forget_all()
        for buffer in group.windows:
            self._chip.release(buffer)

    def _write_band(self, group: Group, number: int) -> None:
        """A buffer's window moves on when the band first uses it, and its halo is copied over."""
        to_move = dict(group.windows)
        for stage in group.bands[number]:
            for view in (stage.result, *stage.reads):
                windows = to_move.pop(view.buffer, None)
                if windows and (halo := self._chip.hold(view.buffer, windows[number])):
                    old, new = halo
                    self._writer.add_pass(Stage(layer=stage.layer, a=old, result=new))
            self._write_stage(stage, group)

    def _write_stage(self, stage: Stage, group: Group) -> None:
        """Write one band of a stage: load its parameters, and add a job for each of its tiles."""
        stage, room = self._with_parameters_loaded(stage, group.room)
        tiles = Tiles(stage, self._target.config)
        tile = self._best_tile(tiles, room)
        if stage.sweep or stage.layer not in self.notes:
            self.notes[stage.layer] = _describe(tiles, tile, group)

        def boxes(axes: Iterable[int]) -> list[Box]:
            return list(itertools.product(*(tiles.cuts(tile, axis) for axis in axes)))

        self._writer.add_stage(stage, boxes(tiles.kept), boxes(tiles.summed))

    def _with_parameters_loaded(self, stage: Stage, room: int) -> tuple[Stage, int]:
        """The stage with its tables and its small parameters on the chip, and the room left."""
        loaded = {}
        for view in parameters(stage):
            goes_whole = view.nbytes <= room // 4 or view in stage.tables.values()
            if goes_whole and self._chip.place(view) is None:
                loaded[view] = self._chip.fetch(view)
                room -= view.nbytes
        return stage.viewed(lambda x: x if x is stage.result else loaded.get(x, x)), room

    def _best_tile(self, tiles: Tiles, room: int) -> Tile:
        """The cheapest tile, remembered, since bands and repeated blocks ask for it again."""
        prices = TilePrices(tiles, self._chip.place, self._target)
        if (key := (prices.key, room)) not in self._best_tiles:
            self._best_tiles[key] = best_tile(tiles, prices, room)
        return self._best_tiles[key]


def _describe(tiles: Tiles, tile: Tile, group: Group) -> str:
    """How a stage was cut, as `inspect --program` prints it."""
    sizes = [size for size in tile[: len(tiles.stage.shape)] if size > 1] or [1]
    words = [f"tiles of {' x '.join(map(str, sizes))}"]
    if (count := len(group.bands)) > 1:
        words.insert(0, f"{count} fused {'strips' if group.run.by_channel else 'bands'}")
    if any(tile[axis] < tiles.sizes[axis] for axis in tiles.summed):
        words.append("sums in pieces")
    return ", ".join(words)
