"""The external memory of a simulated core, and how fast it is."""

import mmap
from dataclasses import dataclass

import numpy as np

DEFAULT_MEMORY_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class MemoryTiming:
    """The defaults are the memory with which all published cycle counts are taken."""

    bandwidth: float = 1.0
    """Beats a cycle, shared by reads and writes."""
    latency: int = 32
    """Cycles from a read's request to its first beat, and from a write's last to its response."""
    write_latency: int | None = None
    """The second of those, where it differs."""
    requests: int = 16
    """Bursts that the memory holds at once."""
    stalls: float = 0.0
    """The chance that each of the five channels holds back in a cycle."""
    seed: int = 0
    """Decides which cycles those are."""

    def __post_init__(self) -> None:
        self._require("bandwidth", (int, float), 1 / 1024, 1)
        self._require("latency", (int,), 1, 10_000)
        if self.write_latency is not None:
            self._require("write_latency", (int,), 1, 10_000)
        self._require("requests", (int,), 1, 1024)
        self._require("stalls", (int, float), 0, 0.99)
        self._require("seed", (int,), 0, 2**32 - 1)

    def _require(self, name: str, kinds: tuple[type, ...], least: float, most: float) -> None:
        value = getattr(self, name)
        if not isinstance(value, kinds) or not least <= value <= most:  # type: ignore[operator]
            kind = "a number" if float in kinds else "a whole number"
            raise ValueError(f"{name} must be {kind} from {least:.3g} to {most}, got {value!r}")


class SimulatedMemory:
    """The half of a back end that the two simulators share. Pages cost nothing until touched."""

    def __init__(self, memory_bytes: int) -> None:
        if not 0 < memory_bytes <= 1 << 32:
            raise ValueError(f"memory_bytes must be from 1 to 2**32, got {memory_bytes}")
        self.memory_bytes = memory_bytes
        pages = mmap.mmap(-1, memory_bytes, access=mmap.ACCESS_COPY)
        self._memory = np.frombuffer(pages, np.uint8)

    def read_memory(self, address: int, size: int) -> bytes:
        return self._memory[self._span(address, size)].tobytes()

    def write_memory(self, address: int, data: bytes) -> None:
        self._memory[self._span(address, len(data))] = np.frombuffer(data, np.uint8)

    def _span(self, address: int, size: int) -> slice:
        if not 0 <= address <= address + size <= self.memory_bytes:
            raise ValueError(
                f"{size} bytes at {address:#x} do not lie in a memory of {self.memory_bytes:#x}"
            )
        return slice(address, address + size)
