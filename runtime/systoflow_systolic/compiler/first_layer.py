"""Packs a narrow input so that its convolution fills the array's rows.

A kernel row over unpadded pixels is one run of bytes, so it needs only as many tiles as those bytes
fill. Interleaving several lines of the image, pixel by pixel, makes the runs longer still.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.config import Config
from systoflow_systolic.compiler import layouts
from systoflow_systolic.compiler.memory import HostValue, View, ceil_div, round_up
from systoflow_systolic.compiler.stages import Axis, Filters, Geometry

_MAX_GROWTH = 2  # What the host sends stays within this many times the input's size.
_MAX_PIXEL_BYTES = 128  # Wider pixels gain little, and a packed one cannot be split to fit.


class _Interleaving(NamedTuple):
    """Line n of the new image holds `lines` lines of the old, from `first + n * step`."""

    lines: int
    first: int
    step: int
    y: Axis


def is_narrow(channels: int, config: Config) -> bool:
    return channels % config.cols != 0 and channels <= _MAX_PIXEL_BYTES


def pack_input(
    image: HostValue, zero: HostValue, geometry: Geometry, filters: Filters, config: Config
) -> tuple[Geometry, View, Filters]:
    """An equal convolution over the packed image, and that image."""
    assert isinstance(filters.values, HostValue)
    y, x, channels = geometry.y, geometry.x, len(geometry.spans[0])
    lines, first, step, new_y = _choose(y, x, channels, config)
    depth = lines * channels

    def interleave_image(array: NDArray[Any], fill: NDArray[Any]) -> NDArray[Any]:
        wanted = first + step * np.arange(new_y.size)[:, None] + np.arange(lines)
        picked = array.reshape(-1, y.size, x.size, channels).take(wanted, axis=1, mode="clip")
        picked[:, (wanted < 0) | (wanted >= y.size)] = fill.item()
        return picked.swapaxes(2, 3)

    def interleave_filters(array: NDArray[Any], zeros: NDArray[Any]) -> NDArray[Any]:
        padded = np.empty((new_y.taps * lines, *array.shape[1:]), np.int8)
        padded[: y.taps], padded[y.taps :] = array, zeros
        by_line = padded.reshape(new_y.taps, lines, *array.shape[1:])
        return by_line.swapaxes(1, 2).reshape(new_y.taps, x.taps, depth, -1)

    if lines > 1:
        image = image.then(interleave_image, zero)
        zeros = filters.zeros or HostValue.of(np.zeros(1, np.int8))
        filters = replace(filters, values=filters.values.then(interleave_filters, zeros))
    view = layouts.fed_lines(image, geometry.images, new_y.size, x.size * depth, config.cols)
    spans = (range(depth),) * len(geometry.spans)
    return replace(geometry, y=new_y, spans=spans, packed=True), view, filters


def _choose(y: Axis, x: Axis, channels: int, config: Config) -> _Interleaving:
    """The interleaving with the fewest tiles, among those that the host may send."""

    def tiles(choice: _Interleaving) -> int:
        depth = choice.lines * channels
        if x.dilation > 1:
            return choice.y.taps * x.taps * ceil_div(depth, config.rows)
        return choice.y.taps * ceil_div(x.taps * depth, config.rows)

    def is_allowed(choice: _Interleaving) -> bool:
        depth = choice.lines * channels
        sent = choice.y.size * round_up(x.size * depth, config.cols)
        return 0 < sent <= _MAX_GROWTH * y.size * x.size * channels and depth <= _MAX_PIXEL_BYTES

    counts = (y.stride, 2 * y.stride, y.taps) if y.dilation == 1 else ()
    choices = [_interleaving(y, lines) for lines in counts if 1 < lines <= y.taps]
    return min([_Interleaving(1, 0, 1, y), *filter(is_allowed, choices)], key=tiles)


def _interleaving(y: Axis, lines: int) -> _Interleaving:
    taps, dilation = ceil_div(y.taps, lines), max(1, lines // y.stride)
    # New lines that would hold nothing but padding are left out.
    skipped = max(0, (-y.start - lines) // y.stride + 1)
    end = min(y.outputs + (taps - 1) * dilation, ceil_div(y.size - y.start, y.stride))
    new_y = Axis(end - skipped, y.outputs, taps, 1, dilation, -skipped)
    return _Interleaving(lines, y.start + skipped * y.stride, y.stride, new_y)
