"""Radiona's ULX3S with the LFE5U-25F."""

from systoflow_hw.boards import Board
from systoflow_hw.config import PRESETS

BOARD = Board(
    name="ulx3s-25f",
    platform="amaranth_boards.ulx3s:ULX3S_25F_Platform",
    loader_name="ulx3s",
    config=PRESETS["ulx3s-25f"],
    clock_mhz=100,
    reset_button="button_fire",
    held_high=("esp32.gpio0",),  # Or the ESP32 may reset the FPGA.
)
