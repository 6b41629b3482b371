"""Chooses which neighbouring stages run together as a group, and in how many bands.

Bands keep large tensors off the bus, and let one band's passes (the vector engine's work) hide
behind another's products (the array's). Against that, each band streams the weights again. Every
possible group gets a rough price in cycles, and the cheapest way through all the stages wins. The
prices only steer this choice: the cycles that users see come from `cycles/`.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.isa.effects import ceil_div
from systoflow_systolic.compiler.ir import Buffer, Stage, Tensor
from systoflow_systolic.compiler.plan.bands import is_local, part_of, rows_of
from systoflow_systolic.compiler.plan.strips import keeps_channels_apart
from systoflow_systolic.compiler.plan.target import (
    HANDOVER,
    PRODUCT_CODE_BYTES,
    VECTOR_LATENCY,
    Target,
    together,
)
from systoflow_systolic.compiler.plan.tiling import Tiler
from systoflow_systolic.compiler.plan.uses import Uses, data, parameters, sweep_room

_COUNTS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 40, 56, 80, 112, 160])
_MOST_STAGES, _MOST_LAYERS = 96, 12  # In one group.
_EXPOSED = 0.5  # Of one band's passes, the share that no product hides.
# On a bus that is always full, each of a stage's cycles on it delays other stages by this much.
_PRESSURE = 0.5
_BAND_PRICE = 20  # Cycles for each stage of each band, in gaps that nothing fills.
_ROOMY = 0.85  # Past this share of the room, one band can seldom overtake another.
_CRAMPED = 0.25  # This share of all the passes then shows.
_SMALL = 0.3  # A tensor up to this share of the room is taken to stay on the chip, whole.
_WHOLE = 0.6  # Up to this share, in all.

Costs = NDArray[np.float64]
"""One for each number of bands in `_COUNTS`."""


class Run(NamedTuple):
    """Stages that run together, by their indices."""

    stages: range
    bands: int
    by_channel: bool = False
    """Whether its bands are strips of channels, and not of rows."""


def choose_runs(uses: Uses, target: Target, room: int) -> list[Run]:
    """Divide all the stages into runs, in order. One that is fused with no other has one band.

    This is a shortest path: the best way to each cut is the best way to an earlier one, and one run
    from there.
    """
    prices = _Prices(uses, target, room)
    cuts = prices.cuts()
    ways = {0: (0.0, Run(range(0), 1))}  # To each cut: its cycles, and its last run.
    for number, end in enumerate(cuts[1:], 1):
        starts = cuts[max(number - _MOST_LAYERS, 0) : number]
        options = [(ways[x.stages.start][0] + price, x) for price, x in prices.runs_to(end, starts)]
        ways[end] = min(options, key=lambda way: (way[0], way[1].stages.start))
    # Follow the choices back from the end.
    runs, end = [], cuts[-1]
    while end:
        run = ways[end][1]
        runs += [run] if run.bands > 1 else [Run(range(n, n + 1), 1) for n in run.stages[::-1]]
        end = run.stages.start
    return runs[::-1]


class _Prices:
    """Estimates the cycles of any range of stages, run apart or fused."""

    def __init__(self, uses: Uses, target: Target, room: int) -> None:
        self._uses, self._target, self._room = uses, target, room
        self._rows = [rows_of(stage).size for stage in uses.stages]
        self._work = np.array([self._work_of(stage) for stage in uses.stages])
        # Weights run ahead, so on a busy bus even a layer with time to spare delays the others.
        array, _, bus = self._work[:, :, 0].sum(axis=0) if uses.stages else (0, 0, 0)
        self._pressure = min(bus / max(array, 1), 1) ** 2 * _PRESSURE
        self._data = [_bytes_by_buffer(data(stage)) for stage in uses.stages]
        self._parameters = [
            sum(x.nbytes for x in parameters(stage) if not uses.can_stay(x.buffer))
            for stage in uses.stages
        ]
        self._images = [
            (stage.sweep and stage.sweep.image.buffer, sweep_room(stage, target))
            for stage in uses.stages
        ]
        self._sizes = {buffer: uses.size(buffer) for found in self._data for buffer in found}
        self._halos = [_halos(stage) for stage in uses.stages]
        self._barriers = [self._barrier(index) for index in range(len(uses.stages))]

    def cuts(self) -> list[int]:
        """Where a group may start: with a layer, or at either end of what cannot be fused."""
        stages, cuts = self._uses.stages, {0, len(self._uses.stages)}
        for index, barrier in enumerate(self._barriers[1:], 1):
            if stages[index].layer != stages[index - 1].layer:
                cuts.add(index)
            if barrier >= 0 and stages[barrier].layer == stages[index].layer:
                cuts |= {barrier + 1, index}
        return sorted(cuts)

    def runs_to(self, end: int, starts: Sequence[int]) -> Iterator[tuple[float, Run]]:
        """The best run of each kind from each of some cuts to a later one, with its cycles."""
        ranges = [range(start, end) for start in reversed(starts)]
        yield self.apart(ranges[0]), Run(ranges[0], 1)
        kinds = (self.can_fuse, self.fused, False), (self.can_strip, self.in_strips, True)
        for is_possible, price, by_channel in kinds:
            for stages in itertools.takewhile(is_possible, ranges):
                if len(stages) > 1:
                    costs = price(stages)
                    yield costs.min(), Run(stages, int(_COUNTS[costs.argmin()]), by_channel)

    def can_strip(self, stages: range) -> bool:
        """Whether the stages are few enough, and keep their channels apart."""
        is_apart = keeps_channels_apart(self._uses.stages[stages.start : stages.stop])
        return len(stages) <= _MOST_STAGES and is_apart

    def can_fuse(self, stages: range) -> bool:
        """Whether the stages are few enough, and none needs all the results of another of them."""
        is_free = all(self._barriers[index] < stages.start for index in stages)
        return len(stages) <= _MOST_STAGES and is_free

    def apart(self, stages: range) -> float:
        """The cycles of these stages, one after another."""
        total = 0.0
        for index in stages:
            array, vector, bus = self._work[index, :, 0]
            spilled = (size for x, size in self._data[index].items() if not self._is_small(x))
            bus += self._target.bus_cycles(sum(spilled))
            total += together(array + HANDOVER * (array > 0), vector, bus) + self._pressure * bus
        return total

    def fused(self, stages: range) -> Costs:
        """The cycles of these stages as a group, or infinity where they do not fit."""
        uses, work = self._uses, self._work[stages.start : stages.stop]
        array, vector, bus = work.sum(axis=0)
        passes = work[work[:, 0, 0] == 0, 1].sum(axis=0)
        windows, copied, inner, skew = self._windows(stages)
        # What must cross the bus: all that the group uses, but for what it makes and uses up
        # itself, and for small tensors that can stay whole.
        moved: dict[Buffer, int] = defaultdict(int)
        for index in stages:
            for buffer, size in self._data[index].items():
                moved[buffer] = min(moved[buffer] + size, buffer.nbytes)
        whole = 0
        for buffer in sorted(moved, key=self._sizes.__getitem__):
            if (
                buffer in inner
                and buffer not in uses.outputs
                and uses.readers[buffer][-1] in stages
            ):
                del moved[buffer]
            elif self._is_small(buffer) and whole + self._sizes[buffer] <= _WHOLE * self._room:
                whole += self._sizes[buffer]
                del moved[buffer]
        # Room for the parameters, and for two tiles of what crosses the bus.
        fixed, traffic = sum(self._parameters[stages.start : stages.stop]), sum(moved.values())
        images = (self._images[index] for index in stages)
        least = max((room for x, room in images if x in moved and x not in inner), default=0)
        tiles = np.maximum(np.minimum(2 * traffic / _COUNTS, self._room / 6), least)
        # The cycles: work that overlaps, the passes at the group's two ends, and each band's gaps.
        vector = vector + copied * (_COUNTS - 1)
        bus = bus + self._target.bus_cycles(traffic)
        cycles = together(array, vector, bus) + (
            _EXPOSED * passes * (1 / _COUNTS + skew / 2) + HANDOVER
        ) * (array > 0)
        cycles += self._pressure * bus + _BAND_PRICE * len(stages) * _COUNTS
        needed = windows + whole + fixed + tiles
        cycles += _CRAMPED * passes * (needed > _ROOMY * self._room)
        fits = needed <= self._room
        is_cut = (_COUNTS > 1) & (max(self._rows[index] for index in stages) >= _COUNTS)
        return np.where(fits & is_cut, cycles, np.inf)

    def in_strips(self, stages: range) -> Costs:
        """The cycles of these stages in strips, or infinity where they do not fit."""
        uses, work = self._uses, self._work[stages.start : stages.stop, :, 0]
        array, vector, bus = work.sum(axis=0)
        passes = work[work[:, 0] == 0, 1].sum()
        inner = uses.inner(stages)
        outer = {x for index in stages for x in self._data[index]} - inner
        vectors = ceil_div(uses.stages[stages[0]].shape[-1], self._target.config.cols)
        share = np.ceil(vectors / _COUNTS) / vectors
        needed = sum(self._sizes[x] for x in outer) + 2 * share * sum(uses.size(x) for x in inner)
        vector = vector + VECTOR_LATENCY * len(stages) * (_COUNTS - 1)
        bus += self._target.bus_cycles(sum(x.nbytes for x in outer if not self._is_small(x)))
        bus = bus + self._target.bus_cycles(PRODUCT_CODE_BYTES * len(stages) * (_COUNTS - 1))
        cycles = together(array, vector, bus) + passes * share + HANDOVER
        cycles += self._pressure * bus + _BAND_PRICE * len(stages) * _COUNTS
        fits = (needed <= _ROOMY * self._room) & all(map(uses.can_stay, outer))
        # Where the bus is the limit and there is no pass to hide, strips would only add code.
        helps = (array > 0) & ((passes > 0) | (bus < array + vector))
        return np.where(fits & helps & (_COUNTS > 1) & (vectors >= _COUNTS), cycles, np.inf)

    def _windows(self, stages: range) -> tuple[Costs, float, set[Buffer], float]:
        """What bands cost for the tensors that are made and read within these stages.

        It gives the bytes of their windows on the chip; the cycles to copy their halos, the rows
        that two bands share, from one window to the next; those buffers; and the skew, which is the
        share of its rows by which the first stage runs ahead of the last.
        """
        uses, live = self._uses, np.zeros((len(stages), len(_COUNTS)))
        carried, largest = np.zeros(len(_COUNTS)), np.zeros(len(_COUNTS))
        halos: dict[Buffer, float] = defaultdict(float)
        skew, copied, inner = 0.0, 0.0, set()  # Earlier stages run ahead by a share of their rows.
        for index in reversed(stages):
            buffer = uses.stages[index].result.buffer
            readers = [n for n in uses.readers.get(buffer, ()) if n in stages]
            if readers and uses.can_stay(buffer) and uses.writers[buffer][0] == index:
                inner.add(buffer)
                size, halo = self._sizes[buffer], halos[buffer]
                rows = max(self._rows[n] for n in uses.writers[buffer])
                share = np.ceil(rows / _COUNTS) / rows + max(skew, halo)
                window = np.minimum(share, 1) * size
                live[index - stages.start : readers[-1] - stages.start + 1] += window
                largest = np.maximum(largest, window * (not halo))
                carried += window * bool(halo)
                copied += halo * size / self._target.config.lanes + VECTOR_LATENCY * bool(halo)
            for read, shared in self._halos[index].items():
                halos[read] = max(halos[read], shared or 0)
            skew += max((halo or 0 for halo in self._halos[index].values()), default=0) / 2
        return live.max(axis=0) + carried + largest / 2, copied, inner, skew

    def _is_small(self, buffer: Buffer) -> bool:
        """Whether the buffer can be expected to stay on the chip, whole."""
        return self._uses.can_stay(buffer) and self._sizes[buffer] <= _SMALL * self._room

    def _work_of(self, stage: Stage) -> Costs:
        """The cycles of the array, the vector engine and the bus: a row each, by number of bands.

        All but the stage's weights is taken to be on the chip.
        """
        layout, rows = self._uses.layout, rows_of(stage)

        def place(x: Tensor) -> Tensor | None:
            return layout(x.buffer).moved(x, x.buffer) if self._uses.can_stay(x.buffer) else None

        tiler = Tiler(stage, place, self._target)
        heights = [ceil_div(rows.size, int(count)) for count in _COUNTS]
        found = {
            height: tiler.work(tiler.largest({rows.axis: height} if rows.size > 1 else {}))
            for height in set(heights)
        }
        return np.array([found[height] for height in heights]).T

    def _barrier(self, index: int) -> int:
        """The last stage before this one that must have ended, whole, before it starts."""
        uses, stage = self._uses, self._uses.stages[index]
        if is_local(stage):
            return -1
        if self._rows[index] == 1:
            return index - 1
        barrier = -1
        for buffer in {x.buffer for x in (stage.result, *stage.reads)}:
            writers = [n for n in uses.writers.get(buffer, ()) if index - _MOST_STAGES <= n < index]
            wide = [n for n in (*writers, index) if not is_local(uses.stages[n])]
            halos = [self._halos[n].get(buffer) for n in wide]
            if writers and (None in halos or not uses.can_stay(buffer)):
                barrier = max(barrier, writers[-1])
        return barrier


def _bytes_by_buffer(views: list[Tensor]) -> dict[Buffer, int]:
    """The bytes that the distinct views cover in each buffer."""
    sizes: dict[Buffer, int] = defaultdict(int)
    for view in dict.fromkeys(views):
        sizes[view.buffer] += view.nbytes
    return sizes


def _halos(stage: Stage) -> dict[Buffer, float | None]:
    """The share of each buffer that one row has in common with the next.

    It is None unless the rows go through the whole buffer, from its start to its end.
    """
    rows, halos = rows_of(stage).size, dict[Buffer, float | None]()
    if rows == 1 or is_local(stage):
        return halos
    middle = rows // 2
    parts = [part_of(stage, row, row + 1) for row in (middle - 1, middle)]
    for before, after in zip(*((part.result, *part.reads) for part in parts), strict=True):
        size, first, second = before.buffer.size, before.span, after.span
        step = max(second.start - first.start, second.stop - first.stop)
        halo = max(first.stop - second.start, 0) / size
        known = halos.get(before.buffer, 0)
        goes_through = step * rows >= 0.6 * size and halo <= 0.5
        halos[before.buffer] = max(halo, known) if goes_through and known is not None else None
    return halos
