"""Cuts a group of stages into bands: horizontal strips that pass through all of them in turn.

In each band a stage makes just the rows that the later ones need so far. So only a window of each
tensor has to be on the chip, and no row is computed twice.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from systoflow_hw.isa.effects import ceil_div
from systoflow_systolic.compiler.ir import Buffer, Role, Stage, Tensor

Band = list[Stage]
"""A part of each stage that has work in the band, in order."""


class Rows(NamedTuple):
    """The axis along which a stage is cut into bands, and its size. With 1, it cannot be."""

    axis: int
    size: int


def rows_of(stage: Stage) -> Rows:
    """The axis that bands cut: the outermost, unless that is reduced, or is a sweep's channels."""
    axis = next((axis for axis, size in enumerate(stage.shape) if size > 1), None)
    if axis is None or axis in stage.reduced or (stage.sweep and axis == len(stage.shape) - 1):
        return Rows(0, 1)
    return Rows(axis, stage.shape[axis])


def is_local(stage: Stage) -> bool:
    """Whether a stage keeps to a short stretch of its buffers, as an image's top border does."""
    views = stage.result, *(x for x in stage.reads if x.buffer.role is Role.TEMPORARY)
    return all(4 * len(view.span) <= view.buffer.size for view in views)


def part_of(stage: Stage, start: int, stop: int) -> Stage:
    """The stage that computes only the rows from `start` up to `stop`."""
    rows = rows_of(stage)
    return stage if rows.size == 1 else stage.part(rows.axis, start, stop)


def cut_into_bands(stages: Sequence[Stage], count: int) -> list[Band]:
    """Interleave stages in up to `count` bands, with the same effect as running each whole in turn.

    A stage whose result no later one reads advances by an equal share in each band. Going backwards
    from those, every other stage advances just far enough for what the later ones read or
    overwrite.
    """
    last_reader = {x.buffer: n for n, stage in enumerate(stages) for x in stage.reads}
    rows_done, bands = [0] * len(stages), []
    for number in range(1, count + 1):
        later, backwards = _Reach(), []
        for index, stage in reversed(list(enumerate(stages))):
            end = later.rows_needed(stage)
            if number == count or last_reader.get(stage.result.buffer, -1) <= index:
                end = max(end, _share_of_rows(stage, number, count))
            if end > rows_done[index]:
                part = part_of(stage, rows_done[index], end)
                backwards.append(part)
                later.add(part)
                rows_done[index] = end
        if backwards:
            bands.append(backwards[::-1])
    return bands


def _share_of_rows(stage: Stage, number: int, count: int) -> int:
    """The rows that a stage has made by the end of a band, if it advances evenly.

    A local stage runs whole, in the band that reaches its place in the buffer.
    """
    rows, result = rows_of(stage).size, stage.result
    if is_local(stage):
        return rows if result.span.start * count < result.buffer.size * number else 0
    return rows * number // count


class _Reach:
    """How far into each buffer some stages of one band read, and write."""

    def __init__(self) -> None:
        self._read: dict[Buffer, int] = defaultdict(int)
        self._written: dict[Buffer, int] = defaultdict(int)

    def add(self, stage: Stage) -> None:
        """Count one more stage."""
        result = stage.result
        self._written[result.buffer] = max(self._written[result.buffer], result.span.stop)
        for view in stage.reads:
            self._read[view.buffer] = max(self._read[view.buffer], view.span.stop)

    def rows_needed(self, stage: Stage) -> int:
        """An earlier stage's rows that must go first: they write what these use, or the reverse."""
        made = stage.result.buffer
        rows = _rows_before(stage, stage.result, max(self._read[made], self._written[made]))
        return max([rows, *(_rows_before(stage, x, self._written[x.buffer]) for x in stage.reads)])


def _rows_before(stage: Stage, view: Tensor, end: int) -> int:
    """How many of the stage's rows may touch the view's buffer below the element `end`."""
    rows = rows_of(stage)
    if not end or end <= view.span.start:
        return 0
    is_by_row = rows.size > 1 and (view is stage.result or view in stage.operands.values())
    if not is_by_row or view.strides[rows.axis] <= 0 or (stage.sweep and view is not stage.result):
        return rows.size
    return min(ceil_div(end - view.span.start, view.strides[rows.axis]), rows.size)


def windows_of(bands: Sequence[Band]) -> dict[Buffer, list[range]]:
    """For each buffer, the elements that must be at hand in each band: in use, or used again."""
    spans: dict[Buffer, list[list[range]]] = defaultdict(lambda: [[] for _ in bands])
    for number, band in enumerate(bands):
        for stage in band:
            for tensor in (stage.result, *stage.reads):
                spans[tensor.buffer][number].append(tensor.span)
    return {buffer: _windows(by_band, buffer.size) for buffer, by_band in spans.items()}


def _windows(spans: Sequence[Sequence[range]], size: int) -> list[range]:
    """Each band's window: from the lowest element still to be used, to the highest used so far."""
    lowest = [min([size, *(span.start for span in used)]) for used in spans]
    highest = [max([0, *(span.stop for span in used)]) for used in spans]
    starts = list(accumulate(reversed(lowest), min))[::-1]
    return list(map(range, starts, accumulate(highest, max)))
