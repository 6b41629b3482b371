"""The control registers. The RTL, the driver, the C header and the manual all read this map."""

import enum
from collections.abc import Mapping
from dataclasses import fields

from systoflow_hw.config import Config

ADDRESS_BITS = 8
IDENTITY = int.from_bytes(b"SYFL", "little")
PAGE_BYTES = 4096  # The window starts and ends on multiples of this.


class Register(enum.IntEnum):
    """Byte offsets of the 32-bit registers. Any other offset answers with an error."""

    IDENTITY = 0x00
    VERSION = 0x04
    CONFIG = 0x08
    CONTROL = 0x0C
    STATUS = 0x10
    WINDOW_BASE = 0x14
    WINDOW_SIZE = 0x18
    PROGRAM_START = 0x1C
    MATRIX_END = 0x20
    DRAIN_END = 0x24
    STORE_END = 0x28
    LOAD_END = 0x2C
    OPERANDS_END = 0x30
    WEIGHTS_END = 0x34

    CYCLES = 0x40
    CYCLES_HIGH = 0x44
    LOAD_BUSY = 0x48
    LOAD_STALLED = 0x4C
    MATRIX_BUSY = 0x50
    MATRIX_STALLED = 0x54
    DRAIN_BUSY = 0x58
    DRAIN_STALLED = 0x5C
    STORE_BUSY = 0x60
    STORE_STALLED = 0x64
    WAIT_INPUT = 0x68
    WAIT_WEIGHTS = 0x6C
    WAIT_DRAIN = 0x70
    READ_BEATS = 0x74
    WRITE_BEATS = 0x78


# Queue q's instructions lie from QUEUE_BOUNDS[q] up to QUEUE_BOUNDS[q + 1].
QUEUE_BOUNDS = tuple(r for r in Register if Register.PROGRAM_START <= r <= Register.WEIGHTS_END)
# The counters, in the order of a PROFILE record's words. START clears them.
COUNTERS = tuple(r for r in Register if r >= Register.CYCLES)
# Bit n of the core's `activity` output is high in the cycles that EVENTS[n] counts.
EVENTS = COUNTERS[2:]

MEANINGS: Mapping[Register, str] = {
    Register.IDENTITY: 'The bytes "SYFL"',
    Register.VERSION: "The version of the instruction set and of this map",
    Register.CONFIG: "The configuration: the base-2 logarithm of each value",
    Register.CONTROL: "Commands; reads as 0",
    Register.STATUS: "Whether the core is busy or done, and why it stopped",
    Register.WINDOW_BASE: "Bus address of the memory that the core may use; whole 4 KiB pages",
    Register.WINDOW_SIZE: "Its size in bytes; whole 4 KiB pages",
    Register.PROGRAM_START: "Offset in the window of the first instruction; a multiple of 64",
    Register.MATRIX_END: "Where the MATRIX queue ends and the DRAIN queue starts",
    Register.DRAIN_END: "Where the DRAIN queue ends and the STORE queue starts",
    Register.STORE_END: "Where the STORE queue ends and the LOAD queue starts",
    Register.LOAD_END: "Where the LOAD queue ends and the OPERANDS queue starts",
    Register.OPERANDS_END: "Where the OPERANDS queue ends and the WEIGHTS queue starts",
    Register.WEIGHTS_END: "Where the WEIGHTS queue ends",
    Register.CYCLES: "Cycles from start to done, low word",
    Register.CYCLES_HIGH: "The high word. The other counters wrap at 32 bits",
    Register.LOAD_BUSY: "Cycles with input, weights or operands on their way",
    Register.LOAD_STALLED: "Other cycles in which a load waited for a token or for room",
    Register.MATRIX_BUSY: "Cycles in which the array took an input",
    Register.MATRIX_STALLED: "Cycles in which it waited: the sum of the three WAIT counters",
    Register.DRAIN_BUSY: "Cycles in which the drain took sums, tables or parameters",
    Register.DRAIN_STALLED: "Other cycles in which it had an instruction",
    Register.STORE_BUSY: "Cycles with a write on its way",
    Register.STORE_STALLED: "Other cycles in which a store waited for results",
    Register.WAIT_INPUT: "Cycles in which the array waited for its input to be loaded",
    Register.WAIT_WEIGHTS: "Cycles in which it waited for weights to arrive or to enter",
    Register.WAIT_DRAIN: "Cycles in which it waited for the drain to make room",
    Register.READ_BEATS: "Beats read from memory, instructions included",
    Register.WRITE_BEATS: "Beats written to memory",
}


class Control(enum.IntFlag):
    START = 1  # Ignored while the core is busy or has a fault, as are writes to other registers.
    RESET = 2  # Abandons any program and clears the status; BUSY falls once the bus is quiet.
    ACKNOWLEDGE = 4  # Lowers the interrupt, which rises when a program ends or faults.


class Status(enum.IntFlag):
    BUSY = 1
    DONE = 2  # The program ran to its end. START and RESET clear it.
    INTERRUPT = 4


class Fault(enum.IntEnum):
    """Why the core stopped: the byte of STATUS at `FAULT_SHIFT`. Only RESET clears it."""

    NONE = 0
    BAD_INSTRUCTION = 1
    BUS_ERROR = 2
    OUTSIDE_WINDOW = 3
    TOKEN_OVERFLOW = 4


FAULT_SHIFT = 8

# The CONFIG register has 4 bits for each of Config's fields, in order: its logarithm less this.
_LOG_OFFSETS = {"activation_bytes": 6, "weight_bytes": 6}
CONFIG_FIELDS = tuple((f.name, _LOG_OFFSETS.get(f.name, 0)) for f in fields(Config))


def encode_config(config: Config) -> int:
    return sum(
        int(getattr(config, name)).bit_length() - 1 - offset << 4 * index
        for index, (name, offset) in enumerate(CONFIG_FIELDS)
    )


def decode_config(word: int) -> Config:
    values = {
        name: 1 << (word >> 4 * index & 15) + offset
        for index, (name, offset) in enumerate(CONFIG_FIELDS)
    }
    return Config(**values)
