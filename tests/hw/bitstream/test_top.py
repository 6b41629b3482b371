import re

import pytest

from systoflow_hw.bitstream.top import Top, load_platform
from systoflow_hw.boards import all_boards


@pytest.mark.parametrize("board", all_boards().values(), ids=all_boards())
def test_every_sdram_pin_is_placed_and_has_a_register_in_its_pad(board):
    files = load_platform(board).prepare(Top(board), "top").files
    ports = re.findall(r'LOCATE COMP "(\w+)__io', files["top.lpf"])
    outputs = [port for port in ports if port.startswith("sdram") and port != "sdram_0__clk"]
    assert len(outputs) == 16 + board.sdram.row_bits + 2 + 2 + 5
    outputs += [port for port in ports if port.startswith(("led", "uart_0__tx"))]

    cells = re.findall(r"^ *cell \\(\w+) ", files["top.il"], re.MULTILINE)
    # Each output has one for its data and one for its enable; the clock has only the second.
    assert cells.count("OFS1P3DX") == 2 * len(outputs) + 1
    assert cells.count("IFS1P3DX") == 16
    assert cells.count("ODDRX1F") == cells.count("EHXPLLL") == cells.count("systoflow_soc") == 1
