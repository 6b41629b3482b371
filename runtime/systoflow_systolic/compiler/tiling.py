"""How a stage is cut into pieces that fit the core.

A *band* is a rectangle of output pixels that fits the accumulators. A *job* is one block of output
channels of one band. Its sum is cut into *pieces*, each of which is one MATRIX instruction and
reads one *box* of the input from the scratchpad.
"""

import itertools
import math
from typing import NamedTuple

from systoflow_hw.config import Config
from systoflow_hw.isa import MatrixMode
from systoflow_systolic.compiler.memory import ceil_div
from systoflow_systolic.compiler.stages import Axis, Geometry

MAX_DWELL = 3


class Piece(NamedTuple):
    """Part of a sum: some input channels, under some rows and columns of the kernel."""

    channels: range
    rows: range
    columns: range

    def blocks(self, cols: int) -> range:
        return range(self.channels.start // cols, ceil_div(self.channels.stop, cols))


class Tiling(NamedTuple):
    height: int
    width: int
    """The largest band."""
    blocks: int
    kernel_rows: int
    kernel_columns: int
    """The largest piece."""
    tail: int = 0
    """Input blocks that get a last piece of their own, so that the rest need not wait for them."""

    def pieces(self, geometry: Geometry, span: range, cols: int) -> list[Piece]:
        first, end = span.start // cols, ceil_div(span.stop, cols)
        cuts = [*range(first, max(first + 1, end - self.tail), self.blocks), end]
        if 0 < self.tail < end - first:
            cuts.insert(-1, end - self.tail)
        channels = [
            range(max(span.start, start * cols), min(span.stop, stop * cols))
            for start, stop in itertools.pairwise(cuts)
        ]
        rows = even_parts(geometry.y.taps, self.kernel_rows)
        columns = even_parts(geometry.x.taps, self.kernel_columns)
        return list(itertools.starmap(Piece, itertools.product(channels, rows, columns)))


class Loops(NamedTuple):
    """How the array walks one row of a piece's kernel. Steps are in bytes of the scratchpad."""

    pitch: int
    """From one pixel to the next."""
    x_step: int
    kernel_cols: int
    kernel_x_step: int
    chunks: int = 1
    taps: int = 1
    dwell: int = 1

    def tiles(self, piece: Piece) -> int:
        return len(piece.rows) * self.kernel_cols * self.chunks


def loops_for(geometry: Geometry, piece: Piece, config: Config) -> Loops:
    """The walk with the fewest cycles. It is the same for every band, so they share weights."""
    x, width, channels = geometry.x, len(piece.columns), len(piece.channels)
    pitch = channels if geometry.packed else len(piece.blocks(config.cols)) * config.cols
    tap_step = x.dilation * pitch if width > 1 else 0
    if geometry.mode == MatrixMode.DENSE:
        each = ceil_div(channels, config.rows)
        together = ceil_div((width - 1) * tap_step + channels, config.rows)
        if together < width * each:
            return Loops(pitch, x.stride * pitch, 1, 0, chunks=together)
        return Loops(pitch, x.stride * pitch, width, tap_step, chunks=each)
    # Rows of the array can hold neighbouring taps, which then share one pass over the line.
    passes = ceil_div(width, config.filter_taps)
    taps = ceil_div(width, passes)
    dwell, misaligned = divmod(x.stride, x.dilation) if x.outputs > 1 else (1, 0)
    # Taps beyond the kernel need a weight of 0, or to lie outside the box.
    overruns = geometry.mode == MatrixMode.SUM and width % taps and x.outputs > 1
    unfit = geometry.mode == MatrixMode.MAX or misaligned or overruns or dwell > MAX_DWELL
    if unfit or passes * dwell >= width:
        return Loops(pitch, x.stride * pitch, width, tap_step)
    return Loops(pitch, tap_step, passes, taps * tap_step if passes > 1 else 0, 1, taps, dwell)


def line_step(y: Axis, outputs: int, taps: int) -> int:
    """Of every so many lines, the windows read only one."""
    return math.gcd(y.stride * (outputs > 1), y.dilation * (taps > 1)) or 1


def even_parts(size: int, most: int) -> list[range]:
    """The fewest parts of at most `most`, as equal as can be, the longer ones first."""
    count = ceil_div(size, most)
    cuts = [ceil_div(size * index, count) for index in range(count + 1)]
    return list(itertools.starmap(range, itertools.pairwise(cuts)))
