"""What a MATRIX instruction computes, for all its tiles at once."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.config import Config
from systoflow_hw.isa import COORDINATE_BITS, Matrix, MatrixMode
from systoflow_sim.model.fifo import Fifo, Waits

_BLOCK_BYTES = 1 << 17  # Of the image, gathered at once. As floats they still fit a cache.
_EXACT_TERMS = 2**24 // (128 * 256)  # Products of a byte and a weight that float32 sums exactly.

Coordinates = NDArray[np.int32]


class MatrixEngine:
    def __init__(
        self, config: Config, scratchpad: NDArray[np.int8], weights: Fifo, sums: Fifo
    ) -> None:
        self._config = config
        self._scratchpad = scratchpad
        self._weights = weights
        self._sums = sums
        self._accumulators = np.zeros((config.accumulator_depth, config.cols), np.int32)

    def execute(self, op: Matrix) -> Waits[None]:
        if op.mode == MatrixMode.DENSE:
            totals = self._dense(op, (yield from self._take_weights(op, self._config.rows)))
        elif op.mode == MatrixMode.DEPTHWISE:
            totals = self._by_column(op, (yield from self._take_weights(op, op.taps)))
        else:
            totals = self._by_column(op, None)
        accumulators = self._accumulators[: op.outputs]
        if op.clear:
            accumulators[:] = totals
        elif op.mode == MatrixMode.MAX:
            np.maximum(accumulators, totals, out=accumulators)
        else:
            accumulators += totals
        if op.finish:
            yield from self._sums.put(accumulators.copy())

    def _take_weights(self, op: Matrix, tile_vectors: int) -> Waits[NDArray[np.float32]]:
        count = op.kernel_rows * op.kernel_cols * op.chunks * tile_vectors
        vectors = yield from self._weights.take(op.weight_zero + count)
        weights = vectors[op.weight_zero :].astype(np.float32)
        if op.weight_zero:
            weights -= vectors[0]
        return weights

    def _dense(self, op: Matrix, weights: NDArray[np.float32]) -> NDArray[np.int32]:
        totals = np.zeros((op.outputs, self._config.cols), np.int32)
        parts = [slice(k, k + _EXACT_TERMS) for k in range(0, len(weights), _EXACT_TERMS)]
        # The chunks at one kernel position are neighbours, so they are read as one span.
        spans = self._gather(op, np.zeros(1, np.int32), op.chunks * self._config.rows)
        for outputs, image in spans:
            values = image.reshape(len(image), -1).astype(np.float32)
            for part in parts:
                totals[outputs] += (values[:, part] @ weights[part]).astype(np.int32)
        if op.zero_point:
            ones = np.ones(len(weights), np.float32)
            for part in parts:
                totals -= op.zero_point * (ones[part] @ weights[part]).astype(np.int32)
        return totals

    def _by_column(self, op: Matrix, weights: NDArray[np.float32] | None) -> NDArray[np.int32]:
        cols = self._config.cols
        totals = np.empty((op.outputs, cols), np.int32)
        shifts = _grid((op.chunks, self._config.rows), (op.taps, op.x_step))
        for outputs, image in self._gather(op, shifts, cols):
            values = np.subtract(image, op.zero_point, dtype=np.int32)
            if weights is not None:
                totals[outputs] = np.einsum("ntc,tc->nc", values, weights.astype(np.int32))
            elif op.mode == MatrixMode.SUM:
                totals[outputs] = values.sum(axis=1, dtype=np.int32)
            else:
                tiles = values.reshape(len(values), -1, op.taps, cols)
                totals[outputs] = tiles.sum(axis=2, dtype=np.int32).max(axis=1)
        return totals

    def _gather(
        self, op: Matrix, shifts: Coordinates, length: int
    ) -> Iterator[tuple[slice, NDArray[np.int8]]]:
        """Blocks of outputs, each with the bytes that it reads: (output, span, byte).

        There is a span of `length` bytes for each kernel position and each of the `shifts` in x.
        A byte outside the image comes as the zero point.
        """
        line, column = np.divmod(np.arange(op.outputs, dtype=np.int32), op.columns)
        output_y = op.y_start + line * op.y_step
        output_x = op.x_start + column * (op.dwell * op.x_step)
        row_x = (_grid((op.kernel_cols, op.kernel_x_step))[:, None] + shifts).reshape(-1)
        span_x = np.tile(row_x, op.kernel_rows)
        span_y = np.repeat(_grid((op.kernel_rows, op.kernel_y_step)), len(row_x))
        spans = self._spans(length)
        step = max(1, _BLOCK_BYTES // (len(span_x) * length))
        for first in range(0, op.outputs, step):
            outputs = slice(first, first + step)
            y = _wrap(output_y[outputs, None] + span_y).reshape(-1)
            x = _wrap(output_x[outputs, None] + span_x).reshape(-1)
            image = spans[(op.base + y + x) & len(spans) - 1].view(np.int8).reshape(-1, length)
            _mask(image, y, x, op)
            yield outputs, image.reshape(-1, len(span_x), length)

    def _spans(self, length: int) -> NDArray[np.void]:
        """For each address, the `length` bytes from there on, wrapping at the scratchpad's end."""
        size = len(self._scratchpad)
        laps, rest = divmod(size + length, size)
        unrolled = np.concatenate([self._scratchpad] * laps + [self._scratchpad[:rest]])
        return np.ndarray(size, f"V{length}", unrolled, strides=(1,))


def _mask(image: NDArray[np.int8], y: Coordinates, x: Coordinates, op: Matrix) -> None:
    length = image.shape[1]
    line_outside = (y < 0) | (y >= op.y_limit)
    image[line_outside] = op.zero_point
    cut = np.flatnonzero(((x < 0) | (x > op.x_limit - length)) & ~line_outside)
    if len(cut):
        byte_x = x[cut, None] + np.arange(length, dtype=np.int32)
        inside = (byte_x >= 0) & (byte_x < op.x_limit)
        image[cut] = np.where(inside, image[cut], np.int8(op.zero_point))


def _grid(*loops: tuple[int, int]) -> Coordinates:
    """The offsets that nested loops of (count, step) visit, the outermost first."""
    offsets = np.zeros(1, np.int32)
    for count, step in loops:
        offsets = (offsets[:, None] + np.arange(count, dtype=np.int32) * step).reshape(-1)
    return offsets


def _wrap(coordinates: Coordinates) -> Coordinates:
    unused = 32 - COORDINATE_BITS
    return coordinates << unused >> unused
