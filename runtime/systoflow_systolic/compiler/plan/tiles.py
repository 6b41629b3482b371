"""The tiles into which a stage can be cut, each of which is one instruction's work.

A tile is a size along each axis. A sweep has any leading axes, and then six that are named here.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from systoflow_hw.config import Config
from systoflow_hw.isa.effects import ceil_div
from systoflow_systolic.compiler.ir import Stage

Tile = tuple[int, ...]
"""A size along each axis of a stage, and then along each of its sweep's `terms`."""

# A sweep's axes, counted from the end: those of its output, and then the three that are summed.
LINES, COLUMNS, OUTPUTS, TAPS_DOWN, TAPS_ACROSS, INPUTS = range(-6, 0)

_MOST_COUNT = 2**15


class Tiles:
    """The legal tiles of one stage. They are run in the order of the axes, with summed ones last.

    Attributes:
        sizes: the whole stage, as one tile.
        summed: the axes that are added up, whose tiles are pieces of one sum.
        kept: the other axes.
    """

    def __init__(self, stage: Stage, config: Config) -> None:
        self.stage, self._config = stage, config
        rank = len(stage.shape)
        self.sizes: Tile = stage.shape + (stage.sweep.terms if stage.sweep else ())
        self.summed = stage.reduced + tuple(range(rank, len(self.sizes)))
        self.kept = [axis for axis in range(rank) if axis not in self.summed]
        self._granules = [1] * len(self.sizes)  # Each axis is cut only at multiples of these.
        if rank:
            self._granules[rank - 1] = config.cols
        if stage.sweep:
            self._granules[INPUTS] = config.word_bytes

    def largest(self, limits: Mapping[int, int] | None = None) -> Tile:
        """The largest tile that one instruction takes, within any `limits` by axis."""
        most = [_MOST_COUNT] * len(self.sizes)
        for axis, limit in (limits or {}).items():
            most[axis] = min(limit, _MOST_COUNT)
        if sweep := self.stage.sweep:
            # The array takes one image at a time, and as many pixels as the accumulators hold.
            pixels = self._config.accumulator_depth // sweep.image.dtype.itemsize
            most[:LINES] = [1] * len(most[:LINES])
            most[COLUMNS] = self._evened(COLUMNS, min(most[COLUMNS], pixels))
            most[LINES] = min(most[LINES], pixels // most[COLUMNS])
        else:
            for axis in self.summed[:-2]:  # An instruction reduces two loops at most.
                most[axis] = 1
        return self._legal([self._evened(axis, size) for axis, size in enumerate(most)])

    def halves(self, tile: Tile) -> Iterator[Tile]:
        """The tiles that halving one axis gives. A sum of run-time length stays whole."""
        last_axis = len(self.stage.shape) - 1
        for axis, (size, granule) in enumerate(zip(tile, self._granules, strict=True)):
            is_run_time_sum = self.stage.length and axis == last_axis and axis in self.summed
            if size > granule and not is_run_time_sum:
                half = self._evened(axis, ceil_div(size, 2 * granule) * granule)
                yield self._legal([*tile[:axis], half, *tile[axis + 1 :]])

    def counts(self, tile: Tile) -> list[int]:
        """How many such tiles there are along each axis."""
        return [ceil_div(size, step) for size, step in zip(self.sizes, tile, strict=True)]

    def cuts(self, tile: Tile, axis: int) -> list[tuple[int, int]]:
        """Where the tiles start and stop along an axis."""
        size, granule = self.sizes[axis], self._granules[axis]
        count, granules = ceil_div(size, tile[axis]), ceil_div(size, granule)
        ends = [min(ceil_div(n * granules, count) * granule, size) for n in range(count + 1)]
        return list(pairwise(ends))

    def _evened(self, axis: int, most: int) -> int:
        """The least size that needs no more tiles than `most` does."""
        size, granule = self.sizes[axis], self._granules[axis]
        granules = ceil_div(size, granule)
        count = ceil_div(granules, max(most // granule, 1)) if most < size else 1
        return min(ceil_div(granules, count) * granule, size)

    def _legal(self, tile: list[int]) -> Tile:
        """The tile, cut to one block of outputs if its sum is in pieces.

        The accumulators hold the partial sums of only one block.
        """
        if self.stage.sweep and tuple(tile[TAPS_DOWN:]) != self.sizes[TAPS_DOWN:]:
            tile[OUTPUTS] = min(tile[OUTPUTS], self._config.cols)
        return tuple(tile)
