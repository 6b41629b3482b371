"""Which neighbouring stages could run as one group.

Bands work only if each stage can start before the earlier ones have ended. One that needs all of an
earlier stage's results, as a mean does, has that stage as its *barrier*.
"""

from systoflow_systolic.compiler.ir import Buffer, Stage
from systoflow_systolic.compiler.plan.bands import is_local, part_of, rows_of
from systoflow_systolic.compiler.plan.strips import keeps_channels_apart
from systoflow_systolic.compiler.plan.uses import Uses

_MOST_STAGES = 96  # In one group.
_LEAST_COVER = 0.6  # Rows go through a buffer if their steps add up to this share of it.
_MOST_HALO = 0.5

Halos = dict[Buffer, float | None]
"""The share of each buffer that one of a stage's rows has in common with the next.

It is None unless the rows go through the whole buffer, from its start to its end.
"""


class Barriers:
    """Knows each stage's barrier. A stage is known by its index in the program.

    Attributes:
        halos: those of each stage.
    """

    def __init__(self, uses: Uses) -> None:
        self._uses = uses
        self.halos = [_halos_of(stage) for stage in uses.stages]
        self._barriers = [self._barrier_of(index) for index in range(len(uses.stages))]

    def cuts(self) -> list[int]:
        """Where a group may start or end: between layers, and round a barrier within a layer."""
        stages = self._uses.stages
        cuts = {0, len(stages)}
        for index, barrier in enumerate(self._barriers[1:], 1):
            if stages[index].layer != stages[index - 1].layer:
                cuts.add(index)
            if barrier >= 0 and stages[barrier].layer == stages[index].layer:
                cuts |= {barrier + 1, index}
        return sorted(cuts)

    def allow_bands(self, stages: range) -> bool:
        """Whether the stages are few enough, and none has another of them as its barrier."""
        is_free = all(self._barriers[index] < stages.start for index in stages)
        return len(stages) <= _MOST_STAGES and is_free

    def allow_strips(self, stages: range) -> bool:
        """Whether the stages are few enough, and keep their channels apart."""
        group = self._uses.stages[stages.start : stages.stop]
        return len(stages) <= _MOST_STAGES and keeps_channels_apart(group)

    def _barrier_of(self, index: int) -> int:
        """The last stage that must have ended, whole, before this one starts; or -1."""
        stage = self._uses.stages[index]
        if is_local(stage):
            return -1
        if rows_of(stage).size == 1:
            return index - 1
        buffers = {view.buffer for view in (stage.result, *stage.reads)}
        return max(self._barrier_through(buffer, index) for buffer in buffers)

    def _barrier_through(self, buffer: Buffer, index: int) -> int:
        """The buffer's last writer before a stage, unless it can hand over row by row; or -1."""
        uses = self._uses
        writers = [n for n in uses.writers.get(buffer, ()) if index - _MOST_STAGES <= n < index]
        users = [n for n in (*writers, index) if not is_local(uses.stages[n])]
        goes_by_rows = all(self.halos[n].get(buffer) is not None for n in users)
        return writers[-1] if writers and not (goes_by_rows and uses.can_stay(buffer)) else -1


def _halos_of(stage: Stage) -> Halos:
    """Measure a stage's halos on its two middle rows, which are furthest from any padding."""
    rows, halos = rows_of(stage).size, Halos()
    if rows == 1 or is_local(stage):
        return halos
    upper, lower = (part_of(stage, row, row + 1) for row in (rows // 2 - 1, rows // 2))
    pairs = zip((upper.result, *upper.reads), (lower.result, *lower.reads), strict=True)
    for before, after in pairs:
        buffer, first, second = before.buffer, before.span, after.span
        step = max(second.start - first.start, second.stop - first.stop)
        halo = max(first.stop - second.start, 0) / buffer.size
        goes_through = step * rows >= _LEAST_COVER * buffer.size and halo <= _MOST_HALO
        of_other_views = halos.get(buffer, 0)
        if goes_through and of_other_views is not None:
            halos[buffer] = max(halo, of_other_views)
        else:
            halos[buffer] = None
    return halos
