"""Jobs as the scheduler sees them: how long each takes, what it waits for, and its room."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from systoflow_hw.isa import Load, Matrix, Space
from systoflow_systolic.compiler.emit.jobs import Job, Step, Touch
from systoflow_systolic.compiler.plan.target import Target

HORIZON = 192  # No task goes before one that is further back than this.


@dataclass(eq=False)
class Task:
    """A pass, or a product with all the pieces of its sum."""

    index: int
    pieces: Sequence[Job]
    load_cycles: float
    array_cycles: int
    store_cycles: float
    regions: set[int]
    """Those that it uses, by number. Of a sum's pieces, only two are on the chip at once."""
    followers: list[Task] = field(default_factory=list)
    """Those within the horizon that must come after it."""
    waits: int = 0
    """For so many others."""
    inputs_ready: float = 0
    """When the last of those ends."""
    progress: tuple[int, int] | None = None
    """Once it has begun: its next VECTOR instruction, and the trips of that which are done."""

    @property
    def job(self) -> Job:
        """The piece that has its VECTOR instructions."""
        return self.pieces[-1]


def tasks_of(jobs: Sequence[Job], target: Target) -> list[Task]:
    """Join jobs into tasks, and link each to the earlier ones that must end before it.

    Two conflict if one writes bytes that the other uses. An access with few gaps counts from its
    first byte to its last, so a few more wait than have to.
    """
    tasks: list[Task] = []
    history: dict[int, list[tuple[Task, Touch]]] = defaultdict(list)
    pieces = []
    for job in jobs:
        pieces.append(job)
        if job.is_unfinished:
            continue
        task, earlier = _task(len(tasks), pieces, target), set()
        touches = [touch for piece in pieces for touch in piece.touches]
        for touch in touches:
            for other, old in reversed(history[touch.number]):
                if other.index < task.index - HORIZON:
                    break
                if other.index not in earlier and touch.conflicts_with(old):
                    earlier.add(other.index)
        for touch in touches:
            history[touch.number].append((task, touch))
        for index in earlier:
            tasks[index].followers.append(task)
        task.waits, pieces = len(earlier), []
        tasks.append(task)
    return tasks


class Occupancy:
    """The bytes on the chip during each task, as some overtake others.

    Those take their room early, and give it back early.
    """

    def __init__(self, tasks: Sequence[Task], sizes: Mapping[int, int]) -> None:
        self._sizes = sizes
        self._unborn: dict[int, int] = {}  # The first task of each region that none has used yet.
        self._last: dict[int, int] = {}
        self._users = Counter(number for task in tasks for number in task.regions)
        for task in tasks:
            for number in task.regions:
                self._unborn.setdefault(number, task.index)
                self._last[number] = task.index
        changes = np.zeros(len(tasks) + 1, np.int64)
        for number, first in self._unborn.items():
            changes[first] += sizes[number]
            changes[self._last[number] + 1] -= sizes[number]
        self._bytes = np.cumsum(changes)

    def peak_with(self, task: Task, oldest: int) -> int:
        """The most bytes that there would be, if the task went before all from `oldest` on."""
        new = {n: first for n in task.regions if (first := self._unborn.get(n, 0)) > oldest}
        if not new:
            return 0
        return int(self._bytes[oldest : max(new.values())].max()) + sum(self._sizes[n] for n in new)

    def begin(self, task: Task, oldest: int) -> None:
        """Count the task's new regions as taken from the task `oldest` on."""
        for number in task.regions:
            self._bytes[oldest : self._unborn.pop(number, 0)] += self._sizes[number]

    def end(self, task: Task, oldest: int) -> None:
        """Count the regions that no other task still needs as free from the task `oldest` on."""
        self._users.subtract(task.regions)
        for number in task.regions:
            if not self._users[number]:
                self._bytes[oldest : self._last[number] + 1] -= self._sizes[number]


def _task(index: int, pieces: Sequence[Job], target: Target) -> Task:
    """A task of these jobs, with the cycles of its loads, its product and its stores."""

    def cycles(steps: Sequence[Step]) -> float:
        beats = sum(step.instruction.cost(target.config).beats for step in steps)
        return beats and target.bus_cycles(beats * target.config.bus_bytes) + target.round_trip

    loads = [step for step in pieces[0].before if isinstance(step.instruction, Load)]
    sweeps = [x for job in pieces for x, _ in job.before if isinstance(x, Matrix)]
    array = sum(sweep.cost(target.config).cycles for sweep in sweeps)
    regions = {x.number for job in pieces[-2:] for x in job.touches if x.space is Space.SCRATCHPAD}
    return Task(index, pieces, cycles(loads), array, cycles(pieces[-1].after), regions)
