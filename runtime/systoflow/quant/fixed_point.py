"""Softmax and roots in 32-bit fixed point, step for step as LiteRT's reference kernels have them.

A number with i integer bits is held as `value * 2**(31 - i)`, here in int64 arrays.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from systoflow.quant.rescale import MULTIPLIER_BITS, Rescale, Rounding

Fixed = NDArray[np.int64]

_ALMOST_ONE = 2**31 - 1
_DIFFERENCE_BITS = 5  # Integer bits of an input's distance below its row's largest.
_SUM_BITS = 12  # Integer bits of a row's sum of exponentials.


def _fixed(value: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(value, 31 - integer_bits))


def multiply(a: Any, b: Any, fraction_bits: int = 31) -> Fixed:
    """The high half of a doubled product, with ties upwards. Integer bits add up."""
    return np.asarray((a * b + (1 << fraction_bits - 1)) >> fraction_bits)


def shift_right(values: Fixed, bits: Any) -> Fixed:
    """Divide by 2**bits, with ties away from zero."""
    return np.asarray(np.sign(values) * ((np.abs(values) + (1 << bits >> 1)) >> bits))


def softmax_table(scale: float) -> NDArray[np.int32]:
    """`exp(-scale * i)` for each distance i from 0 to 255, where `scale` includes beta."""
    fraction_bits = 31 - _DIFFERENCE_BITS
    rescale = Rescale.nearest(min(math.ldexp(scale, fraction_bits), 2.0**29), Rounding.TWICE)
    distances = np.arange(256)
    left_shift = max(MULTIPLIER_BITS - int(rescale.shifts[0]), 0)
    in_range = distances <= (2**_DIFFERENCE_BITS - 1) << fraction_bits >> left_shift
    exponentials = _exp(rescale.unclamped(-distances * in_range), fraction_bits)
    return np.asarray(exponentials * in_range, np.int32)


def _exp(x: Fixed, fraction_bits: int) -> Fixed:
    """exp(x) for x <= 0: a series for the last quarter, and a factor for each bit above it."""
    quarter = 1 << fraction_bits - 2
    last = (x & quarter - 1) - quarter
    t = (last << _DIFFERENCE_BITS) + _fixed(1 / 8)  # The series is centred on -1/8.
    t2 = multiply(t, t)
    t3_and_t4 = multiply(t2, t) + shift_right(multiply(t2, t2), 2)
    series = t + shift_right(multiply(t3_and_t4, _fixed(1 / 3)) + t2, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + multiply(centre, series)
    for power in range(-2, _DIFFERENCE_BITS):
        has_bit = (last - x) >> fraction_bits + power & 1
        result = np.where(has_bit, multiply(result, _fixed(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, _ALMOST_ONE, result)


def _reciprocal(fraction: Fixed) -> Fixed:
    """1 / (1 + fraction), by three Newton steps on half the divisor."""
    half = (fraction + _ALMOST_ONE + 1) >> 1
    estimate = _fixed(48 / 17, 2) + multiply(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        error = _fixed(1, 2) - multiply(half, estimate)
        estimate = estimate + (multiply(estimate, error) << 2)
    return np.asarray(np.minimum(estimate << 1, _ALMOST_ONE))


def inverse_square_root(value: int, fraction_bits: int) -> int:
    """2**fraction_bits / sqrt(value) for a small positive `value`, by five Newton steps."""
    if value == 1:
        return 1 << fraction_bits
    pairs = (31 - value.bit_length()) // 2 - 1  # Bit pairs that bring it to between 1/4 and 1.
    half = value << 2 * pairs >> 2
    root = np.asarray(_fixed(1, 3))
    for _ in range(5):
        cube = multiply(multiply(root, root), root) << 6
        root = multiply(_fixed(1.5, 3), root) - multiply(half, cube) << 3
    root = multiply(root, _fixed(math.sqrt(0.5)))
    return int(multiply(root, 1, 42 - pairs - fraction_bits))


def softmax(logits: NDArray[np.int8], table: NDArray[np.int32]) -> NDArray[np.int8]:
    """Softmax along the last axis, in steps of 1/256 with the zero point at -128."""
    distances = logits.max(axis=-1, keepdims=True, initial=-128) - logits.astype(np.int64)
    exponentials = table.astype(np.int64)[distances]
    total = shift_right(exponentials, _SUM_BITS).sum(axis=-1, keepdims=True)
    # The total is (1 + fraction) * 2**exponent.
    length = np.frexp(total)[1].astype(np.int64)
    fraction = (total << 32 >> length) - 2**31
    exponent = length - (32 - _SUM_BITS)
    steps = shift_right(multiply(_reciprocal(fraction), exponentials), exponent + 31 - 8)
    return np.asarray(np.minimum(steps, 255) - 128, np.int8)
