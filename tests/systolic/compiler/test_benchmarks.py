"""Cycle counts are deterministic, so the benchmarks' are guarded against creeping up."""

from dataclasses import replace

import pytest

from bench.cycles import BENCHMARKS, measure, totals
from systoflow_hw.config import PRESETS
from systoflow_systolic.compiler.cycles import estimate_lines
from systoflow_systolic.compiler.pipeline import compile_sources
from systoflow_systolic.driver import segments
from systoflow_systolic.driver.accelerator import SDRAM
from systoflow_systolic.program.compiled import MAIN
from tests.shared import shared_path

BOARD = PRESETS["ulx3s-85f"]
# A little above what the RTL counts. Lower them as the compiler or the core improves.
SMALL = {"ic": 51_500, "kws": 13_000, "vww": 46_000, "ad": 17_800, "matmul512": 535_000}
LARGE = {
    "resnet18": 7_374_370,
    "resnet50": 16_359_394,
    "mobilenetv2": 1_480_000,
    "mobilenetv3": 1_350_000,
    "efficientnet-b0": 2_050_000,
    "yolov8n": 18_100_000,
    "bert-base": 46_000_000,
    "vit-b": 72_000_000,
}


def check_on_the_rtl(name, ceiling):
    shared_path("models")
    record = measure(BENCHMARKS[name])
    assert record.cycles <= ceiling
    assert record.estimated_cycles == pytest.approx(record.cycles, rel=0.02)
    return record


@pytest.mark.parametrize(("name", "ceiling"), SMALL.items())
def test_small_models_keep_their_cycle_counts(name, ceiling):
    record = check_on_the_rtl(name, ceiling)
    if name in ("ic", "kws"):
        assert totals(record)[0].write_beats * record.config.bus_bytes < 4096


@pytest.mark.acceptance
@pytest.mark.parametrize(("name", "ceiling"), LARGE.items())
def test_large_models_keep_their_cycle_counts(name, ceiling):
    check_on_the_rtl(name, ceiling)


class Captured(BaseException):
    """Stops a run with the sources that the device was about to compile."""


def listing_of(name, monkeypatch, config, memory):
    def capture(sources, *_, **__):
        raise Captured(sources)

    shared_path("models")
    with monkeypatch.context() as patch, pytest.raises(Captured) as stop:
        patch.setattr(segments, "compile_sources", capture)
        measure(BENCHMARKS[name], "fast")
    return compile_sources(*stop.value.args, config, memory)


@pytest.mark.acceptance
def test_resnet50_fits_a_board(monkeypatch):
    assert listing_of("resnet50", monkeypatch, BOARD, SDRAM).memory_bytes <= 30 << 20


def test_ic_is_estimated_to_take_under_0_9_ms_on_a_board_at_80_mhz(monkeypatch):
    lines = listing_of("ic", monkeypatch, BOARD, SDRAM).routines[MAIN].lines
    assert estimate_lines(lines, BOARD, SDRAM).cycles < 72_000


@pytest.mark.acceptance
@pytest.mark.parametrize("name", ["ic", "kws", "vww", "ad"])
def test_twice_the_room_on_a_board_is_estimated_to_cost_at_most_2_percent(name, monkeypatch):
    def cycles(config):
        lines = listing_of(name, monkeypatch, config, SDRAM).routines[MAIN].lines
        return estimate_lines(lines, config, SDRAM).cycles

    roomy = replace(
        BOARD, scratchpad_bytes=2 * BOARD.scratchpad_bytes, weight_bytes=2 * BOARD.weight_bytes
    )
    assert cycles(roomy) <= 1.02 * cycles(BOARD)
