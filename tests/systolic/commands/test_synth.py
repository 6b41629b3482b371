"""What `synth` makes of its tools, which are scripts here. tests/bitstreams has the real ones."""

import json
import os
import sys

import pytest
from click.testing import CliRunner

from systoflow.cli import main
from systoflow_hw.bitstream import build

NEXTPNR = """
import json, os, sys
seed = sys.argv[sys.argv.index("--seed") + 1]
print("Info: Packing IOs..")
print(f"Info: \\t          MULT18X18D:  {os.environ.get('DSPS', 24)}/     28    85%")
print("Info: Routing..")
steps = [
    {"type": "clk-to-q", "delay": 0.5},
    {"type": "routing", "delay": 6.0, "net": "soc.core.source"},
    {"type": "logic", "delay": 4.0},
    {"type": "setup", "delay": 0.0, "to": {"cell": "soc.core.sink"}},
]
cells = {"TRELLIS_COMB": 1200, "TRELLIS_FF": 900, "MULT18X18D": 24, "DP16KD": 39}
fmax = json.loads(os.environ["FMAX"])[seed]
report = {
    "fmax": {"sync": {"achieved": fmax}, "sdram": {"achieved": 700}},
    "utilization": {cell: {"used": used, "available": 2000} for cell, used in cells.items()},
    "critical_paths": [{"from": "posedge sync", "to": "posedge sync", "path": steps}],
}
json.dump(report, open("timing.json", "w"))
"""
TOOLS = {
    "yosys": "print('-- Executing script file')",
    "nextpnr-ecp5": NEXTPNR,
    "ecppack": "open('top.bit', 'w').write('new')",
}


@pytest.fixture
def synth(tmp_path, monkeypatch):
    """Runs the command, with an earlier build's results in its folder."""
    (tools := tmp_path / "bin").mkdir()
    (output := tmp_path / "out").mkdir()
    for name in ("top.bit", "report.json"):
        (output / name).write_text("old")
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setattr(build, "design_files", lambda board: {})

    def run(*options, fmax=(), **changes):
        for name, script in {**TOOLS, **changes}.items():
            if script:
                (tools / name).write_text(f"#!{sys.executable} -S\n{script}")
                (tools / name).chmod(0o755)
        monkeypatch.setenv("FMAX", json.dumps(dict(enumerate(fmax, 1))))
        command = ["synth", "--board", "ulx3s-25f", "--output", str(output), "--native"]
        result = CliRunner().invoke(main, [*command, "--clock-mhz", "100", *options])
        result.files = {name: output / name for name in os.listdir(output) if name != "build"}
        return result

    return run


def test_a_build_shows_its_stages_and_reports_its_figures(synth):
    result = synth(fmax=[107.374])
    assert result.exit_code == 0, result.output
    assert result.files["top.bit"].read_text() == "new"
    report = json.loads(result.files["report.json"].read_text())
    wanted = {"pes": 16, "clock_mhz": 100, "fmax_mhz": 107.37, "luts": 1200, "dsps": 24, "rams": 39}
    assert {key: report[key] for key in wanted} == wanted
    assert "Fmax 107.4 MHz" in result.stdout
    stages = [line.split()[-1] for line in result.stderr.splitlines()]
    assert stages == ["RTL", "Yosys", "nextpnr", "Routing", "bitstream"]


def test_a_near_miss_is_placed_again(synth):
    report = json.loads(synth(fmax=[98, 101]).files["report.json"].read_text())
    assert (report["seed"], report["fmax_mhz"]) == (2, 101)


@pytest.mark.parametrize("fmax", [[60], [99.9] * 3])
def test_a_missed_clock_names_the_path_and_leaves_no_bitstream(synth, fmax):
    result = synth(fmax=fmax)
    assert (result.exit_code, result.files) == (1, {})
    for part in (f"reaches {fmax[0]:.1f} MHz", "from soc.core.source", "to   soc.core.sink"):
        assert part in result.stderr


def test_a_missed_hold_time_leaves_no_bitstream(synth):
    warning = "print('Warning: Hold/min time violation for clock sync')"
    result = synth(fmax=[200], **{"nextpnr-ecp5": NEXTPNR + warning})
    assert (result.exit_code, result.files) == (1, {})
    assert "hold time" in result.stderr


def test_a_design_that_does_not_fit_names_the_resource_and_leaves_no_bitstream(synth, monkeypatch):
    monkeypatch.setenv("DSPS", "72")
    result = synth(fmax=[200])
    assert (result.exit_code, result.files) == (1, {})
    assert "needs 72 multipliers (MULT18X18D), and ulx3s-25f has 28" in result.stderr


def test_a_failed_tool_is_quoted_and_leaves_no_bitstream(synth):
    ecppack = "open('top.bit', 'w').write('half'); print('ERROR: disk full'); raise SystemExit(3)"
    result = synth(fmax=[200], ecppack=ecppack)
    assert (result.exit_code, result.files) == (1, {})
    assert "ecppack failed with status 3" in result.stderr
    assert "ERROR: disk full" in result.stderr


@pytest.mark.parametrize(
    ("options", "tools", "status", "message"),
    [
        ([], {"yosys": None}, 1, "PATH has no yosys"),
        (["--clock-mhz", "99"], {}, 2, "the nearest is 100 MHz"),
        (["--config", "default"], {}, 2, "bus_bytes must be 2"),
        (["--board", "arty"], {}, 2, "ulx3s-85f"),
    ],
)
def test_a_build_that_cannot_start_keeps_the_last_one(synth, options, tools, status, message):
    result = synth(*options, **tools)
    assert (result.exit_code, result.files["top.bit"].read_text()) == (status, "old")
    assert message in result.stderr
