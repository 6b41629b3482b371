"""A netlist can be wrong while its bitstream builds, so the 25F's is simulated too."""

import numpy as np
import pytest

from systoflow_hw.boards import load_board
from systoflow_hw.config import PRESETS
from systoflow_hw.core import idioms
from systoflow_hw.core.matrix import exact_within
from systoflow_hw.soc.board import LANE_MULTIPLIERS
from systoflow_hw.verilog import CORE_MODULE, ConventionalCore, convert, core_verilog
from systoflow_sim import builder, rtl
from systoflow_systolic.driver.driver import Driver
from tests.bitstreams.netlist import BLOCK_RAM, cell_models, synthesise
from tests.hw.programs import random_program
from tests.systolic.compiler.random_networks import random_network
from tests.systolic.driver.link.lines import residual_layer

CONFIG = PRESETS["ulx3s-25f"]
BLOCK_RAM_BITS = 18 * 1024
SOUND_AND_UNSOUND = """
module rams(input clk, input [8:0] from, to, input [15:0] word, output reg [15:0] a, b, c);
    (* no_rw_check *) reg [15:0] sound [0:511], read_at_once [0:511];
    reg [15:0] written_twice [0:7];
    always @(posedge clk) begin
        sound[to] <= word;
        a <= sound[from];
        read_at_once[to] <= word;
        written_twice[to[2:0]] <= word;
        written_twice[to[5:3]] <= ~word;
    end
    always @* b = read_at_once[from];
    always @* c = written_twice[from[2:0]];
endmodule
"""


@pytest.fixture(scope="module")
def synthesised(tmp_path_factory):
    return synthesise(core_verilog(CONFIG), CORE_MODULE, tmp_path_factory.mktemp("netlist"))


def use_core(monkeypatch, name, verilog):
    """Puts these files of Verilog in the harness of the RTL."""
    harness = {file: (rtl.HARNESS / file).read_text() for file in ("core.cpp", "axi_memory.h")}
    library = builder.build_library(name, CORE_MODULE, verilog | harness, flags=["--no-timing"])
    monkeypatch.setattr(rtl, "core_library", lambda config, **options: library)


@pytest.fixture
def gates(synthesised, monkeypatch):
    """A driver of the netlist."""
    use_core(monkeypatch, "netlist", {"cells.v": cell_models(), "core.v": synthesised.verilog})
    return Driver(rtl.RtlBackend(CONFIG))


def misplaced(netlist):
    """The memories that became flip-flops, and the buffers that are not wholly in block RAM."""
    found = {}
    for name, (bits, is_buffer, cells) in netlist.memories.items():
        is_whole = set(cells) == {BLOCK_RAM} and cells[BLOCK_RAM] * BLOCK_RAM_BITS >= bits
        if not cells:
            found[name] = "flip-flops"
        elif is_buffer and not is_whole:
            found[name] = "LUTs"
    return found


@pytest.mark.acceptance
@pytest.mark.bitstreams
def test_the_buffers_are_in_block_ram_and_the_multipliers_in_dsps(synthesised):
    # Each of the transposer's holds 8 bytes, and would waste a block.
    tiny = {f"core.engines.weights.transposer.ram_{n}": "LUTs" for n in range(CONFIG.cols)}
    assert misplaced(synthesised) == tiny
    buffers = [memory for memory in synthesised.memories.values() if memory.is_buffer]
    assert sum(buffer.bits for buffer in buffers) >= 8 * CONFIG.ram_bytes  # So none is left out.
    assert synthesised.cells["MULT18X18D"] == CONFIG.pes + LANE_MULTIPLIERS * CONFIG.lanes


@pytest.mark.bitstreams
def test_a_memory_that_falls_out_of_its_ram_is_found(tmp_path):
    netlist = synthesise(SOUND_AND_UNSOUND, "rams", tmp_path)
    assert misplaced(netlist) == {"read_at_once": "LUTs", "written_twice": "flip-flops"}


@pytest.mark.bitstreams
def test_the_netlist_computes_a_convolution_with_a_residual_add(gates):
    program, inputs, wanted = residual_layer(CONFIG)
    np.testing.assert_array_equal(gates.run(program, inputs).outputs[0], wanted, strict=True)


@pytest.mark.bitstreams
@pytest.mark.parametrize("seed", range(8))
def test_the_netlist_computes_random_networks(gates, seed):
    net, outputs = random_network(seed)
    inputs = [net.values[tensor] for tensor in net.builder.inputs]
    run = gates.run(net.compile(CONFIG, *outputs), inputs)
    for tensor, got in zip(outputs, run.outputs, strict=True):
        np.testing.assert_array_equal(got, net.values[tensor], strict=True)


def check_random_programs(config):
    for seed in range(24):
        program = random_program(config, seed)
        np.testing.assert_array_equal(program.run(rtl.RtlBackend(config)), program.expected(config))


@pytest.mark.bitstreams
def test_the_netlist_runs_random_programs(gates):
    check_random_programs(CONFIG)


@pytest.mark.bitstreams
def test_the_largest_core_needs_none_of_the_enables_that_synthesis_drops(monkeypatch):
    """Its netlist is too large to simulate, and has lanes and hops that the 25F's lacks."""
    board, registered = load_board("ulx3s-85f"), idioms.registered

    def without_enable(m, value, *, when=1, name):
        return registered(m, value, name=name)

    monkeypatch.setattr(idioms, "registered", without_enable)  # As `passed` finds it.
    core = ConventionalCore(board.config, exact_within(board.hard_rows))
    use_core(monkeypatch, "no-enables", {"core.v": convert(core, CORE_MODULE)})
    check_random_programs(board.config)
