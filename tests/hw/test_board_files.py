"""Boards that are described in a file."""

import re
from pathlib import Path

import pytest

from systoflow_hw import boards
from systoflow_hw.bitstream.standalone import StandaloneTop
from systoflow_hw.bitstream.top import Top, load_platform
from systoflow_hw.boards import load_board
from systoflow_hw.config import Config, ConfigError

SHIPPED = Path(boards.__file__).with_name("icesugar-pro.toml").read_text()


def variant(folder, *changes):
    text = SHIPPED
    for old, new in changes:
        assert old in text
        text = text.replace(old, new, 1)
    (folder / "mine.toml").write_text(text)
    return load_board(folder / "mine.toml")


def placed(board, top):
    """The constraints, and the balls of each port."""
    files, sites = load_platform(board).prepare(top(board), "top").files, {}
    for port, site in re.findall(r'LOCATE COMP "(\w+)__io\S*" SITE "(\w+)"', files["top.lpf"]):
        sites[port] = f"{sites.get(port, '')} {site}".strip()
    return files, sites


def test_the_icesugar_pro_has_the_pins_that_amaranth_boards_gives_it():
    ours = load_board("icesugar-pro")
    assert (ours.baud, ours.multipliers, ours.sdram.size_bytes) == (1_000_000, 28, 32 << 20)
    theirs = boards.Board(
        **vars(ours) | {"platform": "amaranth_boards.icesugar_pro:ICESugarProPlatform"}
    )
    (_, got), (_, wanted) = placed(ours, StandaloneTop), placed(theirs, StandaloneTop)
    assert [got.pop(f"led_{n}") for n in range(3)] == ["B11", "A11", "A12"]
    names = {"clk25_0": "oscillator_0"}
    assert got == {names.get(port, port.replace("_1x", "")): site for port, site in wanted.items()}
    for part in ("device", "package", "speed", "default_clk_frequency"):
        assert getattr(load_platform(ours), part) == getattr(load_platform(theirs), part)


def test_the_ulx3s_s_flash_is_reached_through_its_own_pins_and_the_fpga_s_clock():
    files, sites = placed(load_board("ulx3s-85f"), StandaloneTop)
    flash = {port.rpartition("_")[2]: site for port, site in sites.items() if "flash" in port}
    assert flash == {"cs": "R2", "copi": "W2", "cipo": "V2", "hold": "W1", "wp": "Y2"}
    assert files["top.il"].count("cell \\USRMCLK ") == 1
    assert re.search(r"wire width 1 inout \d+ +\\spi_flash_0__copi__io", files["top.il"])


def test_a_standalone_system_has_the_board_s_core_at_a_clock_that_its_processor_meets(tmp_path):
    slow = variant(tmp_path, ("clock_mhz = 75", "clock_mhz = 50"))
    for board, clock_mhz in (load_board("icesugar-pro"), 62.5), (slow, 50):
        alone = board.as_standalone()
        assert (alone.config, alone.clock_mhz) == (board.config, clock_mhz)


def test_a_file_of_version_1_wires_a_ulx3s_as_its_own_module_does():
    board = load_board(Path(__file__).parents[1] / "fixtures" / "board_v1.toml")
    assert (board.user_slot, board.multipliers, board.config.pes) == (0x200000, 72, 64)
    (_, got), (_, wanted) = placed(board, Top), placed(load_board("ulx3s-85f"), Top)
    assert got.pop("pulled_up_0") == f"{wanted.pop('esp32_0__gpio0')} {wanted.pop('esp32_0__en')}"
    names = {"clk25_0": "oscillator_0", "button_fire_0": "reset_0"}
    assert got == {names.get(port, port): site for port, site in wanted.items()}


def test_a_user_s_board_with_every_choice_made_the_other_way(tmp_path):
    board = variant(
        tmp_path,
        ('"icesugar-pro"', '"mine"'),
        ('"ulx3s-25f"', "{ rows = 8, cols = 8, lanes = 2, bus_bytes = 2 }"),
        ('{ cable = "cmsisdap", vid = 0x1d50, pid = 0x602b }', '"colorlight-i9"'),
        ("LFE5U-25F-6BG256C", "LFE5U-45F-7BG381I"),
        ("row_bits = 13", "row_bits = 12\nt_rp = 22.5"),
        (" T14", ""),
        ('cke = "L16"\ncs_n = "A14"\n', ""),
        ("leds_active_low", 'reset = "K1"\nreset_active_low = true\npulled_up = "K2 K3"\n#'),
    )
    assert board.config == Config(rows=8, cols=8, lanes=2, bus_bytes=2)
    assert (board.name, board.loader_name, board.multipliers) == ("mine", "colorlight-i9", 72)
    assert (board.sdram.size_bytes, board.sdram.t_rp) == (16 << 20, 22.5)
    files, sites = placed(board, Top)
    assert (sites["reset_0"], sites["pulled_up_0"]) == ("K1", "K2 K3")
    assert files["top.lpf"].count("PULLMODE=UP") == 4 and "sdram_0__cs" not in sites


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("clock_mhz = 75", "", "missing required field `clock_mhz`"),
        ("ras_n", "ras", "unknown field `ras` at `fpga.sdram`"),
        ('"R15"', '"R15\\"; x"', "at `fpga.sdram.clk`"),
        ('"R15"', '"P6"', "P6 is used 2 times"),
        (" L15", "", "dq must have 16 pins, got 15"),
        (" T14", "", "has 12 pins, but sdram.row_bits is 13"),
        ("LFE5U-25F-6BG256C", "iCE40UP5K", "at `fpga.part`"),
        ("column_bits = 9", "column_bits = 9.5", "column_bits must be a whole number"),
        ("column_bits = 9", "t_rp = nan", "t_rp must be a time in ns"),
        ("column_bits = 9", "t_ref = 64", "t_ref is the time for all rows"),
        ("column_bits = 9", "trp = 20", "unknown key sdram.trp"),
        ('"ulx3s-25f"', '"default"', "bus_bytes must be 2"),
        ('"ulx3s-25f"', '"core.toml"', "config must be a table"),
        ("1_000_000", "9600", "baud must be one of"),
        ('"cmsisdap"', '"--bulk-erase"', "at `loader.cable`"),
        ("format_version = 1", "format_version = 2", "format_version"),
        ("[sdram]", "[sdram", "line 9"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, old, new, message):
    with pytest.raises(ConfigError, match=f"mine.toml: .*{re.escape(message)}"):
        variant(tmp_path, (old, new))
