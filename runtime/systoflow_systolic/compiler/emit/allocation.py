"""Gives each region its address, in the scratchpad or in memory.

Regions whose lives overlap must lie apart. Others may share bytes, but then the later one's load
has to wait for the earlier one's store, so regions that are close in time are kept apart too.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from systoflow_hw.isa import Space
from systoflow_systolic.compiler.emit.jobs import Job
from systoflow_systolic.compiler.emit.schedule import Schedule

_BUCKET = 64  # Regions are indexed by the stretches of so many steps in which they live.
_MARGINS = 2.5, 1.2, 0.0
"""How many times its load's or its store's own time a region is kept clear, best first."""


class Life(NamedTuple):
    """A region's bytes, its first step and its last, and when those are in time."""

    size: int
    first: int
    last: int
    start: float
    end: float
    loading: float
    """Cycles that it takes to load before its start."""
    storing: float
    """Likewise, to store after its end."""

    def joined(self, other: "Life") -> "Life":
        """The life that covers both."""
        return Life(
            max(self.size, other.size),
            min(self.first, other.first),
            max(self.last, other.last),
            min(self.start, other.start),
            max(self.end, other.end),
            max(self.loading, other.loading),
            max(self.storing, other.storing),
        )

    def meets(self, other: "Life", margin: float | None) -> bool:
        """Whether the two cannot share bytes, or with a `margin`, could only if one waited."""
        if self.first <= other.last and other.first <= self.last:
            return True
        early, late = (self, other) if self.last < other.first else (other, self)
        return (
            margin is not None and early.end + margin * (early.storing + late.loading) > late.start
        )


def sizes_in(space: Space, jobs: list[Job]) -> dict[int, int]:
    """The bytes that the jobs touch of each buffer in a space, by its number.

    A sweep may read past its image, and the region then covers that.
    """
    sizes: dict[int, int] = defaultdict(int)
    for touch in (touch for job in jobs for touch in job.touches if touch.space is space):
        sizes[touch.number] = max(sizes[touch.number], touch.stop)
    return sizes


def lives_in(space: Space, schedule: Schedule) -> dict[int, Life]:
    """When each buffer in a space is in use, by its number."""
    lives: dict[int, Life] = {}
    for job, times in schedule.times.items():
        for touch in (touch for touch in job.touches if touch.space is space):
            loading = times.loading if touch.is_transfer and touch.writes else 0
            storing = times.storing if touch.is_transfer and not touch.writes else 0
            life = Life(
                touch.stop, times.first, times.last, times.start, times.end, loading, storing
            )
            lives[touch.number] = life.joined(lives.get(touch.number, life))
    return lives


def allocate(lives: Mapping[int, Life], capacity: int, alignment: int) -> dict[int, int] | None:
    """Each region's address, or None if they do not fit.

    The largest go first, each to the lowest gap that gives it the widest margin. If that wastes too
    much, all are packed tightly, and then those that can find a better place move there.
    """
    by_size = sorted(lives, key=lambda number: -lives[number].size)
    packing = _Packing(lives, capacity, alignment)
    if all(packing.place(number, (*_MARGINS, None)) for number in by_size):
        return packing.addresses
    by_area = sorted(by_size, key=lambda n: -lives[n].size * (lives[n].last - lives[n].first + 1))
    for order in by_size, by_area:
        packing = _Packing(lives, capacity, alignment)
        if all(packing.place(number, [None]) for number in order):
            for number in order:
                packing.place(number, _MARGINS)
            return packing.addresses
    return None


class _Packing:
    """One attempt to fit the regions, first fit, in the order in which they are placed."""

    def __init__(self, lives: Mapping[int, Life], capacity: int, alignment: int) -> None:
        self.addresses: dict[int, int] = {}
        self._lives, self._capacity = lives, capacity
        self._sizes = {number: x.size + -x.size % alignment for number, x in lives.items()}
        self._buckets: dict[int, set[int]] = defaultdict(set)

    def place(self, number: int, margins: Sequence[float | None]) -> bool:
        """Put a region in a gap, or move it to one. Say whether there was any."""
        life, size = self._lives[number], self._sizes[number]
        buckets = range(life.first // _BUCKET, life.last // _BUCKET + 1)
        around = range(buckets.start - 1, buckets.stop + 1)
        others = set().union(*(self._buckets[bucket] for bucket in around)) - {number}
        near = sorted((self.addresses[other], other) for other in others)
        for margin in margins:
            address = 0
            for start, other in near:
                if start >= address + size:
                    break
                stop = start + self._sizes[other]
                if stop > address and life.meets(self._lives[other], margin):
                    address = stop
            if address + size <= self._capacity:
                self.addresses[number] = address
                for bucket in buckets:
                    self._buckets[bucket].add(number)
                return True
        return False
