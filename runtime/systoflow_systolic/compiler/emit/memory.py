"""Lays out the window: constants, state and ports for good, and spills for as long as they live."""

from collections.abc import Iterator, Mapping

import numpy as np

from systoflow_hw.config import Config
from systoflow_systolic.compiler.emit.allocation import Life, allocate
from systoflow_systolic.compiler.emit.jobs import Segments
from systoflow_systolic.compiler.ir import Buffer, Role
from systoflow_systolic.program.compiled import Block

_WINDOW_BYTES = 2**32


class Memory:
    """Places buffers one after another.

    Attributes:
        bases: each placed buffer's address, by its number.
        size: the bytes that they and any spills take.
    """

    def __init__(self, segments: Segments, config: Config) -> None:
        self.bases: dict[int, int] = {}
        self.size = 0
        self._segments, self._config = segments, config

    def place(self, buffer: Buffer) -> int:
        """The buffer's address, which no other will share."""
        if (number := self._segments.number(buffer)) not in self.bases:
            self.bases[number] = self.size + -self.size % self._alignment(buffer.nbytes)
            self.size = self.bases[number] + buffer.nbytes
        return self.bases[number]

    def place_spills(self, lives: Mapping[int, Life]) -> dict[int, int]:
        """Addresses for the buffers that have no place yet, which share what follows the others."""
        spills = {number: life for number, life in lives.items() if number not in self.bases}
        alignment = self._alignment(max((life.size for life in spills.values()), default=0))
        offsets = allocate(spills, _WINDOW_BYTES, alignment)
        if offsets is None:
            raise ValueError(
                "the program's tensors need more than the 4 GiB that the core can reach"
            )
        start = self.size + -self.size % alignment
        self.size = start + max((offsets[n] + life.size for n, life in spills.items()), default=0)
        return {number: start + offset for number, offset in offsets.items()}

    def _alignment(self, size: int) -> int:
        """A large buffer starts with a whole burst, and a small one with a vector."""
        burst = self._config.burst_vectors * self._config.cols
        return max(burst if size >= 4 * burst else self._config.cols, 8)

    def constants(self) -> Iterator[Block]:
        """The bytes of each, of which weights are packed only now."""
        for number, address in self.bases.items():
            buffer = self._segments.buffers[number]
            if buffer.role is Role.CONSTANT:
                value = self._segments.recipes[buffer]() if buffer.value is None else buffer.value
                yield Block(address, np.asarray(value, buffer.dtype.newbyteorder("<")).tobytes())
