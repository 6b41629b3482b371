"""Which stages use each buffer, and how large it is on the chip."""

import math
from collections import defaultdict

from systoflow_hw.isa import Mode
from systoflow_systolic.compiler.ir import Buffer, Role, Source, Stage, Tensor
from systoflow_systolic.compiler.ir.layout import Layout
from systoflow_systolic.compiler.plan.padding import Layouts
from systoflow_systolic.compiler.plan.target import Target

_UNPADDED = Layout()


class Uses:
    """The writers and readers of each buffer. A stage is known by its index in the program."""

    def __init__(self, source: Source, layouts: Layouts) -> None:
        self.stages = source.stages
        self.outputs = {tensor.buffer for tensor in source.outputs}
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        self.readers: dict[Buffer, list[int]] = defaultdict(list)
        self._layouts = layouts
        self._moving: set[Buffer] = set()
        for index, stage in enumerate(source.stages):
            self.writers[stage.result.buffer].append(index)
            for tensor in stage.reads:
                self.readers[tensor.buffer].append(index)
            self._moving.update(x.buffer for x in (stage.result, *stage.reads) if x.move)

    def can_stay(self, buffer: Buffer) -> bool:
        """Whether the buffer may be kept on the chip, and anything would read it there."""
        is_made_here = buffer.role is Role.TEMPORARY and buffer not in self._moving
        return is_made_here and bool(self.readers.get(buffer) and self.writers.get(buffer))

    def inner(self, stages: range) -> set[Buffer]:
        """The buffers that these stages make and use up, and that nothing else needs."""
        made = {self.stages[index].result.buffer for index in stages} - self.outputs
        users = {x: self.lifetime(x) for x in made if self.can_stay(x)}
        return {x for x, life in users.items() if life[0] in stages and life[-1] in stages}

    def lifetime(self, buffer: Buffer) -> range:
        """The stages from the first that uses the buffer to the last."""
        users = self.writers[buffer] + self.readers[buffer]
        return range(min(users), max(users) + 1)

    def layout(self, buffer: Buffer) -> Layout:
        """How the buffer is padded when it is on the chip."""
        return self._layouts.get(buffer, _UNPADDED)

    def size(self, buffer: Buffer, span: range | None = None) -> int:
        """The bytes that the buffer, or a span of its elements, takes on the chip."""
        span = range(buffer.size) if span is None else span
        return len(self.layout(buffer).extent(span)) * buffer.dtype.itemsize if span else 0


def parameters(stage: Stage) -> list[Tensor]:
    """The small inputs that a stage reads again and again: tables, and operands that broadcast."""
    repeated = [x for x in stage.operands.values() if x.repeats and not x.move]
    return [*repeated, *stage.tables.values()]


def data(stage: Stage) -> list[Tensor]:
    """The other tensors that a stage moves through the scratchpad, its result among them."""
    tensors = [x for x in stage.operands.values() if not x.repeats or x.move]
    if sweep := stage.sweep:
        tensors += [sweep.image] if sweep.is_streamed else sweep.tensors.values()
    return [*tensors, stage.result]


def sweep_room(stage: Stage, target: Target) -> int:
    """The room for two tiles of an image in memory, each large enough to repay its weights."""
    if (sweep := stage.sweep) is None or sweep.mode != Mode.DENSE:
        return 0
    outputs = 2 * target.bus_cycles(target.config.pes)
    pixels, (high, _, channels) = math.prod(sweep.image.shape[-3:-1]), sweep.terms
    under = outputs * sweep.y.stride * sweep.x.stride + (high - 1) * min(
        sweep.image.shape[-2], outputs
    )
    return int(min(2 * under, pixels) * channels * sweep.image.dtype.itemsize)
