"""The first LED, which takes more cycles to blink than Python can drive."""

import ctypes
from dataclasses import replace

import pytest

from systoflow_sim.builder import FLAT_FLAGS, build_library
from systoflow_sim.elaboration import elaborate
from tests.hw.benches.designs import BOARD

HARNESS = """
#include "Vtop.h"

SIM_EXPORT void watch_leds(int looks, int cycles_apart, unsigned char* seen) {
    VerilatedContext context;
    Vtop soc{&context};
    soc.rx = 1;
    for (int look = 0; look < looks; ++look) {
        for (int edge = 0; edge < 2 * cycles_apart; ++edge) {
            soc.clk = edge % 2;
            soc.eval();
        }
        seen[look] = soc.leds;
    }
}
"""


@pytest.mark.acceptance
def test_an_idle_board_blinks_about_once_a_second():
    board = replace(BOARD, clock_mhz=15)
    verilog = elaborate("idle-board", "soc", "systoflow_hw.soc.pins:SocAtPins", board, flat=True)
    sources = {"soc.v": verilog, "watch.cpp": HARNESS}
    library = ctypes.CDLL(str(build_library("idle-board", "soc", sources, flags=FLAT_FLAGS)))
    tenths = (ctypes.c_ubyte * 12)()
    library.watch_leds(len(tenths), board.clock_hz // 10, tenths)
    assert list(tenths) == [0b10] * 5 + [0b11] * 6 + [0b10]  # The second LED: the SDRAM is ready.
