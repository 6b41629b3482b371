"""When a product's sums appear, block by block, and how long they can wait for their drain."""

from systoflow_hw.config import Config
from systoflow_hw.isa import Matrix
from systoflow_systolic.compiler.cycles.banks import left_over
from systoflow_systolic.compiler.emit.tasks import Task
from systoflow_systolic.compiler.plan.target import HANDOVER, VECTOR_LATENCY

_SUMS_LATENCY = HANDOVER - VECTOR_LATENCY
_MOST_SLOWNESS = 4  # Even a sweep that leaves a pass no reads at all has its gaps.


class DrainTiming:
    """The times of one product that begins at `start`. A block is one vector of output channels.

    Attributes:
        blocks: how many the product makes.
        slowness: how many times longer a pass takes meanwhile, as the array's reads take its banks.
    """

    def __init__(self, task: Task, start: float, config: Config) -> None:
        (drain,), matrix = task.job.vector, task.job.before[-1].instruction
        assert isinstance(matrix, Matrix)
        self.blocks = matrix.blocks
        tile_cycles = max(matrix.slots << matrix.wide, config.rows)
        self.slowness = 1 / max(left_over(matrix, config, tile_cycles), 1 / _MOST_SLOWNESS)
        self._start, self._array_cycles = start, task.array_cycles
        # Of one block: its vectors of sums, and the cycles to make them and to take them.
        self._sums = matrix.outputs << matrix.wide
        self._making = task.array_cycles / self.blocks
        self._taking = drain.instruction.cost(config).cycles / self.blocks
        self._buffered = config.accumulator_depth // self._sums  # Blocks that can wait, whole.

    def deadline(self, block: int) -> float:
        """When a block's drain must start, or the array would stall or the last drain end late."""
        before_full = self._first_sum(block + self._buffered) - self._taking - HANDOVER
        last_sum = self._first_sum(self.blocks - 1) + self._sums
        return min(before_full, last_sum - (self.blocks - block) * self._taking)

    def drain_end(self, blocks: range, lanes_free: float) -> float:
        """When one instruction that drained these blocks would end."""
        by_the_lanes = max(lanes_free, self._first_sum(blocks[0])) + len(blocks) * self._taking
        by_the_array = self._first_sum(blocks[-1]) + self._taking
        return max(by_the_lanes, by_the_array) + VECTOR_LATENCY

    def array_end(self, drain_end: float) -> float:
        """When the array is done. It stands still while the buffer of sums is full."""
        has_room = drain_end - VECTOR_LATENCY - self._buffered * self._taking
        return max(self._start + self._array_cycles, has_room)

    def _first_sum(self, block: int) -> float:
        """When a block's first finished sum can be taken."""
        return self._start + (block + 1) * self._making - self._sums + _SUMS_LATENCY
