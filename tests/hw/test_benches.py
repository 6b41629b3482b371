"""A quick, seeded share of the cocotb benches. `make verify` runs them all, for longer."""

import pytest

from tests.hw.benches.running import run_bench


@pytest.mark.parametrize("bench", ["programs", "faults"])
def test_core(bench, tmp_path):
    run_bench("tall", bench, tmp_path)


@pytest.mark.parametrize("bench", ["memory_blocks", "matrix_blocks", "drain_blocks"])
def test_blocks(bench, tmp_path):
    run_bench("blocks", bench, tmp_path)


def test_soc(tmp_path):
    run_bench("soc", "soc", tmp_path)
