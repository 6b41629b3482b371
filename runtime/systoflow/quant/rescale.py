"""Narrowing integer sums with a fixed-point multiplier, as the accelerator does."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systoflow.framework import DType
from systoflow.framework.dtypes import int8, int16, int32

MULTIPLIER_BITS = 31
MAX_MULTIPLIER = 2**MULTIPLIER_BITS - 1
MAX_SHIFT = 62
_PRODUCT_BITS = 63
_CHUNK = 1 << 14  # Sums handled at once, so that every pass over them stays in the cache.


class Rounding(enum.StrEnum):
    """How a product is divided by its power of two."""

    AWAY = "away"
    """Once, with ties away from zero: LiteRT's dense layers and average pools."""
    EVEN = "even"
    """Once, with ties to even: ONNX."""
    TWICE = "twice"
    """By 2**31 with ties upwards, then by the rest with ties away: LiteRT's other layers."""
    UP = "up"
    """Once, with ties upwards: LiteRT's layers with 64-bit sums."""


@dataclass(frozen=True, eq=False)
class Rescale:
    """Takes a layer's wide sums to its output's scale and type, in integer arithmetic.

    That is `clamp(round(sum * multiplier / 2**shift) + zero_point, low, high)`, as `dtype`.

    `multipliers` and `shifts` have an entry for each channel (the sums' last axis), or one for all.
    """

    multipliers: NDArray[np.int64]
    shifts: NDArray[np.int64]
    rounding: Rounding
    zero_point: int = 0
    low: int = -128
    high: int = 127
    dtype: DType = int8

    def __post_init__(self) -> None:
        for name in ("multipliers", "shifts"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), np.int64).reshape(-1))
        object.__setattr__(self, "rounding", Rounding(self.rounding))
        if self.multipliers.size != self.shifts.size:
            raise ValueError(f"{self.multipliers.size} multipliers but {self.shifts.size} shifts")
        if np.any((self.multipliers < 0) | (self.multipliers > MAX_MULTIPLIER)):
            raise ValueError(f"multipliers must be from 0 to 2**31 - 1, got {self.multipliers}")
        if np.any((self.shifts < 1) | (self.shifts > MAX_SHIFT)):
            raise ValueError(f"shifts must be from 1 to {MAX_SHIFT}, got {self.shifts}")
        if (dtype := self.dtype) not in (int8, int16, int32):
            raise TypeError(f"a rescale gives int8, int16 or int32, not {dtype}")
        if not dtype.min <= self.zero_point <= dtype.max:
            raise ValueError(f"the output's zero point must fit {dtype}, got {self.zero_point}")
        if not dtype.min <= self.low <= self.high <= dtype.max:
            raise ValueError(f"the clamp [{self.low}, {self.high}] is not a range of {dtype}")

    @classmethod
    def nearest(
        cls,
        scales: ArrayLike,
        rounding: Rounding,
        zero_point: int = 0,
        low: int | None = None,
        high: int | None = None,
        dtype: DType = int8,
    ) -> Rescale:
        """The rescale whose multipliers are the nearest 31-bit ones to the real `scales`.

        By default it clamps to the ends of `dtype`.
        """
        # LiteRT treats as zero whatever would need a longer shift.
        exact, shifts = split_scales(scales, flush=rounding == Rounding.TWICE)
        multipliers = np.floor(exact + 0.5).astype(np.int64)
        carried = (multipliers > MAX_MULTIPLIER) & (shifts > 1)
        multipliers = np.minimum(multipliers >> carried, MAX_MULTIPLIER)
        clamp = int(dtype.min if low is None else low), int(dtype.max if high is None else high)
        return cls(multipliers, shifts - carried, rounding, int(zero_point), *clamp, dtype)

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Rescale:
        """The rescale of a node that ends in one, such as a QuantizedConv2D."""
        return cls(
            attrs["multipliers"],
            attrs["shifts"],
            attrs["rounding"],
            attrs["output_zero_point"],
            attrs["low"],
            attrs["high"],
            attrs.get("dtype", int8),
        )

    def attrs(self) -> dict[str, Any]:
        """The node attributes that `from_attrs` reads."""
        return {
            "multipliers": self.multipliers,
            "shifts": self.shifts,
            "rounding": self.rounding.value,
            "output_zero_point": int(self.zero_point),
            "low": int(self.low),
            "high": int(self.high),
            "dtype": self.dtype,
        }

    @property
    def is_unit(self) -> bool:
        """Whether it multiplies by one, and so only adds its zero point and clamps."""
        return bool(np.all(self.multipliers == 1 << self.shifts))

    def shortened(self, bits: int) -> Rescale:
        """The same with each multiplier rounded to so many fewer bits."""
        lost = np.clip(bits, 0, self.shifts - 1)
        multipliers = np.minimum(self.multipliers + (1 << lost >> 1), MAX_MULTIPLIER) >> lost
        return replace(self, multipliers=multipliers, shifts=self.shifts - lost)

    def for_sums_up_to(self, bound: int) -> Rescale:
        """The same with multipliers so short that their products with such sums fit int64."""
        return self.shortened(int(bound).bit_length() + MULTIPLIER_BITS - _PRODUCT_BITS)

    def channels(self, which: slice | NDArray[np.intp]) -> Rescale:
        """The rescale of some of the channels."""
        if self.multipliers.size == 1:
            return self
        return replace(self, multipliers=self.multipliers[which], shifts=self.shifts[which])

    def __call__(self, sums: ArrayLike, bias: ArrayLike = 0) -> NDArray[Any]:
        """Rescale `sums + bias`. The sums are whole numbers of any type; the total never wraps."""
        sums = np.asarray(sums)
        bias = np.asarray(bias, np.int64)
        rows = sums.reshape(-1, max(self.multipliers.size, bias.size))
        result = np.empty(rows.shape, self.dtype.numpy)
        step = max(1, _CHUNK // rows.shape[1])
        low, high = self.low - self.zero_point, self.high - self.zero_point
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            steps = self._in_double(chunk, bias, low, high)
            if steps is None:
                steps = self.unclamped(chunk.astype(np.int64) + bias).clip(low, high)
            steps += self.zero_point
            result[start : start + step] = steps
        return result.reshape(sums.shape)

    def _in_double(
        self, sums: NDArray[Any], bias: NDArray[np.int64], low: int, high: int
    ) -> NDArray[Any] | None:
        """The clamped steps, by a quicker way than in integers. None where it might be wrong.

        Rounding a product to a double can move it onto a half, but never across one.
        """
        if self.rounding is Rounding.TWICE:
            return None
        products = sums.astype(np.float64)
        products += bias.astype(np.float64)
        products *= np.ldexp(self.multipliers, -self.shifts)
        steps = np.rint(products.clip(low, high, out=products))
        products -= steps
        return steps if products.min() > -0.5 and products.max() < 0.5 else None

    def unclamped(self, sums: NDArray[np.int64]) -> NDArray[np.int64]:
        """`round(sums * multipliers / 2**shifts)`, before the zero point and the clamp."""
        largest = max(-int(sums.min(initial=0)), int(sums.max(initial=0)))
        if largest * int(self.multipliers.max()) >= 2**_PRODUCT_BITS - 2**MULTIPLIER_BITS:
            sums = sums.astype(object)  # Only sums of over 32 bits can need Python's integers.
        products = sums * self.multipliers
        if self.rounding is Rounding.TWICE:
            first = np.minimum(self.shifts, MULTIPLIER_BITS)
            rest = self.shifts - first
            products += 1 << (first - 1)
            products >>= first
            products += (1 << rest >> 1) - ((products < 0) & (rest > 0))
            products >>= rest
            return products
        # Taking one off changes only a tie, which then rounds downwards.
        if self.rounding is Rounding.AWAY:
            products -= products < 0
        elif self.rounding is Rounding.EVEN:
            products -= ~(products >> self.shifts) & 1
        # The half is added after most of the shift, where it cannot overflow.
        products >>= self.shifts - 1
        products += 1
        products >>= 1
        return products


def split_scales(
    scales: ArrayLike, *, flush: bool = False
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Write each scale as an unrounded multiplier of up to 2**31, over a power of two.

    A scale too small for the longest shift loses leading bits, or with `flush` becomes zero.
    One too large for the shortest is saturated, as every non-zero result would be.
    """
    scales = np.asarray(scales, np.float64).reshape(-1)
    if not np.all(np.isfinite(scales) & (scales >= 0)):
        raise ValueError(f"scales must be finite and not negative, got {scales}")
    wanted = MULTIPLIER_BITS - np.frexp(scales)[1].astype(np.int64)
    shifts = np.clip(wanted, 1, MAX_SHIFT)
    exact = np.minimum(np.ldexp(scales, shifts), 2.0**MULTIPLIER_BITS)
    return np.where(flush & (wanted > MAX_SHIFT), 0.0, exact), shifts
