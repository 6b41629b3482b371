"""Stages that only move elements: copies, and reshapes and joins that cut across blocks.

The core moves whole vectors, so bytes change places by a product with a matrix of zeros and ones.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.isa import MatrixMode
from systoflow_systolic.compiler import layouts
from systoflow_systolic.compiler.fusion import IDENTITY
from systoflow_systolic.compiler.memory import HostValue, View, round_up
from systoflow_systolic.compiler.stages import (
    Axis,
    Filters,
    Geometry,
    Rescaling,
    Sink,
    Stage,
    block_spans,
)


@cache
def unchanged(cols: int) -> Rescaling:
    return layouts.rescaling(IDENTITY, 0, cols)


def copy(source: View, sink: Sink, pixels: int, channels: int, cols: int) -> Stage:
    spans = block_spans(channels, cols)
    geometry = Geometry(MatrixMode.SUM, 1, Axis.plain(1), Axis.plain(pixels), spans)
    return Stage(geometry, source, sink, unchanged(cols))


def close_gaps(source: View, sink: Sink, pixels: int, widths: Sequence[int], cols: int) -> Stage:
    """Joins parts of `widths` channels, each of which starts a new block of the source."""
    starts = np.cumsum([0, *(round_up(width, cols) for width in widths)])
    picks = np.concatenate([start + np.arange(n) for start, n in zip(starts, widths, strict=False)])
    spans = tuple(
        range(int(picks[span.start]), int(picks[span[-1]]) + 1)
        for span in block_spans(len(picks), cols)
    )
    geometry = Geometry(MatrixMode.DENSE, 1, Axis.plain(1), Axis.plain(pixels), spans)
    selection = HostValue.of(picks).then(partial(_selection, 1, int(starts[-1])))
    return Stage(geometry, source, sink, unchanged(cols), filters=Filters(selection))


def reshape(
    source: View, target: View, elements: int, old: int, new: int, cols: int
) -> Iterator[Stage]:
    """Regroups elements from pixels of `old` channels into pixels of `new`.

    The pattern repeats every lcm(old, new) elements. Each repeat is a line, and each vector of the
    target's line is one stage.
    """
    period = math.lcm(old, new)
    lines = Axis.plain(elements // period)
    source, target = source.as_images(1, period // old), target.as_images(1, period // new)
    for pixel in range(period // new):
        for block, channels in enumerate(block_spans(new, cols)):
            first_pixel, first = divmod(pixel * new + channels.start, old)
            last = first + len(channels) - 1
            taps = last // old + 1
            skipped = first // cols if taps == 1 else 0  # Blocks that hold nothing of interest.
            picks = range(first - skipped * cols, last + 1 - skipped * cols)
            span = picks if taps == 1 else range(old)
            selection = HostValue.of(np.array(picks)).then(partial(_selection, taps, span.stop))
            yield Stage(
                Geometry(MatrixMode.DENSE, 1, lines, Axis(taps, 1, taps), (span,)),
                source.moved(blocks=skipped, pixels=first_pixel),
                Sink(target.moved(blocks=block, pixels=pixel)),
                unchanged(cols),
                filters=Filters(selection),
            )


def _selection(taps: int, channels: int, picks: NDArray[Any]) -> NDArray[np.int8]:
    """Filters whose output n is element `picks[n]` of a row of `taps` pixels."""
    filters = np.zeros((taps * channels, len(picks)), np.int8)
    filters[picks, np.arange(len(picks))] = 1
    return filters.reshape(1, taps, channels, -1)
