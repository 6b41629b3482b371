"""Jobs as the scheduler sees them: how long each takes, and which others it must wait for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from systoflow_hw.isa import Load, Matrix, Space
from systoflow_systolic.compiler.emit.jobs import Job, Step, Touch
from systoflow_systolic.compiler.plan.target import Target

HORIZON = 192
"""No task overtakes one that is further back than this."""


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
    """The tasks within the horizon that must come after it."""
    awaited: int = 0
    """How many of the tasks that it must come after have not ended."""
    inputs_ready: float = 0
    """When the results of those that have ended are all in place."""
    has_begun: bool = False
    steps_done: int = 0
    """How many of a pass's VECTOR instructions have been scheduled, whole."""
    trips_done: int = 0
    """Likewise, how many trips of the next."""

    @property
    def job(self) -> Job:
        """The piece that has its VECTOR instructions."""
        return self.pieces[-1]

    @property
    def earliest_start(self) -> float:
        """When its inputs can be on the chip."""
        return self.inputs_ready + (0 if self.has_begun else self.load_cycles)


def tasks_of(jobs: Sequence[Job], target: Target) -> list[Task]:
    """Join jobs into tasks, and link each to the earlier ones that must end before it.

    Two conflict if one writes bytes that the other uses. An access with few gaps counts from its
    first byte to its last, so a few more wait than have to.
    """
    tasks = [_task(index, pieces, target) for index, pieces in enumerate(_whole_sums(jobs))]
    history: dict[int, list[tuple[Task, Touch]]] = defaultdict(list)  # By buffer.
    for task in tasks:
        touches = [touch for piece in task.pieces for touch in piece.touches]
        earlier = set()
        for touch in touches:
            for other, other_touch in reversed(history[touch.number]):
                if other.index < task.index - HORIZON:
                    break
                if other not in earlier and touch.conflicts_with(other_touch):
                    earlier.add(other)
        for touch in touches:
            history[touch.number].append((task, touch))
        for other in earlier:
            other.followers.append(task)
        task.awaited = len(earlier)
    return tasks


def _whole_sums(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Each job that gives results, after any that leave it their sums."""
    pieces = []
    for job in jobs:
        pieces.append(job)
        if not job.is_unfinished:
            yield pieces
            pieces = []


def _task(index: int, pieces: Sequence[Job], target: Target) -> Task:
    """A task of these jobs, with the cycles of its loads, its product and its stores."""

    def transfer_cycles(steps: Sequence[Step]) -> float:
        beats = sum(step.instruction.cost(target.config).beats for step in steps)
        return beats and target.bus_cycles(beats * target.config.bus_bytes) + target.round_trip

    loads = [step for step in pieces[0].before if isinstance(step.instruction, Load)]
    sweeps = [op for job in pieces for op, _ in job.before if isinstance(op, Matrix)]
    touches = (touch for job in pieces[-2:] for touch in job.touches)
    return Task(
        index,
        pieces,
        load_cycles=transfer_cycles(loads),
        array_cycles=sum(sweep.cost(target.config).cycles for sweep in sweeps),
        store_cycles=transfer_cycles(pieces[-1].after),
        regions={touch.number for touch in touches if touch.space is Space.SCRATCHPAD},
    )
