"""What the SoC and its bitstream need to know about a board."""

from dataclasses import dataclass, field, replace

from systoflow_hw.config import Config, ConfigError
from systoflow_hw.own_multiplier import OwnMultiplier
from systoflow_hw.soc import protocol
from systoflow_hw.soc.pinout import Pinout
from systoflow_hw.soc.sdram_chip import WORD_BYTES, SdramChip

LANE_MULTIPLIERS = 7  # Hard multipliers in a lane of the vector engine.
_MOST_MHZ = 112.5  # At the PLL's next step, the SDRAM's data would reach the pads too late.
_PROCESSOR_MHZ = 62.5  # What VexRiscv meets at speed grade 6, beside a core that fills the die.
_BAUD_TOLERANCE = 0.02  # Our share of the 5% by which a UART's two ends may differ.


@dataclass(frozen=True, kw_only=True)
class Board:
    """An ECP5 with a UART and a 16-bit SDRAM, and the core to build for it."""

    name: str
    """At most 16 bytes, as the board reports it to the host."""
    platform: str | Pinout
    """Its pins, or an Amaranth platform as "module:Class" with `uart`, `sdram` and `led`."""
    loader_name: str
    """What openFPGALoader calls it."""
    loader_options: tuple[str, ...] = ()
    """In place of that name, for a board that openFPGALoader knows only by its cable."""
    config: Config
    clock_mhz: float
    baud: int = protocol.BAUD
    """The serial link's rate: one of `protocol.BAUDS`."""
    multipliers: int
    """The FPGA's hard multipliers, of 18 by 18 bits."""
    sdram: SdramChip = field(default_factory=SdramChip)
    reset_button: str | None = None
    """The name of a resource."""
    held_high: tuple[str, ...] = ()
    """Pins to pull up, each as "resource" or "resource.signal". They are never driven."""
    user_slot: int | None = None
    """The address in the flash memory at which a bootloader, if there is one, starts a design."""
    own_multiplier: OwnMultiplier | None = None
    """To build into the array, in place of the exact ones."""
    file_text: str = field(default="", repr=False, compare=False)
    """The text of the file that describes it, if one does."""

    def __post_init__(self) -> None:
        if self.baud not in protocol.BAUDS:
            raise ConfigError(f"baud must be one of {list(protocol.BAUDS)}, got {self.baud}")
        if len(self.name.encode()) > protocol.NAME_BYTES:
            raise ConfigError(f"a board's name has at most {protocol.NAME_BYTES} bytes")
        if self.config.bus_bytes != WORD_BYTES:
            raise ConfigError(
                f"bus_bytes must be {WORD_BYTES}, the width of {self.name}'s SDRAM, "
                f"got {self.config.bus_bytes}"
            )
        fastest = min(1e3 / self.sdram.t_ck, _MOST_MHZ)
        if not 10 <= self.clock_mhz <= fastest:
            raise ConfigError(
                f"the clock must be from 10 to {fastest:g} MHz, got {self.clock_mhz:g}"
            )
        if abs(self.clock_hz / self.bit_cycles / self.baud - 1) > _BAUD_TOLERANCE:
            raise ConfigError(
                f"{self.clock_mhz:g} MHz cannot be divided to within {_BAUD_TOLERANCE:.0%} of "
                f"{self.baud:,} baud; choose a clock nearer to a multiple of that"
            )

    def as_standalone(self) -> "Board":
        """The board at a clock that its standalone system's processor can meet."""
        return replace(self, clock_mhz=min(self.clock_mhz, _PROCESSOR_MHZ))

    @property
    def hard_rows(self) -> int:
        """Rows of the array for which the lanes leave hard multipliers. The rest use LUTs."""
        left = self.multipliers - LANE_MULTIPLIERS * self.config.lanes
        return min(max(left // self.config.cols, 0), self.config.rows)

    @property
    def clock_hz(self) -> int:
        """The core's clock, in hertz."""
        return round(self.clock_mhz * 1e6)

    @property
    def bit_cycles(self) -> int:
        """Cycles in one bit on the serial link."""
        return round(self.clock_hz / self.baud)
