"""Simulates engines that share a bus and are joined by buffers, with data as a fluid.

Between two events every engine runs at a steady speed. So the time that a simulation takes grows
with the number of instructions, and not with the data that they move.
"""

import heapq
import itertools
import math
from collections.abc import Generator, Iterable
from dataclasses import dataclass

_EPSILON = 1e-6
_SURPLUS = 0.01  # In every pool, so that rounding never leaves the last consumer short.


@dataclass(eq=False, slots=True)
class Pool:
    """A buffer's contents, or tokens. At most one `Work` fills it, and one draws on it."""

    capacity: float = math.inf
    level: float = 0.0

    def __post_init__(self) -> None:
        self.level += _SURPLUS


@dataclass(eq=False, slots=True)
class Work:
    """Takes `cycles` at full speed, and longer if the bus is short or a pool is empty or full."""

    cycles: float
    bus_cycles: float = 0.0
    flows: tuple[tuple[Pool, float], ...] = ()
    """How much it adds to each pool in all; negative if it draws."""
    claim: float = 1.0
    """How many shares of a crowded bus it may have."""
    done: float = 0.0
    """From 0 to 1."""
    moving: float = 0.0
    """The cycles in which it has made any progress."""


@dataclass(eq=False, slots=True)
class Take:
    """Waits until a pool holds `amount`, and removes it."""

    pool: Pool
    amount: float = 1.0


Process = Generator[Work | Take, None, None]


class Simulation:
    def __init__(self) -> None:
        self.now = 0.0
        self._deliveries: list[tuple[float, int, Pool, float]] = []
        self._order = itertools.count()

    def deliver(self, pool: Pool, delay: float, amount: float = 1.0) -> None:
        heapq.heappush(self._deliveries, (self.now + delay, next(self._order), pool, amount))

    def run(self, processes: Iterable[Process]) -> None:
        steps: dict[Process, Work | Take] = {process: Work(0, done=1) for process in processes}
        while True:
            self._resume(steps)
            if not steps:
                return
            self._advance(steps.values())

    def _resume(self, steps: dict[Process, Work | Take]) -> None:
        """Move each process on to a step that takes time."""
        while self._deliveries and self._deliveries[0][0] <= self.now + _EPSILON:
            _, _, pool, amount = heapq.heappop(self._deliveries)
            pool.level += amount
        for process, step in list(steps.items()):
            try:
                while True:
                    if isinstance(step, Take):
                        if step.pool.level < step.amount - _EPSILON:
                            break
                        step.pool.level -= step.amount
                    elif (1 - step.done) * step.cycles > _EPSILON:
                        break
                    step = steps[process] = next(process)
            except StopIteration:
                del steps[process]

    def _advance(self, steps: Iterable[Work | Take]) -> None:
        """Let time pass until a step ends, a pool runs full or empty, or a delivery is due."""
        works = [step for step in steps if isinstance(step, Work)]
        span = self._deliveries[0][0] - self.now if self._deliveries else math.inf
        speeds = _speeds(works)
        trends: dict[Pool, float] = {}
        for work, speed in zip(works, speeds, strict=True):
            if speed:
                span = min(span, (1 - work.done) / speed)
                for pool, amount in work.flows:
                    trends[pool] = trends.get(pool, 0.0) + amount * speed
        for pool, trend in trends.items():
            distance = pool.capacity - pool.level if trend > 0 else pool.level
            if trend and distance > _EPSILON:
                span = min(span, distance / abs(trend))
        for step in steps:
            if isinstance(step, Take) and trends.get(step.pool, 0) > 0:
                span = min(span, (step.amount - step.pool.level) / trends[step.pool])
        if span == math.inf:
            raise RuntimeError("every engine waits for another")
        self.now += span
        for work, speed in zip(works, speeds, strict=True):
            if speed:
                work.done += speed * span
                work.moving += span
        for pool, trend in trends.items():
            pool.level += trend * span


def _speeds(works: list[Work]) -> list[float]:
    """The share of each piece of work that is done in a cycle."""
    speeds = [1 / work.cycles for work in works]
    ties = []  # (a, b, ratio): a can go no faster than `ratio` times b.
    for index, work in enumerate(works):
        for pool, amount in work.flows:
            if pool.level < _EPSILON if amount < 0 else pool.level > pool.capacity - _EPSILON:
                partners = (
                    (index, other, -opposite / amount)
                    for other, partner in enumerate(works)
                    for shared, opposite in partner.flows
                    if shared is pool and other != index
                )
                ties.append(next(partners, (index, index, 0.0)))
    _tighten(speeds, ties)
    if sum(speed * work.bus_cycles for work, speed in zip(works, speeds, strict=True)) <= 1:
        return speeds

    # Each user of the bus gets no more than its shares. This is its speed if a share were 1.
    scales = [work.claim / (work.bus_cycles or _EPSILON) for work in works]
    _tighten(scales, ties)
    users = [(speeds[i] / scales[i], i) for i, w in enumerate(works) if speeds[i] and w.bus_cycles]
    spare, slope = 1.0, sum(scales[index] * works[index].bus_cycles for _, index in users)
    share = math.inf
    for enough, index in sorted(users):
        if enough * slope >= spare:
            share = spare / slope
            break
        spare -= speeds[index] * works[index].bus_cycles
        slope -= scales[index] * works[index].bus_cycles
    return [
        speed and min(speed, share * scale) for speed, scale in zip(speeds, scales, strict=True)
    ]


def _tighten(values: list[float], ties: list[tuple[int, int, float]]) -> None:
    for _ in ties:  # No chain of ties is longer than this.
        for follower, leader, ratio in ties:
            values[follower] = min(values[follower], values[leader] * ratio)
