"""Radiona's ULX3S with the LFE5U-85F, in any revision of its PCB."""

from systoflow_hw.boards import Board, SdramChip
from systoflow_hw.config import PRESETS

BOARD = Board(
    name="ulx3s-85f",
    platform="amaranth_boards.ulx3s:ULX3S_85F_Platform",
    loader_name="ulx3s",
    config=PRESETS["ulx3s-85f"],
    clock_mhz=87.5,
    multipliers=156,
    sdram=SdramChip(spare_column_bits=1),  # Some boards have 64 MB.
    reset_button="button_fire",
    # While its GPIO0 is low, the ESP32 may take over the FPGA. That is L2 ("gpio0") up to v3.1.4,
    # and F1 ("en") from v3.1.6. Neither may be driven: on the other PCBs, something else does.
    held_high=("esp32.gpio0", "esp32.en"),
    user_slot=0x200000,
)
