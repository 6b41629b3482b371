"""Instructions before they have addresses, in the bundles that are scheduled as one."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from systoflow_hw.config import Config
from systoflow_hw.isa import Access, Instruction, Load, Slot, Space, Store, Table
from systoflow_systolic.compiler.conflicts import overlap
from systoflow_systolic.compiler.ir import Buffer, Scalar, Tensor

SEGMENT_BITS = 40


class Segments:
    """Gives each buffer a range of addresses to itself, until the allocator finds it a place.

    An address is then its buffer's number, and below that an offset of `SEGMENT_BITS`.
    """

    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self.recipes: dict[Buffer, Callable[[], NDArray[Any]]] = {}
        """How to make the constants that are packed only if the program is linked."""
        self.packed: dict[Hashable, Buffer] = {}
        self._numbers: dict[Buffer, int] = {}

    def number(self, buffer: Buffer) -> int:
        """The buffer's number, which it gets at its first use."""
        if buffer not in self._numbers:
            self._numbers[buffer] = len(self.buffers)
            self.buffers.append(buffer)
        return self._numbers[buffer]

    def address(self, view: Tensor) -> int:
        """The address of the view's first element."""
        return (self.number(view.buffer) << SEGMENT_BITS) + view.offset * view.dtype.itemsize


class Term(NamedTuple):
    """A number that is known only at run time, and is added to a field of an instruction.

    Its value is `clamp(ceil((scalar - skipped) / unit), least, most) * times`.
    """

    scalar: Scalar
    skipped: int
    unit: int
    least: int
    most: int
    times: int


class Word(NamedTuple):
    """An int32 in memory that holds a term's value, and its least and greatest."""

    address: int
    limits: tuple[int, int]


class Step(NamedTuple):
    """An instruction with its counts at their greatest, and what is added to it at run time."""

    instruction: Instruction
    terms: Mapping[str, Term] = {}


class Touch(NamedTuple):
    """The bytes from `start` up to `stop` of a buffer, which is known by its number."""

    space: Space
    writes: bool
    number: int
    start: int
    stop: int
    is_transfer: bool
    runs: Access | None = None
    """Just which of those bytes, if they are at most half of them."""

    def conflicts_with(self, other: "Touch") -> bool:
        """Whether either writes a byte that both use. They must be of the same buffer."""
        spans_meet = self.start < other.stop and other.start < self.stop
        if not (spans_meet and (self.writes or other.writes)):
            return False
        return not (self.runs and other.runs) or overlap(self.runs, other.runs)


@dataclass(eq=False)
class Job:
    """One tile of a stage: its loads, any product, the vector engine's part, and its stores."""

    layer: str
    before: list[Step] = field(default_factory=list)
    vector: list[Step] = field(default_factory=list)
    after: list[Step] = field(default_factory=list)
    tables: dict[Slot, tuple[Tensor, int]] = field(default_factory=dict)
    """The entries that the lanes must hold, and their address on the chip."""
    words: dict[Term, Word] = field(default_factory=dict)
    is_product: bool = False
    is_unfinished: bool = False
    """It leaves its sums in the accumulators, for the next job."""
    touches: list[Touch] = field(default_factory=list)

    def find_touches(self, config: Config) -> None:
        """Note all that it may read or write, once it has its steps and its words."""
        for word in self.words.values():
            self._touch(Space.MEMORY, False, range(word.address, word.address + 4))
        tables = [Step(Table(slot=slot, at=at)) for slot, (_, at) in self.tables.items()]
        for op, terms in (*self.before, *tables, *self.vector, *self.after):
            for access in op.accesses(config):
                span = access.span
                has_gaps = 2 * access.length * math.prod(access.counts) <= len(span)
                runs = access if has_gaps and not terms else None
                if access.space is Space.MEMORY and (term := terms.get("address")):
                    least, most = self.words[term].limits
                    span = range(span.start + least, span.stop + most)
                self._touch(access.space, access.writes, span, isinstance(op, Load | Store), runs)

    def _touch(
        self,
        space: Space,
        writes: bool,
        span: range,
        is_transfer: bool = False,
        runs: Access | None = None,
    ) -> None:
        number, start = divmod(span.start, 1 << SEGMENT_BITS)
        stop = start + len(span)
        self.touches.append(Touch(space, writes, number, start, stop, is_transfer, runs))
