"""Decides where each temporary lives: on the chip whole, there a band at a time, or in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from systoflow_systolic.compiler.ir import Buffer
from systoflow_systolic.compiler.plan.groups import (
    TILES_SHARE,
    Group,
    Run,
    group_of,
    has_halo,
    held_bytes,
    largest_window,
    reserved_bytes,
)
from systoflow_systolic.compiler.plan.target import Target
from systoflow_systolic.compiler.plan.uses import Uses

_ROOMY = 0.75  # Up to here, a whole tensor is better than a window whose halo has to be copied.
_TRIP_BYTES = 2048  # A visit to memory costs as much in waiting as this does in moving.


class Plan(NamedTuple):
    """The groups, in order, and where their buffers live."""

    groups: list[Group]
    resident: set[Buffer]
    """Those that are on the chip, whole, for all their lives."""
    stored: set[Buffer]
    """Those on the chip that memory gets a copy of."""


def place_buffers(uses: Uses, runs: Sequence[Run], target: Target, room: int) -> Plan:
    """Fill the room that windows and tiles leave with the buffers that save the most."""
    groups = [group_of(run, uses, target) for run in runs]
    placer = _Placer(groups, uses, target, room)
    in_strips = {buffer for run in runs if run.by_channel for buffer in uses.inner(run.stages)}
    candidates = [x for x in uses.writers if uses.can_stay(x) and x not in in_strips]
    resident = set()
    for buffer in sorted(candidates, key=placer.priority):
        if placer.try_to_hold(buffer):
            resident.add(buffer)
    for group, held in zip(groups, placer.held.tolist(), strict=True):
        group.room = min(max(room - held, int(TILES_SHARE * room)), target.largest_region)
    read_later = {x for group in groups for x in group.windows if not placer.stays_in_windows(x)}
    return Plan(groups, resident, read_later | uses.outputs)


class _Placer:
    """Keeps account of the room during each group, as buffers are made resident one by one.

    Attributes:
        held: the bytes that windows and resident buffers take, during each group.
    """

    def __init__(self, groups: Sequence[Group], uses: Uses, target: Target, room: int) -> None:
        self._groups, self._uses, self._target, self._room = groups, uses, target, room
        self._group_of_stage = [n for n, group in enumerate(groups) for _ in group.run.stages]
        self._reserved = np.array([reserved_bytes(group, uses, target, room) for group in groups])
        self.held = np.array([held_bytes(group, uses) for group in groups])

    def priority(self, buffer: Buffer) -> tuple[bool, float]:
        """Sorts first the buffers that save the most traffic for their size and their lifetime."""
        uses, life = self._uses, self._lifetime(buffer)
        trips = len(uses.readers[buffer]) + (buffer not in uses.outputs)
        saving = trips * (1 + _TRIP_BYTES / uses.size(buffer)) / (life.stop - life.start)
        return self.stays_in_windows(buffer), -saving

    def try_to_hold(self, buffer: Buffer) -> bool:
        """Take room for the whole buffer in place of any windows, if there is enough."""
        life, size = self._lifetime(buffer), self._uses.size(buffer)
        maker = self._groups[life.start]
        windows = maker.windows.get(buffer, [])
        freed = largest_window(buffer, windows, self._uses) if has_halo(windows) else 0
        limit = float(self._room)
        if self.stays_in_windows(buffer):  # It never visits memory, so only a halo is to be saved.
            limit = _ROOMY * self._room if freed else 0
        peak = (self.held[life] + self._reserved[life]).max() + size - freed
        if size >= self._target.largest_region or peak > limit:
            return False
        self.held[life] += size
        self.held[life.start] -= freed
        maker.windows.pop(buffer, None)
        return True

    def stays_in_windows(self, buffer: Buffer) -> bool:
        """Whether the buffer has windows in the only group that uses it."""
        life = self._lifetime(buffer)
        return life.stop - life.start == 1 and buffer in self._groups[life.start].windows

    def _lifetime(self, buffer: Buffer) -> slice:
        """The groups from the first that uses the buffer to the last."""
        stages = self._uses.lifetime(buffer)
        return slice(self._group_of_stage[stages[0]], self._group_of_stage[stages[-1]] + 1)
