"""Brings arrays and pixels to the type and shape of a model's input, saying what it changed.

Whatever has two readings, such as uint8 for int8 or channels first for last, is left to a flag.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from systoflow.importers.model import Port
from systoflow.quant.derive import round_away

Array = NDArray[Any]
Shape = Sequence[int | None]

_CHANNEL_COUNTS = (1, 3, 4)
_TO_OTHER_LAYOUT = {"nhwc": (-1, -3), "nchw": (-3, -1)}
"""Where the channels are, and where they move to."""


@dataclass(frozen=True)
class Conversion:
    """The flags that say how to read input files."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    resize: str = "crop"
    layout: str | None = None
    integers: str | None = None
    raw_type: str | None = None
    batch: int | None = None


def shape_text(shape: Shape | None) -> str:
    """A shape as `[1, ?, 3]`."""
    if shape is None:
        return "any shape"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def takes_reals(port: Port) -> bool:
    """Whether an input stands for real numbers, as indices, masks and plain pixels do not."""
    return port.dtype.kind == "f" or port.quantization is not None


def _fits(sizes: Sequence[int], shape: Shape) -> bool:
    return len(sizes) == len(shape) and all(
        wanted in (None, size) for size, wanted in zip(sizes, shape, strict=True)
    )


@dataclass(frozen=True)
class Converter:
    """Converts for one input. Raises ValueError, with the fix, for what it cannot convert."""

    port: Port
    flags: Conversion
    note: Callable[[str], None]

    def feeds(self, array: Array) -> list[Array]:
        """`array` as one value for each run of the model."""
        if array.dtype.kind not in "biuf":
            raise ValueError(f"it holds {array.dtype} values; {self._wanted()}")
        if array.size == 0:
            raise ValueError(f"it is empty, with shape {shape_text(array.shape)}")
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
            self.note("swapped the byte order")
        if array.flags.fnc:
            self.note("reordered from Fortran order")
        return [self._typed(np.asarray(run, order="C")) for run in self._runs(array)]

    def picture_shape(self) -> tuple[int | None, int | None, int]:
        """The height, width and channels of the picture that the input takes."""
        shape = tuple(self.port.shape or ())
        axis = self._channel_axis()
        if axis is None:
            return shape[-2], shape[-1], 1
        height, width = shape[-2:] if axis == -3 else shape[-3:-1]
        return height, width, shape[axis] or 3

    def picture_feed(self, pixels: NDArray[np.uint8]) -> Array:
        """The input's value for a picture of `picture_shape`."""
        axis, rank = self._channel_axis(), len(self.port.shape or ())
        values: Array = pixels[..., 0] if axis is None else np.moveaxis(pixels, -1, axis)
        values = np.ascontiguousarray(values).reshape((1,) * (rank - values.ndim) + values.shape)
        if self.flags.mean or self.flags.std:
            return self._from_reals(self._normalised(values, are_pixels=True))
        if self.port.dtype.kind == "f":
            self.note("scaled pixels to 0..1; --mean and --std would normalise them")
            return np.asarray(values / np.float32(255), self.port.dtype)
        if self.flags.integers:
            return self._typed(values)
        if self.port.dtype == np.int8:
            self.note("took 128 from each pixel, to span the input's range")
            return np.asarray(values ^ 0x80).view(np.int8)
        return values.astype(self.port.dtype)

    def raw_shape(self) -> Shape:
        """The shape in which a file with no header holds the input."""
        if (shape := self.port.shape) is None:
            raise ValueError("neither a raw file nor the model gives a shape. Use a .npy file.")
        if self.flags.layout is None or len(shape) < 4:
            return shape
        axes = self._likely_channel_axes()
        if len(axes) != 1:
            raise ValueError(
                f"{self._wanted()}, whose channels could be first or last, so --layout cannot "
                "tell a raw file's shape. Use a .npy file."
            )
        sizes = list(shape)
        channels = sizes.pop(axes[0])
        sizes.insert(len(shape) + _TO_OTHER_LAYOUT[self.flags.layout][0], channels)
        return sizes

    def _wanted(self) -> str:
        return f"input {self.port.name!r} takes {self.port.dtype} {shape_text(self.port.shape)}"

    def _channel_axis(self) -> int | None:
        """Where an image input has its channels, from the end. None for one plain plane."""
        shape = self.port.shape or ()
        if len(shape) == 2 and shape[0] not in (1, None):
            return None
        if len(shape) == 3 and shape[0] in (1, None) and shape[-1] not in _CHANNEL_COUNTS:
            return None
        axes = self._likely_channel_axes()
        if len(axes) == 1:
            return axes[0]
        if not axes and not (len(shape) == 4 and shape[-3] is None and shape[-1] is None):
            raise ValueError(f"{self._wanted()}, which is not a picture's shape. Use a .npy file.")
        if self.flags.layout is None:
            raise ValueError(
                f"{self._wanted()}, whose channels could be first or last. "
                "Give --layout nchw or --layout nhwc."
            )
        return _TO_OTHER_LAYOUT[self.flags.layout][0]

    def _likely_channel_axes(self) -> list[int]:
        shape = self.port.shape or ()
        return [
            axis for axis in (-3, -1) if len(shape) in (3, 4) and shape[axis] in _CHANNEL_COUNTS
        ]

    def _runs(self, array: Array) -> list[Array]:
        if (runs := self._split(array)) is not None:
            if self.flags.layout and array.ndim >= 3:
                self.note("fits the input as it is, so --layout moved nothing")
            return runs
        problem = f"it has shape {shape_text(array.shape)}, but {self._wanted()}"
        for layout, move in _TO_OTHER_LAYOUT.items() if array.ndim >= 3 else ():
            if (runs := self._split(np.moveaxis(array, *move))) is None:
                continue
            place = "last" if layout == "nhwc" else "first"
            if self.flags.layout != layout:
                raise ValueError(
                    f"{problem}. If its channels come {place}, give --layout {layout}."
                )
            self.note(f"moved the channels, which came {place}")
            return runs
        raise ValueError(f"{problem}. Save it in that shape, with samples along the first axis.")

    def _split(self, array: Array) -> list[Array] | None:
        """One array a run, or None if no reading of the axes fits the input."""
        shape = self.port.shape
        if shape is None:
            return [array]
        if not shape:
            return list(array.reshape(-1, 1).squeeze(1)) if array.ndim <= 1 else None
        if array.ndim and _fits(array.shape[1:], shape[1:]):
            step = shape[0] or self.flags.batch or len(array)
            if shape[0] is None or len(array) % step == 0:
                return [array[start : start + step] for start in range(0, len(array), step)]
        if shape[0] in (1, None) and _fits(array.shape, shape[1:]):
            self.note("added the batch axis")
            return [array[None]]
        if _fits(array.shape[1:], shape):
            return list(array)
        # Axes of size one move no data, so a grey image may come without its channel axis.
        long_axes = [size for size in shape[1:] if size != 1]
        is_short = len(long_axes) < len(shape) - 1
        if is_short and long_axes in (list(array.shape), list(array.shape[1:])):
            self.note("added the axes of size 1")
            return self._split(array.reshape(-1, *(size or 1 for size in shape[1:])))
        return None

    def _typed(self, array: Array) -> Array:
        dtype, flags, is_real = self.port.dtype, self.flags, takes_reals(self.port)
        if is_real and (flags.mean or flags.std):
            if array.dtype.kind != "f" and array.dtype != np.uint8 and flags.integers != "real":
                raise ValueError(
                    f"--mean and --std are for pixels and reals, and it holds {array.dtype}. "
                    "If these are real values, give --integers real."
                )
            return self._from_reals(self._normalised(array, are_pixels=array.dtype == np.uint8))
        if is_real and (array.dtype.kind == "f" or dtype.kind == "f" or flags.integers == "real"):
            return self._from_reals(array)
        if array.dtype == dtype:
            return array
        if {array.dtype.name, dtype.name} == {"int8", "uint8"} or (
            flags.integers == "shifted" and dtype.itemsize == 1
        ):
            return self._with_other_sign(array)
        return self._exactly(array)

    def _with_other_sign(self, array: Array) -> Array:
        if self.flags.integers == "same":
            return self._exactly(array)
        if self.flags.integers != "shifted":
            raise ValueError(
                f"it holds {array.dtype}, but {self._wanted()}. Give --integers shifted to move "
                "the values by 128, `real` to quantise them, or `same` to keep them."
            )
        shift = -128 if self.port.dtype == np.int8 else 128
        self.note(f"moved the values by {shift}")
        return self._exactly(array.astype(np.int64) + shift, quietly=True)

    def _exactly(self, array: Array, *, quietly: bool = False) -> Array:
        with np.errstate(invalid="ignore"):
            converted = array.astype(self.port.dtype)
        if not np.array_equal(converted, array):
            fix = " For values from 0 to 255, give --integers shifted or --integers real."
            raise ValueError(
                f"{self._wanted()}, which cannot hold {array[converted != array][0]}."
                + (fix if self.port.dtype == np.int8 and self.port.quantization else "")
            )
        if not quietly:
            self.note(f"converted {array.dtype} to {converted.dtype}, keeping the values")
        return converted

    def _normalised(self, array: Array, *, are_pixels: bool) -> Array:
        mean = np.array(self.flags.mean or [0], np.float32)
        std = np.array(self.flags.std or [1], np.float32)
        values = array.astype(np.float32)
        # A mean or a deviation above 1 cannot be meant for pixels that end at 1.
        if are_pixels and max(mean.max(), std.max()) <= 1:
            values /= 255
            self.note("scaled pixels to 0..1 and normalised them")
        else:
            self.note("normalised pixels of 0..255" if are_pixels else "normalised the values")
        if max(mean.size, std.size) > 1:
            axis = self._channel_axis()
            channels = 1 if axis is None else array.shape[axis]
            if {mean.size, std.size} - {1, channels}:
                raise ValueError(
                    f"--mean and --std need one value each, or one for each of its {channels} "
                    f"channels; they have {mean.size} and {std.size}"
                )
            if axis == -3:
                mean, std = mean[:, None, None], std[:, None, None]
        return np.asarray((values - mean) / std)

    def _from_reals(self, reals: Array) -> Array:
        dtype, quantization = self.port.dtype, self.port.quantization
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                converted = reals.astype(dtype, copy=False)
            if reals.dtype != dtype:
                if np.any(np.isinf(converted) & np.isfinite(reals)):
                    raise ValueError(f"{self._wanted()}, which cannot hold {np.abs(reals).max():g}")
                self.note(f"converted {reals.dtype} to {dtype}")
            if np.isnan(converted).any():
                self.note("holds NaN, which a quantised layer takes for zero")
            return converted
        if quantization is None:
            raise ValueError(f"{self._wanted()} with no scale, so --mean and --std cannot apply")
        if np.isnan(reals).any():
            raise ValueError(f"it holds NaN, which the quantised input {self.port.name!r} cannot")
        scale, zero_point = quantization.scale, quantization.zero_point
        with np.errstate(over="ignore"):
            steps = round_away(reals.astype(np.float32) / np.float32(scale)) + zero_point
        self.note(f"quantised to {dtype} with scale {scale:.6g} and zero point {zero_point}")
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if steps.min() < low - 1 or steps.max() > high + 1:
            ends = (f"{scale * (end - zero_point):.6g}" for end in (low, high))
            self.note(f"clipped values outside the input's range, {' to '.join(ends)}")
        return np.asarray(steps.clip(low, high), dtype)
