"""The shapes of what passes between the core's blocks."""

from typing import Any

from amaranth import Shape
from amaranth.lib import data

from systoflow_hw import axi
from systoflow_hw.isa import Instruction, Token, bit_fields
from systoflow_hw.registers import PAGE_BYTES

TOKENS = len(Token)
PAGE_OFFSET_BITS = PAGE_BYTES.bit_length() - 1
PAGE_BITS = axi.ADDRESS_BITS - PAGE_OFFSET_BITS

# The memory that the core may use, in pages.
WINDOW = data.StructLayout({"base": PAGE_BITS, "size": PAGE_BITS})

# From 1 to 32 vectors at an offset in the window, all within one page.
REQUEST = data.StructLayout({"address": axi.ADDRESS_BITS, "count": 6})


def instruction_layout(form: type[Instruction]) -> Any:
    return data.StructLayout({f.name: Shape(f.width, f.signed) for f in bit_fields(form)})
