"""The scheduler's account of the room on the chip."""

from systoflow_systolic.compiler.emit.occupancy import Occupancy
from systoflow_systolic.compiler.emit.tasks import Task


def test_a_task_that_overtakes_takes_room_only_until_its_regions_are_done_with():
    sizes = {"product": 100, "tile": 10, "sums": 1, "next tile": 20}
    regions = [{"product"}, {"tile", "sums"}, {"sums"}, {"next tile"}]
    tasks = [Task(index, [], 0, 0, 0, used) for index, used in enumerate(regions)]
    occupancy, peaks = Occupancy(tasks, sizes), []
    for task in tasks[1:3]:
        for event in (occupancy.begin, occupancy.end):
            event(task, 0)
            peaks.append(occupancy.peak_with(tasks[3], 0))
    assert peaks == [131, 121, 121, 120]
