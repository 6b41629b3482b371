"""The geometry of a quantised convolution or pool over an NHWC image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Pair = tuple[int, int]
Padding = str | tuple[int, int, int, int]
"""`"VALID"`, `"SAME"`, `"SAME_LOWER"` (the odd one in front), or (top, bottom, left, right)."""


@dataclass(frozen=True)
class Window:
    """A window sliding over an image of known size. Every pair is (rows, columns)."""

    image: Pair
    kernel: Pair
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Top, bottom, left, right."""

    def __post_init__(self) -> None:
        for name in ("kernel", "strides", "dilations"):
            if min(getattr(self, name)) < 1:
                raise ValueError(f"{name} must be positive, got {getattr(self, name)}")
        if min(self.padding) < 0:
            raise ValueError(f"padding must not be negative, got {self.padding}")
        if min(self.output) < 1:
            raise ValueError(
                f"a window that spans {self.span} does not fit in an image of {self.image} "
                f"with padding {self.padding}"
            )

    @classmethod
    def from_attrs(
        cls, attrs: Mapping[str, Any], image: Sequence[int], kernel: Sequence[int] | None = None
    ) -> Window:
        """The window of a node on an image of (height, width). Convolutions give their `kernel`."""
        image, kernel = _pair(image), _pair(kernel or attrs.get("kernel") or image)
        strides = _pair(attrs.get("strides", (1, 1)))
        dilations = _pair(attrs.get("dilations", (1, 1)))
        padding = attrs.get("padding", "VALID")
        if isinstance(padding, str):
            axes = zip(image, kernel, strides, dilations, strict=True)
            padding = [side for axis in axes for side in _named_padding(padding, *axis)]
        top, bottom, left, right = map(int, padding)
        return cls(image, kernel, strides, dilations, (top, bottom, left, right))

    @property
    def span(self) -> Pair:
        """The rows and columns from the window's first tap to its last."""
        return _pair([(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)])

    @property
    def padded(self) -> Pair:
        top, bottom, left, right = self.padding
        return top + self.image[0] + bottom, left + self.image[1] + right

    @property
    def output(self) -> Pair:
        axes = zip(self.padded, self.span, self.strides, strict=True)
        return _pair([(size - span) // stride + 1 for size, span, stride in axes])

    def taps_inside(self) -> NDArray[np.int64]:
        """For each output pixel, how many of its taps are inside the image."""
        counts = []
        for axis in range(2):
            first = np.arange(self.output[axis]) * self.strides[axis] - self.padding[2 * axis]
            taps = first[:, None] + np.arange(self.kernel[axis]) * self.dilations[axis]
            counts.append(np.sum((taps >= 0) & (taps < self.image[axis]), axis=1))
        return np.outer(*counts).astype(np.int64)

    def patches(self, images: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        """A view (batch, row, column, kernel row, kernel column, channel) of padded `images`."""
        if any(self.padding):
            top, _, left, _ = self.padding
            padded = np.full((len(images), *self.padded, images.shape[3]), fill, images.dtype)
            padded[:, top : top + self.image[0], left : left + self.image[1]] = images
            images = padded
        (down, across), (tap_down, tap_across) = self.strides, self.dilations
        view = sliding_window_view(images, self.span, axis=(1, 2))  # type: ignore[call-overload]
        return np.moveaxis(view[:, ::down, ::across, :, ::tap_down, ::tap_across], 3, 5)


def _pair(values: Sequence[int]) -> Pair:
    if len(values) != 2:
        raise ValueError(f"expected a pair (rows, columns), got {tuple(values)}")
    return int(values[0]), int(values[1])


def _named_padding(name: str, size: int, kernel: int, stride: int, dilation: int) -> Pair:
    if name == "VALID":
        return 0, 0
    if name not in ("SAME", "SAME_LOWER"):
        raise ValueError(f"padding must be 'SAME', 'VALID' or four sizes, got {name!r}")
    if stride < 1:
        raise ValueError(f"strides must be positive, got {stride}")
    total = max(0, (size - 1) // stride * stride + (kernel - 1) * dilation + 1 - size)
    before = total // 2 if name == "SAME" else total - total // 2
    return before, total - before
