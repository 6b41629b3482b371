"""What users have from 0.1.0: its configurations still build, and its boards are refused."""

from pathlib import Path

import numpy as np
import pytest

from systoflow_hw import load_config
from systoflow_hw.soc.protocol import FrameDecoder, frame
from systoflow_sim.toolchain import require_toolchain
from systoflow_systolic.driver.link.channel import LinkError
from tests.cli import systoflow
from tests.hw.test_verilog import run
from tests.shared import shared_path
from tests.systolic.driver.link.lines import Line

FIXTURES = Path(__file__).parents[1] / "fixtures"
CONFIGS = [FIXTURES / "config_v1.toml", *sorted(FIXTURES.glob("configs_v1/*.toml"))]
# What its virtual ULX3S 25F answered to a greeting, with the sequence number 1.
GREETING = bytes.fromhex(
    "c081010000535946420100000000000200e1f505756c7833732d32356600000000000000c5b7fdfdc0"
)


def test_its_board_is_refused_with_the_commands_that_rebuild_it(monkeypatch):
    (answer,) = FrameDecoder().feed(GREETING)

    def board(wire):
        (request,) = FrameDecoder().feed(wire)
        return frame(answer[:1] + request[1:3] + answer[3:])  # It echoes the sequence number.

    with pytest.raises(LinkError, match=r"version 1 .*`systoflow synth .*`systoflow board flash"):
        Line(board).connect(monkeypatch)


@pytest.mark.acceptance
@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.stem)
def test_its_configuration_is_exported_as_clean_verilog(file, tmp_path):
    systoflow("verilog", "--config", file, "--output", tmp_path)
    assert load_config(tmp_path / "systoflow_core.toml") == load_config(file)
    tools = require_toolchain()
    run(tmp_path, tools.verilator, "--lint-only", "systoflow_core.v", env=tools.environment())


@pytest.mark.acceptance
@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.stem)
def test_its_configuration_runs_a_model_on_the_rtl(file, tmp_path):
    folder = shared_path("models", "mlperf-tiny")
    np.save(tmp_path / "x.npy", np.load(folder / "kws_inputs.npy")[:2])
    files = "--config", file, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz"
    systoflow("run", folder / "kws.tflite", "--backend", "rtl", "--require-offload", *files)
    (got,) = np.load(tmp_path / "y.npz").values()
    np.testing.assert_array_equal(got, np.load(folder / "kws_expected.npy")[:2], strict=True)
