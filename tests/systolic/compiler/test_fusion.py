"""What costs a pass of its own or a visit to memory, and that the rest is still right."""

from dataclasses import replace

import numpy as np
import pytest

from systoflow_hw.config import KIB
from systoflow_hw.isa import Queue, Reduction, Store
from systoflow_hw.memory_timing import MemoryTiming
from systoflow_hw.registers import Register
from systoflow_systolic.compiler.cycles import estimate_queues
from systoflow_systolic.compiler.ir import interpret
from systoflow_systolic.compiler.plan.strips import keeps_channels_apart
from systoflow_systolic.program.compiled import MAIN
from tests.configs import DEFAULT
from tests.systolic.compiler.networks import Net, compiled, run_program


@pytest.fixture
def net():
    return Net()


@pytest.fixture
def x(net):
    return net.input(1, 6, 6, 32)


def passes(net, *outputs):
    return {section.name for section in net.check(DEFAULT, *outputs)[0].entries[MAIN].sections}


def bytes_stored(program):
    stores = (op for op in program.entries[MAIN].queues()[Queue.STORE] if isinstance(op, Store))
    return sum(op.length * op.counts[0] * op.counts[1] for op in stores)


def test_a_lookup_joins_the_layer_before(net, x):
    net.lookup(net.add(x, net.lookup(net.conv(x, 32))))
    assert passes(net) == {"conv0", "add2"}


def test_a_fetched_tensor_is_not_fused_away(net, x):
    y = net.conv(x, 32, (3, 3))
    assert passes(net, y, net.lookup(y)) == {"conv0", "lookup1"}


def test_a_tensor_with_a_second_reader_is_not_fused_away(net, x):
    y = net.conv(x, 32)
    assert passes(net, net.lookup(y), net.add(y, y)) == {"conv0", "lookup1", "add2"}


def test_reshapes_are_free(net, x):
    y = net.reshape(net.conv(net.reshape(x, 1, 9, 4, 32), 10), 3, 5, 24)
    assert passes(net, net.dense(net.reshape(y, 1, -1), 3), net.dense(y, 4)) == {
        "conv1",
        "matmul4",
        "matmul5",
    }


def test_a_program_may_only_hand_its_input_back(net, x):
    net.check(DEFAULT, net.reshape(x, 36, 32), x, backend="rtl")


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_parts_are_joined_by_making_them_in_place(net, x, axis):
    inner = net.concat(net.conv(x, 7), net.conv(x, 7), axis=axis)
    net.conv(net.concat(inner, net.conv(x, 7), axis=axis), 8)
    assert passes(net) == {"conv0", "conv1", "conv3", "conv5"}


def test_a_layer_may_read_one_part_of_a_join_and_write_another(net, x):
    y = net.conv(x, 16)
    for _ in range(3):
        y = net.concat(y, net.conv(y, 8, (3, 3)))
    net.check(DEFAULT, backend="rtl")


def test_tensors_that_fit_never_leave_the_chip(net, x):
    y = net.add(x, net.conv(net.depthwise(net.conv(x, 96)), 32))
    assert bytes_stored(net.check(DEFAULT)[0]) == net.values[y].size


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1)])
def test_a_block_that_does_not_fit_goes_band_by_band(net, kernel, stride):
    wide = net.conv(net.input(1, 60, 20, 16), 96)
    y = net.conv(net.depthwise(wide, (kernel, kernel), strides=(stride, stride)), 16)
    config = replace(DEFAULT, scratchpad_bytes=80 * KIB)
    assert net.values[wide].size > config.scratchpad_bytes
    program, _ = net.check(config, memory=MemoryTiming(bandwidth=0.5))
    assert bytes_stored(program) == net.values[y].size


def test_adds_hide_behind_the_array(net):
    y = net.input(1, 32, 32, 32)
    for _ in range(3):
        y = net.add(y, net.conv(y, 32, (3, 3)))
    queues = net.check(DEFAULT)[0].entries[MAIN].queues()
    counts = estimate_queues(queues, DEFAULT, MemoryTiming()).records[-1]
    adds = 3 * 2 * net.values[y].size // DEFAULT.lanes
    assert counts[Register.CYCLES] - counts[Register.MATRIX_BUSY] < adds / 4


@pytest.mark.parametrize("channels", [480, 465])
def test_a_mean_hides_behind_the_layers_that_make_its_channels(net, channels):
    y = net.depthwise(net.conv(net.conv(net.input(1, 14, 14, 16), 80), channels), (5, 5))
    net.avg_pool(y, (14, 14), pad="VALID")
    program, run = net.check(DEFAULT, backend="rtl")
    assert "fused strips" in program.entries[MAIN].sections[-1].note
    before, after = (record[Register.CYCLES] for record in run.records[-2:])
    assert after - before < net.values[y].size / DEFAULT.lanes / 3


def test_strips_do_not_cut_what_mixes_channels(net, x):
    b, y = net.builder, net.conv(x, 32)
    first = b.stages[-1]
    net.depthwise(y)
    assert keeps_channels_apart([first, b.stages[-1]])
    net.conv(y, 32)
    assert not keeps_channels_apart([first, b.stages[-1]])
    for view in y[..., ::-1], y[..., :1].broadcast_to(y.shape), b.reshape(y, (32, 36)).mT[:32]:
        b.vector(view, 1)
        assert not keeps_channels_apart([first, b.stages[-1]])
    b.vector(y, reduce=Reduction.SUM)
    assert not keeps_channels_apart([first, b.stages[-1]])


def test_a_large_transpose_goes_through_the_array(net):
    x = net.input(3, 70, 41)
    program = compiled(net.builder.source([x.mT]), DEFAULT, plain_ports=True)
    assert any(op.transpose for op in program.entries[MAIN].queues()[Queue.WEIGHTS])
    (got,) = run_program(program, [net.values[x]], "rtl").outputs
    np.testing.assert_array_equal(got, net.values[x].mT)


def test_attention_goes_head_by_head_from_its_input(net):
    b, x = net.builder, net.input(96, 64)

    def narrowed(sums):
        return b.vector(sums, shift=10, within=(-128, 127), to="int8")

    q, k, v = (
        b.reshape(narrowed(b.matmul(x, net.int8(64, 256))), (96, 8, 32)).swapaxes(0, 1)
        for _ in range(3)
    )
    shares = narrowed(b.matmul(q, k.mT))
    source = b.source([b.vector(b.matmul(shares, v), reduce=Reduction.MAX)])
    program = compiled(source, replace(DEFAULT, scratchpad_bytes=64 * KIB))
    (got,) = run_program(program, [net.values[x]]).outputs
    np.testing.assert_array_equal(got, interpret(source, [net.values[x]])[0])
    assert bytes_stored(program) == got.nbytes


def test_a_large_mean_is_summed_line_by_line(net):
    net.avg_pool(net.conv(net.input(1, 20, 30, 16), 40), (20, 30), pad="VALID")
    assert bytes_stored(net.check(DEFAULT)[0]) == 40


def test_a_scalar_keeps_its_buffer_when_it_is_also_copied(net):
    b, x, place = net.builder, net.input(8), net.feed(3)
    start, both = b.scalar(place, 0, 7), b.empty((2,), "int32")
    b.copy(start.tensor, both[:1])
    b.copy(x.moved(0, start, 1), both[1:])
    (got,) = run_program(compiled(b.source([both]), DEFAULT), [net.values[x], 3]).outputs
    assert got.tolist() == [3, net.values[x][3]]
