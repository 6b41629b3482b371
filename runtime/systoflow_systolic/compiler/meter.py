"""Counts one queue's simulated time and traffic under the names of the RTL's counters."""

from collections import defaultdict
from typing import NamedTuple

from systoflow_hw.registers import Register
from systoflow_systolic.compiler.fluid import Pool, Simulation, Take, Work


class _Step(NamedTuple):
    since: float
    stalled: Register
    work: Work | None = None
    busy: float = 0
    overhang: float = 0
    beats: float = 0


class Meter:
    """Each step of the queue passes through `wait` or `work`, which ends the step before it."""

    def __init__(
        self, simulation: Simulation, busy: Register, stalled: Register, traffic: Register
    ) -> None:
        self._simulation = simulation
        self._busy, self._stalled, self._traffic = busy, stalled, traffic
        self._counts: dict[Register, float] = defaultdict(float)
        self._step: _Step | None = None

    def wait(self, pool: Pool, amount: float = 1, cause: Register | None = None) -> Take:
        self._begin(_Step(self._simulation.now, cause or self._stalled))
        return Take(pool, amount)

    def work(self, work: Work, busy: float, overhang: float = 0, beats: float = 0) -> Work:
        """The engine is busy for at most `busy` cycles: while it moves, and for `overhang` more."""
        self._begin(_Step(self._simulation.now, self._stalled, work, busy, overhang, beats))
        return work

    def stop(self) -> None:
        self._begin(None)

    def read(self) -> dict[Register, float]:
        """The counts so far, with those of the step under way."""
        counts = self._counts.copy()
        self._count(counts)
        return counts

    def _begin(self, step: _Step | None) -> None:
        self._count(self._counts)
        self._step = step

    def _count(self, counts: dict[Register, float]) -> None:
        if (step := self._step) is None:
            return
        idle = self._simulation.now - step.since
        if step.work is not None:
            busy = min(idle, step.work.moving + step.overhang, step.work.done * step.busy)
            counts[self._busy] += busy
            counts[self._traffic] += step.work.done * step.beats
            idle -= busy
        counts[step.stalled] += idle
