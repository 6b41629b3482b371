"""Estimates the room that a group needs on the chip, and the bytes that it moves over the bus.

It does so for every number of bands at once, and cuts nothing, so it is quick enough to try on
every possible group. `groups.py` has the exact figures for those that are chosen.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.isa.effects import ceil_div
from systoflow_systolic.compiler.ir import Buffer, Stage
from systoflow_systolic.compiler.plan.bands import rows_of
from systoflow_systolic.compiler.plan.barriers import Halos
from systoflow_systolic.compiler.plan.target import VECTOR_LATENCY, Target
from systoflow_systolic.compiler.plan.uses import Uses, data, parameters, sweep_room

BAND_COUNTS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 40, 56, 80, 112, 160])
"""The numbers of bands, or of strips, that are tried."""
ByCount = NDArray[np.float64]
"""A figure for each of `BAND_COUNTS`."""

_SMALL = 0.3  # A tensor up to this share of the room is taken to stay on the chip, whole.
_ALL_SMALL = 0.6  # Up to this share, in all.


class BandFootprint(NamedTuple):
    """What a group takes in bands of rows."""

    room: ByCount
    traffic: int
    """Bytes of tensors that cross the bus."""
    halo_cycles: float
    """To copy the rows that two bands share, from the windows of one to those of the next."""
    skew: float
    """The share of its rows by which the first stage runs ahead of the last."""


class StripFootprint(NamedTuple):
    """What a group takes in strips of channels. Its room is infinite where it cannot be cut."""

    room: ByCount
    traffic: int
    widest: ByCount
    """The share of the channels that the widest strip has."""


class _Windows(NamedTuple):
    """The buffers that a group both makes and reads, and what their windows take."""

    buffers: set[Buffer]
    room: ByCount
    halo_cycles: float
    skew: float


class Footprints:
    """Gives the footprint of any range of stages, on a chip with `room` bytes."""

    def __init__(self, uses: Uses, halos: Sequence[Halos], target: Target, room: int) -> None:
        self._uses, self._halos, self._config, self._room = uses, halos, target.config, room
        self._rows = [rows_of(stage).size for stage in uses.stages]
        self._data_bytes = [_data_bytes(stage) for stage in uses.stages]
        self._sweep_rooms = [sweep_room(stage, target) for stage in uses.stages]
        self._parameter_bytes = [
            sum(view.nbytes for view in parameters(stage) if not uses.can_stay(view.buffer))
            for stage in uses.stages
        ]
        self._sizes = {buffer: uses.size(buffer) for used in self._data_bytes for buffer in used}

    def traffic_alone(self, index: int) -> int:
        """The bytes that a stage moves over the bus if it is fused with no other."""
        used = self._data_bytes[index]
        return sum(size for buffer, size in used.items() if not self._is_small(buffer))

    def in_bands(self, stages: range) -> BandFootprint:
        """The room is for windows, small tensors, parameters, and tiles that are on their way."""
        windows = self._windows(stages)
        moved, small_bytes = self._moved(stages, windows.buffers)
        traffic, least_tiles = sum(moved.values()), 0
        for index in stages:
            sweep = self._uses.stages[index].sweep
            if sweep and sweep.image.buffer in moved and sweep.image.buffer not in windows.buffers:
                least_tiles = max(least_tiles, self._sweep_rooms[index])
        tiles = np.maximum(np.minimum(2 * traffic / BAND_COUNTS, self._room / 6), least_tiles)
        parameter_bytes = sum(self._parameter_bytes[stages.start : stages.stop])
        room = windows.room + small_bytes + parameter_bytes + tiles
        has_rows = max(self._rows[index] for index in stages) >= BAND_COUNTS
        room = np.where(has_rows, room, np.inf)
        return BandFootprint(room, traffic, windows.halo_cycles, windows.skew)

    def in_strips(self, stages: range) -> StripFootprint:
        """The room is for two strips of what the stages use up, and for all of what they share."""
        uses = self._uses
        inner = uses.inner(stages)
        shared = {buffer for index in stages for buffer in self._data_bytes[index]} - inner
        vectors = ceil_div(uses.stages[stages[0]].shape[-1], self._config.cols)
        widest = np.ceil(vectors / BAND_COUNTS) / vectors
        room = sum(map(uses.size, shared)) + 2 * widest * sum(map(uses.size, inner))
        can_cut = (vectors >= BAND_COUNTS) & all(map(uses.can_stay, shared))
        traffic = sum(buffer.nbytes for buffer in shared if not self._is_small(buffer))
        return StripFootprint(np.where(can_cut, room, np.inf), traffic, widest)

    def _moved(self, stages: range, banded: set[Buffer]) -> tuple[dict[Buffer, int], int]:
        """The bytes of each buffer that cross the bus, and the room for small ones that need not.

        Nor does a `banded` buffer cross it, unless something after the group needs it.
        """
        uses, small_bytes = self._uses, 0
        moved: dict[Buffer, int] = defaultdict(int)
        for index in stages:
            for buffer, size in self._data_bytes[index].items():
                moved[buffer] = min(moved[buffer] + size, buffer.nbytes)
        for buffer in sorted(moved, key=self._sizes.__getitem__):
            size = self._sizes[buffer]
            is_used_up = buffer in banded and uses.readers[buffer][-1] in stages
            if is_used_up and buffer not in uses.outputs:
                del moved[buffer]
            elif self._is_small(buffer) and small_bytes + size <= _ALL_SMALL * self._room:
                small_bytes += size
                del moved[buffer]
        return moved, small_bytes

    def _windows(self, stages: range) -> _Windows:
        """Size each window, from the last stage back, since a reader's halo widens its input's."""
        uses, buffers = self._uses, set()
        live = np.zeros((len(stages), len(BAND_COUNTS)))  # Bytes, during each stage.
        # A window with a halo lives on into the next band. Of the others, one may overlap it.
        with_halos, largest_without = np.zeros((2, len(BAND_COUNTS)))
        halos: dict[Buffer, float] = defaultdict(float)
        skew = halo_cycles = 0.0
        for index in reversed(stages):
            buffer = uses.stages[index].result.buffer
            readers = [n for n in uses.readers.get(buffer, ()) if n in stages]
            if readers and uses.can_stay(buffer) and uses.writers[buffer][0] == index:
                buffers.add(buffer)
                size, halo = self._sizes[buffer], halos[buffer]
                rows = max(self._rows[n] for n in uses.writers[buffer])
                window = np.minimum(np.ceil(rows / BAND_COUNTS) / rows + max(skew, halo), 1) * size
                live[index - stages.start : readers[-1] - stages.start + 1] += window
                if halo:
                    with_halos += window
                    halo_cycles += halo * size / self._config.lanes + VECTOR_LATENCY
                else:
                    largest_without = np.maximum(largest_without, window)
            for used, share in self._halos[index].items():
                halos[used] = max(halos[used], share or 0)
            skew += max((share or 0 for share in self._halos[index].values()), default=0) / 2
        room = live.max(axis=0) + with_halos + largest_without / 2
        return _Windows(buffers, room, halo_cycles, skew)

    def _is_small(self, buffer: Buffer) -> bool:
        """Whether the buffer can be expected to stay on the chip, whole."""
        return self._uses.can_stay(buffer) and self._sizes[buffer] <= _SMALL * self._room


def _data_bytes(stage: Stage) -> dict[Buffer, int]:
    """The bytes of each buffer that a stage moves through the scratchpad."""
    sizes: dict[Buffer, int] = defaultdict(int)
    for view in dict.fromkeys(data(stage)):
        sizes[view.buffer] += view.nbytes
    return sizes
