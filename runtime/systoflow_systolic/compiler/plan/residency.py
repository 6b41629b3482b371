"""Decides where each temporary lives: on the chip whole, there a band at a time, or in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from systoflow_systolic.compiler.ir import Buffer, Tensor
from systoflow_systolic.compiler.plan.bands import Band, cut_into_bands, windows_of
from systoflow_systolic.compiler.plan.fusion import Run
from systoflow_systolic.compiler.plan.strips import cut_into_strips
from systoflow_systolic.compiler.plan.target import Target
from systoflow_systolic.compiler.plan.uses import Uses, data, parameters, sweep_room

_TILES = 1 / 6  # The share of the room that is kept for tiles on their way from or to memory.
_ROOMY = 0.75  # Up to here, a whole tensor is better than a window whose halo has to be copied.
_TRIP_BYTES = 2048  # A visit to memory costs as much in waiting as this does in moving.


@dataclass
class Group:
    """Stages that run together."""

    bands: list[Band]
    windows: dict[Buffer, list[range]] = field(default_factory=dict)
    """The elements of each banded buffer that are on the chip in each band."""
    kept: set[Tensor] = field(default_factory=set)
    """The parameters that every band reads, which are loaded once."""
    by_channel: bool = False
    regions: list[Buffer] = field(default_factory=list)
    """The buffers that strips have to themselves, which are always on the chip."""
    room: int = 0
    """Bytes that are left for tiles and parameters."""


class Plan(NamedTuple):
    groups: list[Group]
    resident: set[Buffer]
    """Those that are on the chip, whole, for all their lives."""
    stored: set[Buffer]
    """Those on the chip that memory gets a copy of."""


def place_buffers(uses: Uses, runs: Sequence[Run], target: Target, room: int) -> Plan:
    """Fills the room that windows and tiles leave with the buffers that save the most."""
    groups = [_group(uses, run, target) for run in runs]
    group_of = [number for number, run in enumerate(runs) for _ in run.stages]
    held = np.array([_window_bytes(uses, *pair) for pair in zip(groups, runs, strict=True)])
    reserved = np.array(
        [_reserve(uses, *pair, target, room) for pair in zip(groups, runs, strict=True)]
    )

    def lifetime(buffer: Buffer) -> slice:
        stages = uses.lifetime(buffer)
        return slice(group_of[stages[0]], group_of[stages[-1]] + 1)

    def is_inner(buffer: Buffer) -> bool:
        life = lifetime(buffer)
        return life.stop - life.start == 1 and buffer in groups[life.start].windows

    def priority(buffer: Buffer) -> tuple[bool, float]:
        trips, life = len(uses.readers[buffer]) + (buffer not in uses.outputs), lifetime(buffer)
        saving = trips * (1 + _TRIP_BYTES / uses.size(buffer)) / (life.stop - life.start)
        return is_inner(buffer), -saving

    resident = set()
    replaced = {x for run in runs if run.by_channel for x in uses.inner(run.stages)}
    candidates = [x for x in uses.writers if uses.can_stay(x) and x not in replaced]
    for buffer in sorted(candidates, key=priority):
        life, size = lifetime(buffer), uses.size(buffer)
        windows, limit = groups[life.start].windows.get(buffer, []), float(room)
        freed = _largest(uses, buffer, windows) if _is_carried(windows) else 0
        if is_inner(buffer):
            limit = _ROOMY * room if freed else 0
        if (
            size < target.largest_region
            and (held[life] + reserved[life]).max() + size - freed <= limit
        ):
            resident.add(buffer)
            held[life] += size
            held[life.start] -= freed
            groups[life.start].windows.pop(buffer, None)
    for group, size in zip(groups, held.tolist(), strict=True):
        group.room = min(max(room - size, int(_TILES * room)), target.largest_region)
    leaving = {x for group in groups for x in group.windows if not is_inner(x)}
    return Plan(groups, resident, leaving | uses.outputs)


def _group(uses: Uses, run: Run, target: Target) -> Group:
    stages = uses.stages[run.stages.start : run.stages.stop]
    if run.bands == 1:
        return Group([list(stages)])
    if run.by_channel:
        strips, regions = cut_into_strips(stages, run.bands, uses.inner(run.stages), target.config)
        return Group(strips, by_channel=True, regions=regions)
    bands = cut_into_bands(stages, run.bands)
    windows = {
        buffer: spans
        for buffer, spans in windows_of(bands).items()
        if uses.can_stay(buffer)
        and all(index in run.stages for index in uses.writers[buffer])
        and uses.readers[buffer][0] in run.stages
        and _largest(uses, buffer, spans) < target.largest_region
    }
    return Group(bands, windows, {x.distinct for stage in stages for x in parameters(stage)})


def _largest(uses: Uses, buffer: Buffer, windows: Sequence[range]) -> int:
    return max(uses.size(buffer, window) for window in windows)


def _is_carried(windows: Sequence[range]) -> bool:
    return any(after.start < before.stop for before, after in pairwise(windows))


def _window_bytes(uses: Uses, group: Group, run: Run) -> int:
    """A window that hands its halo on lives into the next band. Others may overlap the next too."""
    live, carried, largest = np.zeros(len(run.stages), int), 0, 0
    for buffer, windows in group.windows.items():
        size, life = _largest(uses, buffer, windows), uses.lifetime(buffer)
        live[life.start - run.stages.start : life.stop - run.stages.start] += size
        carried += size * _is_carried(windows)
        largest = max(largest, size * (not _is_carried(windows)))
    strips = 2 * sum(x.nbytes for x in group.regions) // len(group.bands)
    return int(live.max()) + carried + largest // 2 + strips


def _reserve(uses: Uses, group: Group, run: Run, target: Target, room: int) -> int:
    stages = uses.stages[run.stages.start : run.stages.stop]
    kept = {x for stage in stages for x in parameters(stage) if not uses.can_stay(x.buffer)}
    moved = {x for stage in stages for x in data(stage) if x.buffer not in group.windows}
    tiles = 2 * sum(x.nbytes for x in moved) // len(group.bands)
    loaded = [x for x in stages if x.sweep and x.sweep.image.buffer not in group.windows]
    least = max((sweep_room(stage, target) for stage in loaded), default=0)
    return int(min(sum(x.nbytes for x in kept), room // 2) + min(tiles, max(_TILES * room, least)))
