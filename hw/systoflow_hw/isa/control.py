"""The instructions that any queue runs by itself: registers and jumps."""

from dataclasses import dataclass
from typing import Any

from systoflow_hw.config import Config
from systoflow_hw.isa.effects import Access, Cost, Space
from systoflow_hw.isa.instruction import EVERY_QUEUE, Instruction, are_multiples, bits


@dataclass(frozen=True, kw_only=True)
class Set(Instruction):
    """Puts `value` in a register. `value=4+r1` makes that an addition.

    With no register, it only takes and gives tokens.
    """

    OPCODE, QUEUES = 1, EVERY_QUEUE

    register: int = bits(3, "Which; 0 for none")
    value: int = bits(32, "Its new value", signed=True, movable=True)


@dataclass(frozen=True, kw_only=True)
class Fetch(Instruction):
    """Puts an int32 from memory in a register. The host or an earlier STORE wrote it."""

    OPCODE, QUEUES = 2, EVERY_QUEUE

    register: int = bits(3, "Which; 0 for none")
    address: int = bits(32, "Where the int32 is; a multiple of 4", movable=True)

    def rules(self, config: Config) -> dict[str, Any]:
        return {"`address` must be a multiple of 4": are_multiples(4, self.address)}

    def accesses(self, config: Config) -> list[Access]:
        return [Access(Space.MEMORY, False, self.address, 4)]

    def cost(self, config: Config) -> Cost:
        return Cost(beats=max(4 // config.bus_bytes, 1))


@dataclass(frozen=True, kw_only=True)
class Jump(Instruction):
    """Goes on elsewhere in the queue, or at its end, if `when` is above 0."""

    OPCODE, QUEUES = 3, EVERY_QUEUE

    when: int = bits(32, "The condition", 1, signed=True, movable=True)
    offset: int = bits(32, "Bytes from this instruction's start to where it leads", signed=True)

    def rules(self, config: Config) -> dict[str, Any]:
        aligned = are_multiples(4, self.offset)
        return {"`offset` must be a multiple of 4, and not 0": aligned & (self.offset != 0)}
