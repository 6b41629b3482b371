import os

import pytest

from systoflow_sim import toolchain
from systoflow_sim.errors import BuildError


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Puts stand-ins on an otherwise empty PATH, with an empty cache and downloads forbidden."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SYSTOFLOW_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("SYSTOFLOW_NO_DOWNLOAD", "1")

    def install(version, *others):
        for name in ("verilator", *others):
            (tmp_path / name).write_text(f"#!/bin/sh\necho 'Verilator {version} 2025-01-01'\n")
            (tmp_path / name).chmod(0o755)

    return install


def test_a_suitable_verilator_on_the_path_is_used(programs, tmp_path):
    programs("5.040", "make", "g++")
    assert toolchain.require_toolchain() == toolchain.Toolchain(tmp_path / "verilator", "5.040")


@pytest.mark.parametrize(
    "found", [("5.006", "make", "g++"), ("5.040", "make"), ("5.040", "g++"), ("?", "make", "g++")]
)
def test_an_old_or_incomplete_one_is_not_and_the_download_can_be_forbidden(programs, found):
    programs(*found)
    assert toolchain.find_toolchain() is None
    with pytest.raises(BuildError, match="SYSTOFLOW_NO_DOWNLOAD forbids"):
        toolchain.require_toolchain()


def test_a_failed_download_is_announced_explained_and_tried_again(programs, monkeypatch, capsys):
    async def offline(folder):
        raise OSError("no route")

    async def online(folder):
        (folder / "env" / "bin").mkdir(parents=True)
        (folder / "env" / "bin" / "verilator").touch()

    monkeypatch.delenv("SYSTOFLOW_NO_DOWNLOAD")
    monkeypatch.setattr(toolchain, "_download", offline)
    with pytest.raises(BuildError, match=r"(?s)no route.*`fast` back end"):
        toolchain.require_toolchain()
    assert "installing Verilator" in capsys.readouterr().err
    assert toolchain.find_toolchain() is None

    monkeypatch.setattr(toolchain, "_download", online)
    assert toolchain.require_toolchain().verilator.exists()


def test_an_installed_one_hides_an_old_verilator_and_nothing_else(programs, tmp_path):
    programs("5.006")
    installed = toolchain.Toolchain(tmp_path / "bin" / "verilator", "5.052", tmp_path / "env")
    search_path = installed.environment()["PATH"].split(os.pathsep)
    assert search_path == [str(tmp_path / "bin"), str(tmp_path), str(tmp_path / "env" / "bin")]
