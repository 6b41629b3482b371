"""Orders the tasks so that the array seldom waits, and fills the vector engine's idle time.

A task is a *product*, for the array, or a *pass*, for the vector engine's lanes alone. A product's
sums leave through the lanes too, in a *drain*. Each queue runs in order, so a drain would keep the
lanes for as long as its product takes. Drains are therefore cut between blocks of outputs, and
pieces of passes go in the gaps.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from systoflow_hw.config import Config
from systoflow_hw.isa import Slot, Table, Vector
from systoflow_systolic.compiler.emit.agenda import Agenda
from systoflow_systolic.compiler.emit.drains import DrainTiming
from systoflow_systolic.compiler.emit.jobs import Job, Step
from systoflow_systolic.compiler.emit.tasks import Task, tasks_of
from systoflow_systolic.compiler.emit.vectors import divisible_loop, piece_of
from systoflow_systolic.compiler.ir import Tensor
from systoflow_systolic.compiler.plan.target import VECTOR_LATENCY, Target

_SHORTEST_PIECE = 6 * VECTOR_LATENCY  # Cycles. A shorter one is not worth an instruction.


class Times(NamedTuple):
    """A job's first step and its last, and in cycles its start, its end and its transfers."""

    first: int
    last: int
    start: float
    end: float
    loading: float
    storing: float


class Schedule(NamedTuple):
    """Every step in its final order, with its job; and when each job runs."""

    steps: list[tuple[Step, Job]]
    times: dict[Job, Times]


def schedule(jobs: Sequence[Job], sizes: Mapping[int, int], room: int, target: Target) -> Schedule:
    """Put the jobs' steps in the order that should run fastest.

    A task overtakes others only while the regions, of these `sizes`, stay within `room`.
    """
    return _Scheduler(Agenda(tasks_of(jobs, target), sizes, room), target.config).run()


class _Scheduler:
    """A list scheduler, which follows the clocks of the array and the lanes."""

    def __init__(self, agenda: Agenda, config: Config) -> None:
        self._agenda, self._config = agenda, config
        self._steps: list[tuple[Step, Job]] = []
        self._times: dict[Job, Times] = {}
        self._array_free = self._lanes_free = 0.0
        self._slowness = 1.0  # Of passes, beside the product that is being scheduled.
        self._tables: dict[Slot, Tensor] = {}  # Those that the lanes hold.

    def run(self) -> Schedule:
        """Take the product that can start first, unless some of a pass can end before that."""
        while not self._agenda.is_empty:
            product = self._agenda.next_product(self._array_free)
            start = max(self._array_free, product.earliest_start) if product else math.inf
            if not self._advance_a_pass(start) and product:
                self._run_product(product, start)
        return Schedule(self._steps, self._times)

    def _run_product(self, task: Task, start: float) -> None:
        """Schedule a product and its drain, with passes in the gaps between its blocks of sums."""
        job, timing = task.job, DrainTiming(task, start, self._config)

        def deadline(block: int) -> float:
            return timing.deadline(block) - sum(map(self._cycles, self._missing_tables(job)))

        self._begin(task, start)
        self._slowness = timing.slowness
        self._fill_until(deadline(0))
        # Blocks are drained together, from `first` on, until a pass fits before the next.
        first, (_, trips) = 0, divisible_loop(job.vector[0], self._config)
        for block in range(1, trips):
            end = timing.drain_end(range(first, block), self._lanes_free)
            if self._has_pass_between(end, deadline(block) - 2 * _SHORTEST_PIECE):
                self._drain(job, range(first, block), end)
                self._fill_until(deadline(block))
                first = block
        end = timing.drain_end(range(first, timing.blocks), self._lanes_free)
        self._drain(job, range(first, trips), end)
        self._slowness = 1.0
        self._array_free = timing.array_end(self._lanes_free)
        self._end(task, self._array_free)

    def _has_pass_between(self, start: float, end: float) -> bool:
        """Whether a pass could start before `end`, if the lanes were free from `start`."""
        task = self._agenda.next_pass(start) if start < end else None
        return task is not None and task.earliest_start < end

    def _drain(self, job: Job, blocks: range, end: float) -> None:
        """Add the instruction that takes some blocks of a product's sums, after its tables."""
        for table in self._missing_tables(job):
            self._add_to_lanes(table, job)
        self._add_to_lanes(self._piece(job.vector[0], blocks), job)
        self._lanes_free = max(self._lanes_free, end)

    def _fill_until(self, deadline: float) -> None:
        """Schedule passes, and pieces of them, that end by a deadline."""
        while self._advance_a_pass(deadline):
            pass

    def _advance_a_pass(self, deadline: float) -> bool:
        """Schedule a table of a pass, or as much of its next instruction as ends by the deadline.

        Says whether anything did fit.
        """
        if deadline <= self._lanes_free + VECTOR_LATENCY:
            return False
        if (task := self._agenda.next_pass(self._lanes_free)) is None:
            return False
        start = max(self._lanes_free, task.earliest_start)
        if tables := self._missing_tables(task.job):
            if fits := start + self._cycles(tables[0]) <= deadline:
                self._go_on_with(task, tables[0], start)
            return fits
        step = task.job.vector[task.steps_done]
        _, trips = divisible_loop(step, self._config)
        part = self._trips_within(deadline - start, step, range(task.trips_done, trips))
        if not part:
            return False
        self._go_on_with(task, self._piece(step, part), start)
        task.trips_done = part.stop % trips
        task.steps_done += part.stop == trips
        if task.steps_done == len(task.job.vector):
            self._end(task, self._lanes_free)
        return True

    def _trips_within(self, cycles: float, step: Step, left: range) -> range:
        """Those of a step's last trips that fit in so many cycles, if they are worth a piece."""
        work, trips = step.instruction.cost(self._config).cycles * self._slowness, left.stop
        spare = cycles - VECTOR_LATENCY
        if work * len(left) / trips <= spare:
            return left
        count = int(spare * trips / work)
        return left[:count] if work * count / trips >= _SHORTEST_PIECE else range(0)

    def _go_on_with(self, task: Task, step: Step, start: float) -> None:
        """Add a step of a pass, which may be its first."""
        if not task.has_begun:
            self._begin(task, start)
        self._lanes_free = start
        self._add_to_lanes(step, task.job)

    def _piece(self, step: Step, part: range) -> Step:
        """A VECTOR instruction, cut down to some trips of the loop along which it divides."""
        loop, trips = divisible_loop(step, self._config)
        if len(part) == trips:
            return step
        assert isinstance(step.instruction, Vector)
        return Step(piece_of(step.instruction, loop, part.start, part.stop, self._config))

    def _missing_tables(self, job: Job) -> list[Step]:
        """The instructions that load those of the job's tables which the lanes do not hold."""
        return [
            Step(Table(slot=slot, at=at))
            for slot, (entries, at) in job.tables.items()
            if self._tables.get(slot) != entries
        ]

    def _add_to_lanes(self, step: Step, job: Job) -> None:
        if isinstance(op := step.instruction, Table):
            self._tables[op.slot], _ = job.tables[op.slot]
        self._steps.append((step, job))
        self._lanes_free += self._cycles(step)

    def _cycles(self, step: Step) -> float:
        """For how long a step keeps the lanes. A drain reads few banks, so it is not slowed."""
        cost = step.instruction.cost(self._config)
        return cost.cycles * (1 if cost.sums else self._slowness) + VECTOR_LATENCY

    def _begin(self, task: Task, start: float) -> None:
        """Add the task's loads and any products, piece by piece."""
        self._agenda.begin(task)
        each = task.array_cycles / len(task.pieces)
        for number, job in enumerate(task.pieces):
            first = len(self._steps)
            self._steps += [(step, job) for step in job.before]
            when = start + number * each, start + (number + 1) * each
            self._times[job] = Times(first, len(self._steps) - 1, *when, task.load_cycles, 0)

    def _end(self, task: Task, reads_end: float) -> None:
        """Add the task's stores."""
        job = task.job
        self._steps += [(step, job) for step in job.after]
        self._times[job] = self._times[job]._replace(
            last=len(self._steps) - 1, end=reads_end, storing=task.store_cycles
        )
        self._agenda.end(task, self._lanes_free + task.store_cycles)
