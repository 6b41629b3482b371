"""Buffers in external memory, views of them, and where in the window each one goes.

Sizes, offsets and strides here count vectors.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

Inputs = Sequence[NDArray[Any]]


class HostValue(NamedTuple):
    """An array that the host computes: from the program's inputs, unless it is `constant`."""

    get: Callable[[Inputs], NDArray[Any]]
    constant: bool

    @classmethod
    def of(cls, array: NDArray[Any]) -> HostValue:
        return cls(lambda _: array, constant=True)

    def then(self, function: Callable[..., NDArray[Any]], *others: HostValue) -> HostValue:
        """`function` of this value and the `others`."""
        values = self, *others
        return HostValue(
            lambda inputs: function(*(value.get(inputs) for value in values)),
            all(value.constant for value in values),
        )


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that the host fills with `contents`, or without them, that the program stores to."""

    vectors: int
    contents: HostValue | None = None


class Loop(NamedTuple):
    repeats: int
    stride: int
    target_stride: int = 0
    """The step in the scratchpad, for loads that go there."""


class Access(NamedTuple):
    """The vectors of a buffer that a nest of loops visits, outermost loop first."""

    buffer: Buffer
    offset: int
    loops: tuple[Loop, ...]

    @classmethod
    def run(cls, buffer: Buffer, offset: int, length: int) -> Access:
        return cls(buffer, offset, (Loop(length, 1),))


@dataclass(frozen=True)
class View:
    """A tensor in a buffer. A *block* is `cols` channels, so one vector for each pixel."""

    buffer: Buffer
    offset: int
    block_stride: int
    pixel_stride: int = 1
    line_stride: int = 0
    image_stride: int = 0
    depth: int = 1
    """Vectors that one block of one pixel takes: 4 for int32."""

    def moved(self, *, blocks: int = 0, pixels: int = 0) -> View:
        step = blocks * self.block_stride + pixels * self.pixel_stride
        return replace(self, offset=self.offset + step)

    def as_images(self, height: int, width: int) -> View:
        line = width * self.pixel_stride
        return replace(self, line_stride=line, image_stride=height * line)

    def start(self, image: int, block: int, line: int, pixel: int) -> int:
        within_image = line * self.line_stride + pixel * self.pixel_stride
        return self.offset + image * self.image_stride + block * self.block_stride + within_image

    def patch(self, image: int, block: int, lines: range, pixels: range) -> Access:
        """One block of a rectangle of pixels, in row-major order."""
        loops = (
            Loop(len(lines), self.line_stride),
            Loop(len(pixels), self.pixel_stride),
            Loop(self.depth, 1),
        )
        return Access(self.buffer, self.start(image, block, lines.start, pixels.start), loops)


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def share_memory(lifetimes: Mapping[Buffer, range], alignment: int) -> dict[Buffer, int]:
    """Offsets at which no two buffers that live at the same time overlap.

    Each buffer, in order of birth, takes the lowest gap that it fits.
    """
    offsets: dict[Buffer, int] = {}
    by_birth = defaultdict(list)
    for buffer, lifetime in lifetimes.items():
        by_birth[lifetime.start].append(buffer)
    alive: list[tuple[int, int, int]] = []  # A heap of (death, start, end).
    for now in sorted(by_birth):
        while alive and alive[0][0] <= now:
            heapq.heappop(alive)
        for buffer in by_birth[now]:
            size, offset = round_up(buffer.vectors, alignment), 0
            for start, end in sorted(entry[1:] for entry in alive):
                if start - offset >= size:
                    break
                offset = end
            offsets[buffer] = offset
            heapq.heappush(alive, (lifetimes[buffer].stop, offset, offset + size))
    return offsets
