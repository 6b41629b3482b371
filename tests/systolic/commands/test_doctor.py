from systoflow_sim.cache import fill_once
from systoflow_sim.toolchain import CONDA_VERILATOR
from tests.cli import systoflow


def test_says_how_to_mend_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SYSTOFLOW_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SYSTOFLOW_NO_DOWNLOAD", raising=False)
    text = systoflow("doctor").stdout
    assert "the first RTL run installs it" in text and "apt install openfpgaloader" in text
    extras = "fpga", "cluster", "generate", "cloud", "standalone", "litex"
    assert all(f" {extra} extra " in text for extra in extras)
    assert not any(tmp_path.iterdir())

    monkeypatch.setenv("SYSTOFLOW_NO_DOWNLOAD", "1")
    assert "SYSTOFLOW_NO_DOWNLOAD forbids" in systoflow("doctor", status=1).stdout


def test_a_cut_off_simulator_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("SYSTOFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("SYSTOFLOW_NO_DOWNLOAD", raising=False)
    library = tmp_path / "simulators" / "core" / "simulator.so"
    fill_once(library.parent, lambda _: library.write_text("all of it"))
    assert str(library.parent) not in systoflow("doctor").stdout
    library.write_text("all")
    assert f"{library.parent} is cut off" in systoflow("doctor").stdout


def test_a_verilator_in_the_cache_that_does_not_start(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SYSTOFLOW_CACHE_DIR", str(tmp_path))
    folder = fill_once(tmp_path / f"verilator-{CONDA_VERILATOR}", lambda _: None)
    assert f"Delete {folder}" in systoflow("doctor", status=1).stdout


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SYSTOFLOW_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert "Set SYSTOFLOW_CACHE_DIR" in systoflow("doctor", status=1).stdout
