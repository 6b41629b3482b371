"""What the controller and the model know of a 16-bit SDR SDRAM with four banks."""

import enum
from dataclasses import dataclass

BANK_BITS = 2
WORD_BYTES = 2
CAS_LATENCY = 3


class Command(enum.IntEnum):
    """From bit 0 up: whether WE#, CAS# and RAS# are low."""

    NONE = 0b000
    READ = 0b010
    WRITE = 0b011
    ACTIVATE = 0b100
    PRECHARGE = 0b101
    REFRESH = 0b110
    LOAD_MODE = 0b111


@dataclass(frozen=True, kw_only=True)
class SdramChip:
    """A chip's geometry and its data sheet's limits. Times are in nanoseconds.

    The defaults are a 32 MB chip, and for each limit the strictest of the MT48LC16M16-75, the
    IS42S16160 and the AS4C16M16-7.
    """

    row_bits: int = 13
    column_bits: int = 9
    t_ck: float = 7.5  # The shortest clock period at `CAS_LATENCY`.
    t_rp: float = 21  # From PRECHARGE to ACTIVATE or REFRESH.
    t_rcd: float = 21  # From ACTIVATE to READ or WRITE.
    t_ras: float = 44  # From ACTIVATE to PRECHARGE.
    t_ras_max: float = 100_000  # The longest that a row may stay open.
    t_rc: float = 66  # From ACTIVATE to ACTIVATE, in one bank.
    t_rrd: float = 15  # The same, in different banks.
    t_wr: float = 20  # From the last word written to PRECHARGE.
    t_rfc: float = 70  # From REFRESH to any command.
    t_ref: float = 64e6  # The time in which every row must be refreshed.
    t_power_up: float = 200_000  # From a stable clock to the first command.
    mode_cycles: int = 2  # From LOAD_MODE to any command.
    first_refreshes: int = 8  # Between power-up and the first ACTIVATE.

    @property
    def address_bits(self) -> int:
        """Bits in the address of a word: its column, then its bank, then its row."""
        return self.column_bits + BANK_BITS + self.row_bits

    @property
    def size_bytes(self) -> int:
        return WORD_BYTES << self.address_bits

    @property
    def t_refi(self) -> float:
        """The longest mean time between refreshes."""
        return self.t_ref / (1 << self.row_bits)
