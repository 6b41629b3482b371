"""The scheduler's account of the scratchpad, which says whether a task has room to go early."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from systoflow_systolic.compiler.emit.tasks import Task


class Occupancy:
    """The bytes on the chip during each task, by its index.

    At first the tasks are taken to run in order. One that overtakes others takes its room early,
    and gives it back early. In each method, `oldest` is the first task that has not ended.
    """

    def __init__(self, tasks: Sequence[Task], sizes: Mapping[int, int]) -> None:
        self._sizes = sizes
        self._first_user: dict[int, int] = {}  # Only of regions that no task has begun to use.
        self._last_user: dict[int, int] = {}
        self._users_left = Counter(region for task in tasks for region in task.regions)
        for task in tasks:
            for region in task.regions:
                self._first_user.setdefault(region, task.index)
                self._last_user[region] = task.index
        changes = np.zeros(len(tasks) + 1, np.int64)
        for region, first in self._first_user.items():
            changes[first] += sizes[region]
            changes[self._last_user[region] + 1] -= sizes[region]
        self._bytes = np.cumsum(changes)

    def peak_with(self, task: Task, oldest: int) -> int:
        """The most bytes that there would be if the task went now; 0 if it needs no more room."""
        early = [region for region in task.regions if self._first_user.get(region, 0) > oldest]
        if not early:
            return 0
        overtaken = self._bytes[oldest : max(self._first_user[region] for region in early)]
        return int(overtaken.max()) + sum(self._sizes[region] for region in early)

    def begin(self, task: Task, oldest: int) -> None:
        """Count the task's new regions as taken from now on."""
        for region in task.regions:
            self._bytes[oldest : self._first_user.pop(region, 0)] += self._sizes[region]

    def end(self, task: Task, oldest: int) -> None:
        """Count the regions that no other task still needs as free from now on."""
        self._users_left.subtract(task.regions)
        for region in task.regions:
            if not self._users_left[region]:
                self._bytes[oldest : self._last_user[region] + 1] -= self._sizes[region]
