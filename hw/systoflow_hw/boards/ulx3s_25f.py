"""Radiona's ULX3S with the LFE5U-25F. All but its FPGA is as on the 85F."""

import dataclasses

from systoflow_hw.boards import ulx3s_85f
from systoflow_hw.config import PRESETS

BOARD = dataclasses.replace(
    ulx3s_85f.BOARD,
    name="ulx3s-25f",
    platform="amaranth_boards.ulx3s:ULX3S_25F_Platform",
    config=PRESETS["ulx3s-25f"],
    clock_mhz=100,
    multipliers=28,
)
