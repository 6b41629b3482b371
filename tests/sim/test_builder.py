import ctypes
import subprocess
import sys

import pytest

import systoflow_hw
from systoflow_sim import builder, cache, toolchain
from systoflow_sim.errors import BuildError
from systoflow_sim.rtl import core_library
from tests.configs import SMALLEST

HARNESS = '#include "Vtop.h"\nSIM_EXPORT int answer() { Vtop top; top.eval(); return top.y; }\n'


def design(value):
    return {"t.v": f"module t(output [7:0] y); assign y = {value}; endmodule\n", "t.cpp": HARNESS}


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    found = toolchain.require_toolchain()
    monkeypatch.setattr(builder, "require_toolchain", lambda: found)
    monkeypatch.setenv("SYSTOFLOW_CACHE_DIR", str(tmp_path / "a cache"))


def test_a_library_is_built_once(empty_cache, capsys):
    for _ in range(2):
        assert ctypes.CDLL(builder.build_library("t", "t", design(42))).answer() == 42
    assert capsys.readouterr().err.count("building the simulator") == 1


def test_a_failed_build_names_its_cause_and_is_not_kept(empty_cache):
    for _ in range(2):
        with pytest.raises(BuildError, match=r"(?s)build\.log.*syntax error"):
            builder.build_library("t", "t", design("+"))


def test_the_key_covers_the_rtl_the_harness_the_flags_and_the_processor(monkeypatch):
    monkeypatch.setattr(builder, "fill_once", lambda folder, fill: folder)
    paths = [
        builder.build_library("t", "t", design(1)),
        builder.build_library("t", "t", design(2)),
        builder.build_library("t", "t", design(1) | {"t.cpp": HARNESS + "\n"}),
        builder.build_library("t", "t", design(1), flags=["--assert"]),
        builder.build_library("t", "t", design(1), waveforms=True),
    ]
    assert builder.build_library("t", "t", design(1)) == paths[0]
    monkeypatch.setattr(builder, "_processor", lambda: "another")
    paths.append(builder.build_library("t", "t", design(1)))
    assert len(set(paths)) == len(paths)


def test_verilog_is_made_again_when_the_configuration_or_the_source_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("SYSTOFLOW_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(systoflow_hw, "__file__", str(tmp_path / "hw" / "__init__.py"))
    source = tmp_path / "hw" / "core" / "array.py"
    source.parent.mkdir(parents=True)
    source.write_text("a + b")
    assert builder.cached_verilog("t", (2, 2), lambda: "first") == "first"
    assert builder.cached_verilog("t", (2, 2), lambda: "second") == "first"
    assert builder.cached_verilog("t", (4, 2), lambda: "larger") == "larger"
    source.write_text("a - b")
    assert builder.cached_verilog("t", (2, 2), lambda: "edited") == "edited"


def test_a_warm_start_imports_no_amaranth():
    core_library(SMALLEST)
    program = (
        "import sys; from systoflow_hw.config import Config; from systoflow_sim import rtl\n"
        f"rtl.RtlBackend({SMALLEST!r}); sys.exit('amaranth' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_processes_that_want_one_entry_fill_it_once(tmp_path):
    program = f"""
import time, pathlib
from systoflow_sim.cache import fill_once
def fill(folder):
    print("filled")
    time.sleep(0.5)
    (folder / "file").write_text("whole")
print((fill_once(pathlib.Path({str(tmp_path / "entry")!r}), fill) / "file").read_text())
"""
    command = [sys.executable, "-c", program]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    said = " ".join(process.communicate()[0] for process in running).split()
    assert sorted(said) == ["filled", "whole", "whole", "whole"]


def test_an_interrupted_entry_is_started_afresh(tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.fill_once(tmp_path / "entry", interrupted)
    entry = cache.fill_once(tmp_path / "entry", lambda folder: (folder / "whole").touch())
    assert [path.name for path in entry.glob("[!.]*")] == ["whole"]


def test_a_cache_that_cannot_be_written_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BuildError, match="set SYSTOFLOW_CACHE_DIR"):
        cache.fill_once(tmp_path / "file" / "entry", print)
