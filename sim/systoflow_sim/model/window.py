"""The part of external memory that a program may use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.registers import Fault


class Stopped(Exception):
    """The program did something that stops the core."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Window:
    """Checked access by offset. A run is `length` vectors, and `starts` gives one offset a run."""

    def __init__(self, memory: NDArray[np.uint8], base: int, size: int, vector_bytes: int) -> None:
        self._bytes = memory[base : base + size]
        self._size = size
        self._vector_bytes = vector_bytes
        whole_vectors = len(self._bytes) // vector_bytes * vector_bytes
        self._vectors = self._bytes[:whole_vectors].view(f"V{vector_bytes}")

    def fetch(self, offset: int, size: int) -> bytes:
        self._check_end(offset + size)
        return self._bytes[offset : offset + size].tobytes()

    def read(self, starts: NDArray[np.int64], length: int) -> NDArray[np.int8]:
        vectors: NDArray[Any] = self._vectors[self._index(starts, length)]
        return vectors.view(np.int8).reshape(-1, self._vector_bytes).copy()

    def write(self, starts: NDArray[np.int64], length: int, vectors: NDArray[np.int8]) -> None:
        self._vectors[self._index(starts, length)] = vectors.reshape(-1).view(self._vectors.dtype)

    def check(self, starts: NDArray[np.int64], length: int) -> None:
        self._check_end(int(starts.max()) + length * self._vector_bytes)

    def _index(self, starts: NDArray[np.int64], length: int) -> slice | NDArray[np.int64]:
        self.check(starts, length)
        firsts = starts // self._vector_bytes
        if len(firsts) == 1:
            return slice(firsts[0], firsts[0] + length)
        return (firsts[:, None] + np.arange(length)).reshape(-1)

    def _check_end(self, end: int) -> None:
        if end > self._size:
            raise Stopped(Fault.OUTSIDE_WINDOW)
        if end > len(self._bytes):
            raise Stopped(Fault.BUS_ERROR)
