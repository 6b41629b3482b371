"""Puts weights in the order in which the array takes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.config import Config
from systoflow_hw.isa import MatrixMode
from systoflow_systolic.compiler.layouts import pad_last_axis
from systoflow_systolic.compiler.memory import Access, Buffer, HostValue, Loop, View
from systoflow_systolic.compiler.stages import Filters, Geometry
from systoflow_systolic.compiler.streams import tile_vectors
from systoflow_systolic.compiler.tiling import Loops, Piece

Jobs = Sequence[Sequence[tuple[Piece, Loops]]]
"""For each block of outputs, its pieces."""
Reads = list[list[list[Access]]]
"""For each of those pieces, what to stream to the array."""


def weight_reads(filters: Filters, geometry: Geometry, jobs: Jobs, config: Config) -> Reads:
    zeros = filters.zeros or HostValue.of(np.zeros(len(jobs) * config.cols, np.int8))
    zeros = zeros.then(lambda array: pad_last_axis(array, config.cols).reshape(-1, config.cols))
    if isinstance(filters.values, View):
        return _from_memory(filters, filters.values, Buffer(len(jobs), zeros), jobs, config)

    def length_of(piece: Piece, loops: Loops) -> int:
        tiles = loops.tiles(piece) * tile_vectors(geometry.mode, loops.taps, config)
        return bool(filters.zeros) + tiles

    lengths = [[length_of(*part) for part in job] for job in jobs]

    def pack(values: NDArray[Any], zero_vectors: NDArray[Any]) -> NDArray[Any]:
        packed, end = np.empty((buffer.vectors, config.cols), np.int8), 0
        for block, job in enumerate(jobs):
            span = geometry.spans[block]
            if geometry.mode == MatrixMode.DENSE:
                kernel = _dense_kernel(values, filters.groups, block, span, zero_vectors[block])
            else:
                kernel = values[..., span.start : span.stop]
            for (piece, loops), length in zip(job, lengths[block], strict=True):
                vectors, end = packed[end : end + length], end + length
                vectors[:] = zero_vectors[block]  # What no weight replaces then counts as 0.
                _place(vectors[bool(filters.zeros) :], kernel, span, piece, loops, geometry)
        return packed

    buffer = Buffer(sum(map(sum, lengths)), filters.values.then(pack, zeros))
    offsets = iter(np.cumsum([0, *(length for job in lengths for length in job)]).tolist())
    return [[[Access.run(buffer, next(offsets), length)] for length in job] for job in lengths]


def _dense_kernel(
    values: NDArray[Any], groups: int, block: int, span: range, zeros: NDArray[Any]
) -> NDArray[Any]:
    """(height, width, channels of the span, outputs of the block); block-diagonal with groups."""
    cols = len(zeros)
    own = values[..., block * cols : (block + 1) * cols]
    if groups == 1:
        return own[:, :, span.start : span.stop]
    *size, depth, outputs = values.shape
    columns = np.arange(own.shape[-1])
    kernel = np.empty((*size, len(span), len(columns)), np.int8)
    kernel[:] = zeros[: len(columns)]
    firsts = (block * cols + columns) // (outputs // groups) * depth - span.start
    kernel[:, :, firsts + np.arange(depth)[:, None], columns] = own
    return kernel


def _place(
    vectors: NDArray[Any],
    kernel: NDArray[Any],
    span: range,
    piece: Piece,
    loops: Loops,
    geometry: Geometry,
) -> None:
    """Write a piece's weights into the vectors of its tiles."""
    kernel = kernel[piece.rows.start : piece.rows.stop, piece.columns.start : piece.columns.stop]
    by_row = vectors.reshape(len(piece.rows), -1, vectors.shape[-1])
    if geometry.mode == MatrixMode.DENSE:
        kernel = kernel[:, :, piece.channels.start - span.start : piece.channels.stop - span.start]
        shares_tiles = loops.kernel_cols < len(piece.columns)
        apart = by_row.shape[1] // loops.kernel_cols
        tap_step = geometry.x.dilation * loops.pitch if shares_tiles else apart
    else:
        tap_step = 1
    row, vector, byte = by_row.strides
    strides = row, tap_step * vector, vector, byte
    np.ndarray(kernel.shape, np.int8, vectors, strides=strides)[:] = kernel


def _from_memory(
    filters: Filters, matrix: View, zeros: Buffer, jobs: Jobs, config: Config
) -> Reads:
    """A blocked matrix is already in order. Copies of the zero points fill its last tile."""

    def reads(block: int, piece: Piece) -> list[Access]:
        accesses = [Access.run(zeros, block, 1)] if filters.zeros else []
        accesses.append(matrix.patch(0, block, range(1), piece.channels))
        if spare := -len(piece.channels) % config.rows:
            accesses.append(Access(zeros, block, (Loop(spare, 0),)))
        return accesses

    return [[reads(block, piece) for piece, _ in job] for block, job in enumerate(jobs)]
