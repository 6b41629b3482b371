"""Which tasks the scheduler may take next: those that wait for no other, and have room."""

from collections.abc import Mapping, Sequence

from systoflow_systolic.compiler.emit.occupancy import Occupancy
from systoflow_systolic.compiler.emit.tasks import HORIZON, Task


class Agenda:
    """The tasks that have not ended. One overtakes others only while all fit within `room`."""

    def __init__(self, tasks: Sequence[Task], sizes: Mapping[int, int], room: int) -> None:
        self._tasks, self._room = tasks, room
        self._occupancy = Occupancy(tasks, sizes)
        self._ready = {task for task in tasks[:HORIZON] if not task.awaited}
        self._ended: set[int] = set()
        self._oldest = 0  # The index of the first task that has not ended.

    @property
    def is_empty(self) -> bool:
        """Whether every task has ended."""
        return not self._ready

    def next_product(self, array_free: float) -> Task | None:
        """The oldest product that can start when the array is free, or else the soonest."""
        return self._next([task for task in self._ready if task.job.is_product], array_free)

    def next_pass(self, lanes_free: float) -> Task | None:
        """The oldest pass that can go on when the lanes are free, or else the soonest."""
        return self._next([task for task in self._ready if not task.job.is_product], lanes_free)

    def begin(self, task: Task) -> None:
        """Take the task's room."""
        task.has_begun = True
        self._occupancy.begin(task, self._oldest)

    def end(self, task: Task, results_ready: float) -> None:
        """Give back the task's room, and make ready those that now wait for no other."""
        self._ready.remove(task)
        self._occupancy.end(task, self._oldest)
        self._ended.add(task.index)
        old_horizon = self._oldest + HORIZON
        while self._oldest in self._ended:
            self._oldest += 1
        horizon = self._oldest + HORIZON
        for follower in task.followers:
            follower.awaited -= 1
            follower.inputs_ready = max(follower.inputs_ready, results_ready)
        for other in (*task.followers, *self._tasks[old_horizon:horizon]):
            if not other.awaited and other.index < horizon:
                self._ready.add(other)

    def _next(self, tasks: list[Task], free: float) -> Task | None:
        tasks.sort(key=lambda task: (max(free, task.earliest_start), task.index))
        return next(filter(self._has_room, tasks), None)

    def _has_room(self, task: Task) -> bool:
        return task.has_begun or self._occupancy.peak_with(task, self._oldest) <= self._room
