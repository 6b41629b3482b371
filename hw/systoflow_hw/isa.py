"""The instruction set. The RTL, the assembler and the manual all read these definitions.

A program is six lists of instructions, one for each `Queue`. Each list runs in order, and all six
run at once. Data flows between them through first-in, first-out buffers, which need no help:

    LOAD ─────► scratchpad ─► MATRIX ─► sums ─► DRAIN ─► results ─► STORE
    WEIGHTS ──► weights ────────┘                 │
    OPERANDS ─► operands ─────────────────────────┘

Only the scratchpad and external memory have addresses, and `Token`s order the accesses to them.
Memory addresses are offsets into the window that the driver grants. Scratchpad addresses wrap at
its size. Buffers, accumulators, tables and channel parameters hold nothing when a program starts.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, TypeVar

from systoflow_hw.config import Config

VERSION = 1
COORDINATE_BITS = 22
TOKEN_BITS = 16  # A token that would overflow its counter is a fault.
CHANNEL_VECTORS = 9  # Byte planes, lowest first: 4 of bias, 4 of multiplier, 1 of shift.
PROFILE_BYTES = 64


class Queue(enum.IntEnum):
    """The instruction lists, in the order in which they lie in memory."""

    MATRIX = 0  # First, so that its longer instructions are aligned too.
    DRAIN = 1
    STORE = 2
    LOAD = 3
    OPERANDS = 4
    WEIGHTS = 5


class Opcode(enum.IntEnum):
    MATRIX = 1  # Zero stays unassigned, so blank memory is never a program.
    DRAIN = 2
    STORE = 3
    PROFILE = 4
    LOAD = 5


class Token(enum.IntFlag):
    """An instruction waits for the tokens in its `take`, and hands out `give` when it ends."""

    FILLED = 1
    FREED = 2
    STORED_FOR_LOAD = 4
    STORED_FOR_OPERANDS = 8
    STORED_FOR_WEIGHTS = 16


NO_TOKENS = Token(0)

TOKEN_ROUTES: Mapping[Token, tuple[Queue, Queue]] = {  # The giver, then the taker.
    Token.FILLED: (Queue.LOAD, Queue.MATRIX),
    Token.FREED: (Queue.MATRIX, Queue.LOAD),
    Token.STORED_FOR_LOAD: (Queue.STORE, Queue.LOAD),
    Token.STORED_FOR_OPERANDS: (Queue.STORE, Queue.OPERANDS),
    Token.STORED_FOR_WEIGHTS: (Queue.STORE, Queue.WEIGHTS),
}


class MatrixMode(enum.IntEnum):
    DENSE = 0
    DEPTHWISE = 1
    SUM = 2
    MAX = 3


class DrainMode(enum.IntEnum):
    RAW = 0
    RESCALE = 1
    LOOKUP = 2
    ADD = 3


class Rounding(enum.IntEnum):
    """How a product loses its low `shift` bits."""

    TWICE = 0  # At bit 31 with ties up, then the rest with ties away; once, up, if shift <= 31.
    AWAY = 1  # Ties away from zero.
    EVEN = 2  # Ties to even.


def _bits(width: int, meaning: str, *, signed: bool = False, default: int | None = 0) -> Any:
    metadata = {"width": width, "signed": signed, "meaning": meaning}
    return (
        field(metadata=metadata) if default is None else field(default=default, metadata=metadata)
    )


def _coordinate(meaning: str) -> Any:
    return _bits(COORDINATE_BITS, meaning, signed=True)


@dataclass(kw_only=True, slots=True)
class Instruction:
    """What every instruction starts with. Fields are packed from bit 0, in the order given."""

    BYTES: ClassVar[int] = 32

    opcode: Opcode = _bits(6, "What to do", default=None)
    take: Token = _bits(5, "Tokens to wait for, and use up", default=NO_TOKENS)
    give: Token = _bits(5, "Tokens to hand out at the end", default=NO_TOKENS)


@dataclass(kw_only=True, slots=True)
class Transfer(Instruction):
    """Moves `runs` runs of `length` vectors each between memory and the core.

    LOAD fills the scratchpad, the weights or the operands, as its queue decides; only the
    scratchpad uses the `target` fields. STORE empties the results, and ends when memory has
    answered. PROFILE waits for every earlier store to end, then stores the counters: one run of
    64 bytes, laid out as the counter registers are.
    """

    address: int = _bits(32, "Where the first run starts in memory; a multiple of `cols`")
    length: int = _bits(24, "Vectors in a run; at least 1", default=1)
    runs: int = _bits(16, "Number of runs; at least 1", default=1)
    stride: int = _bits(32, "Bytes from one run to the next in memory; a multiple of `cols`")
    target: int = _bits(20, "Where the first vector goes in the scratchpad; a multiple of `cols`")
    target_step: int = _bits(20, "Scratchpad bytes from one vector to the next; likewise")
    target_stride: int = _bits(20, "Scratchpad bytes from one run to the next; likewise")


@dataclass(kw_only=True, slots=True)
class Matrix(Instruction):
    """Sweeps an image in the scratchpad past one tile of weights after another.

    The image is a plane of bytes: `y` is the offset of a line from `base`, and `x` the offset
    within that line. `value(y, x)` is the byte at `base + y + x` less `zero_point`, or 0 unless
    `0 <= y < y_limit` and `0 <= x < x_limit`. Coordinates wrap at 22 bits.

        for i, j, k in product(range(kernel_rows), range(kernel_cols), range(chunks)):
            w = the next tile of weights
            for n in range(outputs):
                y = y_start + i * kernel_y_step + (n // columns) * y_step
                x = x_start + j * kernel_x_step + k * rows + (n % columns) * dwell * x_step
                DENSE:  s[c] = sum(value(y, x + r) * w[r][c] for r in range(rows))
                others: s[c] = sum(value(y, x + t * x_step + c) * w[t][c] for t in range(taps))
                accumulator[n][c] += s[c], wrapping at 32 bits; in MAX mode, the larger of the two

    A tile takes `rows` vectors from the weights in DENSE mode and `taps` in DEPTHWISE mode; in SUM
    and MAX modes it takes none, and every weight is 1. An output takes `dwell` cycles, or `taps` at
    the end of a line or a tile. A tile lasts at least 4 cycles, and at least `rows` in DENSE mode.
    """

    BYTES: ClassVar[int] = 64

    opcode: Opcode = _bits(6, "What to do", default=Opcode.MATRIX)
    mode: MatrixMode = _bits(2, "DENSE, DEPTHWISE, SUM or MAX", default=MatrixMode.DENSE)
    clear: int = _bits(1, "The first tile replaces the accumulators", default=1)
    finish: int = _bits(1, "The last tile also sends its totals to the drain", default=1)
    weight_zero: int = _bits(1, "First take one vector of weights, and subtract it from the rest")
    taps: int = _bits(2, "Taps along x, from 1 to min(3, `rows`); 1 in DENSE mode", default=1)
    dwell: int = _bits(2, "Steps along x from one output to the next, from 1 to 3", default=1)
    zero_point: int = _bits(8, "Subtracted from every byte of the image", signed=True)
    outputs: int = _bits(14, "Outputs in a sweep, from 1 to `accumulator_depth`", default=1)
    columns: int = _bits(14, "Outputs in a line; at least 1", default=1)
    kernel_rows: int = _bits(12, "Count of the outer loop over tiles; at least 1", default=1)
    kernel_cols: int = _bits(12, "Count of the middle loop; at least 1", default=1)
    chunks: int = _bits(16, "Count of the inner loop; at least 1", default=1)
    base: int = _bits(20, "The image's address in the scratchpad; any byte")
    y_start: int = _coordinate("The first output's first `y`")
    x_start: int = _coordinate("The first output's first `x`")
    y_limit: int = _coordinate("Where the image ends in `y`")
    x_limit: int = _coordinate("Where the image ends in `x`")
    y_step: int = _coordinate("From one line of outputs to the next")
    x_step: int = _coordinate("One step along a line")
    kernel_y_step: int = _coordinate("The outer loop's step in `y`")
    kernel_x_step: int = _coordinate("The middle loop's step in `x`")


@dataclass(kw_only=True, slots=True)
class Drain(Instruction):
    """Turns `count` vectors of sums into results.

        RAW:     each sum as 4 little-endian bytes, so 4 vectors of results for one of sums
        RESCALE: q = clamp(round((sum + bias[c]) * multiplier[c] / 2**shift[c]) + zero_point)
        LOOKUP:  table_a[q + 128], rescaled by the `table_` fields
        ADD:     table_a[q + 128] + table_b[operand + 128], wrapping at 32 bits, rescaled likewise

    A channel's bias is an int32, and adding it never wraps. Its multiplier is below 2**31 and its
    shift is from 1 to 62. A table is 256 little-endian int32s. Tables and channel parameters stay
    until they are replaced. Operands come in this order: table A, table B, the channel parameters,
    then in ADD mode one vector for each vector of sums.
    """

    opcode: Opcode = _bits(6, "What to do", default=Opcode.DRAIN)
    mode: DrainMode = _bits(2, "RAW, RESCALE, LOOKUP or ADD", default=DrainMode.RESCALE)
    load_tables: int = _bits(1, "First take table A from the operands, and in ADD mode table B")
    load_channels: int = _bits(1, "First take 9 vectors of channel parameters from the operands")
    count: int = _bits(24, "Vectors of sums; at least 1", default=1)
    rounding: Rounding = _bits(2, "TWICE, AWAY or EVEN", default=Rounding.TWICE)
    zero_point: int = _bits(8, "Added after rounding", signed=True)
    low: int = _bits(8, "The least result", signed=True, default=-128)
    high: int = _bits(8, "The greatest result; at least `low`", signed=True, default=127)
    table_multiplier: int = _bits(31, "The second rescale's multiplier", default=1 << 30)
    table_shift: int = _bits(6, "Its shift, from 1 to 62", default=30)
    table_rounding: Rounding = _bits(2, "Its rounding", default=Rounding.TWICE)
    table_zero_point: int = _bits(8, "Its zero point", signed=True)
    table_low: int = _bits(8, "Its least result", signed=True, default=-128)
    table_high: int = _bits(8, "Its greatest result; at least the least", signed=True, default=127)


FORMATS: Mapping[Queue, type[Instruction]] = {
    Queue.MATRIX: Matrix,
    Queue.DRAIN: Drain,
    Queue.STORE: Transfer,
    Queue.LOAD: Transfer,
    Queue.OPERANDS: Transfer,
    Queue.WEIGHTS: Transfer,
}


class BitField(NamedTuple):
    name: str
    offset: int
    width: int
    signed: bool
    meaning: str


def bit_fields(form: type[Instruction]) -> tuple[BitField, ...]:
    """Where each field lies. The bits after the last are ignored."""
    return _BIT_FIELDS[form]


def _place_fields(form: type[Instruction]) -> tuple[BitField, ...]:
    placed, offset = [], 0
    for declared in fields(form):
        placed.append(BitField(declared.name, offset, **declared.metadata))
        offset += placed[-1].width
    return tuple(placed)


_BIT_FIELDS = {form: _place_fields(form) for form in (Instruction, Transfer, Matrix, Drain)}


def encode(instruction: Instruction) -> bytes:
    word = 0
    for name, offset, width, signed, _ in bit_fields(type(instruction)):
        value = int(getattr(instruction, name))
        if (value + (signed << width - 1)) >> width:
            raise ValueError(f"{name}={value} does not fit in {width} bits")
        word |= (value & (1 << width) - 1) << offset
    return word.to_bytes(instruction.BYTES, "little")


Form = TypeVar("Form", bound=Instruction)


def decode(form: type[Form], raw: bytes) -> Form:
    """The inverse of `encode`. Any bytes decode, so enumerated fields come out as plain ints."""
    word = int.from_bytes(raw, "little")
    values: dict[str, Any] = {}
    for name, offset, width, signed, _ in bit_fields(form):
        sign = signed << width - 1
        values[name] = ((word >> offset & (1 << width) - 1) ^ sign) - sign
    return form(**values)


def legality(queue: Queue, instruction: Any, config: Config) -> dict[str, Any]:
    """The rules that an instruction must keep, by name. Breaking one stops the core.

    `instruction` may hold ints or Amaranth values, so the rules use only operators that both have.
    """
    i = instruction
    gives = sum(token for token, (giver, _) in TOKEN_ROUTES.items() if giver == queue)
    takes = sum(token for token, (_, taker) in TOKEN_ROUTES.items() if taker == queue)
    rules = {"tokens": ((i.give | gives) == gives) & ((i.take | takes) == takes)}
    if queue == Queue.MATRIX:
        return rules | {
            "opcode": i.opcode == Opcode.MATRIX,
            "outputs": (i.outputs != 0) & (i.outputs <= config.accumulator_depth),
            "loops": (i.columns != 0) & (i.kernel_rows != 0) & (i.kernel_cols != 0),
            "chunks": i.chunks != 0,
            "dwell": i.dwell != 0,
            "taps": (i.taps != 0) & (i.taps <= config.filter_taps),
            "dense taps": (i.mode != MatrixMode.DENSE) | (i.taps == 1),
            "weight zero": (i.weight_zero == 0) | (i.mode <= MatrixMode.DEPTHWISE),
        }
    if queue == Queue.DRAIN:
        return rules | {
            "opcode": i.opcode == Opcode.DRAIN,
            "count": i.count != 0,
            "rounding": (i.rounding <= Rounding.EVEN) & (i.table_rounding <= Rounding.EVEN),
            "clamp": (i.low <= i.high) & (i.table_low <= i.table_high),
            "shift": (i.table_shift != 0) & (i.table_shift != 63),
        }
    if queue == Queue.STORE:
        whole_profile = (i.length == PROFILE_BYTES // config.cols) & (i.runs == 1)
        opcode = (i.opcode == Opcode.STORE) | (i.opcode == Opcode.PROFILE) & whole_profile
    else:
        opcode = i.opcode == Opcode.LOAD
    offsets = i.address | i.stride | i.target | i.target_step | i.target_stride
    return rules | {
        "opcode": opcode,
        "size": (i.length != 0) & (i.runs != 0),
        "alignment": (offsets & config.cols - 1) == 0,
    }
