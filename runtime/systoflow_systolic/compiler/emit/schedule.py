"""Orders the tasks so that the array seldom waits, and fills the vector engine's idle time.

A task is a *product*, for the array, or a *pass*, for the vector engine alone. A product's sums
leave through the vector engine too, in a *drain*. Each queue runs in order, so a drain would keep
that engine for as long as its product takes. Drains are therefore cut between blocks of outputs,
and pieces of passes go in the gaps.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from systoflow_hw.isa import Matrix, Slot, Table, Vector
from systoflow_systolic.compiler.cycles.banks import left_over
from systoflow_systolic.compiler.emit.jobs import Job, Step
from systoflow_systolic.compiler.emit.tasks import HORIZON, Occupancy, Task, tasks_of
from systoflow_systolic.compiler.emit.vectors import divisible_loop, piece_of
from systoflow_systolic.compiler.ir import Tensor
from systoflow_systolic.compiler.plan.target import HANDOVER, VECTOR_LATENCY, Target

_SHORTEST_PIECE = 6 * VECTOR_LATENCY  # Cycles. A shorter one is not worth an instruction.
_MOST_SLOWNESS = 4  # Even a sweep that leaves a pass no reads at all has its gaps.
_SUMS_LATENCY = HANDOVER - VECTOR_LATENCY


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
    scheduler = _Scheduler(tasks_of(jobs, target), sizes, room, target)
    while scheduler.ready:
        scheduler.advance()
    return Schedule(scheduler.steps, scheduler.times)


class _Scheduler:
    """A list scheduler, which follows the clocks of the array and the vector engine."""

    def __init__(
        self, tasks: Sequence[Task], sizes: Mapping[int, int], room: int, target: Target
    ) -> None:
        self.steps: list[tuple[Step, Job]] = []
        self.times: dict[Job, Times] = {}
        self.ready = {task.index: task for task in tasks[:HORIZON] if not task.waits}
        """Those within the horizon that wait for no other, and have not ended."""
        self._config, self._tasks = target.config, tasks
        self._room, self._occupancy = room, Occupancy(tasks, sizes)
        self._ended, self._oldest = [False] * (len(tasks) + 1), 0
        self._array = self._vector = 0.0  # When each is free.
        self._slowness = 1.0  # Of passes, while the array's reads take their banks.
        self._tables: dict[Slot, Tensor] = {}

    def advance(self) -> None:
        """Schedule the product that can start first, or else a pass that can end before that."""
        if (product := self._first(self._array, products=True)) is None:
            self._run_pass(math.inf)
        elif not self._run_pass(max(self._array, self._start(product))):
            self._run_product(product)

    def _first(self, free: float, *, products: bool) -> Task | None:
        """The earliest task that can start when its engine is `free`, or else the soonest."""
        tasks = (task for task in self.ready.values() if task.job.is_product == products)
        by_start = sorted(tasks, key=lambda task: (max(free, self._start(task)), task.index))
        return next(filter(self._has_room, by_start), None)

    def _has_room(self, task: Task) -> bool:
        """Whether the task has begun, or its regions would fit in the scratchpad now."""
        return bool(task.progress) or self._occupancy.peak_with(task, self._oldest) <= self._room

    def _start(self, task: Task) -> float:
        """When the task's inputs can be on the chip."""
        return task.inputs_ready + task.load_cycles * (task.progress is None)

    def _fill(self, deadline: float) -> None:
        """Schedule passes, and pieces of them, that end by a deadline."""
        while self._run_pass(deadline):
            pass

    def _run_pass(self, deadline: float) -> bool:
        """Schedule a table of a pass, or as much of its next instruction as ends by the deadline.

        Says whether anything did fit.
        """
        if deadline <= self._vector + VECTOR_LATENCY:
            return False
        if (task := self._first(self._vector, products=False)) is None:
            return False
        job, start = task.job, max(self._vector, self._start(task))
        if table := next(iter(self._missing_tables(job)), None):
            if start + self._cycles(table) > deadline:
                return False
            self._begin(task, start)
            self._vector = start
            self._load_table(table, job)
            return True
        index, done = task.progress or (0, 0)
        step = job.vector[index]
        (loop, trips), work = divisible_loop(step, self._config), self._work(step) * self._slowness
        spare, end = deadline - start - VECTOR_LATENCY, trips
        if work * (trips - done) / trips > spare:
            end = done + int(spare * trips / work)
            if end <= done or work * (end - done) / trips < _SHORTEST_PIECE:
                return False
        self._begin(task, start)
        self._vector = start
        self._run_piece(step, loop, range(done, end), trips, job)
        task.progress = (index, end) if end < trips else (index + 1, 0)
        if task.progress[0] == len(job.vector):
            self._end(task, self._vector)
        return True

    def _run_product(self, task: Task) -> None:
        """Schedule a product and its drain, with passes in the gaps between its blocks of sums."""
        job, start = task.job, max(self._array, self._start(task))
        self._begin(task, start)
        (drain,), matrix = job.vector, job.before[-1].instruction
        assert isinstance(matrix, Matrix)
        blocks, sums = matrix.blocks, matrix.outputs << matrix.wide
        block_time, drain_time = task.array_cycles / blocks, self._work(drain) / blocks
        held = self._config.accumulator_depth // sums  # Whole blocks, in the buffer of sums.

        def first_sum(block: int) -> float:
            """When a block's first finished sum can be taken."""
            return start + (block + 1) * block_time - sums + _SUMS_LATENCY

        def deadline(block: int) -> float:
            """When a block's drain must start, or the array would stall or the drain end late."""
            full = first_sum(block + held) - drain_time - HANDOVER
            late = first_sum(blocks - 1) + sums - (blocks - block) * drain_time
            return min(full, late) - sum(map(self._cycles, self._missing_tables(job)))

        def drained(part: range) -> float:
            """When one instruction that drained these blocks would end."""
            end = max(self._vector, first_sum(part[0])) + len(part) * drain_time
            return max(end, first_sum(part[-1]) + drain_time) + VECTOR_LATENCY

        tile_cycles = max(matrix.slots << matrix.wide, self._config.rows)
        self._slowness = 1 / max(left_over(matrix, self._config, tile_cycles), 1 / _MOST_SLOWNESS)
        self._fill(deadline(0))
        trips, first = divisible_loop(drain, self._config)[1], 0
        for block in range(1, trips):
            # The blocks from `first` on are drained together, unless a pass fits before this one.
            latest = deadline(block) - 2 * _SHORTEST_PIECE
            if (end := drained(range(first, block))) < latest:
                filler = self._first(end, products=False)
                if filler and self._start(filler) < latest:
                    self._drain(job, range(first, block), trips, end)
                    self._fill(deadline(block))
                    first = block
        self._drain(job, range(first, trips), trips, drained(range(first, blocks)))
        self._slowness = 1.0
        # The array stands still while the buffer of sums is full.
        stalled = self._vector - VECTOR_LATENCY - held * drain_time
        self._array = max(start + task.array_cycles, stalled)
        self._end(task, self._array)

    def _drain(self, job: Job, blocks: range, trips: int, end: float) -> None:
        """Add the instruction that takes some blocks of a product's sums."""
        for table in self._missing_tables(job):
            self._load_table(table, job)
        self._run_piece(job.vector[0], 0, blocks, trips, job)
        self._vector = max(self._vector, end)

    def _run_piece(self, step: Step, loop: int, part: range, trips: int, job: Job) -> None:
        """Add a VECTOR instruction, cut down to a `part` of the `trips` of one loop."""
        if len(part) < trips:
            assert isinstance(step.instruction, Vector)
            step = Step(piece_of(step.instruction, loop, part.start, part.stop, self._config))
        self.steps.append((step, job))
        self._vector += self._cycles(step)

    def _missing_tables(self, job: Job) -> list[Step]:
        """The instructions that load those of the job's tables which the lanes do not hold."""
        return [
            Step(Table(slot=slot, at=at))
            for slot, (entries, at) in job.tables.items()
            if self._tables.get(slot) != entries
        ]

    def _load_table(self, step: Step, job: Job) -> None:
        assert isinstance(step.instruction, Table)
        self._tables[step.instruction.slot] = job.tables[step.instruction.slot][0]
        self.steps.append((step, job))
        self._vector += self._cycles(step)

    def _begin(self, task: Task, start: float) -> None:
        """Take the task's room, and add its loads and products, unless it has begun already."""
        if task.progress:
            return
        task.progress = 0, 0
        self._occupancy.begin(task, self._oldest)
        share = task.array_cycles / len(task.pieces)
        for number, job in enumerate(task.pieces):
            first = len(self.steps)
            self.steps += [(step, job) for step in job.before]
            when = start + number * share, start + (number + 1) * share
            self.times[job] = Times(first, len(self.steps) - 1, *when, task.load_cycles, 0)

    def _end(self, task: Task, reads_end: float) -> None:
        """Add the task's stores, and make ready the tasks that now wait for no other."""
        job = task.job
        self.steps += [(step, job) for step in job.after]
        ending = {"last": len(self.steps) - 1, "end": reads_end, "storing": task.store_cycles}
        self.times[job] = self.times[job]._replace(**ending)  # type: ignore[arg-type]
        del self.ready[task.index]
        self._occupancy.end(task, self._oldest)
        self._ended[task.index], horizon = True, self._oldest + HORIZON
        while self._ended[self._oldest]:
            self._oldest += 1
        for follower in task.followers:
            follower.waits -= 1
            follower.inputs_ready = max(follower.inputs_ready, self._vector + task.store_cycles)
        for other in (*task.followers, *self._tasks[horizon : self._oldest + HORIZON]):
            if not other.waits and other.index < self._oldest + HORIZON:
                self.ready[other.index] = other

    def _work(self, step: Step) -> int:
        """An instruction's cycles, without its latency."""
        return step.instruction.cost(self._config).cycles

    def _cycles(self, step: Step) -> float:
        cost = step.instruction.cost(self._config)
        return cost.cycles * (1 if cost.sums else self._slowness) + VECTOR_LATENCY
