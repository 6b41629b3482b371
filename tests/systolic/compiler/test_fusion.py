"""Which layers cost a pass of their own, and that those which do not are still right."""

import pytest

from tests.configs import DEFAULT
from tests.systolic.compiler.networks import Net


@pytest.fixture
def net():
    return Net()


@pytest.fixture
def x(net):
    return net.input(1, 6, 6, 32)


def passes(net, *outputs):
    return net.check(DEFAULT, *outputs)[0].profiled


def test_lookups_and_an_add_join_the_layer_before(net, x):
    net.add(x, net.lookup(net.lookup(net.conv(x, 32))))
    assert passes(net) == ("conv0",)


def test_nothing_fuses_after_an_add(net, x):
    net.lookup(net.add(net.max_pool(x, (3, 3)), x))
    assert passes(net) == ("maxpool0", "lookup2")


def test_an_add_joins_the_operand_with_the_longer_sums(net, x):
    net.add(net.conv(x, 32, (3, 3)), net.conv(x, 32))
    assert passes(net) == ("conv1", "conv0")


def test_a_fetched_tensor_is_not_fused_away(net, x):
    inner = net.conv(x, 32, (3, 3))
    outer = net.conv(inner, 32, (3, 3))
    total = net.add(outer, x)
    assert passes(net, inner, total) == ("conv0", "conv1")
    assert passes(net, outer, total) == ("conv0", "conv1", "add2")


def test_a_tensor_with_a_second_reader_is_not_fused_away(net, x):
    y = net.conv(x, 32)
    assert passes(net, net.lookup(y), net.add(y, y)) == ("conv0", "lookup1", "add2")


def test_flattening_for_a_dense_layer_is_free(net, x):
    net.dense(net.lookup(net.reshape(net.conv(x, 5), 1, -1)), 10)
    assert passes(net) == ("conv0", "matmul3")


def test_reshapes_of_inputs_and_outputs_are_free(net, x):
    y = net.reshape(net.dense(net.reshape(x, 9, -1), 10, raw=True), 2, 45)
    assert passes(net, y, y, x, net.reshape(x, -1)) == ("matmul1",)


def test_a_program_may_have_no_work(net, x):
    program, _ = net.check(DEFAULT, net.reshape(x, 36, 32), backend="rtl")
    assert program.profiled == ()


def test_a_reshape_across_blocks_is_done_once_for_all_its_readers(net, x):
    y = net.reshape(net.reshape(net.conv(x, 10), 15, 24), 3, 5, 24)
    assert passes(net, net.dense(y, 3), net.dense(y, 4)) == (
        "conv0",
        "reshape1",
        "matmul3",
        "matmul4",
    )


def test_whole_blocks_are_joined_by_making_them_in_place(net, x):
    inner = net.concat(net.conv(x, 16), net.conv(x, 32))
    net.conv(net.concat(inner, net.conv(x, 7)), 8)
    assert passes(net) == ("conv0", "conv1", "conv3", "conv5")


def test_any_other_join_takes_a_pass(net, x):
    y = net.conv(x, 7)
    assert passes(net, net.concat(y, x, y), y) == ("conv0", "concat1")
