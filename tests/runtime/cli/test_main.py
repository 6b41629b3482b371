"""The command group, and the terminal's tables."""

import importlib
import subprocess
import sys
from importlib.metadata import EntryPoint

import click
import pytest

from systoflow.cli import require_extra
from systoflow.cli.terminal import print_table
from tests.cli import systoflow

HEAVY = {"amaranth", "distributed", "grpc", "matplotlib", "onnx", "onnxruntime", "PIL", "tflite"}


def test_help_loads_every_command_and_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "systoflow.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "click" in imported and not imported & HEAVY
    assert "  run " in result.stdout and "Could not be loaded" not in result.stdout
    assert "..." not in result.stdout.partition("Commands:")[2], "give it a short_help"


@click.command()
def crash():
    raise KeyError("lost")


def test_a_broken_plug_in_spoils_only_its_own_command(monkeypatch):
    targets = {"broken": "no_such_module:command", "crash": f"{__name__}:crash"}
    entries = {name: EntryPoint(name, target, "") for name, target in targets.items()}
    monkeypatch.setattr(
        importlib.import_module("systoflow.cli.main"), "_entry_points", lambda: entries
    )
    assert "crash" in systoflow("--help").stdout
    assert "no_such_module" in systoflow("broken", "--flag", status=1).stderr
    assert "KeyError('lost')" in systoflow("crash", status=1).stderr
    assert "Did you mean 'crash'" in systoflow("crsh", status=2).stderr


def test_a_missing_extra_gives_the_line_that_installs_it():
    with pytest.raises(click.ClickException, match=r"pip install 'systoflow\[fpga\]'"):
        require_extra("fpga", "click", "no_such_module")


def test_a_table_fits_a_terminal_and_is_whole_in_a_pipe(capsys, monkeypatch):
    name = "model/" * 20 + "conv"
    table = ["layer", "note", ">cycles"], [[name, "n" * 50, "1,234,567"]]
    print_table(*table, spare=["note"])
    assert capsys.readouterr().out.splitlines()[1].split() == [name, "n" * 50, "1,234,567"]
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(*table, spare=["note"])
    [_, row] = capsys.readouterr().out.splitlines()
    assert len(row) == 80 and row.startswith("…") and row.endswith("model/…  1,234,567")
