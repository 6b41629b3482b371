"""Models run on `board simulate` just as they would be on a real board."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from bench.boards import with_twice_the_room
from systoflow.cli import main
from systoflow_hw.boards import load_board
from systoflow_systolic.driver.driver import Driver
from systoflow_systolic.driver.link import SerialBackend
from tests.shared import shared_path
from tests.systolic.driver.link.lines import noisy_port, residual_layer

SAMPLES = 2


@contextlib.contextmanager
def simulated(name, *options):
    """The port of a virtual board, which must end cleanly: a breach of the SDRAM would not."""
    command = [sys.executable, "-m", "systoflow.cli", "board", "simulate", "--board", name]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == 0


def run_tiny(name, port, folder):
    """Check some samples of an MLPerf Tiny model, and return the report."""
    model, inputs, expected = (
        shared_path("models", "mlperf-tiny", name + end)
        for end in (".tflite", "_inputs.npy", "_expected.npy")
    )
    np.save(folder / "in.npy", np.load(inputs)[:SAMPLES])
    files = ("-i", folder / "in.npy", "-o", folder / "out.npz", "--report", folder / "report.json")
    command = ["run", model, "--backend", "board", "--port", port, *files]
    result = CliRunner().invoke(main, list(map(str, command)))
    assert result.exit_code == 0, result.output
    (got,) = np.load(folder / "out.npz").values()
    np.testing.assert_array_equal(got, np.load(expected)[:SAMPLES], strict=True)
    return json.loads((folder / "report.json").read_text())


def test_a_layer_runs_on_the_virtual_board_and_its_weights_stay_there():
    board = load_board("ulx3s-25f")
    program, inputs, wanted = residual_layer(board.config)
    with simulated(board.name, "--sdram-mb", "16") as port:
        SerialBackend(port).close()  # Hosts come and go.
        with contextlib.closing(Driver(SerialBackend(port))) as driver:
            assert (driver.config, driver.backend.memory_bytes) == (board.config, 16 << 20)
            first = driver.run(program, [np.zeros_like(inputs[0])])
            second = driver.run(program, inputs)
    np.testing.assert_array_equal(second.outputs[0], wanted)
    assert second.bytes_sent == first.bytes_sent - program.image_bytes


@pytest.mark.acceptance
def test_a_tiny_model_gives_its_bits_on_the_25f(tmp_path):
    with simulated("ulx3s-25f") as port:
        report = run_tiny("ic", port, tmp_path)
    assert (report["programs"], report["pes"]) == (1, 16)


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("name", "most_ms"), {"ic": 0.9, "kws": 0.5, "vww": 2.4, "ad": 1.7}.items()
)
def test_the_85f_runs_the_tiny_models_in_time_and_more_room_costs_little(name, most_ms, tmp_path):
    """The time is the RTL's count of cycles, at the board's clock."""
    board = load_board("ulx3s-85f")
    with simulated(board.name) as port:
        report = run_tiny(name, port, tmp_path)
    assert (report["programs"], report["pes"]) == (1, board.config.pes)
    assert 1e3 * report["cycles"] / SAMPLES / board.clock_hz <= most_ms
    (config := tmp_path / "roomy.toml").write_text(with_twice_the_room(board).config.to_toml())
    with simulated(board.name, "--config", config) as port:
        assert run_tiny(name, port, tmp_path)["cycles"] <= 1.02 * report["cycles"]


@pytest.mark.acceptance
def test_a_model_gives_its_bits_through_a_noisy_cable(tmp_path):
    with simulated("ulx3s-25f") as port, noisy_port(port, rate=2e-4) as (noisy, noises):
        run_tiny("kws", noisy, tmp_path)
    assert sum(noise.faults for noise in noises) > 10


@pytest.mark.parametrize("megabytes", ["0", "24", "128"])
def test_an_sdram_that_the_board_cannot_take_is_refused(megabytes):
    command = ["board", "simulate", "--board", "ulx3s-25f", "--sdram-mb", megabytes]
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 2
    assert f"no SDRAM of {megabytes} MB, only 8, 16, 32, 64" in result.stderr
