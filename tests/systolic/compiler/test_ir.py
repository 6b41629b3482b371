"""Views behave as NumPy's do, and the primitives refuse what the core would get wrong."""

import numpy as np
import pytest

from systoflow.extend import resolve_window
from systoflow_hw.isa import Mode, Reduction
from systoflow_systolic.compiler.ir import Builder, Refused, spell
from systoflow_systolic.compiler.ir.layout import Layout
from systoflow_systolic.compiler.pipeline import PRINT_VARIABLE
from tests.configs import DEFAULT
from tests.systolic.compiler.networks import Net

ARRAY = np.arange(120, dtype=np.int16).reshape(2, 3, 4, 5)
FAR = {"zero": 127, "weight_zero": 127}
VIEWS = [
    lambda x: x[1, ::-1, None, 1:3],
    lambda x: x[..., -1],
    lambda x: x[:, 5:],
    lambda x: x.transpose((2, 0, 3, 1))[::2],
    lambda x: x.mT[:, :, ::-2],
    lambda x: x[..., :4],
]


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_holds_what_numpy_gives(view):
    np.testing.assert_array_equal(view(Builder().constant(ARRAY)).value, view(ARRAY))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shape", [(-1,), (2, -1), (-1, 1, 2), (1, 3, -1)])
def test_a_reshape_is_a_view_whenever_numpy_makes_one(view, shape):
    wanted, b = view(ARRAY).reshape(shape), Builder()
    x = b.constant(ARRAY)
    y = b.reshape(view(x), wanted.shape)
    np.testing.assert_array_equal(y.value, wanted)
    assert (y.buffer is x.buffer) == (np.shares_memory(wanted, ARRAY) or not wanted.size)


def test_a_padded_layout_suits_the_views_that_stay_within_its_rows():
    x, layout = Builder().input((6, 10)), Layout.of([(1, 1), (10, 16), (30, 48)])
    assert layout.steps == ((1, 1), (10, 16))
    moved = layout.moved(x[4:0:-2, 3:], x.buffer)
    assert (moved.offset, moved.strides) == (67, (-32, 1))
    assert layout.suits(x.mT) and not layout.suits(x.reshaped((3, 20)))


REFUSALS = [
    ("empty", lambda b: b.matmul(b.input((0, 4)), b.input((4, 5)))),
    (
        "more than one zero",
        lambda b: b.matmul(b.input((3, 4)), b.input((4, 5)), zero=b.input((3, 1))),
    ),
    (
        "for each row",
        lambda b: b.matmul(b.input((3, 4)), b.input((4, 5)), weight_zero=b.input((4, 1))),
    ),
    ("vector", lambda b: b.matmul(b.input((3, 4)), b.input((4,)))),
    ("overflow", lambda b: b.matmul(b.input((1, 40_000)), b.input((40_000, 5)), **FAR)),
    ("overflow", lambda b: b.matmul(b.input((1, 2**17)), b.input((2**17, 5)))),
    (
        "overflow",
        lambda b: b.matmul(b.input((1, 70_000)), np.full((70_000, 5), -128, np.int8), **FAR),
    ),
    ("not int32", lambda b: b.matmul(b.input((3, 4), "int32"), b.input((4, 5)))),
    ("not int16", lambda b: b.matmul(b.input((3, 4)), b.input((4, 5), "int16"))),
    ("not int8", lambda b: b.vector(b.input((3,)), table=np.arange(256))),
    ("not int32", lambda b: b.vector(b.input((3,)), a_table=np.arange(256) / 2)),
    ("past int32", lambda b: b.vector(b.input((3,)), times=np.array([1, 2, 2**31]))),
    ("from 0 to 63", lambda b: b.vector(b.input((3,)), shift=64)),
    ("from 0 to 63", lambda b: b.vector(b.input((3,)), shift=-1)),
    ("cannot read float32", lambda b: b.vector(b.input((3,), "float32"))),
    (
        "1 axes",
        lambda b: b.pool(b.input((1, 9, 2)), resolve_window([9], [3], [1], [1], "SAME"), Mode.SUM),
    ),
]


@pytest.mark.parametrize(("reason", "build"), REFUSALS)
def test_refusals(reason, build):
    with pytest.raises(Refused, match=reason):
        build(Builder())


def test_long_sums_of_small_weights_are_taken():
    net = Net()
    net.matmul(net.input(1, 40_000), net.int8(40_000, 2) // 4)
    net.check(DEFAULT)


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("is input", lambda b: b.copy(1, b.input((3,)))),
        ("do not fit", lambda b: b.copy(b.input((3,)), b.empty((1,)))),
        ("do not fit", lambda b: b.copy(b.input((3,)), b.empty((1,)).broadcast_to((3,)))),
        ("256 entries", lambda b: b.vector(b.input((3,)), table=np.arange(9))),
        ("that length", lambda b: b.input((8,)).moved(0, b.scalar(b.input(()), 0, 7), 2)),
    ],
)
def test_a_mistake_in_an_op_is_an_error(message, build):
    with pytest.raises(ValueError, match=message):
        build(Builder())


def test_a_source_reads_as_text():
    b = Builder()
    b.layer, x = "peak", b.input((4, 6))
    assert spell(b.source([b.vector(x[:, 1::2], reduce=Reduction.MAX, to="int8")])).split("\n") == [
        "inputs i0:int8[4,6]",
        "peak: t1:int8[4,3]*[1,0] = a=i0:int8[4,3]*[6,2]+1 reduction=max",
        "outputs t1:int8[4,1]",
    ]


def test_the_source_can_be_printed_after_each_pass(monkeypatch, capsys):
    monkeypatch.setenv(PRINT_VARIABLE, "1")
    net = Net()
    net.lookup(net.dense(net.input(3, 4), 5))
    net.compile(DEFAULT)
    before, after = capsys.readouterr().err.split("# after fuse_copies")
    assert "lookup1:" in before and "lookup1:" not in after and "matmul0:" in after
