"""Each board, through the real tools."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from systoflow.cli import main
from systoflow_hw.bitstream.contents import Contents, identify
from systoflow_hw.boards import all_boards, load_board
from systoflow_hw.soc.board import LANE_MULTIPLIERS
from systoflow_sim.standalone import StandaloneCircuit
from tests.systolic.firmware.projects import printed
from tests.tflite_models import random_values, run_litert, small_network

pytestmark = pytest.mark.bitstreams


def synth(name, output, *options):
    return CliRunner().invoke(main, ["synth", "--board", name, "--output", str(output), *options])


@pytest.mark.parametrize("board", all_boards().values(), ids=all_boards())
def test_the_board_builds_and_meets_its_clock(board, tmp_path):
    result = synth(board.name, tmp_path)
    print(result.output)
    assert result.exit_code == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["fmax_mhz"] >= report["clock_mhz"] >= 75
    assert report["pes"] == board.config.pes
    config = board.config
    assert report["dsps"] == board.hard_rows * config.cols + LANE_MULTIPLIERS * config.lanes
    assert identify((tmp_path / "top.bit").read_bytes()[:4096]) is Contents.DESIGN
    # The UART's input, and any ESP32's two pins. A tool might drop the two, which nothing reads.
    pull_ups = (tmp_path / "build" / "top.config").read_text().count("PULLMODE UP")
    assert pull_ups == 1 + len(board.held_high)


def test_the_standalone_85f_meets_its_clock_and_its_image_boots(tmp_path):
    model = small_network().save(tmp_path / "small.tflite")
    result = synth("ulx3s-85f", tmp_path, "--standalone", str(model))
    print(result.output)
    assert result.exit_code == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["fmax_mhz"] >= report["clock_mhz"] and report["pes"] == 256
    image = (tmp_path / "flash.bin").read_bytes()
    assert image.startswith((tmp_path / "top.bit").read_bytes())
    assert image.endswith((tmp_path / "firmware" / "firmware.bin").read_bytes())

    circuit = StandaloneCircuit(load_board("ulx3s-85f").as_standalone(), image, true_baud=True)
    assert b"small: ready" in b"".join(circuit.run())
    sample = random_values(np.random.default_rng(0), (1, 8, 8, 3))
    outputs, _ = printed(b"".join(circuit.run(sample.tobytes())).decode())
    np.testing.assert_array_equal(outputs, run_litert(model, sample)[0])


@pytest.mark.parametrize(
    ("settings", "shortage"),
    [
        ("rows = 2\ncols = 2\nlanes = 1\n", "block RAMs (DP16KD), and ulx3s-25f has 56"),
        (
            "rows = 2\ncols = 2\nlanes = 1\nscratchpad_bytes = 8192\naccumulator_depth = 8192\n",
            "block RAMs (DP16KD), and ulx3s-25f has 56",
        ),
    ],
    ids=["before synthesis", "in placement"],
)
def test_a_core_that_is_too_large_is_refused(settings, shortage, tmp_path):
    (config := tmp_path / "large.toml").write_text(f"bus_bytes = 2\n{settings}")
    result = synth("ulx3s-25f", tmp_path, "--config", str(config))
    assert result.exit_code == 1
    assert shortage in result.stderr
    assert not (tmp_path / "top.bit").exists()
