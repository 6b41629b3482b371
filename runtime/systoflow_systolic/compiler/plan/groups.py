"""Cuts each chosen run of stages into its bands or strips, and counts the room that they take."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from systoflow_systolic.compiler.ir import Buffer, Tensor
from systoflow_systolic.compiler.plan.bands import Band, cut_into_bands, windows_of
from systoflow_systolic.compiler.plan.strips import cut_into_strips
from systoflow_systolic.compiler.plan.target import Target
from systoflow_systolic.compiler.plan.uses import Uses, data, parameters, sweep_room

TILES_SHARE = 1 / 6
"""Of the room, what is kept for tiles on their way from or to memory."""


class Run(NamedTuple):
    """The choice that some stages run together, by their indices."""

    stages: range
    bands: int
    by_channel: bool = False
    """Whether its bands are strips of channels, and not of rows."""


@dataclass
class Group:
    """A run's stages, as they are cut."""

    run: Run
    bands: list[Band]
    windows: dict[Buffer, list[range]] = field(default_factory=dict)
    """The elements of each banded buffer that are on the chip in each band."""
    kept: set[Tensor] = field(default_factory=set)
    """The parameters that every band reads, which are loaded once."""
    regions: list[Buffer] = field(default_factory=list)
    """The buffers that strips have to themselves, which are always on the chip."""
    room: int = 0
    """Bytes that are left for tiles and parameters."""


def group_of(run: Run, uses: Uses, target: Target) -> Group:
    """Cut a run. A buffer gets windows if the run makes all of it, and is the first to read it."""
    stages = uses.stages[run.stages.start : run.stages.stop]
    if run.bands == 1:
        return Group(run, [list(stages)])
    if run.by_channel:
        strips, regions = cut_into_strips(stages, run.bands, uses.inner(run.stages), target.config)
        return Group(run, strips, regions=regions)
    bands = cut_into_bands(stages, run.bands)
    windows = {
        buffer: spans
        for buffer, spans in windows_of(bands).items()
        if uses.can_stay(buffer)
        and all(index in run.stages for index in uses.writers[buffer])
        and uses.readers[buffer][0] in run.stages
        and largest_window(buffer, spans, uses) < target.largest_region
    }
    kept = {view.distinct for stage in stages for view in parameters(stage)}
    return Group(run, bands, windows, kept)


def largest_window(buffer: Buffer, windows: Sequence[range], uses: Uses) -> int:
    """The bytes on the chip of the largest of a buffer's windows."""
    return max(uses.size(buffer, window) for window in windows)


def has_halo(windows: Sequence[range]) -> bool:
    """Whether any window shares elements with the next."""
    return any(after.start < before.stop for before, after in pairwise(windows))


def held_bytes(group: Group, uses: Uses) -> int:
    """The most room that the group's windows, or two of its strips, take at once."""
    first = group.run.stages.start
    live = np.zeros(len(group.run.stages), int)  # Bytes, during each stage.
    # A window with a halo lives on into the next band. Of the others, one may overlap it.
    with_halos = largest_without = 0
    for buffer, windows in group.windows.items():
        size, life = largest_window(buffer, windows, uses), uses.lifetime(buffer)
        live[life.start - first : life.stop - first] += size
        if has_halo(windows):
            with_halos += size
        else:
            largest_without = max(largest_without, size)
    two_strips = 2 * sum(region.nbytes for region in group.regions) // len(group.bands)
    return int(live.max()) + with_halos + largest_without // 2 + two_strips


def reserved_bytes(group: Group, uses: Uses, target: Target, room: int) -> int:
    """The room to keep free for the group's parameters, and for two tiles of what has no window."""
    stages = uses.stages[group.run.stages.start : group.run.stages.stop]
    loaded = {x for stage in stages for x in parameters(stage) if not uses.can_stay(x.buffer)}
    for_parameters = min(sum(view.nbytes for view in loaded), room // 2)
    moved = {x for stage in stages for x in data(stage) if x.buffer not in group.windows}
    two_bands = 2 * sum(view.nbytes for view in moved) // len(group.bands)
    sweeps = [x for x in stages if x.sweep and x.sweep.image.buffer not in group.windows]
    for_images = max((sweep_room(stage, target) for stage in sweeps), default=0)
    return int(for_parameters + min(two_bands, max(TILES_SHARE * room, for_images)))
