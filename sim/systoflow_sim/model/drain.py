"""What a DRAIN instruction computes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.config import TABLE_BYTES, Config
from systoflow_hw.isa import CHANNEL_VECTORS, Drain, DrainMode, Rounding
from systoflow_sim.model.fifo import Fifo, Waits

Wide = NDArray[np.int64]


class DrainEngine:
    def __init__(self, config: Config, sums: Fifo, operands: Fifo, results: Fifo) -> None:
        self._cols = config.cols
        self._sums = sums
        self._operands = operands
        self._results = results
        self._table_a = self._table_b = np.zeros(256, np.int32)
        self._set_channels(np.zeros((CHANNEL_VECTORS, config.cols), np.int8))

    def execute(self, op: Drain) -> Waits[None]:
        if op.load_tables:
            self._table_a = yield from self._take_table()
            if op.mode == DrainMode.ADD:
                self._table_b = yield from self._take_table()
        if op.load_channels:
            self._set_channels((yield from self._operands.take(CHANNEL_VECTORS)))
        left = op.count
        while left:  # As the sums come: later ones may depend on the results of earlier ones.
            count = min(left, (yield from self._sums.available()))
            operands = None
            if op.mode == DrainMode.ADD:
                count = min(count, (yield from self._operands.available()))
                operands = yield from self._operands.take(count)
            sums = yield from self._sums.take(count)
            yield from self._results.put(self._finish(op, sums, operands))
            left -= count

    def _take_table(self) -> Waits[NDArray[np.int32]]:
        """A table, turned so that an int8's bits are its index."""
        vectors = yield from self._operands.take(TABLE_BYTES // self._cols)
        return np.roll(vectors.reshape(-1).view("<i4"), 128)

    def _set_channels(self, planes: NDArray[np.int8]) -> None:
        words = np.ascontiguousarray(planes[:8].T).view("<i4").astype(np.int64)
        self._bias = words[:, 0]
        self._multipliers = words[:, 1] & 0x7FFF_FFFF
        self._shifts = np.maximum(np.minimum(planes[8].astype(np.int64) & 63, 62), 1)

    def _finish(
        self, op: Drain, sums: NDArray[np.int32], operands: NDArray[np.int8] | None
    ) -> NDArray[np.int8]:
        if op.mode == DrainMode.RAW:
            return sums.astype("<i4").view(np.int8).reshape(-1, self._cols)
        products = sums + self._bias
        products *= self._multipliers
        results = _narrow(products, self._shifts, op.rounding, op.zero_point, op.low, op.high)
        if op.mode == DrainMode.RESCALE:
            return results
        entries = self._table_a.take(results.view(np.uint8))
        if operands is not None:
            entries += self._table_b.take(operands.view(np.uint8))
        return _narrow(
            entries * np.int64(op.table_multiplier),
            np.int64(op.table_shift),
            op.table_rounding,
            op.table_zero_point,
            op.table_low,
            op.table_high,
        )


def _narrow(
    products: Wide, shifts: Any, rounding: Rounding, zero_point: int, low: int, high: int
) -> NDArray[np.int8]:
    if rounding == Rounding.TWICE:
        first = np.minimum(shifts, 31)
        products, shifts = (products + (1 << first - 1)) >> first, shifts - first
    rounded = _divide(products, shifts, to_even=rounding == Rounding.EVEN)
    rounded += zero_point
    return np.minimum(np.maximum(rounded, low, out=rounded), high, out=rounded).astype(np.int8)


def _divide(values: Wide, shifts: Any, *, to_even: bool) -> Wide:
    """`values / 2**shifts` to the nearest. Only the remainder is added to, so nothing overflows."""
    floors: Wide = values >> shifts
    mask = (1 << shifts) - 1
    remainders = values & mask
    remainders += floors & 1 if to_even else values >= 0  # Whether a tie goes up.
    # With no shift there is nothing to round, and no remainder exceeds 1.
    floors += remainders > np.maximum(mask + 1 >> 1, 1)
    return floors
