"""A float32 matmul from exact int8 ones, after Ozaki's scheme.

Each row of `a` and each column of `b` is scaled by its largest value and rounded to an integer of
`count` bytes. Those bytes, the highest first, are the slices. The product of slices i and j has
the weight 256**-(i + j), so products of one *order* i + j are summed on the array as one matmul.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Slice = NDArray[np.int8]
Wide = NDArray[np.float64]
IntegerProducts = Callable[[Sequence[tuple[Slice, Slice]]], Sequence[NDArray[np.int32]]]
"""Gives the matmul of each pair."""

MAX_TERMS = 2**17 - 32  # Products of two int8s whose sum cannot overflow an int32.
_FOR_SKIPPED_ORDERS = 0.75  # Their share of the bound. Rounding needs less than the rest.
_FLOAT32_LIMIT = float(np.finfo(np.float32).max)


def tolerance(count: int) -> float:
    """The error at (i, j) is at most this times `max|a[i]| * Σ|b[j]| + Σ|a[i]| * max|b[j]|`.

    That is for up to three slices. With more, the result's own rounding to float32 is what is left.
    """
    return 1e-6 * 256.0 ** (3 - count)


class _Sliced:
    """Matrices, cut into slices with one scale for all that lies along `axis`."""

    def __init__(self, values: NDArray[np.float32], axis: int, count: int) -> None:
        wide = values.astype(np.float64)
        self.total = np.abs(wide).sum(axis, keepdims=True)  # Not finite where a value is not.
        wide = np.where(np.isfinite(self.total), wide, 0)
        self.largest = np.abs(wide).max(axis, keepdims=True)
        self.scale = np.where(self.largest > 0, self.largest, 1) / 127
        rest = np.rint(wide / self.scale * 256.0 ** (count - 1)).astype(np.int64)
        self.slices: list[Slice] = []
        for _ in range(count):
            self.slices.insert(0, rest.astype(np.int8))
            rest = rest - self.slices[0] >> 8
        self._axis = axis

    def norm(self, index: int) -> Wide:
        squares = np.square(self.slices[index], dtype=np.int32)
        return np.asarray(np.sqrt(squares.sum(self._axis, np.int64, keepdims=True)))


def matmul(
    a: NDArray[np.float32], b: NDArray[np.float32], count: int, multiply: IntegerProducts
) -> NDArray[np.float32]:
    """`a @ b`, for operands of two or more axes."""
    if not (a.size and b.size):
        return np.asarray(a @ b)
    rows, columns = _Sliced(a, -1, count), _Sliced(b, -2, count)
    scales = rows.scale * columns.scale
    orders = range(count if _low_orders_suffice(rows, columns, scales) else 2 * count - 1)
    pairs = [(order, pair) for order in orders for pair in _operands(rows, columns, order)]
    products = multiply([pair for _, pair in pairs])
    total = sum(p * 256.0**-order for (order, _), p in zip(pairs, products, strict=True))
    result = np.asarray(total * scales, np.float32)
    # Where a NaN or an infinity goes in, or could arise on the way, the CPU's answer is the answer.
    reach = np.minimum(rows.largest * columns.total, rows.total * columns.largest)
    finite = np.isfinite(rows.total + columns.total) & (reach < _FLOAT32_LIMIT)
    return result if finite.all() else np.where(finite, result, a @ b)


def _terms(count: int, order: int) -> list[tuple[int, int]]:
    return [(i, order - i) for i in range(count) if 0 <= order - i < count]


def _operands(rows: _Sliced, columns: _Sliced, order: int) -> Iterable[tuple[Slice, Slice]]:
    """All the products of one order, side by side along the summed axis, in pieces that fit."""
    terms = _terms(len(rows.slices), order)
    left = np.concatenate([rows.slices[i] for i, _ in terms], axis=-1)
    right = np.concatenate([columns.slices[j] for _, j in terms], axis=-2)
    for start in range(0, left.shape[-1], MAX_TERMS):
        yield left[..., start : start + MAX_TERMS], right[..., start : start + MAX_TERMS, :]


def _low_orders_suffice(rows: _Sliced, columns: _Sliced, scales: Wide) -> bool:
    """Whether the orders from `count` up can be skipped, by the Cauchy-Schwarz inequality.

    They nearly always can. The exception is a long sum in which both sides have a few outliers.
    """
    count = len(rows.slices)
    skipped: Any = sum(
        rows.norm(i) * columns.norm(j) * 256.0**-order
        for order in range(count, 2 * count - 1)
        for i, j in _terms(count, order)
    )
    bound = tolerance(count) * (rows.largest * columns.total + rows.total * columns.largest)
    return not np.any(skipped * scales > _FOR_SKIPPED_ORDERS * bound)
