"""Each layer's profile, summed over every time that it ran."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from systoflow_hw.config import Config
from systoflow_systolic.driver.records import Counters, array_records

_BUSY_ENOUGH = 0.6  # Below this share, no one unit holds a layer back.
WAIT_COUNTERS = {
    "input": "wait_input",
    "weights": "wait_weights",
    "drain": "wait_vector",
    "code": "wait_code",
}
"""What the array can lack, and the counter of the cycles in which it did."""


class Bound(NamedTuple):
    """The unit that was busiest: "array", "vector" or "bus"; or "latency", if all mostly waited."""

    unit: str
    share: float
    """Of the cycles, those in which that unit was busy; for latency, those in which it was not."""

    def __str__(self) -> str:
        return f"{self.unit} {self.share:.0%}"


def bound_of(counters: Counters, bandwidth: float) -> Bound:
    """What limited a stretch of cycles, on a memory that moves `bandwidth` beats in each."""
    busy = {
        "array": max(counters.matrix_busy, counters.weight_vectors),
        "vector": counters.vector_busy,
        "bus": (counters.read_beats + counters.write_beats) / bandwidth,
    }
    # Weights enter the array no sooner than the bus brings them, so the bus wins a near tie.
    unit = max(busy, key=lambda name: busy[name] * (1.02 if name == "bus" else 1))
    share = min(busy[unit] / max(counters.cycles, 1), 1)
    return Bound(unit, share) if share >= _BUSY_ENOUGH else Bound("latency", 1 - share)


@dataclass(frozen=True)
class LayerProfile:
    """One layer's work and counters."""

    name: str
    """As in the model's file, or else the node's."""
    op: str
    macs: int
    counters: Counters
    estimated: bool
    """Whether the counters are the cycle model's and not the RTL's."""
    config: Config
    bandwidth: float
    """Of the memory, in beats a cycle."""
    bytes_read: int = 0
    """The bytes that were read from memory for it, perhaps while earlier layers ran."""

    @property
    def bound(self) -> Bound:
        """What limited it. `waits` tell only what the array lacked, which may be a symptom."""
        return bound_of(self.counters, self.bandwidth)

    @property
    def cycles(self) -> int:
        """Its share of the run's cycles."""
        return self.counters.cycles

    @property
    def utilization(self) -> float:
        """The share of the multipliers' time that went into its MACs."""
        return self.macs / (self.cycles * self.config.pes) if self.cycles else 0.0

    @property
    def bytes_written(self) -> int:
        """The bytes that it wrote to memory."""
        return self.counters.write_beats * self.config.bus_bytes

    @property
    def waits(self) -> dict[str, int]:
        """The cycles in which the array stood still, by what it lacked."""
        return {cause: getattr(self.counters, name) for cause, name in WAIT_COUNTERS.items()}

    @property
    def macs_a_byte(self) -> float:
        """Its arithmetic intensity: the MACs for each byte that crossed the memory bus."""
        return self.macs / max(self.bytes_read + self.bytes_written, 1)

    @property
    def breakdown(self) -> dict[str, float]:
        """Its cycles, shared out between useful work and each way of losing time."""
        useful, busy = self.macs / self.config.pes, self.counters.matrix_busy
        lost = {
            "idle cells": max(busy - useful, 0),
            **{f"waiting for {cause}": cycles for cause, cycles in self.waits.items()},
            "other": max(self.cycles - busy - sum(self.waits.values()), 0),
        }
        # A layer ends when its results are stored, by when the array may be well into the next.
        # So its useful work is taken as it is, and the counters only share out the rest.
        useful = min(useful, self.cycles)
        scale = (self.cycles - useful) / (sum(lost.values()) or 1)
        return {"multiplying": useful, **{name: scale * cycles for name, cycles in lost.items()}}


def profile_layers(records: Iterable[object]) -> list[LayerProfile]:
    """The array's layers in a step's `device_records`, in the order in which they first ended."""
    profiles: dict[str, LayerProfile] = {}
    for record in array_records(records):
        for entry in record.layers:
            name, op = entry.origin
            blank = LayerProfile(name, op, 0, Counters(), False, record.config, record.bandwidth)
            so_far = profiles.get(name, blank)
            profiles[name] = replace(
                so_far,
                macs=so_far.macs + entry.macs,
                bytes_read=so_far.bytes_read + entry.own_read_beats * record.config.bus_bytes,
                counters=so_far.counters + entry.best_known,
                estimated=so_far.estimated or entry.counted is None,
            )
    return list(profiles.values())
