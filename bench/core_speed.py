"""How fast the whole core simulates ResNet-18, against its own array and RAMs alone.

The array is timed in both forms of Verilog, between slices of the core's run, in CPU time. The exit
status is 1 if the core has under 0.4 of the speed of the ordinary form.
"""

import ctypes
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bench.cycles import BENCHMARKS, measure
from bench.results import record
from systoflow_hw.config import PRESETS, Config
from systoflow_hw.core.buffer import Buffer
from systoflow_hw.core.matrix.accumulators import Accumulators
from systoflow_hw.core.matrix.array import SystolicArray
from systoflow_hw.flatten import flatten
from systoflow_hw.verilog import convert
from systoflow_sim.builder import FLAT_FLAGS, build_library
from systoflow_sim.rtl import RtlBackend

BARE_CYCLES = 4096  # After each slice.
CORE = "The whole core, flat"
ORDINARY = "The array alone, ordinary"
FORMS = {"The array alone, flat": (flatten, FLAT_FLAGS), ORDINARY: (convert, ())}
LEAST_SHARE = 0.4

HARNESS = """
#include "Vtop.h"
SIM_EXPORT unsigned run(unsigned cycles) {
    static Vtop top;
    static unsigned noise = 1;
    while (cycles--) {
        top.noise = noise = noise * 1664525 + 1013904223;
        top.clk = 0;
        top.eval();
        top.clk = 1;
        top.eval();
    }
    return top.totals[0];
}
"""


class BareArray(wiring.Component):
    """The array between RAMs of inputs, weights and sums, fed with noise on every cycle."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__({"noise": In(32), "totals": Out(32 * config.cols)})

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        m.submodules.inputs = inputs = Buffer(8 * config.word_bytes, config.weight_vectors)
        m.submodules.weights = weights = Buffer(8 * config.cols, config.weight_vectors)
        m.submodules.array = array = SystolicArray(config)
        m.submodules.accumulators = accumulators = Accumulators(config)
        cycle, noise = Signal(32), Signal(8 * config.cols)
        m.d.sync += [cycle.eq(cycle + 1), noise.eq(Cat(self.noise, noise))]
        m.d.comb += [
            inputs.push.eq(1),
            inputs.data.eq(noise),
            inputs.o.pop.eq(inputs.o.filled),
            weights.push.eq(cycle[4:10] == 0),
            weights.data.eq(noise),
            weights.o.pop.eq(cycle[4:10] == 1),
            array.swap.eq(cycle[:10] == 19),
            array.depthwise.eq(cycle[30]),
            accumulators.action.keep.eq(1),
            accumulators.action.largest.eq(cycle[31]),
            accumulators.action.clear.eq(cycle[10:15] == 0),
            self.totals.eq(accumulators.totals),
        ]
        sources = [(line, inputs.o.data) for line in array.lines]
        for ports, source in (*sources, (array.weights, weights.o.data)):
            m.d.comb += [p.eq(source.word_select(n, 8).as_signed()) for n, p in enumerate(ports)]
        m.d.comb += [a.eq(b) for a, b in zip(accumulators.sums, array.sums, strict=True)]
        return m


def bare_arrays() -> dict[str, Callable[[int], object]]:
    """For each form, a function that runs the array for so many cycles."""
    runs = {}
    for name, (write, flags) in FORMS.items():
        sources = {"bare.v": write(BareArray(PRESETS["default"]), "bare"), "bare.cpp": HARNESS}
        runs[name] = ctypes.CDLL(str(build_library("bare-array", "bare", sources, flags=flags))).run
    return runs


def speeds() -> dict[str, float]:
    """Cycles a second of the core, and of each form of the array."""
    arrays, run_cycles = bare_arrays(), RtlBackend.run_cycles
    seconds, cycles = Counter[str](), Counter[str]()

    def timed(name: str, work: Callable[[], object]) -> None:
        start = time.thread_time()
        work()
        seconds[name] += time.thread_time() - start

    def run_all(backend: RtlBackend, count: int) -> None:
        timed(CORE, partial(run_cycles, backend, count))
        for name, run in arrays.items():
            timed(name, partial(run, BARE_CYCLES))
            cycles[name] += BARE_CYCLES

    with patch.object(RtlBackend, "run_cycles", run_all):
        cycles[CORE] = measure(BENCHMARKS["resnet18"]).cycles
    return {name: cycles[name] / spent for name, spent in seconds.items()}


def main() -> None:
    rates = speeds()
    for name, rate in rates.items():
        speed, share = f"{round(rate, -3):,.0f}", f"{rates[CORE] / rate:.2f}"
        print(f"{name:28}{speed:>10} cycles a second; the core has {share} of that")
        record("simulation", name, {"Cycles a second": speed, "The core's ÷ this": share})
    sys.exit(rates[CORE] / rates[ORDINARY] < LEAST_SHARE)


if __name__ == "__main__":
    main()
